"""Layers and operations that are said most simply in other `keras.ops`."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from keras import ops

from convtwin.backends.keras.read.registry import Restated, reads_layer, reads_op
from convtwin.layouts.graph.core import Unsupported


def _sparse_sigmoid(op: Any, x: Any) -> Any:
    return (ops.clip(x, -1.0, 1.0) + 1) / 2


def _triangle(op: Any, x: Any) -> Any:
    rows, columns = x.shape[-2:]
    lower = type(op).__name__ == "Tril"
    kept = np.tri(rows, columns, op.k if lower else op.k - 1, dtype=bool) == lower
    return ops.where(kept, x, ops.zeros((), x.dtype))


def _nan_to_num(op: Any, x: Any) -> Any:
    largest = float(np.finfo(x.dtype).max)
    x = ops.where(ops.equal(x, math.inf), largest if op.posinf is None else op.posinf, x)
    x = ops.where(ops.equal(x, -math.inf), -largest if op.neginf is None else op.neginf, x)
    return ops.where(ops.not_equal(x, x), op.nan, x)


def _average(op: Any, x: Any, weights: Any = None) -> Any:
    if weights is None:
        return ops.mean(x, op.axis)
    if len(weights.shape) < len(x.shape):
        return ops.sum(ops.moveaxis(x, op.axis, -1) * weights, -1) / ops.sum(weights)
    return ops.sum(x * weights, op.axis) / ops.sum(weights, op.axis)


def _diff(op: Any, x: Any) -> Any:
    before = (slice(None),) * (op.axis % len(x.shape))
    for _ in range(op.n):
        x = x[(*before, slice(1, None))] - x[(*before, slice(None, -1))]
    return x


def _rot90(op: Any, x: Any) -> Any:
    for _ in range(op.k % 4):
        x = ops.swapaxes(ops.flip(x, op.axes[1]), *op.axes)
    return x


def _one_hot(op: Any, x: Any) -> Any:
    hot = ops.equal(ops.expand_dims(ops.cast(x, "int32"), -1), ops.arange(op.num_classes))
    return ops.moveaxis(ops.cast(hot, op.dtype or "float32"), -1, op.axis)


def _select(op: Any, condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        default = ops.where(condition, choice, default)
    return default


def _slice_update(op: Any, x: Any, start_indices: Any, updates: Any) -> Any:
    spans = zip(map(int, start_indices), updates.shape, x.shape, strict=True)
    widths = [(start, whole - start - size) for start, size, whole in spans]
    inside = np.pad(np.ones(updates.shape, bool), widths)
    return ops.where(inside, ops.pad(updates, widths), x)


def _rearrange(op: Any, x: Any, pattern: str, **sizes: int) -> Any:
    before, after = (
        [re.findall(r"\w+", group) for group in re.findall(r"\w+|\(.*?\)", side)]
        for side in pattern.split("->")
    )
    for group, size in zip(before, x.shape, strict=True):
        rest = size // math.prod(sizes.get(name, 1) for name in group)
        sizes = dict.fromkeys(group, rest) | sizes
    names = [name for group in before for name in group]
    x = ops.reshape(x, [sizes[name] for name in names])
    x = ops.transpose(x, [names.index(name) for group in after for name in group])
    return ops.reshape(x, [math.prod(sizes[name] for name in group) for group in after])


def _unfold(op: Any, x: Any) -> Any:
    size, stride, dilation, padding = (
        tuple(np.broadcast_to(option, 2).tolist())
        for option in (op.kernel_size, op.stride, op.dilation, op.padding)
    )
    x = ops.pad(ops.moveaxis(x, 1, -1), [(0, 0), *((n, n) for n in padding), (0, 0)])
    patches = ops.image.extract_patches(x, size, stride, dilation, data_format="channels_last")
    cells = ops.reshape(patches, (x.shape[0], -1, math.prod(size), x.shape[-1]))
    return ops.reshape(ops.swapaxes(cells, 1, 3), (x.shape[0], patches.shape[-1], -1))


def _control_flow(op: Any, *args: Any, **kwargs: Any) -> Any:
    raise Unsupported("is control flow. Use keras.ops.where, or a Python loop of fixed length")


_OPERATIONS: dict[str, Callable[..., Any]] = {
    "Tan": lambda op, x: ops.sin(x) / ops.cos(x),
    "Sinh": lambda op, x: (ops.expm1(x) - ops.expm1(-x)) / 2,
    "Cosh": lambda op, x: (ops.exp(x) + ops.exp(-x)) / 2,
    "Arctanh": lambda op, x: (ops.log1p(x) - ops.log1p(-x)) / 2,
    "Exp2": lambda op, x: ops.exp(x * math.log(2)),
    "Log2": lambda op, x: ops.log(x) / math.log(2),
    "Log10": lambda op, x: ops.log(x) / math.log(10),
    "Logaddexp": lambda op, x, y: ops.maximum(x, y) + ops.softplus(-ops.abs(x - y)),
    "Erfc": lambda op, x: 1 - ops.erf(x),
    "Hypot": lambda op, x, y: ops.sqrt(ops.square(x) + ops.square(y)),
    "Trunc": lambda op, x: ops.sign(x) * ops.floor(ops.abs(x)),
    "Isnan": lambda op, x: ops.not_equal(x, x),
    "Isinf": lambda op, x: ops.equal(ops.abs(x), math.inf),
    "Isfinite": lambda op, x: ops.abs(x) < math.inf,
    "NanToNum": _nan_to_num,
    "LogicalXor": lambda op, x, y: ops.not_equal(ops.cast(x, "bool"), ops.cast(y, "bool")),
    "DivideNoNan": lambda op, x, y: ops.where(
        ops.equal(y, 0), 0.0, ops.divide(x, ops.where(ops.equal(y, 0), 1.0, y))
    ),
    "Select": _select,
    "HardTanh": lambda op, x: ops.clip(x, -1.0, 1.0),
    "SparseSigmoid": _sparse_sigmoid,
    "SparsePlus": lambda op, x: ops.where(x < 1, ops.square(_sparse_sigmoid(op, x)), x),
    "Squareplus": lambda op, x: (x + ops.sqrt(ops.square(x) + op.b)) / 2,
    "Moments": lambda op, x: [f(x, op.axes, keepdims=op.keepdims) for f in (ops.mean, ops.var)],
    "Average": _average,
    "Ptp": lambda op, x: ops.max(x, op.axis, op.keepdims) - ops.min(x, op.axis, op.keepdims),
    "Diff": _diff,
    "Inner": lambda op, x, y: ops.tensordot(x, y, ([-1], [-1])),
    "Outer": lambda op, x, y: ops.multiply(ops.reshape(x, (-1, 1)), ops.reshape(y, (1, -1))),
    "Append": lambda op, x, y: ops.concatenate([x, y], op.axis),
    "Hstack": lambda op, xs: ops.concatenate(xs, min(len(xs[0].shape) - 1, 1)),
    "Vstack": lambda op, xs: ops.concatenate(xs, 0),
    "Fliplr": lambda op, x: ops.flip(x, 1),
    "Flipud": lambda op, x: ops.flip(x, 0),
    "Rot90": _rot90,
    "Tril Triu": _triangle,
    "OneHot": _one_hot,
    "SliceUpdate": _slice_update,
    "Rearrange": _rearrange,
    "Unfold": _unfold,
    "WhileLoop ForiLoop Scan Map VectorizedMap": _control_flow,
}


def _time_distributed(layer: Any, inputs: Any, mask: Any = None) -> Any:
    outputs = layer.layer(ops.reshape(inputs, (-1, *inputs.shape[2:])))
    return ops.reshape(outputs, (*inputs.shape[:2], *outputs.shape[1:]))


def _dot(layer: Any, inputs: Any) -> Any:
    terms = [
        list(letters[: len(x.shape)]) for letters, x in zip(("nabcd", "nefgh"), inputs, strict=True)
    ]
    axes = np.broadcast_to(layer.axes, 2).tolist()
    for term, axis in zip(terms, axes, strict=True):
        term[axis] = "z"
    if layer.normalize:
        inputs = list(map(ops.normalize, inputs, axes, strict=False))
    left, right = map("".join, terms)
    y = ops.einsum(f"{left},{right}->{(left + right[1:]).replace('z', '')}", *inputs)
    return y if len(y.shape) > 1 else ops.expand_dims(y, 1)


def _auto_contrast(layer: Any, images: Any) -> Any:
    (start, stop), x = layer.value_range, ops.cast(images, layer.compute_dtype)
    low, high = ops.min(x, (1, 2), keepdims=True), ops.max(x, (1, 2), keepdims=True)
    return ops.where(high > low, start + (stop - start) * ops.divide_no_nan(x - low, high - low), x)


_LAYERS: dict[str, Callable[..., Any]] = {
    "TimeDistributed": _time_distributed,
    # It rescales the stored kernel in training, so inference uses that kernel as it is.
    "SpectralNormalization": lambda layer, inputs: layer.layer(inputs),
    "Dot": _dot,
    "AutoContrast": _auto_contrast,
}

for _register, _table in ((reads_op, _OPERATIONS), (reads_layer, _LAYERS)):
    for _names, _function in _table.items():
        _register(_names)(Restated(_function))
