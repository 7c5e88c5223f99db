"""Functions that are copied into written source where it calls them. They use Keras alone."""

import math
from typing import Any

from keras import layers, ops


def parameter(
    anchor: Any, shape: tuple[int, ...], name: str, trainable: bool = True, dtype: str = "float32"
) -> Any:
    """A free weight. Stock Keras holds one only in a layer that the input reaches."""
    table = layers.Embedding(1, math.prod(shape), name=name, trainable=trainable, dtype=dtype)
    index = ops.zeros_like(ops.ravel(anchor)[:1], dtype="int32")
    return ops.reshape(table(index), shape)


def repeat_like(x: Any, axis: int, other: Any, other_axis: int) -> Any:
    """Repeat an axis of size 1 to the size that `other` has when the model runs."""
    line = other[tuple(slice(None) if i == other_axis else 0 for i in range(other.ndim))]
    return ops.take(x, ops.zeros_like(line, dtype="int32"), axis=axis)


def pad_from_input(x: Any, axis: int, before: int, after: int, mode: str) -> Any:
    """Pad by repeating the edge, or by wrapping round. `ops.pad` cannot run these modes."""
    head = (slice(None),) * axis
    if mode == "edge":
        parts = [x[(*head, slice(1))]] * before + [x] + [x[(*head, slice(-1, None))]] * after
    else:
        parts = [x[(*head, slice(-before, None))]] * bool(before) + [x]
        parts += [x[(*head, slice(after))]] * bool(after)
    return ops.concatenate(parts, axis=axis)


def dilated_max_pool(
    x: Any, size: tuple[int, ...], strides: tuple[int, ...], dilation: tuple[int, ...]
) -> Any:
    """Keras pools have no dilation, so take the maximum of shifted copies, an axis at a time."""
    for axis, (k, s, d) in enumerate(zip(size, strides, dilation, strict=True), start=1):
        head = (slice(None),) * axis
        shifted = [x[(*head, slice(i * d, (i + 1 - k) * d or None, s))] for i in range(k)]
        x = ops.max(ops.stack(shifted, axis=-1), axis=-1)
    return x


def spread_kernel(kernel: Any, dilation: tuple[int, ...]) -> Any:
    """Put zeros between the kernel's cells. TensorFlow cannot always dilate it by itself."""
    for axis, rate in enumerate(dilation):
        head = (slice(None),) * axis
        cells = [kernel[(*head, slice(i, i + 1))] for i in range(kernel.shape[axis])]
        gap = [ops.zeros_like(cells[0])] * (rate - 1)
        parts = [part for cell in cells for part in (*gap, cell)]
        kernel = ops.concatenate(parts[rate - 1 :], axis=axis)
    return kernel
