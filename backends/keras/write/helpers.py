"""Functions that are copied into written source. They use Keras alone."""

import math
from typing import Any

from keras import layers, ops


def parameter(
    anchor: Any,
    shape: tuple[int, ...],
    name: str,
    trainable: bool = True,
    dtype: str = "float32",
) -> Any:
    """A free weight. Stock Keras holds one only in a layer that the input reaches."""
    size = math.prod(shape)
    table = layers.Embedding(1, size, name=name, trainable=trainable, dtype=dtype)
    index = ops.zeros_like(ops.ravel(anchor)[..., :1], dtype="int32")
    return ops.reshape(table(index), shape)


def anchored(anchor: Any, values: Any) -> Any:
    """`values` as a tensor that follows from `anchor`, as all in a Keras model must."""
    index = ops.zeros_like(ops.ravel(anchor)[0], dtype="int32")
    return ops.take(values[None, ...], index, axis=0)


def ones_along(x: Any, axis: int, times: int = 1) -> Any:
    """A size that is known only when the model runs, as a vector of that many ones."""
    line = x[tuple(slice(None) if i == axis else 0 for i in range(x.ndim))]
    ones = ops.ones_like(line, dtype="int32")
    return ops.tile(ones, (times,)) if times > 1 else ones


def reshape_free(x: Any, head: list[Any], tail: tuple[int, ...]) -> Any:
    """Keras infers one size at most. Here each size in `head` is a vector of ones."""
    rows = ops.cumsum(head[0]) - 1
    for ones in head[1:]:
        rows = ops.expand_dims(rows, -1) * ops.sum(ones) + (ops.cumsum(ones) - 1)
    return ops.take(ops.reshape(x, (-1, *tail)), rows, axis=0)


def resize_free(
    x: Any,
    axis: int,
    ones: Any,
    method: str,
    scale: float | None = None,
    align_corners: bool = False,
) -> Any:
    """Resize one axis to as many cells as there are `ones`, as PyTorch samples."""
    last = ops.sum(ones_along(x, axis)) - 1
    cells = ops.cast(ops.cumsum(ones) - 1, "float32")
    before, after = ops.cast(last + 1, "float32"), ops.max(cells) + 1
    step = 1 / scale if scale else before / after

    def pick(positions: Any) -> Any:
        index = ops.minimum(ops.cast(ops.relu(positions), "int32"), last)
        return ops.take(x, index, axis=axis)

    if method.startswith("nearest"):
        return pick((cells if method == "nearest" else cells + 0.5) * step)
    if align_corners:
        centres = cells * ((before - 1) / ops.maximum(after - 1, 1))
    else:
        centres = (cells + 0.5) * step - 0.5
    y = 0
    for offset in (0, 1) if method == "linear" else (-1, 0, 1, 2):
        tap = ops.floor(centres) + offset
        d = ops.abs(tap - centres)
        if method == "linear":
            share = 1 - d
        elif offset in (0, 1):
            share = (1.25 * d - 2.25) * d * d + 1
        else:
            share = -0.75 * (d - 1) * (d - 2) ** 2
        share = ops.reshape(share, (-1,) + (1,) * (x.ndim - 1 - axis))
        y += pick(tap) * ops.cast(share, x.dtype)
    return y


def adaptive_pool_free(x: Any, axis: int, size: int, kind: str) -> Any:
    """Pool an axis of any length to `size` cells, with PyTorch's windows."""
    ends = ops.cumsum(ones_along(x, axis)) * size
    length = ops.max(ends) // size
    windows = []
    for i in range(size):
        inside = ops.logical_and(ends > i * length, ends - size < (i + 1) * length)
        inside = ops.reshape(inside, (-1,) + (1,) * (x.ndim - 1 - axis))
        if kind == "max":
            windows.append(ops.max(ops.where(inside, x, ops.min(x)), axis))
        else:
            share = ops.cast(inside, x.dtype)
            windows.append(ops.sum(x * (share / ops.sum(share)), axis))
    return ops.stack(windows, axis)


def pad_from_input(x: Any, axis: int, before: int, after: int, mode: str) -> Any:
    """Pad by repeating the edge, or by wrapping round. `ops.pad` can run neither."""
    head = (slice(None),) * axis
    if mode == "edge":
        first, last = x[(*head, slice(1))], x[(*head, slice(-1, None))]
        parts = [first] * before + [x] + [last] * after
    else:
        parts = [x[(*head, slice(-before, None))]] * bool(before) + [x]
        parts += [x[(*head, slice(after))]] * bool(after)
    return ops.concatenate(parts, axis=axis)


def dilated_max_pool(
    x: Any,
    size: tuple[int, ...],
    strides: tuple[int, ...],
    dilation: tuple[int, ...],
) -> Any:
    """Keras pools have no dilation, so take the maximum of shifted copies."""
    for axis, (k, s, d) in enumerate(zip(size, strides, dilation, strict=True), 1):
        cuts = [slice(i * d, (i + 1 - k) * d or None, s) for i in range(k)]
        shifted = [x[(*[slice(None)] * axis, cut)] for cut in cuts]
        x = ops.max(ops.stack(shifted, axis=-1), axis=-1)
    return x


def grouped_conv(x: Any, kernel: Any, groups: int, **options: Any) -> Any:
    """In a model `ops.conv` takes no groups, and the layer takes no computed kernel."""
    parts = zip(ops.split(x, groups, -1), ops.split(kernel, groups, -1), strict=True)
    return ops.concatenate([ops.conv(*part, **options) for part in parts], axis=-1)


def spread_kernel(kernel: Any, dilation: tuple[int, ...]) -> Any:
    """Put zeros between the kernel's cells. TensorFlow cannot always dilate it."""
    for axis, rate in enumerate(dilation):
        head = (slice(None),) * axis
        cells = [kernel[(*head, slice(i, i + 1))] for i in range(kernel.shape[axis])]
        gap = [ops.zeros_like(cells[0])] * (rate - 1)
        parts = [part for cell in cells for part in (*gap, cell)]
        kernel = ops.concatenate(parts[rate - 1 :], axis=axis)
    return kernel
