"""A transposing copy of a NumPy array that stays in the processor's cache.

NumPy copies along each row of the result, a cell at a time. That is slow if the rows are short, if
the cache has lost one row's cells before the next row reads their neighbours, or if the cells lie a
round number of bytes apart, and so compete for a few sets of the cache.
"""

import _thread
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Tile = tuple[slice, ...]

_TILE_BYTES = 2**18
_LARGE_BYTES = 2**22
_CACHE_LINE_BYTES = 64
_ROUND_STRIDE_BYTES = 1024
_SHORT_ROW = 7
_FEW_ROWS = 32
_QUICK_BYTES = 8 * 10**6


def transposed_copy(x: Array, order: Sequence[int]) -> Array:
    """What `x.transpose(order).copy()` gives, sooner."""
    moved = x.transpose(order)
    if x.nbytes < _TILE_BYTES or x.itemsize > _CACHE_LINE_BYTES or x.dtype.hasobject:
        return moved.copy()
    source = _with_fewest_axes(moved)
    is_large = x.nbytes >= _LARGE_BYTES
    is_awkward = _has_short_rows(source) or _has_round_stride(source)
    if not is_awkward and (not is_large or _is_quick(source)):
        return moved.copy()
    result = np.empty(moved.shape, x.dtype)
    # An awkward tile is passed over more than once. For any other, fewer tiles cost less.
    room = _TILE_BYTES if is_awkward else 4 * _TILE_BYTES
    size = tile_size(source.shape, _stored_order(source), room // x.itemsize)
    pending = iter(tiles(source.shape, size))
    copy = partial(_copy, source, result.reshape(source.shape), size, pending)
    if is_large:
        _on_two_threads(copy)
    else:
        copy()
    return result


def contiguous(x: Array) -> Array:
    """`x` itself if it is in C order, else such a copy."""
    return x if x.flags.c_contiguous else transposed_copy(x, range(x.ndim))


def tile_size(shape: Sequence[int], order: Sequence[int], cells: int) -> list[int]:
    """Of at most `cells`, with long unbroken runs both in C order and with the axes in `order`.

    >>> tile_size((1000, 1000), (1, 0), 100), tile_size((1000, 2), (1, 0), 100)
    ([10, 10], [50, 2])
    """
    size = [1] * len(shape)
    for axes, room in ((range(len(shape)), math.isqrt(cells)), (order, cells)):
        for axis in reversed(axes):
            grown = size[axis] * room // math.prod(size)
            size[axis] = min(shape[axis], max(size[axis], grown))
    # Equal parts leave no sliver at the end.
    return [math.ceil(n / math.ceil(n / step)) for n, step in zip(shape, size, strict=True)]


def tiles(shape: Sequence[int], size: Sequence[int]) -> list[Tile]:
    cuts = (
        [slice(start, min(start + step, n)) for start in range(0, n, step)]
        for n, step in zip(shape, size, strict=True)
    )
    return list(itertools.product(*cuts))


def _with_fewest_axes(x: Array) -> Array:
    """A view in which axes that follow each other in memory are one."""
    x = x.squeeze()
    shape = [len(x)]
    for size, stride, outer in zip(x.shape[1:], x.strides[1:], x.strides, strict=False):
        shape.append(shape.pop() * size if outer == size * stride else size)
    return x.reshape(shape)


def _stored_order(x: Array) -> list[int]:
    return sorted(range(x.ndim), key=lambda axis: -abs(x.strides[axis]))


def _has_short_rows(x: Array) -> bool:
    return x.shape[-1] <= _SHORT_ROW


def _has_round_stride(x: Array) -> bool:
    return x.strides[-1] != 0 and x.strides[-1] % _ROUND_STRIDE_BYTES == 0


def _is_quick(x: Array) -> bool:
    """Each row stays in the cache as it is, and a second thread would cost what it saves."""
    return x.shape[-1] * abs(x.strides[-1]) <= 4 * _TILE_BYTES and x.nbytes < _QUICK_BYTES


def _copy(source: Array, target: Array, size: list[int], pending: Iterable[Tile]) -> None:
    buffer = _buffer(source, size) if _has_round_stride(source) else None
    for tile in pending:
        old, new = source[tile], target[tile]
        if buffer is not None:
            staged = buffer[tuple(map(slice, old.shape))]
            staged[...] = old
            new[...] = staged
        elif _has_short_rows(source):
            for column in range(new.shape[-1]):
                new[..., column] = old[..., column]
        else:
            new[...] = old


def _buffer(source: Array, size: list[int]) -> Array | None:
    """Room for a tile whose runs, unlike the source's, start an odd number of cache lines apart.

    None if a tile has no runs, or too few to compete.
    """
    run = [a for a in _stored_order(source) if abs(source.strides[a]) < 2 * _CACHE_LINE_BYTES]
    length = math.prod(size[axis] for axis in run)
    count = math.prod(size) // length
    if not run or count <= _FEW_ROWS:
        return None
    rows = np.empty((count, length | _CACHE_LINE_BYTES // source.itemsize), source.dtype)
    axes = [axis for axis in range(source.ndim) if axis not in run] + run
    return rows[:, :length].reshape([size[axis] for axis in axes]).transpose(np.argsort(axes))


def _on_two_threads(work: Callable[[], None]) -> None:
    """Both call `work`, which must do only what is left. NumPy frees the GIL while it copies."""
    busy, errors = _thread.allocate_lock(), []

    def help_out() -> None:
        with busy:
            try:
                work()
            except Exception as error:
                errors.append(error)

    # A `Thread` or a pool would wait for its start: on a busy machine, for longer than the copy.
    with suppress(RuntimeError):  # no thread is to be had
        _thread.start_new_thread(help_out, ())
    work()
    with busy:
        if errors:
            raise errors[0]
