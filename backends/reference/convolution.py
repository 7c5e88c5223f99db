"""Convolution on `scipy.signal`, and the same sums as matrix products, for speed.

`x` is (batch, channels, *space) and kernels are in PyTorch's axis order.
"""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import scipy  # which loads `signal`, a second's work, on first use
from numpy.typing import ArrayLike

from convtwin.backends.reference.arrays import Floats, along, feature_map, floats, per_axis
from convtwin.backends.reference.windows import (
    Padding,
    Sizes,
    describe,
    every,
    margins,
    pad,
    require_fit,
    slide,
)
from convtwin.layouts import geometry
from convtwin.layouts.errors import LayoutError
from convtwin.layouts.geometry import Window

Engine = Literal["scipy", "matmul"]


def correlate(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    engine: Engine = "scipy",
) -> Floats:
    """Cross-correlate with a kernel (O, I/groups, *k): what both frameworks call convolution.

    >>> correlate([[[1, 2, 4, 8]]], [[[1, 0, -1]]])
    array([[[-3., -6.]]])
    """
    return _filter(x, kernel, bias, stride, padding, dilation, groups, engine, flip=False)


def convolve(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    engine: Engine = "scipy",
) -> Floats:
    """True convolution, which reads the kernel (O, I/groups, *k) backwards.

    >>> convolve([[[1, 2, 4, 8]]], [[[1, 0, -1]]])
    array([[[3., 6.]]])
    """
    return _filter(x, kernel, bias, stride, padding, dilation, groups, engine, flip=True)


def conv_transpose(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    engine: Engine = "scipy",
) -> Floats:
    """Spread `x` by `stride`, convolve in full with a kernel (I, O/groups, *k), crop `padding`.

    >>> conv_transpose([[[1, 10]]], [[[1, 2, 3]]], stride=2)
    array([[[ 1.,  2., 13., 20., 30.]]])
    """
    x, kernel = feature_map(x), floats(kernel)
    if kernel.ndim != x.ndim or len(kernel) != x.shape[1] or groups < 1 or len(kernel) % groups:
        raise _misfit(x, kernel, "(I, O/groups, *k)", groups)
    windows = describe(x, kernel.shape[2:], stride, padding, dilation)
    pairs = []
    for size, window, extra in zip(x.shape[2:], windows, per_axis(output_padding, x), strict=True):
        geometry.transposed_output_size(size, *window, extra)  # Raises if nothing is left.
        before, after = geometry.transposed_crop(*window, extra)
        overhang = geometry.extent(window.kernel, window.dilation) - 1
        pairs.append((overhang - before, overhang - after))
    return convolve(
        _spread(x, [window.stride for window in windows]),
        np.concatenate([part.swapaxes(0, 1) for part in np.split(kernel, groups)]),
        bias,
        padding=pairs,
        dilation=dilation,
        groups=groups,
        engine=engine,
    )


def _filter(
    x: ArrayLike,
    kernel: ArrayLike,
    bias: ArrayLike | None,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    engine: Engine,
    flip: bool,
) -> Floats:
    x, kernel = feature_map(x), floats(kernel)
    if kernel.ndim != x.ndim or kernel.shape[1] * groups != x.shape[1] or len(kernel) % groups:
        raise _misfit(x, kernel, "(O, I/groups, *k)", groups)
    if engine not in _ENGINES:
        raise LayoutError(f"Unknown engine {engine!r}: use one of {list(_ENGINES)}.")
    windows = describe(x, kernel.shape[2:], stride, padding, dilation)
    require_fit(x, windows)
    # SciPy's own "same" centres an even kernel on the other side from both frameworks.
    y = _ENGINES[engine](pad(x, margins(x, windows)), kernel, windows, groups, flip)
    return y if bias is None else y + along(bias, [1], y)


def _by_scipy(x: Floats, kernel: Floats, windows: list[Window], groups: int, flip: bool) -> Floats:
    apply: Callable[..., Any] = scipy.signal.convolve if flip else scipy.signal.correlate
    kernel = _spread(kernel, [window.dilation for window in windows])
    if flip:
        kernel = kernel[:, ::-1]  # SciPy flips every axis, and channels must keep their order.
    # A filter is as deep as its group, so "valid" leaves one channel: the sum over them all.
    maps = [
        apply(images, one_filter[None], mode="valid", method="direct")
        for images, filters in zip(np.split(x, groups, 1), np.split(kernel, groups), strict=True)
        for one_filter in filters
    ]
    return np.concatenate(maps, axis=1)[every([window.stride for window in windows])]


def _by_matmul(x: Floats, kernel: Floats, windows: list[Window], groups: int, flip: bool) -> Floats:
    if flip:
        kernel = np.flip(kernel, tuple(range(2, kernel.ndim)))
    patches = slide(x, windows)
    space = patches.shape[2 : x.ndim]
    filters = kernel.reshape(groups, len(kernel) // groups, -1)
    y = np.empty((len(x), len(kernel), *space))
    # Unfolded windows are many times the size of the input, so take one image at a time.
    for image, result in zip(patches, y, strict=True):
        columns = np.moveaxis(image, range(1, x.ndim - 1), range(-len(space), 0))
        result[...] = (filters @ columns.reshape(groups, filters.shape[2], -1)).reshape(-1, *space)
    return y


_ENGINES = {"scipy": _by_scipy, "matmul": _by_matmul}


def _spread(x: Floats, steps: Sequence[int]) -> Floats:
    """Put zeros between the cells, so that they stand `steps` apart."""
    spread = np.zeros((*x.shape[:2], *map(geometry.extent, x.shape[2:], steps, strict=True)))
    spread[every(steps)] = x
    return spread


def _misfit(x: Floats, kernel: Floats, layout: str, groups: int) -> LayoutError:
    return LayoutError(
        f"A kernel {layout} of shape {kernel.shape} with groups={groups} "
        f"does not fit an input (batch, I, *space) of shape {x.shape}."
    )
