"""Inputs that can expose a fault, even when the example is all zeros."""

from collections.abc import Iterator, Sequence

import numpy as np

Inputs = list[np.ndarray]
Shapes = list[tuple[int, ...]]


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


def other_sizes(shapes: Shapes, axes: Sequence[Sequence[int]]) -> Iterator[list[Shapes]]:
    """Groups of larger shapes; a model should be tried until it takes one of each group.

    An odd step shows padding that follows the size. A long one moves even the deepest maps, and
    is a multiple of what encoders divide by. Each axis moves by its own amount.
    """

    def grown(step: int, extra: int, factor: int = 1) -> Shapes:
        return [
            tuple(
                n * factor + step + extra * list(free).index(i) if i in free else n
                for i, n in enumerate(shape)
            )
            for shape, free in zip(shapes, axes, strict=True)
        ]

    yield [grown(1, 2), grown(2, 4), grown(4, 8), grown(8, 16)]
    long = 64 if max(max(shape, default=0) for shape in shapes) >= 32 else 32
    yield [grown(long, long // 2), grown(0, 0, 2)]
