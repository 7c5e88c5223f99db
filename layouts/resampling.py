"""Each framework's resize along one axis, as a matrix or as indices."""

from collections.abc import Callable, Sequence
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
]
NEAREST = ("nearest", "nearest_exact")

type Floats = NDArray[np.float64]
type Kernel = Callable[[Floats], Floats]

_CUBIC_TABLE_STEPS = 1024


def indices(
    size: int, output: int, method: Method, scale: float | None = None, *, shortcut: bool = True
) -> NDArray[np.int64]:
    """The input cell that each output cell copies, for the two nearest methods.

    With `shortcut`, "nearest" ignores a `scale` that keeps or doubles the size. torch does that
    for some shapes only: see `takes_shortcut`.

    >>> indices(8, 4, "nearest"), indices(8, 4, "nearest_exact")
    (array([0, 2, 4, 6]), array([1, 3, 5, 7]))
    """
    _check(size, output, method, scale)
    if method not in NEAREST:
        raise LayoutError(f"Resizing by {method!r} mixes cells: use `matrix`, not `indices`.")
    if shortcut and method == "nearest" and output in (size, 2 * size):
        scale = None
    # Both frameworks work in float32, and exact arithmetic would sometimes pick another cell.
    cells = np.arange(output, dtype=np.float32) + np.float32(0 if method == "nearest" else 0.5)
    positions = cells * np.float32(_step(size, output, scale))
    return np.minimum(positions.astype(np.int64), size - 1)


def takes_shortcut(output: Sequence[int]) -> bool:
    """Whether torch, on the CPU and in its default memory format, has `indices`' shortcut.

    `output` holds all the spatial sizes of the result.
    """
    return len(output) == 2 and sum(output) <= 128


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
    if size == output and (method in ("linear", "lanczos3") or (method == "cubic" and antialias)):
        return np.eye(size)  # torch copies such an axis, whatever the scale.

    step = _step(size, output, scale)
    if align_corners:
        step = (size - 1) / (output - 1) if output > 1 else 0.0
    if method == "area":
        return _overlaps(size, output, step)
    cells = np.arange(output, dtype=np.float64)
    centres = (cells + 0.5) * step - 0.5
    if antialias:
        return _dropping_edges(size, centres, _KERNELS[method], width=max(step, 1))
    if method in ("linear", "cubic"):
        kernel = _triangle if method == "linear" else partial(_cubic, a=-0.75)
        return _repeating_edges(size, cells * step if align_corners else centres, kernel)
    if method == "keras_cubic":
        centres = _tabled_positions(output, step)
    return _dropping_edges(size, centres, _KERNELS[method], width=1)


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
    """The share of each output cell that each input cell covers."""
    # TensorFlow rounds the edges to float32, and gives any overhang to the last cell.
    edges = np.arange(output + 1, dtype=np.float32) * np.float32(step)
    offsets = edges - np.arange(size)[:, None]
    covered_from_here_on = np.diff(np.maximum(offsets, 0))
    shares = -np.diff(covered_from_here_on, axis=0, append=0) / step
    within_one_cell = (offsets[:, :-1] > 0) & (offsets[:, 1:] < 1)
    return np.where(within_one_cell, 1, shares)


def _repeating_edges(size: int, positions: Floats, kernel: Kernel) -> Floats:
    """Taps that fall outside read the edge cell."""
    weights = np.zeros((size, len(positions)))
    for taps in np.floor(positions).astype(np.int64) + np.arange(-1, 3)[:, None]:
        weights += _one_hot(size, taps.clip(0, size - 1)) * kernel(np.abs(taps - positions))
    return weights


def _dropping_edges(size: int, positions: Floats, kernel: Kernel, width: float) -> Floats:
    """Taps that fall outside are dropped, and the rest scaled to sum to 1."""
    weights = kernel(np.abs(np.arange(size)[:, None] - positions) / width)
    return weights / weights.sum(axis=0)


def _tabled_positions(output: int, step: float) -> Floats:
    """TensorFlow's plain cubic looks its weights up in a table, by a float32 position."""
    positions = (np.arange(output, dtype=np.float32) + 0.5) * np.float32(step) - 0.5
    return np.rint(positions.astype(np.float64) * _CUBIC_TABLE_STEPS) / _CUBIC_TABLE_STEPS


def _triangle(distance: Floats) -> Floats:
    return np.maximum(1 - distance, 0)


def _cubic(distance: Floats, a: float) -> Floats:
    near = np.polyval([a + 2, -a - 3, 0, 1], distance)
    far = np.polyval([a, -5 * a, 8 * a, -4 * a], distance)
    return np.select([distance < 1, distance < 2], [near, far])


def _lanczos(distance: Floats, radius: int) -> Floats:
    return np.where(distance < radius, np.sinc(distance) * np.sinc(distance / radius), 0)


_KERNELS: dict[Method, Kernel] = {
    "linear": _triangle,
    "cubic": partial(_cubic, a=-0.5),  # With antialiasing, torch's cubic is Keras's.
    "keras_cubic": partial(_cubic, a=-0.5),
    "lanczos3": partial(_lanczos, radius=3),
    "lanczos5": partial(_lanczos, radius=5),
}
