"""The reference's one number type, and two ways to shape it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convtwin.layouts.errors import LayoutError

type Floats = NDArray[np.float64]


def floats(x: ArrayLike) -> Floats:
    return np.asarray(x, dtype=np.float64)


def feature_map(x: ArrayLike) -> Floats:
    x = floats(x)
    if x.ndim < 3:
        raise LayoutError(f"Expected a feature map (batch, channels, *space), got shape {x.shape}.")
    return x


def along(values: ArrayLike, axes: Sequence[int], x: Floats) -> Floats:
    """Shape `values` to broadcast along the given axes of `x`."""
    values = floats(values)
    covered = sorted(axis % x.ndim for axis in axes)
    if values.shape != tuple(x.shape[axis] for axis in covered):
        raise LayoutError(f"Shape {values.shape} does not fit axes {tuple(axes)} of {x.shape}.")
    return values.reshape([size if axis in covered else 1 for axis, size in enumerate(x.shape)])


def per_axis(value: object, x: Floats) -> tuple[Any, ...]:
    """One value for each spatial axis of the feature map `x`."""
    rank = x.ndim - 2
    values = tuple(value) if isinstance(value, tuple | list) else (value,) * rank
    if len(values) != rank:
        raise LayoutError(f"Expected one value or {rank} for shape {x.shape}, got {value}.")
    return values
