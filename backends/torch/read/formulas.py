"""Functions that the graph has no operation for, each as a formula in those that it has."""

import functools
import math
from collections.abc import Callable
from typing import Any

import torch

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra
from convtwin.layouts.graph.builder import Operand
from convtwin.layouts.graph.core import Value


class _Formula:
    """The graph's elementwise functions by name, as in `f.add(f.exp(x), 1)`."""

    def __init__(self, b: Context) -> None:
        self._b = b

    def __getattr__(self, function: str) -> Callable[..., Value]:
        return functools.partial(self._b.apply, function)


def truncated(b: Context, x: Value) -> Value:
    return _trunc(_Formula(b), x)


def _trunc(f: _Formula, x: Value) -> Value:
    return f.multiply(f.sign(x), f.floor(f.abs(x)))


def _asin(f: _Formula, x: Value) -> Value:
    return f.atan(f.divide(x, f.sqrt(f.multiply(f.subtract(1, x), f.add(1, x)))))


def _atan2(f: _Formula, y: Value, x: Value) -> Value:
    angle = f.atan(f.where(f.equal(y, 0), 0.0, f.divide(y, x)))
    turned = f.where(f.less(y, 0), f.subtract(angle, math.pi), f.add(angle, math.pi))
    return f.where(f.less(x, 0), turned, angle)


def _logit(f: _Formula, x: Value, eps: float | None = None) -> Value:
    x = x if eps is None else f.clip(x, parameters=(eps, 1 - eps))
    return f.log(f.divide(x, f.subtract(1, x)))


def _lerp(f: _Formula, x: Value, end: Value, weight: Operand) -> Value:
    return f.add(x, f.multiply(f.subtract(end, x), weight))


_FORMULAS: dict[str, Callable[..., Value]] = {
    "trunc fix": _trunc,
    "frac": lambda f, x: f.subtract(x, _trunc(f, x)),
    "fmod": lambda f, x, other: f.multiply(f.sign(x), f.mod(f.abs(x), f.abs(other))),
    "lerp": _lerp,
    "exp2": lambda f, x: f.power(2.0, x),
    "log2": lambda f, x: f.divide(f.log(x), math.log(2)),
    "log10": lambda f, x: f.divide(f.log(x), math.log(10)),
    "logit": _logit,
    "logaddexp": lambda f, x, y: f.add(
        f.maximum(x, y), f.softplus(f.negative(f.abs(f.subtract(x, y))))
    ),
    "erfc": lambda f, x: f.subtract(1, f.erf(x)),
    "hypot": lambda f, x, other: f.sqrt(f.add(f.square(x), f.square(other))),
    "tan": lambda f, x: f.divide(f.sin(x), f.cos(x)),
    "asin arcsin": _asin,
    "acos arccos": lambda f, x: f.subtract(math.pi / 2, _asin(f, x)),
    "atan2 arctan2": _atan2,
    "sinh": lambda f, x: f.divide(f.subtract(f.expm1(x), f.expm1(f.negative(x))), 2),
    "cosh": lambda f, x: f.divide(f.add(f.exp(x), f.exp(f.negative(x))), 2),
    "atanh arctanh": lambda f, x: f.divide(f.subtract(f.log1p(x), f.log1p(f.negative(x))), 2),
    "isnan": lambda f, x: f.not_equal(x, x),
    "isinf": lambda f, x: f.equal(f.abs(x), math.inf),
    "isfinite": lambda f, x: f.less(f.abs(x), math.inf),
}


def _read(formula: Callable[..., Value], b: Context, *args: Any, **kwargs: Any) -> Value:
    return formula(_Formula(b), *args, **kwargs)


for _names, _formula in _FORMULAS.items():
    reads(_names)(functools.partial(_read, _formula))


@reads("nan_to_num")
def _nan_to_num(
    b: Context, x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None
) -> Value:
    f, largest = _Formula(b), torch.finfo(getattr(torch, x.dtype)).max
    x = f.where(f.not_equal(x, x), float(nan or 0), x)
    x = f.where(f.equal(x, math.inf), largest if posinf is None else posinf, x)
    return f.where(f.equal(x, -math.inf), -largest if neginf is None else neginf, x)


@reads("pairwise_distance")
def _pairwise_distance(
    b: Context, x1: Value, x2: Value, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Value:
    return algebra.norm(b, b.apply("add", b.apply("subtract", x1, x2), eps), p, -1, keepdim)


@reads("cdist")
def _all_distances(b: Context, x1: Value, x2: Value, p: float = 2.0, **_: Any) -> Value:
    differences = b.apply("subtract", b.unsqueeze(x1, -2), b.unsqueeze(x2, -3))
    return algebra.norm(b, differences, p, -1, False)
