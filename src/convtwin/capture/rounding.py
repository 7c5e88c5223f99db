"""How far apart two arrays are, and how much of that rounding can explain."""

import math
from collections.abc import Iterable

import numpy as np

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Node, permuted
from convtwin.layouts.tiling import contiguous

# For one layer on identical input. Some float64 kernels are only as exact as float32.
_TOLERANCES = {"float64": 1e-6, "float32": 2e-5, "float16": 8e-3, "bfloat16": 5e-2}
# How many times the effect of rounding its input a layer's own error may be.
SENSITIVITY = 8
# How many times one layer's tolerance a whole model's output may be off.
WHOLE_MODEL = 5


def relative_error(actual: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference, relative to the largest expected value."""
    if actual.shape != expected.shape:
        return math.inf
    wide = np.float64 if np.float64 in (actual.dtype, expected.dtype) else np.float32
    wide = wide if "float" in expected.dtype.name else np.float64
    actual, expected = np.asarray(actual, wide), np.asarray(expected, wide)
    if actual.strides != expected.strides:  # NumPy is slow across two orders
        actual, expected = contiguous(actual), contiguous(expected)
    with np.errstate(invalid="ignore", over="ignore"):
        difference = _largest(actual - expected)
    if not math.isfinite(difference):
        finite = np.isfinite(expected)
        if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True):
            return math.inf
        actual, expected = actual[finite], expected[finite]
        difference = _largest(actual - expected)
    if not difference:
        return 0.0
    scale = _largest(expected)
    return difference / scale if scale and math.isfinite(difference) else math.inf


def _largest(array: np.ndarray) -> float:
    return float(np.maximum(array.max(initial=0), -array.min(initial=0)))


def tolerance(dtypes: Iterable[str]) -> float:
    """That of the coarsest float among them."""
    return max((_TOLERANCES[name] for name in dtypes if name in _TOLERANCES), default=2e-5)


def growth(node: Node) -> float:
    """A long sum rounds more: with the square root of its length."""
    op, x = node.op, node.inputs[0]
    match op:
        case ops.Reduce() | ops.LayerNorm():
            sizes = permuted(x.shape, op.axes)
        case ops.GroupNorm():
            sizes = (*shapes.space(op, x), shapes.channels(op, x) // op.groups)
        case ops.BatchNorm(forced=True):
            sizes = tuple(size for axis, size in enumerate(x.shape) if axis != op.axis)
        case ops.Resize():  # positions are float32, and their error grows with the axis
            return 1 + max(map(int, (*shapes.space(op, x), *shapes.space(op, node.output)))) / 32
        case _:
            return 1.0
    count = math.prod(map(int, sizes))
    if count == 1 and not isinstance(op, ops.Reduce):
        # Keras scales the cell and its mean by 1/sqrt(epsilon) before it subtracts them.
        return 1 + max(op.epsilon, 1e-12) ** -0.5
    return 1 + math.sqrt(count) / 64


def jittered(array: np.ndarray, seed: int = 0) -> np.ndarray:
    """The array as another order of summing might have rounded it."""
    if "float" not in array.dtype.name:
        return array
    steps = np.random.default_rng(seed).integers(-2, 3, array.shape, np.int8)
    step = np.spacing(np.ones((), array.dtype))
    return np.asarray(array * (1 + steps * step), array.dtype)
