"""Activations, arithmetic, reductions and products."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, Symbol, option
from convtwin.backends.codegen.writer import OPERATORS, compact, equation, is_matmul
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Unsupported, Value

# The module's name. In lower case it is also the function's, unless a template says otherwise.
_ACTIVATIONS = {
    **{"relu": "ReLU", "relu6": "ReLU6", "sigmoid": "Sigmoid", "tanh": "Tanh", "silu": "SiLU"},
    **{"mish": "Mish", "gelu": "GELU", "selu": "SELU", "elu": "ELU", "celu": "CELU"},
    **{"softplus": "Softplus", "softsign": "Softsign", "log_sigmoid": "LogSigmoid"},
    **{"hard_sigmoid": "Hardsigmoid", "hard_swish": "Hardswish", "leaky_relu": "LeakyReLU"},
    **{"tanh_shrink": "Tanhshrink", "hard_shrink": "Hardshrink", "soft_shrink": "Softshrink"},
    "threshold": "Threshold",
}
_IN_PLACE = {"relu", "relu6", "silu", "mish", "elu", "hard_swish", "hard_sigmoid", "leaky_relu"}
# `{}` stands for each operand, then each parameter.
_TEMPLATES = {
    "identity": "{}",
    "stop_gradient": "{}.detach()",
    "leaky_relu": "F.leaky_relu({}, {})",
    "gelu_tanh": 'F.gelu({}, approximate="tanh")',
    "hard_sigmoid_keras2": "F.hardsigmoid(1.2 * {})",
    "clip": "{}.clamp({}, {})",
    "negative": "-{}",
    "floor_divide": "{} // {}",
    "mod": "{} % {}",
    "equal": "{} == {}",
    "not_equal": "{} != {}",
    "logical_and": "{} & {}",
    "logical_or": "{} | {}",
    **{name: "{} " + symbol + " {}" for name, symbol in OPERATORS.items() if name != "power"},
    "power": "torch.pow({}, {})",
}


def functional_name(name: str) -> str:
    """An activation's name in `torch.nn.functional`, or in the helper `recur` if it has none."""
    if name not in (*_ACTIVATIONS, "identity", "hard_sigmoid_keras2"):
        raise Unsupported(f"is not supported with the activation {name}")
    return name if name == "leaky_relu" else _ACTIVATIONS.get(name, name).lower()


def _function(name: str, *arguments: Any) -> Expression:
    if name in _TEMPLATES:
        return Form(_TEMPLATES[name], *arguments)
    if name in _ACTIVATIONS and name not in ("sigmoid", "tanh"):
        return Call(f"F.{functional_name(name)}", *arguments)
    return Call(f"torch.{name}", *arguments)


@TorchWriter.writes(ops.Elementwise)
def _elementwise(w: TorchWriter, op: ops.Elementwise, *operands: Value) -> Any:
    name, x = op.function, operands[0]
    parameters = list(map(Literal, op.parameters, ops.FUNCTIONS[name], strict=False))
    if name == "prelu":
        return _prelu(w, *operands)
    if name == "not_equal" and operands[0] is operands[1]:
        return Call("torch.isnan", w.tensor(x))
    # With a negative slope, the gradient needs the input.
    if name in _IN_PLACE and w.may_overwrite(x) and min(op.parameters, default=0) >= 0:
        if w.is_alone:
            return Call(w.module(_ACTIVATIONS[name], *parameters, inplace=True), w.tensor(x))
        return Call(f"F.{functional_name(name)}", w.tensor(x), *parameters, inplace=True)
    # Not in training: under autocast, a sum in place would keep the narrower dtype.
    if name == "add" and w.for_inference and any(map(w.may_overwrite, operands)):
        first, second = sorted(operands, key=w.may_overwrite, reverse=True)
        return Form("{}.add_({})", w.tensor(first), w.operand(second))
    if name in _ACTIVATIONS and w.is_alone:
        return Call(w.module(_ACTIVATIONS[name], *parameters), w.tensor(x))
    given = [w.operand(value) for value in operands]
    numbers = [part for part in given if isinstance(part, Literal)]
    if len(numbers) == len(given):
        given[0] = w.tensor(x)
    elif numbers and name in ("maximum", "minimum"):
        bound: Any = {"min" if name == "maximum" else "max": numbers[0]}
        return Call("torch.clamp", *(part for part in given if part not in numbers), **bound)
    elif name == "where" and len(numbers) == 2:
        given[1] = w.tensor(operands[1])  # two plain numbers would give float32
    return _function(name, *given, *parameters)


def _prelu(w: TorchWriter, x: Value, slope: Any) -> Any:
    if w.holds([slope]) and x.rank > 1 and set(slope.shape[:1] + slope.shape[2:]) == {1}:
        count = option(slope.shape[1], 1)
        module = w.module("PReLU", num_parameters=count, weights={"weight": slope.reshaped((-1,))})
        return Call(module, w.tensor(x))
    y = w.tensor(x)
    return Form("torch.where({} > 0, {}, {} * {})", y, y, w.tensor(slope), y)


@TorchWriter.writes(ops.Cast)
def _cast(w: TorchWriter, op: ops.Cast, x: Value) -> Any:
    return Form("{}.to({})", w.tensor(x), Symbol(f"torch.{op.dtype}"))


@TorchWriter.writes(ops.Along)
def _along(w: TorchWriter, op: ops.Along, x: Value) -> Any:
    return Call(f"torch.{op.function}", w.tensor(x), dim=op.axis)


@TorchWriter.writes(ops.Reduce)
def _reduce(w: TorchWriter, op: ops.Reduce, x: Value) -> Any:
    y, keepdim = w.tensor(x), option(op.keepdims, False)
    if op.function == "prod":
        for axis in reversed(op.axes):
            y = Call("torch.prod", w.step(y), dim=axis, keepdim=option(op.keepdims, False))
        return y
    method = {"max": "amax", "min": "amin"}.get(op.function, op.function)
    options = {"correction": 0} if op.function == "var" else {}
    return Call(Form("{}." + method, y), dim=compact(op.axes), **options, keepdim=keepdim)


@TorchWriter.writes(ops.Einsum)
def _einsum(w: TorchWriter, op: ops.Einsum, *operands: Value) -> Any:
    tensors = map(w.tensor, operands)
    return (
        Form("{} @ {}", *tensors) if is_matmul(op) else Call("torch.einsum", equation(op), *tensors)
    )
