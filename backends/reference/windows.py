"""The sliding windows that convolution and pooling share."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from convtwin.backends.reference.arrays import Floats, per_axis
from convtwin.layouts import geometry
from convtwin.layouts.geometry import AxisPadding, Pairs, Window

Sizes = int | Sequence[int]
Padding = int | Literal["valid", "same", "full"] | Sequence[AxisPadding]


def describe(
    x: Floats, kernel: Sizes, stride: Sizes, padding: Padding, dilation: Sizes
) -> list[Window]:
    """One window for each spatial axis of `x`."""
    settings = zip(*(per_axis(v, x) for v in (kernel, stride, padding, dilation)), strict=True)
    return [Window(*axis) for axis in settings]


def margins(x: Floats, windows: Sequence[Window], ceil: bool = False) -> Pairs:
    """Each axis's padding, and with `ceil` the cells that its last window may lack."""
    pairs = []
    for size, (kernel, stride, padding, dilation) in zip(x.shape[2:], windows, strict=True):
        before, after = geometry.explicit_padding(size, kernel, stride, padding, dilation)
        if ceil:
            after += geometry.ceil_padding(kernel, stride, (before, after), dilation)
        pairs.append((before, after))
    return tuple(pairs)


def require_fit(x: Floats, windows: Sequence[Window], ceil: bool = False) -> None:
    """Raise as both frameworks do: SciPy would swap a kernel with a smaller input."""
    for size, window in zip(x.shape[2:], windows, strict=True):
        geometry.output_size(size, *window, ceil=ceil)


def pad(x: Floats, pairs: Pairs, value: float = 0.0) -> Floats:
    """Pad the spatial axes. A negative amount crops."""
    amounts = np.array([(0, 0), (0, 0), *pairs])
    padded = np.pad(x, np.maximum(amounts, 0), constant_values=value)
    return padded[tuple(slice(start, -end or None) for start, end in np.maximum(-amounts, 0))]


def slide(padded: Floats, windows: Sequence[Window]) -> Floats:
    """A view of every window: (batch, channels, *output, *kernel)."""
    view = padded
    for axis, window in enumerate(windows, start=2):
        view = sliding_window_view(view, geometry.extent(window.kernel, window.dilation), axis)
    steps = [window.stride for window in windows] + [window.dilation for window in windows]
    return view[every(steps)]


def every(steps: Sequence[int]) -> tuple[slice, ...]:
    """The index that takes these steps along the axes after batch and channels."""
    return tuple(slice(None, None, step) for step in (1, 1, *steps))
