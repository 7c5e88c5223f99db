"""Activations, arithmetic, reductions and products."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Form, Group, Literal, option
from convtwin.backends.codegen.writer import OPERATORS, compact, equation, is_matmul
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Value

_ACTIVATIONS = {
    *("sigmoid", "tanh", "silu", "mish", "gelu", "selu", "softplus", "softsign", "log_sigmoid"),
    *("hard_sigmoid", "hard_swish", "tanh_shrink"),
}
_MERGES = {"add", "subtract", "multiply", "maximum", "minimum"}
# `{}` stands for each operand, then each parameter.
_TEMPLATES = {
    "gelu": "ops.gelu({}, approximate=False)",
    "gelu_tanh": "ops.gelu({}, approximate=True)",
    "atan": "ops.arctan({})",
    "negative": "-{}",
    "hard_sigmoid_keras2": "ops.clip(0.2 * {} + 0.5, 0.0, 1.0)",
}


@KerasWriter.writes(ops.Elementwise)
def _elementwise(w: KerasWriter, op: ops.Elementwise, *operands: Value) -> Any:
    name, x = op.function, operands[0]
    if name == "prelu":
        return _prelu(w, *operands)
    if name in ("add", "multiply") and all(value.live for value in operands):
        # Keras walks a model by recursion, first operand first. By way of the shortcuts, even a
        # very deep one stays within Python's limit, also when it is loaded elsewhere.
        operands = tuple(sorted(operands, key=lambda value: w.positions.get(value, -1)))
    if w.is_batched and (layer := _as_layer(w, op, operands)):
        tensors = [w.tensor(value) for value in operands]
        return Call(layer, Group("[]", tensors) if name in _MERGES else tensors[0])
    symbolic = any(not getattr(value, "is_constant", False) for value in operands)
    given = [w.beside(value) if symbolic else w.tensor(value) for value in operands]
    if name in OPERATORS and not isinstance(given[0], Call) and not _is_negative_base(name, given):
        return Form("{} " + OPERATORS[name] + " {}", *given)
    if name == "clip" and None in op.parameters:
        low, high = op.parameters
        bound = Literal(high if low is None else low, "bound")
        return Call("ops.minimum" if low is None else "ops.maximum", w.tensor(x), bound)
    parameters = map(Literal, op.parameters, ops.FUNCTIONS[name], strict=False)
    if name in _TEMPLATES:
        return Form(_TEMPLATES[name], *given, *parameters)
    return Call(f"ops.{name}", *given, *parameters)


def _is_negative_base(name: str, given: list[Any]) -> bool:
    return name == "power" and isinstance(given[0], Literal)


def _as_layer(w: KerasWriter, op: ops.Elementwise, operands: tuple[Value, ...]) -> Any:
    match op.function, op.parameters:
        case "relu", _:
            return w.layer("ReLU")
        case "relu6", _:
            return w.layer("ReLU", max_value=6.0)
        case "leaky_relu", (slope,) if slope >= 0:
            return w.layer("LeakyReLU", Literal(slope, "slope"))
        case "elu", (alpha,):
            return w.layer("ELU", alpha=option(alpha, 1.0))
        case name, _ if name in _ACTIVATIONS:
            return w.layer("Activation", Literal(name, "activation"))
        case name, _ if name in _MERGES and operands[0].shape == operands[1].shape:
            return w.layer(name.title()) if w.y.rank > 1 else None
    return None


def _prelu(w: KerasWriter, x: Value, slope: Any) -> Any:
    if w.holds([slope]) and x.rank > 1 and slope.shape[0] == 1:
        shared = [axis for axis in range(1, x.rank) if slope.shape[axis] == 1]
        held = {"alpha": slope.reshaped(slope.shape[1:])}
        return Call(
            w.layer("PReLU", weights=held, shared_axes=option(shared or None, None)), w.tensor(x)
        )
    return Form("ops.relu({}) - {} * ops.relu(-{})", w.tensor(x), w.tensor(slope), w.tensor(x))


@KerasWriter.writes(ops.Cast)
def _cast(w: KerasWriter, op: ops.Cast, x: Value) -> Any:
    return Call("ops.cast", w.tensor(x), op.dtype)


@KerasWriter.writes(ops.Along)
def _along(w: KerasWriter, op: ops.Along, x: Value) -> Any:
    axis = -1 if op.axis == x.rank - 1 else op.axis
    if op.function == "softmax" and x.shape[op.axis] == 1:
        return Call("ops.ones_like", w.tensor(x))  # Keras warns of a softmax over one cell
    if op.function == "softmax" and w.is_batched:
        return Call(w.layer("Softmax", axis=option(axis, -1)), w.tensor(x))
    return Call(f"ops.{op.function}", w.tensor(x), axis=axis)


@KerasWriter.writes(ops.Reduce)
def _reduce(w: KerasWriter, op: ops.Reduce, x: Value) -> Any:
    keepdims = option(op.keepdims, False)
    kind = {"mean": "Average", "max": "Max"}.get(op.function)
    if kind and w.is_batched and 2 < x.rank < 6 and op.axes == tuple(range(1, x.rank - 1)):
        return Call(w.layer(f"Global{kind}Pooling{x.rank - 2}D", keepdims=keepdims), w.tensor(x))
    return Call(f"ops.{op.function}", w.tensor(x), axis=compact(op.axes), keepdims=keepdims)


@KerasWriter.writes(ops.Einsum)
def _einsum(w: KerasWriter, op: ops.Einsum, *operands: Value) -> Any:
    if is_matmul(op):
        return Call("ops.matmul", *map(w.tensor, operands))
    # TensorFlow does not broadcast a named axis, so one of size 1 is squeezed away first.
    wide = {
        c
        for t, v in zip(op.terms, operands, strict=True)
        for c, n in zip(t, v.shape, strict=True)
        if n != 1
    }
    terms, tensors = [], []
    for term, value in zip(op.terms, operands, strict=True):
        ones = tuple(i for i, c in enumerate(term) if value.shape[i] == 1 and c in wide)
        terms.append("".join(c for i, c in enumerate(term) if i not in ones))
        tensor = w.tensor(value)
        tensors.append(w.step(Call("ops.squeeze", tensor, axis=compact(ones))) if ones else tensor)
    return Call("ops.einsum", equation(ops.Einsum(tuple(terms), op.result)), *tensors)
