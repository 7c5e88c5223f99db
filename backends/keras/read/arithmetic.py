"""Activations, arithmetic, reductions and products."""

import functools
from typing import Any

from convtwin.backends.keras.read.activations import activate
from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op, stock_name
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.builder import axes_of
from convtwin.layouts.graph.core import Unsupported, Value, constant

_SAME_NAME = """
    stop_gradient relu relu6 sigmoid tanh silu mish selu softplus softsign log_sigmoid hard_sigmoid
    tanh_shrink negative abs sign square sqrt rsqrt reciprocal exp expm1 log log1p erf sin cos
    floor ceil logical_not add subtract multiply divide power maximum minimum floor_divide mod
    equal not_equal less less_equal greater greater_equal logical_and logical_or where
"""
# The graph's function, then the attributes that hold its parameters.
_FUNCTIONS: dict[str, tuple[str, ...]] = {
    **{"".join(map(str.capitalize, name.split("_"))): (name,) for name in _SAME_NAME.split()},
    "HardSilu": ("hard_swish",),
    "Absolute": ("abs",),
    "Fabs": ("abs",),
    "Arctan": ("atan",),
    "TrueDivide": ("divide",),
    "Copy": ("identity",),
    "LeakyRelu": ("leaky_relu", "negative_slope"),
    "Elu": ("elu", "alpha"),
    "Celu": ("celu", "alpha"),
    "HardShrink": ("hard_shrink", "threshold"),
    "SoftShrink": ("soft_shrink", "threshold"),
    "Threshold": ("threshold", "threshold", "default_value"),
}


def _elementwise(name: str, b: Context, op: Any, *operands: Any) -> Value:
    function, *attributes = _FUNCTIONS[name]
    if any(operand is None for operand in operands):
        raise Unsupported("has a size that depends on the input's values")
    given = [constant(x) if isinstance(x, list | tuple) else x for x in operands]
    return b.apply(function, *given, parameters=tuple(float(getattr(op, a)) for a in attributes))


for _name in _FUNCTIONS:
    reads_op(_name)(functools.partial(_elementwise, _name))
reads_layer("LeakyReLU")(functools.partial(_elementwise, "LeakyRelu"))
reads_layer("ELU")(functools.partial(_elementwise, "Elu"))


@reads_layer("Activation")
def _activation(b: Context, layer: Any, x: Value) -> Value:
    return activate(b, layer.activation, x)


@reads_layer("ReLU")
@reads_op("ReLU")
def _relu(b: Context, op: Any, x: Value) -> Value:
    slope, threshold = float(op.negative_slope), float(op.threshold)
    high = None if op.max_value is None else float(op.max_value)
    if slope and high is None and not threshold:
        return b.apply("leaky_relu", x, parameters=(slope,))
    y = b.apply("threshold", x, parameters=(threshold, 0.0)) if threshold else x
    y = algebra.clip(b, y, 0.0, high) if high is not None or not threshold else y
    if not slope:
        return y
    below = b.apply("relu", b.apply("subtract", threshold, x))
    return b.apply("subtract", y, b.apply("multiply", below, slope))


@reads_layer("PReLU")
def _prelu(b: Context, layer: Any, x: Value) -> Value:
    return b.apply("prelu", x, b.weight(layer.alpha))


@reads_op("Gelu")
def _gelu(b: Context, op: Any, x: Value) -> Value:
    return b.apply("gelu_tanh" if op.approximate else "gelu", x)


@reads_op("Glu")
def _glu(b: Context, op: Any, x: Value) -> Value:
    return algebra.gated(b, x, op.axis)


@reads_op("Clip")
def _clip(b: Context, op: Any, x: Value) -> Value:
    return algebra.clip(b, x, b.operand(op.x_min), b.operand(op.x_max))


@reads_op("Round")
def _round(b: Context, op: Any, x: Value) -> Value:
    if not op.decimals:
        return b.apply("round", x)
    factor = 10.0**op.decimals
    return b.apply("divide", b.apply("round", b.apply("multiply", x, factor)), factor)


@reads_layer("Add Subtract Multiply Maximum Minimum Average")
def _merge(b: Context, layer: Any, inputs: list[Value]) -> Value:
    name = stock_name(layer).lower()
    rank = max(x.rank for x in inputs)
    # Merge layers keep the batch first and add the missing axes after it.
    lifted = [
        b.reshape(x, (x.shape[0], *[1] * (rank - x.rank), *x.shape[1:])) if 0 < x.rank < rank else x
        for x in inputs
    ]
    y = functools.reduce(functools.partial(b.apply, "add" if name == "average" else name), lifted)
    return b.apply("divide", y, float(len(inputs))) if name == "average" else y


def _along(function: Any, b: Context, op: Any, x: Value) -> Value:
    axes = axes_of(x, op.axis)
    if len(axes) == 1:
        return b.add(ops.Along(function, axes[0]), x)
    if function == "cumsum":
        raise Unsupported("is not supported without an axis")
    logarithm = b.apply("subtract", x, b.reduce("logsumexp", x, axes, keepdims=True))
    return b.apply("exp", logarithm) if function == "softmax" else logarithm


for _name, _function in {
    "Softmax": "softmax",
    "LogSoftmax": "log_softmax",
    "Cumsum": "cumsum",
}.items():
    reads_op(_name)(functools.partial(_along, _function))


@reads_layer("Softmax")
def _softmax(b: Context, layer: Any, x: Value, mask: Value | None = None) -> Value:
    if mask is None:
        return _along("softmax", b, layer, x)
    mask = mask if mask.dtype == "bool" else b.apply("greater", mask, 0.5)
    blocked = b.apply("where", mask, x, algebra.blocked_score(x.dtype))
    return b.apply("where", mask, _along("softmax", b, layer, blocked), 0.0)


_REDUCTIONS = {"Amax": "max", "Amin": "min", "Any": "max", "All": "min", "Std": "var"}


@reads_op("Mean Sum Max Min Prod Var Logsumexp Argmax Argmin " + " ".join(_REDUCTIONS))
def _reduce(b: Context, op: Any, x: Value) -> Value:
    name = type(op).__name__
    if getattr(op, "initial", None) is not None:
        raise Unsupported("is not supported with `initial`")
    x = b.reshape(x, (-1,)) if name.startswith("Arg") and op.axis is None else x
    truth = name in ("Any", "All")
    x = b.cast(x, "bool") if truth else x
    y = b.reduce(_REDUCTIONS.get(name, name.lower()), x, op.axis, op.keepdims)
    return b.apply("sqrt", y) if name == "Std" else b.cast(y, "bool") if truth else y


@reads_op("Norm")
def _norm(b: Context, op: Any, x: Value) -> Value:
    if len(axes_of(x, op.axis)) > 1 and op.ord not in (None, "fro"):
        raise Unsupported("is not supported as a matrix norm")
    return algebra.norm(b, x, op.ord, op.axis, op.keepdims)


@reads_op("Matmul")
def _matmul(b: Context, op: Any, x: Value, y: Value) -> Value:
    return algebra.matmul(b, x, y)


@reads_op("Einsum")
def _einsum(b: Context, op: Any, *operands: Value) -> Value:
    return algebra.einsum(b, op.subscripts, *operands)


@reads_op("Dot Tensordot")
def _tensordot(b: Context, op: Any, x: Value, y: Value) -> Value:
    return algebra.tensordot(b, x, y, getattr(op, "axes", (-1, max(y.rank - 2, 0))))
