"""Activations and other elementwise functions."""

import functools
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from convtwin.backends.torch.read import formulas
from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra
from convtwin.layouts.graph.builder import Operand
from convtwin.layouts.graph.core import Unsupported, Value, constant

_SAME_NAME = """
    relu relu6 sigmoid tanh silu mish selu softsign sign square sqrt rsqrt reciprocal exp expm1 log
    log1p erf sin cos floor ceil round maximum minimum
"""
_FUNCTIONS = {
    **{name: name for name in _SAME_NAME.split()},
    "logsigmoid": "log_sigmoid",
    "hardsigmoid": "hard_sigmoid",
    "hardswish": "hard_swish",
    "tanhshrink": "tanh_shrink",
    "neg negative __neg__": "negative",
    "abs absolute __abs__": "abs",
    "atan arctan": "atan",
    "mul multiply __mul__ __rmul__": "multiply",
    "floor_divide __floordiv__ __ifloordiv__": "floor_divide",
    "remainder __mod__ __imod__": "mod",
    "eq __eq__": "equal",
    "ne not_equal __ne__": "not_equal",
    "lt less __lt__": "less",
    "le less_equal __le__": "less_equal",
    "gt greater __gt__": "greater",
    "ge greater_equal __ge__": "greater_equal",
    "detach": "stop_gradient",
}
# The graph's name, and PyTorch's parameters with their defaults.
_WITH_PARAMETERS: dict[str, tuple[str, dict[str, Any]]] = {
    "leaky_relu": ("leaky_relu", {"negative_slope": 0.01}),
    "elu": ("elu", {"alpha": 1.0}),
    "celu": ("celu", {"alpha": 1.0}),
    "threshold": ("threshold", {"threshold": None, "value": None}),
    "hardshrink": ("hard_shrink", {"lambd": 0.5}),
    "softshrink": ("soft_shrink", {"lambd": 0.5}),
}


def _plain(function: str, b: Context, *operands: Operand, other: Any = None) -> Value:
    return b.apply(function, *operands, *([] if other is None else [other]))


def _reflected(function: str, b: Context, x: Value, other: Operand) -> Value:
    return b.apply(function, other, x)


def _parametrised(name: str, b: Context, x: Value, *args: float, **kwargs: float) -> Value:
    function, defaults = _WITH_PARAMETERS[name]
    given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
    return b.apply(function, x, parameters=tuple(map(float, given.values())))


def _logical(function: str, b: Context, *operands: Value) -> Value:
    if b.dtype != "bool":
        raise Unsupported("is supported on booleans only")
    truths = [b.cast(operand, "bool") for operand in operands]
    return b.apply("not_equal" if function == "logical_xor" else function, *truths)


for _names, _function in _FUNCTIONS.items():
    reads(_names)(functools.partial(_plain, _function))
for _name in _WITH_PARAMETERS:
    reads(_name)(functools.partial(_parametrised, _name))
for _name, _operators in {
    "and": "__and__ __iand__",
    "or": "__or__ __ior__",
    "xor": "__xor__ __ixor__",
    "not": "__invert__",
}.items():
    reads(f"logical_{_name} bitwise_{_name} {_operators}")(
        functools.partial(_logical, f"logical_{_name}")
    )
reads("rsub __rsub__")(functools.partial(_reflected, "subtract"))
reads("__rdiv__ __rtruediv__")(functools.partial(_reflected, "divide"))
reads("__rfloordiv__")(functools.partial(_reflected, "floor_divide"))
reads("__rmod__")(functools.partial(_reflected, "mod"))
reads("__rpow__")(functools.partial(_reflected, "power"))
reads(torch.special.expit)(functools.partial(_plain, "sigmoid"))
reads(torch.special.erf)(functools.partial(_plain, "erf"))


def scaled_sum(function: str, b: Context, x: Operand, other: Operand, *, alpha: float = 1) -> Value:
    if alpha != 1:
        other = b.apply("multiply", other, alpha) if isinstance(other, Value) else other * alpha
    return b.apply(function, x, other)


reads("add __add__ __radd__")(functools.partial(scaled_sum, "add"))
reads("sub subtract __sub__")(functools.partial(scaled_sum, "subtract"))


@reads("div divide true_divide __truediv__ __idiv__")
def _divide(b: Context, x: Operand, other: Operand, *, rounding_mode: str | None = None) -> Value:
    if rounding_mode == "trunc":
        return formulas.truncated(b, b.apply("divide", x, other))
    return b.apply("floor_divide" if rounding_mode else "divide", x, other)


@reads("pow __pow__ __ipow__")
def _power(b: Context, x: Operand, exponent: Operand) -> Value:
    return b.apply("square", x) if exponent == 2 else b.apply("power", x, exponent)


@reads("addcmul")
def _add_product(b: Context, x: Value, tensor1: Value, tensor2: Value, *, value: Any = 1) -> Value:
    return scaled_sum("add", b, x, b.apply("multiply", tensor1, tensor2), alpha=value)


@reads("addcdiv")
def _add_ratio(b: Context, x: Value, tensor1: Value, tensor2: Value, *, value: Any = 1) -> Value:
    return scaled_sum("add", b, x, b.apply("divide", tensor1, tensor2), alpha=value)


@reads("gelu")
def _gelu(b: Context, x: Value, approximate: str = "none") -> Value:
    return b.apply("gelu_tanh" if approximate == "tanh" else "gelu", x)


@reads("softplus")
def _softplus(b: Context, x: Value, beta: float = 1, threshold: float = 20) -> Value:
    scaled = x if beta == 1 else b.apply("multiply", x, beta)
    y = b.apply("softplus", scaled)
    y = y if beta == 1 else b.apply("divide", y, beta)
    # From 20 on, the curve and the line are the same float.
    return y if threshold >= 20 else b.apply("where", b.apply("greater", scaled, threshold), x, y)


@reads("rrelu")
def _rrelu(
    b: Context, x: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> Value:
    if training:
        raise Unsupported("draws random slopes at inference")
    return b.apply("leaky_relu", x, parameters=((lower + upper) / 2,))


@reads("prelu")
def _prelu(b: Context, x: Value, weight: Value) -> Value:
    return b.apply("prelu", x, b.along_axis(weight, min(1, x.rank - 1), x.rank))


@reads("hardtanh")
def _hardtanh(b: Context, x: Value, min_val: float = -1.0, max_val: float = 1.0) -> Value:
    return algebra.clip(b, x, min_val, max_val)


@reads("clamp clip clamp_min")
def _clamp(b: Context, x: Value, min: Any = None, max: Any = None) -> Value:
    return algebra.clip(b, x, min, max)


@reads("clamp_max")
def _clamp_max(b: Context, x: Value, max: Any) -> Value:
    return algebra.clip(b, x, None, max)


@reads(F.glu)
def _glu(b: Context, x: Value, dim: int = -1) -> Value:
    return algebra.gated(b, x, dim)


@reads(torch.where)
def _where(b: Context, *operands: Operand, other: Any = None) -> Value:
    if len(operands) == 1:
        raise Unsupported("has a size that depends on the input's values")
    return _plain("where", b, *operands, other=other)


@reads(torch.Tensor.where)
def _where_method(b: Context, x: Value, condition: Value, other: Operand) -> Value:
    return b.apply("where", condition, x, other)


@reads("masked_fill")
def _masked_fill(b: Context, x: Value, mask: Value, value: Operand) -> Value:
    return b.apply("where", mask, b.cast(value, x.dtype), x)


def _triangle(upper: bool, b: Context, x: Value, diagonal: int = 0) -> Value:
    lower = np.tri(x.shape[-2], x.shape[-1], k=diagonal - upper, dtype=bool)
    return b.apply("where", constant(lower != upper), x, 0)


reads("tril")(functools.partial(_triangle, False))
reads("triu")(functools.partial(_triangle, True))
