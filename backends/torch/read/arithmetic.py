"""Activations, arithmetic, reductions and products."""

import functools
import math
import string
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from convtwin.backends.torch.read import formulas
from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.builder import Operand, axes_of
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


def _sum(function: str, b: Context, x: Operand, other: Operand, *, alpha: float = 1) -> Value:
    if alpha != 1:
        other = b.apply("multiply", other, alpha) if isinstance(other, Value) else other * alpha
    return b.apply(function, x, other)


reads("add __add__ __radd__")(functools.partial(_sum, "add"))
reads("sub subtract __sub__")(functools.partial(_sum, "subtract"))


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
    return _sum("add", b, x, b.apply("multiply", tensor1, tensor2), alpha=value)


@reads("addcdiv")
def _add_ratio(b: Context, x: Value, tensor1: Value, tensor2: Value, *, value: Any = 1) -> Value:
    return _sum("add", b, x, b.apply("divide", tensor1, tensor2), alpha=value)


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


def _along(function: Any, b: Context, x: Value, dim: int | None = None, dtype: Any = None) -> Value:
    if dim is None:
        dim = 0 if x.rank in (0, 1, 3) else 1
    return b.add(ops.Along(function, dim % x.rank), b.cast(x, b.dtype))


for _name in ("softmax", "log_softmax", "cumsum"):
    reads(_name)(functools.partial(_along, _name))


reads(torch.special.softmax)(functools.partial(_along, "softmax"))
reads(torch.special.log_softmax)(functools.partial(_along, "log_softmax"))


@reads(F.softmin)
def _softmin(b: Context, x: Value, dim: int | None = None, dtype: Any = None) -> Value:
    return _along("softmax", b, b.apply("negative", x), dim)


def _reduce(
    function: str, b: Context, x: Value, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return b.reduce(function, b.cast(x, b.dtype), None if dim in ((), []) else dim, keepdim)


_REDUCTIONS = {"amax any": "max", "amin all": "min"}
for _names in ("mean", "sum", "prod", "logsumexp", *_REDUCTIONS):
    reads(_names)(functools.partial(_reduce, _REDUCTIONS.get(_names, _names)))


def _position(function: str, b: Context, x: Value, dim: Any = None, keepdim: bool = False) -> Value:
    if dim is None:
        return b.reshape(b.reduce(function, b.reshape(x, (-1,)), 0), b.shapes[0])
    return b.reduce(function, x, dim, keepdim)


def _extreme(
    function: str, b: Context, x: Value, dim: Any = None, keepdim: bool = False, other: Any = None
) -> Any:
    if isinstance(other := other or dim, Value):
        return b.apply(f"{function}imum", x, other)
    values = b.reduce(function, x, dim, keepdim)
    return values if dim is None else (values, b.reduce(f"arg{function}", x, dim, keepdim))


for _name in ("max", "min"):
    reads(_name)(functools.partial(_extreme, _name))
    reads(f"arg{_name}")(functools.partial(_position, f"arg{_name}"))


def _spread(
    name: str,
    b: Context,
    x: Value,
    dim: Any = None,
    unbiased: bool = True,
    keepdim: bool = False,
    correction: float | None = None,
) -> Any:
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    spread = b.reduce("var", x, dim, keepdim)
    if lost := unbiased if correction is None else correction:
        count = math.prod(x.shape[axis] for axis in axes_of(x, dim))
        spread = b.apply("multiply", spread, count / (count - lost) if count > lost else math.inf)
    spread = b.apply("sqrt", spread) if name.startswith("std") else spread
    return (spread, b.reduce("mean", x, dim, keepdim)) if name.endswith("mean") else spread


for _name in ("var", "std", "var_mean", "std_mean"):
    reads(_name)(functools.partial(_spread, _name))


@reads("norm")
def _norm(
    b: Context, x: Value, p: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None
) -> Value:
    return algebra.norm(b, x, p, dim, keepdim)


@reads(torch.linalg.vector_norm)
def _vector_norm(
    b: Context, x: Value, ord: Any = 2, dim: Any = None, keepdim: bool = False
) -> Value:
    return algebra.norm(b, x, ord, dim, keepdim)


@reads(torch.linalg.norm)
def _linalg_norm(
    b: Context, x: Value, ord: Any = None, dim: Any = None, keepdim: bool = False
) -> Value:
    if len(axes_of(x, dim)) > 1 and ord not in (None, "fro"):
        raise Unsupported("is not supported as a matrix norm")
    return algebra.norm(b, x, ord, dim, keepdim)


@reads(F.linear)
def _linear(b: Context, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return b.add(ops.Linear(), x, weight, bias)
    product = algebra.matmul(b, x, b.swapaxes(weight, 0, -1))
    return product if bias is None else b.apply("add", product, bias)


@reads("matmul mm bmm mv dot vdot __matmul__", torch.linalg.matmul)
def _matmul(b: Context, x: Value, other: Any = None, mat2: Any = None) -> Value:
    return algebra.matmul(b, x, other or mat2)


@reads("addmm baddbmm")
def _add_matmul(
    b: Context, x: Value, left: Value, right: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    if (x.shape, beta, alpha) == (right.shape[1:], 1, 1) and right.rank == 2:
        return b.add(ops.Linear(), left, b.transpose(right, (1, 0)), x)
    product = algebra.matmul(b, left, right)
    product = product if alpha == 1 else b.apply("multiply", product, alpha)
    return _sum("add", b, product, x, alpha=beta) if beta else product


@reads("tensordot")
def _tensordot(b: Context, x: Value, other: Value, dims: Any = 2) -> Value:
    mine, theirs = (range(-dims, 0), range(dims)) if isinstance(dims, int) else dims
    left, right = list(string.ascii_lowercase[: x.rank]), list(string.ascii_uppercase[: other.rank])
    for i, j in zip(mine, theirs, strict=True):
        right[j] = left[i]
    result = [letter for letter in left + right if (letter in left) != (letter in right)]
    return algebra.einsum(b, "{},{}->{}".format(*map("".join, (left, right, result))), x, other)


@reads("outer")
def _outer(b: Context, x: Value, other: Value) -> Value:
    return algebra.einsum(b, "i,j->ij", x, other)


@reads("bilinear")
def _bilinear(b: Context, x: Value, other: Value, weight: Value, bias: Any = None) -> Value:
    half = algebra.einsum(b, "...i,oij->...oj", x, weight)
    product = algebra.einsum(b, "...oj,...j->...o", half, other)
    return product if bias is None else b.apply("add", product, bias)


@reads(torch.einsum)
def _einsum(b: Context, equation: str, *operands: Any) -> Value:
    if not isinstance(equation, str):
        raise Unsupported("is supported with an equation string only")
    listed = isinstance(operands[0], list | tuple)
    return algebra.einsum(b, equation, *(operands[0] if listed else operands))


@reads("diff")
def _diff(b: Context, x: Value, n: int = 1, dim: int = -1) -> Value:
    for _ in range(n):
        x = b.apply("subtract", b.slice(x, dim, 1, None), b.slice(x, dim, None, -1))
    return x
