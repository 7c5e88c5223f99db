"""A transposing copy of a NumPy array that stays in the processor's cache."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_TILE_BYTES = 2**20
_TWO_THREADS_BYTES = 2**22
_SHORT_ROW = 4


def transposed_copy(x: Array, order: Sequence[int]) -> Array:
    """What `x.transpose(order).copy()` gives, sooner."""
    source = x.transpose(order)
    if x.nbytes <= _TILE_BYTES or x.dtype.hasobject:
        return source.copy()
    result = np.empty(source.shape, source.dtype)
    copy = _copy if x.nbytes < _TWO_THREADS_BYTES else _copy_on_two_threads
    copy(source.squeeze(), result.squeeze())
    return result


def contiguous(x: Array) -> Array:
    """`x` itself if it is in C order, else such a copy."""
    return x if x.flags.c_contiguous else transposed_copy(x, range(x.ndim))


def _copy_on_two_threads(source: Array, target: Array) -> None:
    first, second = _halves(source, target)
    # NumPy releases the interpreter's lock while it copies.
    with ThreadPoolExecutor(max_workers=1) as pool:
        pending = pool.submit(_copy, *second)
        _copy(*first)
        pending.result()


def _copy(source: Array, target: Array) -> None:
    scattered = source.strides[-1] != source.itemsize
    if scattered and target.nbytes > _TILE_BYTES:
        for half in _halves(source, target):
            _copy(*half)
    elif scattered and target.shape[-1] <= _SHORT_ROW:
        # NumPy pays for each row that it starts, so write short rows as long columns.
        for column in range(target.shape[-1]):
            target[..., column] = source[..., column]
    else:
        target[...] = source


def _halves(source: Array, target: Array) -> Iterator[tuple[Array, Array]]:
    """Cut the axis whose halves keep the longest runs of memory on both sides."""
    runs = [
        (size - 1) * min(abs(read) or write, write)
        for size, read, write in zip(source.shape, source.strides, target.strides, strict=True)
    ]
    axis = runs.index(max(runs))
    middle = source.shape[axis] // 2
    for part in (slice(middle), slice(middle, None)):
        index = (slice(None),) * axis + (part,)
        yield source[index], target[index]
