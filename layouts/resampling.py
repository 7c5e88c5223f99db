"""Each framework's resize along one axis, as a matrix or as indices."""

from collections.abc import Callable
from functools import partial
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from convtwin.layouts.errors import LayoutError

Method = Literal[
    "nearest",  # torch's floor rule
    "nearest_exact",  # Keras's "nearest"
    "linear",
    "cubic",  # torch's
    "keras_cubic",
    "lanczos3",
    "lanczos5",
    "area",  # TensorFlow's; torch's "area" is adaptive average pooling
    "gaussian",
    "mitchellcubic",
]
NEAREST = ("nearest", "nearest_exact")

Floats = NDArray[np.float64]
Kernel = Callable[[Floats], Floats]

_CUBIC_TABLE_STEPS = 1024


def indices(
    size: int, output: int, method: Method, scale: float | None = None
) -> NDArray[np.int64]:
    """The input cell that each output cell copies, for the two nearest methods.

    >>> indices(8, 4, "nearest"), indices(8, 4, "nearest_exact")
    (array([0, 2, 4, 6]), array([1, 3, 5, 7]))
    """
    _check(size, output, method, scale)
    if method not in NEAREST:
        raise LayoutError(f"Resizing by {method!r} mixes cells: use `matrix`, not `indices`.")
    # Both frameworks work in float32, and exact arithmetic would sometimes pick another cell.
    cells = np.arange(output, dtype=np.float32) + np.float32(0 if method == "nearest" else 0.5)
    positions = cells * np.float32(_step(size, output, scale))
    return np.minimum(positions.astype(np.int64), size - 1)


def matrix(
    size: int,
    output: int,
    method: Method,
    *,
    scale: float | None = None,
    align_corners: bool = False,
    antialias: bool = False,
) -> Floats:
    """The (size, output) matrix with which `x @ matrix` resizes the last axis of `x`.

    `scale` is torch's `scale_factor`, where it samples by that and not by the two sizes.

    >>> np.array([0.0, 4.0]) @ matrix(2, 4, "linear")
    array([0., 1., 3., 4.])
    """
    _check(size, output, method, scale)
    if align_corners and method not in ("linear", "cubic"):
        raise LayoutError(f"align_corners goes with 'linear' and 'cubic', not with {method!r}.")
    if method in NEAREST:
        return _one_hot(size, indices(size, output, method, scale))
    if size == output and (method == "linear" or (method == "cubic" and antialias)):
        return np.eye(size)  # torch copies such an axis, whatever the scale.

    step = _step(size, output, scale)
    if align_corners:
        step = (size - 1) / (output - 1) if output > 1 else 0.0
    if method == "area":
        return _overlaps(size, output, step)
    if method in ("linear", "cubic") and not antialias:
        cells = np.arange(output, dtype=np.float64)
        positions = cells * step if align_corners else (cells + 0.5) * step - 0.5
        kernel = _triangle if method == "linear" else partial(_keys, a=-0.75)
        return _repeating_edges(size, positions, kernel)
    return _dropping_edges(size, output, method, step, antialias)


def _check(size: int, output: int, method: Method, scale: float | None) -> None:
    if method not in get_args(Method):
        raise LayoutError(f"Unknown resize method {method!r}: use one of {get_args(Method)}.")
    if min(size, output) < 1:
        raise LayoutError(f"Cannot resize {size} cells to {output}.")
    if scale is not None and scale <= 0:
        raise LayoutError(f"The scale must be positive, not {scale}.")


def _step(size: int, output: int, scale: float | None) -> float:
    """The distance between output cells, in input cells."""
    return size / output if scale is None else 1 / scale


def _one_hot(size: int, cells: NDArray[np.int64]) -> Floats:
    return np.equal.outer(np.arange(size), cells).astype(np.float64)


def _overlaps(size: int, output: int, step: float) -> Floats:
    edges = np.arange(output + 1) * step
    covered = np.clip(edges - np.arange(size)[:, None], 0, 1)
    return _normalised(np.diff(covered))


def _repeating_edges(size: int, positions: Floats, kernel: Kernel) -> Floats:
    """Taps that fall outside read the edge cell."""
    weights = np.zeros((size, len(positions)))
    for taps in np.floor(positions).astype(np.int64) + np.arange(-1, 3)[:, None]:
        weights += _one_hot(size, taps.clip(0, size - 1)) * kernel(np.abs(taps - positions))
    return weights


def _dropping_edges(size: int, output: int, method: Method, step: float, antialias: bool) -> Floats:
    """Taps that fall outside are dropped, and the rest scaled to sum to 1."""
    centres: NDArray[np.floating] = np.arange(output) + 0.5
    cells: NDArray[np.floating] = np.arange(size)[:, None] + 0.5
    width = max(step, 1.0) if antialias else 1.0
    if method == "keras_cubic" and not antialias:
        # TensorFlow looks its weights up in a table, by a float32 position.
        positions = centres.astype(np.float32) * np.float32(step) - np.float32(0.5)
        whole = np.floor(positions).astype(np.float64)
        fraction = np.rint((positions - whole) * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS
        distances = cells - 0.5 - whole - fraction
    elif method == "gaussian":
        # This kernel ends in a jump, so TensorFlow's float32 rounding decides which taps count.
        rounded = np.float32(1) / np.float32(1 / step)
        inverse = np.float32(1) / max(rounded, np.float32(1)) if antialias else np.float32(1)
        distances = (cells.astype(np.float32) - centres.astype(np.float32) * rounded) * inverse
    else:
        distances = (cells - centres * step) / width
    return _normalised(_KERNELS[method](np.abs(distances).astype(np.float64)))


def _normalised(weights: Floats) -> Floats:
    return np.divide(weights, weights.sum(axis=0))


def _triangle(distance: Floats) -> Floats:
    return np.maximum(1 - distance, 0)


def _two_cubics(distance: Floats, near: list[float], far: list[float]) -> Floats:
    pieces = [np.polyval(near, distance), np.polyval(far, distance)]
    return np.select([distance < 1, distance < 2], pieces)


def _keys(distance: Floats, a: float) -> Floats:
    return _two_cubics(distance, [a + 2, -a - 3, 0, 1], [a, -5 * a, 8 * a, -4 * a])


def _mitchell(distance: Floats) -> Floats:
    return _two_cubics(distance, [7 / 6, -2, 0, 8 / 9], [-7 / 18, 2, -10 / 3, 16 / 9])


def _lanczos(distance: Floats, radius: int) -> Floats:
    return np.where(distance < radius, np.sinc(distance) * np.sinc(distance / radius), 0)


def _gaussian(distance: Floats) -> Floats:
    return np.where(distance < 1.5, np.exp(-2 * distance**2), 0)


_KERNELS: dict[Method, Kernel] = {
    "linear": _triangle,
    "cubic": partial(_keys, a=-0.5),  # With antialiasing, torch's cubic is Keras's.
    "keras_cubic": partial(_keys, a=-0.5),
    "lanczos3": partial(_lanczos, radius=3),
    "lanczos5": partial(_lanczos, radius=5),
    "gaussian": _gaussian,
    "mitchellcubic": _mitchell,
}
