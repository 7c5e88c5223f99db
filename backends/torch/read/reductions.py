"""Reductions, and functions along an axis."""

import functools
import math
from typing import Any

import torch
import torch.nn.functional as F

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.builder import axes_of
from convtwin.layouts.graph.core import Unsupported, Value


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


@reads("diff")
def _diff(b: Context, x: Value, n: int = 1, dim: int = -1) -> Value:
    for _ in range(n):
        x = b.apply("subtract", b.slice(x, dim, 1, None), b.slice(x, dim, None, -1))
    return x
