"""Inputs that can expose a fault, even when the example is all zeros."""

import math
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

type Inputs = list[np.ndarray]
type Shapes = list[tuple[int, ...]]
type Axes = Sequence[Sequence[int]]  # the free ones of each input

_MOST_CELLS = 1100**2  # of an image that is tried only to cross a threshold


def like(example: Sequence[np.ndarray], shapes: Shapes, seed: int = 0) -> Inputs:
    """Random values over the example's range, which is the one that the model is known to take."""
    random = np.random.default_rng(seed)

    def draw(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        low, high = array.min().item(), array.max().item()
        if array.dtype == np.uint8 and low == high:
            low, high = 0, 255
        if array.dtype.kind in "iu":
            return random.integers(low, high if high > low else max(high, 1), shape, endpoint=True)
        if array.dtype == bool:
            return random.random(shape) < array.mean()
        if low == high:
            return low + random.standard_normal(shape)
        return random.uniform(low, high, shape)

    return [np.asarray(draw(x, s)).astype(x.dtype) for x, s in zip(example, shapes, strict=True)]


def at_batch(example: Sequence[np.ndarray], batch: int) -> Shapes:
    """An input whose first axis is not the first input's has no batch, and keeps its shape."""
    size = example[0].shape[:1]
    return [(batch, *x.shape[1:]) if x.ndim and x.shape[:1] == size else x.shape for x in example]


def first_samples(example: Sequence[np.ndarray], count: int) -> Inputs:
    shapes = at_batch(example, count)
    return [x[: shape[0]] if shape else x for x, shape in zip(example, shapes, strict=True)]


def large_batches(example: Sequence[np.ndarray]) -> list[Shapes]:
    """To be tried until the model takes one. The first has many divisors."""
    sizes = (48, 32, 12, 8, 5) if example[0][:1].size <= _MOST_CELLS // 16 else (12, 8, 5)
    return [at_batch(example, size) for size in sizes]


def led_by(example: Sequence[np.ndarray], probe: Inputs) -> Inputs:
    """The probe with the example's first sample in the place of its own, unless that is blank."""
    return [
        np.concatenate([x[:1], drawn[1:]]) if x.ndim and x[0].min() < x[0].max() else drawn
        for x, drawn in zip(example, probe, strict=True)
    ]


def upward(example: Sequence[np.ndarray]) -> Inputs:
    """The example with each constant float array given a range that starts at its value."""

    def spread(array: np.ndarray) -> np.ndarray:
        if "float" not in array.dtype.name or array.min() < array.max():
            return array
        return (array + np.linspace(0, 1.9, array.size).reshape(array.shape)).astype(array.dtype)

    return list(map(spread, example))


def far_sizes(shapes: Shapes, axes: Axes) -> list[Shapes]:
    """Other shapes, to be tried until the model takes one. No two axes get the same size."""
    last, unit = max(map(len, axes)) - 1, _unit(shapes, axes)
    # The later ones suit inputs whose sizes are tied, of fixed height, or with an upper limit.
    return [
        _near_multiple(shapes, axes, 0),
        _resized(shapes, axes, lambda n, _: 2 * n),
        _resized(shapes, axes, lambda n, place: n + unit * (place == last)),
        _resized(shapes, axes, lambda n, _: -(-n // 2)),
    ]


def odd_sizes(shapes: Shapes, axes: Axes) -> Iterator[list[Shapes]]:
    """Two more such lists, with which padding that follows the size shows at any depth.

    A multiple of what encoders divide by is even at every level. One more is odd at every level
    that rounds up, and one less at every level that rounds down.
    """

    def nudged(step: int) -> Shapes:
        return _resized(shapes, axes, lambda n, place: max(n + step * (place + 1), 1))

    for sign in (1, -1):
        yield [*(_near_multiple(shapes, axes, sign * n) for n in (1, 2, 4, 8)), nudged(sign)]


def long_sizes(shapes: Shapes, axes: Axes) -> Iterator[list[Shapes]]:
    """Such lists of a tall image and of a wide one, for code that looks at the aspect ratio."""
    unit, count = _unit(shapes, axes), max(map(len, axes))
    short = unit * (1 if _largest(shapes, axes) < 2 * unit else 2)

    def stretched(along: int) -> Shapes:
        return _resized(shapes, axes, lambda _, place: short * (4 if place == along else 1))

    for place in (0, count - 1) if count > 1 else ():
        yield [stretched(place)]


def across_thresholds(
    shapes: Shapes, axes: Axes, ratios: Collection[float]
) -> Iterator[list[Shapes]]:
    """Such lists past the highest two thresholds in reach, and past the lowest."""

    def scaled(ratio: float, unit: int) -> Shapes:
        def size(n: int) -> int:
            steps = n * ratio / unit
            return unit * max(math.floor(steps) + 1 if ratio >= 1 else math.ceil(steps) - 1, 1)

        return _resized(shapes, axes, lambda n, _: size(n))

    def in_reach(ratio: float) -> bool:
        pairs = zip(scaled(ratio, 1), axes, strict=True)
        return all(math.prod(shape[i] for i in free) <= _MOST_CELLS for shape, free in pairs)

    # The length of a row of tokens grows like an area.
    above = {r if in_reach(r) else r**0.5 for r in ratios if r >= 1 and in_reach(r**0.5)}
    below = [ratio for ratio in ratios if ratio < 1]
    for ratio in [*sorted(above)[-2:], *sorted(below)[:1]]:
        yield [scaled(ratio, unit) for unit in ((32, 1) if ratio >= 1 else (1, 8, 32))]


def _resized(shapes: Shapes, axes: Axes, rule: Callable[[int, int], int]) -> Shapes:
    """`rule` gets each free size, and its place among the free axes."""
    return [
        tuple(rule(n, list(free).index(i)) if i in free else n for i, n in enumerate(shape))
        for shape, free in zip(shapes, axes, strict=True)
    ]


def _largest(shapes: Shapes, axes: Axes) -> int:
    return max(shape[axis] for shape, free in zip(shapes, axes, strict=True) for axis in free)


def _unit(shapes: Shapes, axes: Axes) -> int:
    unit = 64 if _largest(shapes, axes) >= 32 else 32
    return unit // 2 if max(map(len, axes)) > 2 else unit  # a volume grows too fast


def _near_multiple(shapes: Shapes, axes: Axes, step: int) -> Shapes:
    unit = _unit(shapes, axes)
    return _resized(shapes, axes, lambda n, i: (n // unit + 1) * unit + i * unit // 2 + step)
