"""Resize and pixel shuffle, over (batch, channels, *space)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from convtwin.backends.reference.arrays import Floats, feature_map, per_axis
from convtwin.backends.reference.windows import Sizes
from convtwin.layouts import resampling
from convtwin.layouts.errors import LayoutError


def resize(
    x: ArrayLike,
    size: Sizes | None = None,
    method: resampling.Method = "linear",
    *,
    scale: float | Sequence[float] | None = None,
    align_corners: bool = False,
    antialias: bool = False,
) -> Floats:
    """Resample to `size`, or to floor(n * scale) cells while sampling by `scale` itself.

    >>> resize([[[0, 4]]], 4)
    array([[[0., 1., 3., 4.]]])
    """
    x = feature_map(x)
    scales = per_axis(scale, x)
    if size is None:
        if scale is None:
            raise LayoutError(f"Give a size or a scale to resize shape {x.shape} to.")
        size = [int(cells) for cells in np.multiply(x.shape[2:], scale)]
    outputs = per_axis(size, x)
    shortcut = resampling.takes_shortcut(outputs)
    for axis, (output, factor) in enumerate(zip(outputs, scales, strict=True), start=2):
        cells = x.shape[axis]
        if method in resampling.NEAREST:
            x = x.take(resampling.indices(cells, output, method, factor, shortcut=shortcut), axis)
        else:
            matrix = resampling.matrix(
                cells,
                output,
                method,
                scale=factor,
                align_corners=align_corners,
                antialias=antialias,
            )
            x = (x.swapaxes(axis, -1) @ matrix).swapaxes(axis, -1)
    return x


def pixel_shuffle(x: ArrayLike, factor: int, *, blocks_first: bool = False) -> Floats:
    """(N, C*r*r, H, W) to (N, C, H*r, W*r).

    Channels are read as (C, r, r), or with `blocks_first` as (r, r, C), like `depth_to_space`.
    """
    x = feature_map(x)
    if x.ndim != 4 or factor < 1 or x.shape[1] % factor**2:
        raise LayoutError(f"Expected (N, C*{factor}*{factor}, H, W), got shape {x.shape}.")
    batch, _, height, width = x.shape
    deep = (factor, factor, -1) if blocks_first else (-1, factor, factor)
    blocks = x.reshape(batch, *deep, height, width)
    y: Floats = np.einsum(f"{_deep_axes(blocks_first)}->nchiwj", blocks)
    return y.reshape(batch, -1, height * factor, width * factor)


def pixel_unshuffle(x: ArrayLike, factor: int, *, blocks_first: bool = False) -> Floats:
    """The inverse of `pixel_shuffle`."""
    x = feature_map(x)
    if x.ndim != 4 or factor < 1 or any(size % factor for size in x.shape[2:]):
        raise LayoutError(f"Expected (N, C, H*{factor}, W*{factor}), got shape {x.shape}.")
    height, width = (size // factor for size in x.shape[2:])
    blocks = x.reshape(len(x), -1, height, factor, width, factor)
    y: Floats = np.einsum(f"nchiwj->{_deep_axes(blocks_first)}", blocks)
    return y.reshape(len(x), -1, height, width)


def _deep_axes(blocks_first: bool) -> str:
    return "nijchw" if blocks_first else "ncijhw"
