"""Normalisation. Defaults are PyTorch's; Keras's epsilon is 1e-3."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from convtwin.backends.reference.arrays import Floats, along, floats
from convtwin.layouts.errors import LayoutError


def batch_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    variance: ArrayLike | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> Floats:
    """Normalise each channel by stored statistics, or without them by the batch's own."""
    x = floats(x)
    others = tuple(other for other in range(x.ndim) if other != axis % x.ndim)
    mean = x.mean(others) if mean is None else mean
    variance = x.var(others) if variance is None else variance
    y = (x - along(mean, [axis], x)) / np.sqrt(along(variance, [axis], x) + epsilon)
    return _affine(y, gamma, beta, [axis])


def layer_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    axes: Sequence[int] = (-1,),
    epsilon: float = 1e-5,
) -> Floats:
    """Normalise over `axes`, whose shape `gamma` and `beta` have.

    >>> layer_norm([1, 5], epsilon=0)
    array([-1.,  1.])
    """
    x = floats(x)
    return rms_norm(x - x.mean(tuple(axes), keepdims=True), gamma, beta, axes=axes, epsilon=epsilon)


def rms_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    axes: Sequence[int] = (-1,),
    epsilon: float = 2**-23,
) -> Floats:
    """Divide by the root of the mean square over `axes`. The default epsilon is float32's."""
    x = floats(x)
    y = x / np.sqrt(np.square(x).mean(tuple(axes), keepdims=True) + epsilon)
    return _affine(y, gamma, beta, axes)


def group_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    groups: int,
    epsilon: float = 1e-5,
) -> Floats:
    """Normalise each sample over each group of neighbouring channels, and all of space."""
    x = floats(x)
    if x.ndim < 2 or groups < 1 or x.shape[1] % groups:
        raise LayoutError(f"Cannot split the channels of shape {x.shape} into {groups} groups.")
    y = layer_norm(x.reshape(len(x), groups, -1), epsilon=epsilon).reshape(x.shape)
    return _affine(y, gamma, beta, [1])


def instance_norm(
    x: ArrayLike,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    *,
    epsilon: float = 1e-5,
) -> Floats:
    """Normalise each channel of each sample over space."""
    return group_norm(x, gamma, beta, groups=np.shape(x)[1], epsilon=epsilon)


def local_response_norm(
    x: ArrayLike, size: int, *, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Floats:
    """Divide by (k + alpha * the mean square of `size` neighbouring channels) ** beta."""
    x = floats(x)
    widths = [(size // 2, (size - 1) // 2) if axis == 1 else (0, 0) for axis in range(x.ndim)]
    squares = np.lib.stride_tricks.sliding_window_view(np.pad(np.square(x), widths), size, 1)
    return floats(x / (k + alpha * squares.mean(-1)) ** beta)


def _affine(
    y: Floats, gamma: ArrayLike | None, beta: ArrayLike | None, axes: Sequence[int]
) -> Floats:
    if gamma is not None:
        y = y * along(gamma, axes, y)
    return y if beta is None else y + along(beta, axes, y)
