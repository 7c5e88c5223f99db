"""Indexing, splitting, padding and repeating, as both frameworks spell them."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from convtwin.layouts import geometry
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.builder import Axes, Builder, axes_of
from convtwin.layouts.graph.core import Shape, Unsupported, Value, Weight, constant, inverse

WHOLE = (None, None, 1)


def _number(bound: Any) -> int | None:
    if isinstance(bound, Weight) and bound.is_constant:
        return int(bound.read())
    if isinstance(bound, Value):
        raise Unsupported("takes a bound from a computed value")
    return None if bound is None else int(bound)


def _plain(part: Any) -> Any:
    """An index with constants as arrays or ints, and masks as the positions that they pick."""
    if isinstance(part, Weight) and (part.is_constant or part.dtype == "bool"):
        part = part.read()
    if isinstance(part, Value) and part.dtype == "bool":
        raise Unsupported("selects by a computed mask, so its size depends on the input's values")
    if isinstance(part, list | tuple | np.ndarray | np.integer):
        part = np.asarray(part)
        if part.dtype == bool and part.ndim != 1:
            raise Unsupported("selects by a mask over several axes")
        part = np.flatnonzero(part) if part.dtype == bool else part
        return int(part) if part.ndim == 0 else part
    return part


def index(b: Builder, x: Value, key: Any) -> Value:
    """`x[key]`."""
    parts = [_plain(part) for part in (key if isinstance(key, tuple) else (key,))]
    used = sum(part is not None and part is not Ellipsis for part in parts)
    dots = next((i for i, part in enumerate(parts) if part is Ellipsis), len(parts))
    parts[dots : dots + 1] = [slice(None)] * (x.rank - used)

    bounds = []
    for part in parts:
        if isinstance(part, slice):
            bounds.append((_number(part.start), _number(part.stop), _number(part.step) or 1))
        elif isinstance(part, int):
            bounds.append((part, part + 1 or None, 1))
        elif part is not None:
            bounds.append(WHOLE)
    x = b.add(ops.Slice(tuple(bounds)), x)

    sizes = iter(x.shape)
    sized = [(part, 1 if part is None else next(sizes)) for part in parts]
    kept = [(part, size) for part, size in sized if not isinstance(part, int)]
    if any(part is None or isinstance(part, int) for part in parts):
        x = b.reshape(x, [size for _, size in kept])
    picks = {i: part for i, (part, _) in enumerate(kept) if isinstance(part, Value | np.ndarray)}
    return _pick(b, x, picks) if picks else x


def _pick(b: Builder, x: Value, picks: dict[int, Any]) -> Value:
    """Indexing by arrays: several become one, into their merged axes."""
    axes, first = list(picks), min(picks)
    if len(axes) == 1:
        return b.take(x, picks[first], first)
    if axes != list(range(first, first + len(axes))):
        x, first = b.moveaxis(x, axes, range(len(axes))), 0
    sizes = x.shape[first : first + len(axes)]
    flat: Any = 0
    arrays = [pick.read() if isinstance(pick, Weight) else pick for pick in picks.values()]
    if (axes[0] == 0 and x.live) or any(isinstance(array, Value) for array in arrays):
        # Left as nodes: the usual index of the batch is a range that follows its size.
        for size, array in zip(sizes, arrays, strict=True):
            cells = (
                b.apply("mod", array, size) if isinstance(array, Value) else constant(array % size)
            )
            flat = b.apply("add", b.apply("multiply", flat, size), cells) if flat else cells
    else:
        flat = np.asarray(np.ravel_multi_index(tuple(np.broadcast_arrays(*arrays)), sizes, "wrap"))
    x = b.reshape(x, (*x.shape[:first], math.prod(sizes), *x.shape[first + len(axes) :]))
    return b.take(x, flat, first)


def split(b: Builder, x: Value, sizes: Sequence[int], axis: int) -> list[Value]:
    axis %= x.rank
    if axis == 0 and x.live and len(set(sizes)) == 1 and len(sizes) > 1:
        # Equal parts of a batch: bounds would follow the batch size, a reshape does not.
        return unstack(b, b.reshape(x, (len(sizes), sizes[0], *x.shape[1:])), 0)
    stops = list(itertools.accumulate(sizes))
    return [
        b.slice(x, axis, start, stop)
        for start, stop in zip([None, *stops[:-1]], [*stops[:-1], None], strict=True)
    ]


def unstack(b: Builder, x: Value, axis: int) -> list[Value]:
    axis %= x.rank
    return [index(b, x, (slice(None),) * axis + (i,)) for i in range(x.shape[axis])]


def flip(b: Builder, x: Value, axes: Axes) -> Value:
    flipped = axes_of(x, axes)
    steps = (-1 if axis in flipped else 1 for axis in range(x.rank))
    return b.add(ops.Slice(tuple((None, None, step) for step in steps)), x)


def roll(b: Builder, x: Value, shifts: Any, axes: Axes) -> Value:
    if axes is None:
        return b.reshape(roll(b, b.reshape(x, (-1,)), shifts, 0), x.shape)
    rolled = axes_of(x, axes)
    amounts = np.broadcast_to(shifts, len(rolled))
    return b.add(ops.Roll(tuple(map(int, amounts)), rolled), x)


def pad(
    b: Builder, x: Value, widths: Iterable[Sequence[int]], mode: Any = "constant", value: Any = 0
) -> Value:
    """Pad every axis. A negative width crops."""
    pairs = [(int(before), int(after)) for before, after in widths]
    grow = tuple((max(before, 0), max(after, 0)) for before, after in pairs)
    crop = ops.Slice(tuple((max(-before, 0), min(after, 0) or None, 1) for before, after in pairs))
    # Both steps are always there, so that traces in which a width changes sign still agree.
    steps = [ops.Pad(grow, mode, float(value or 0)), crop]
    for op in reversed(steps) if mode == "wrap" else steps:
        x = b.add(op, x)
    return x


def tile(b: Builder, x: Value, counts: Sequence[int]) -> Value:
    x = b.lift(x, max(x.rank, len(counts)))
    padded = (1,) * (x.rank - len(counts)) + tuple(counts)
    if not x.live and all(n == 1 or count == 1 for n, count in zip(x.shape, padded, strict=True)):
        return b.expand(x, tuple(n * count for n, count in zip(x.shape, padded, strict=True)))
    for axis, count in enumerate(padded):
        if count != 1:
            x = _copies(b, x, axis, count, inner=False)
    return x


def repeat(b: Builder, x: Value, count: Any, axis: int) -> Value:
    """Repeat each cell along an axis."""
    count = _plain(count)
    if isinstance(count, Value):
        raise Unsupported("repeats by a computed count")
    if isinstance(count, np.ndarray):
        return b.take(x, np.repeat(np.arange(x.shape[axis]), count), axis)
    return _copies(b, x, axis % x.rank, count, inner=True)


def _copies(b: Builder, x: Value, axis: int, count: int, inner: bool) -> Value:
    new = axis + inner
    copies = b.expand(b.unsqueeze(x, new), (*x.shape[:new], count, *x.shape[new:]))
    return b.reshape(copies, (*x.shape[:axis], x.shape[axis] * count, *x.shape[axis + 1 :]))


def write_through(b: Builder, whole: Value, view: Value, part: Value) -> Value:
    """`whole` after `part` is written into `view`, which the latest nodes took of it."""
    earlier = (b.nodes[i] for i in reversed(range(len(b.nodes))))
    while view is not whole:
        node = next(node for node in earlier if view in node.outputs)
        view = node.inputs[0]
        match node.op, node.inputs[-1]:
            case ops.Reshape(), _:
                part = b.reshape(part, view.shape)
            case ops.Transpose(order=order), _:
                part = b.transpose(part, inverse(order))
            case ops.Slice(bounds=bounds), _:
                cut = [(axis, bound) for axis, bound in enumerate(bounds) if bound != WHOLE]
                part = _write_slice(b, view, part, cut)
            case ops.Take(axis=axis), Weight(rank=1) as positions:
                part = _write_at(b, view, part, positions.read(), axis)
            case ops.Elementwise(function="identity" | "stop_gradient") | ops.Dropout(), _:
                pass
            case _:
                raise Unsupported("writes through a view other than a slice, reshape or transpose")
    return part


def _write_at(b: Builder, whole: Value, part: Value, positions: np.ndarray, axis: int) -> Value:
    source = np.arange(whole.shape[axis])
    source[positions] = len(source) + np.arange(len(positions))
    return b.take(b.concat([whole, part], axis), source, axis)


def _write_slice(b: Builder, whole: Value, part: Value, cut: list[tuple[int, Any]]) -> Value:
    if not cut:
        return part
    (axis, (start, stop, step)), *rest = cut
    part = _write_slice(b, b.slice(whole, axis, start, stop, step), part, rest)
    written = range(whole.shape[axis])[start:stop:step]
    if not written:
        return whole
    if step != 1:
        return _write_at(b, whole, part, np.array(written), axis)
    before = [b.slice(whole, axis, None, start)] if written.start else []
    after = [b.slice(whole, axis, stop, None)] if written.stop < whole.shape[axis] else []
    return b.concat([*before, part, *after], axis)


def row_numbers(b: Builder, shape: Shape) -> Value:
    """0, 1, 2... in this shape. It is computed, since a constant could not follow the batch."""
    numbers: Value = constant(0, "int64")
    for axis, size in enumerate(shape):
        ones = b.expand(constant([1], "int64"), (size,))
        along = b.along_axis(b.add(ops.Along("cumsum", 0), ones), axis, len(shape))
        stride = math.prod(shape[axis + 1 :])
        numbers = b.apply(
            "add", numbers, b.apply("multiply", b.apply("subtract", along, 1), stride)
        )
    return numbers


def gather(b: Builder, x: Value, indices: Value, axis: int) -> Value:
    """`numpy.take_along_axis`, with indices that are computed."""
    x, indices = (b.moveaxis(value, axis, -1) for value in (x, indices))
    starts = b.apply("multiply", row_numbers(b, (*x.shape[:-1], 1)), x.shape[-1])
    return b.moveaxis(b.take(b.reshape(x, (-1,)), b.apply("add", indices, starts), 0), -1, axis)


def windows(b: Builder, x: Value, axis: int, size: int, step: int, dilation: int = 1) -> Value:
    """The axis replaced by two: the sliding window's position, and the cells within it."""
    starts = np.arange(geometry.output_size(x.shape[axis], size, step, 0, dilation)) * step
    cells = b.take(x, np.add.outer(starts, np.arange(size) * dilation).ravel(), axis)
    return b.reshape(cells, (*x.shape[:axis], len(starts), size, *x.shape[axis + 1 :]))
