"""Pooling over (batch, channels, *space). The stride defaults to the kernel."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from convtwin.backends.reference.arrays import Floats, feature_map, floats, per_axis
from convtwin.backends.reference.windows import (
    Padding,
    Sizes,
    describe,
    margins,
    pad,
    require_fit,
    slide,
)
from convtwin.layouts.geometry import Window, adaptive_windows


def max_pool(
    x: ArrayLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    ceil: bool = False,
) -> Floats:
    """The largest cell of each window. A padded cell never wins.

    >>> max_pool([[[-1, -2, -3]]], 2, padding="same")
    array([[[-1., -3.]]])
    """
    x = feature_map(x)
    windows = _windows(x, kernel, stride, padding, dilation, ceil)
    return _fold(np.maximum, pad(x, margins(x, windows, ceil), -np.inf), windows)


def min_pool(
    x: ArrayLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    ceil: bool = False,
) -> Floats:
    """The smallest cell of each window. A padded cell never wins."""
    pool = partial(max_pool, stride=stride, padding=padding, dilation=dilation, ceil=ceil)
    return -pool(-floats(x), kernel)


def average_pool(
    x: ArrayLike,
    kernel: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    ceil: bool = False,
    count_padding: bool = False,
) -> Floats:
    """The mean of each window. torch counts padded cells by default, and Keras never does.

    >>> average_pool([[[2, 4, 6]]], 2, padding="same", count_padding=True)
    array([[[3., 3.]]])
    """
    x = feature_map(x)
    windows = _windows(x, kernel, stride, padding, dilation, ceil)
    given, needed = margins(x, windows), margins(x, windows, ceil)
    lacking = tuple((0, full[1] - part[1]) for part, full in zip(given, needed, strict=True))
    counted = pad(pad(np.ones((1, 1, *x.shape[2:])), given, float(count_padding)), lacking)
    return _fold(np.add, pad(x, needed), windows) / _fold(np.add, counted, windows)


def adaptive_max_pool(x: ArrayLike, size: Sizes) -> Floats:
    """Max pooling to a given size, over windows that may overlap and differ in size."""
    return _adaptive(x, size, np.max)


def adaptive_average_pool(x: ArrayLike, size: Sizes) -> Floats:
    """Average pooling to a given size. Size 1 is global pooling."""
    return _adaptive(x, size, np.mean)


def _windows(
    x: Floats, kernel: Sizes, stride: Sizes | None, padding: Padding, dilation: Sizes, ceil: bool
) -> list[Window]:
    windows = describe(x, kernel, kernel if stride is None else stride, padding, dilation)
    require_fit(x, windows, ceil)
    return windows


def _fold(combine: np.ufunc, padded: Floats, windows: list[Window]) -> Floats:
    kernel_axes = tuple(range(-len(windows), 0))
    return floats(combine.reduce(slide(padded, windows), axis=kernel_axes))


def _adaptive(x: ArrayLike, size: Sizes, reduce: Callable[[Floats, int], Floats]) -> Floats:
    x = feature_map(x)
    for axis, output in enumerate(per_axis(size, x), start=2):
        windows = adaptive_windows(x.shape[axis], output)
        x = np.stack([reduce(x.take(range(*window), axis), axis) for window in windows], axis)
    return x
