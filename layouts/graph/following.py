"""Numbers that follow the input's size, restated as tensors that the port computes as it runs.

Each rule here is recognised from the traces, and is used only if it gives every one of them.
"""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import (
    Free,
    Node,
    Shape,
    Size,
    Unsupported,
    Value,
    constant,
    is_fixed,
    sample,
)

FOLLOWS_SIZE = (
    "depends on the size of the input in a way that stock layers cannot express. "
    "If that is the image size, leave dynamic=True out"
)
# A count of cells n, as n**p * (n - 1)**q: sums, means, their roots, and Bessel's correction.
_POWERS = ((1, 0), (-1, 0), (0.5, 0), (-0.5, 0), (1, -1))


def _ones(b: Builder, size: Size) -> Value:
    return b.expand(constant([1], "int64"), (size,))


def _count(b: Builder, size: Size) -> Value | int:
    return b.reduce("sum", _ones(b, size), 0) if isinstance(size, Free) else size


def counted(b: Builder, numbers: np.ndarray, shapes: Iterable[Shape]) -> Value | None:
    """The scalar with these values in the traces, if it follows a count of some shape's cells."""
    subsets = (
        sizes
        for shape in shapes
        for length in range(1, len(shape) + 1)
        for sizes in itertools.combinations(shape, length)
    )
    for sizes, (p, q) in itertools.product(dict.fromkeys(subsets), _POWERS):
        if is_fixed(sizes):
            continue
        cells = np.array([sample(math.prod(sizes), i) for i in range(len(numbers))], np.float64)
        with np.errstate(all="ignore"):
            rule = cells**p * (cells - 1) ** q
            # Fitting a factor uses up one trace, and a single one left proves little.
            factor = float(numbers[0] / rule[0]) if len(set(cells)) > 2 else 1.0
        if factor and np.allclose(factor * rule, numbers, rtol=2e-7, atol=0):
            total: Value | int = 1
            for size in sizes:
                total = b.apply("multiply", b.cast(_count(b, size), "float32"), total)
            y = b.apply("multiply", b.apply("power", total, float(p)), factor)
            return b.apply("divide", y, b.apply("subtract", total, 1)) if q else y
    return None


def ramp(b: Builder, arrays: Sequence[np.ndarray], shape: Shape) -> Value | None:
    """A `range` or `linspace` along one free axis, repeated along the others."""
    dtype = arrays[0].dtype.name
    for axis, size in enumerate(shape):
        if not isinstance(size, Free) or dtype == "bool" or not all(a.size for a in arrays):
            continue
        lines = [np.moveaxis(array, axis, -1).reshape(-1, array.shape[axis]) for array in arrays]
        longest = max((x[0] for x in lines), key=len)
        # Any two numbers lie on a line, so those count only as the start of a plain range.
        if any(np.any(x != x[0]) for x in lines) or (len(longest) < 3 and list(longest) != [0, 1]):
            continue
        start, step, span = (n.item() for n in (longest[0], *(longest[[1, -1]] - longest[0])))
        cells = b.apply("subtract", b.add(ops.Along("cumsum", 0), _ones(b, size)), 1)
        if all(np.array_equal(x[0], start + step * np.arange(x.shape[1])) for x in lines):
            steps = b.apply("multiply", b.cast(cells, dtype), step)
        elif all(_spans(x[0], start, span) for x in lines):
            gaps = b.apply("maximum", b.reduce("max", cells, 0), 1)
            steps = b.apply("multiply", b.cast(b.apply("divide", cells, gaps), dtype), span)
        else:
            continue
        upright = [size if i == axis else 1 for i in range(len(shape))]
        return b.expand(b.reshape(b.apply("add", steps, start), upright), shape)
    return None


def _spans(line: np.ndarray, start: float, span: float) -> bool:
    even = np.linspace(start, start + span, len(line))
    return line.dtype.kind == "f" and np.allclose(line, even, rtol=0, atol=3e-7 * abs(span))


def as_lookup(node: Node) -> list[Node]:
    """A crop or pad to a size that follows the input, as a lookup along each axis."""
    b = Builder()
    b.site = node.site
    op, x = node.op, node.inputs[0]
    for axis, size in enumerate(node.output.shape):
        if isinstance(op, ops.Pad):
            if any(op.widths[axis]):
                x = _window(b, x, axis, op.widths[axis][0] * -1, size, op)
            continue
        assert isinstance(op, ops.Slice)
        start, stop, step = op.bounds[axis]
        if is_fixed((start, stop, step)):
            bounds = tuple(op.bounds[i] if i == axis else (None, None, 1) for i in range(x.rank))
            shape = (*x.shape[:axis], size, *x.shape[axis + 1 :])
            x = b.add_node(ops.Slice(bounds), [x], [(shape, x.dtype)])[0]
        elif step == 1 and int(start or 0) >= 0:
            x = _window(b, x, axis, start or 0, size, None)
        else:
            raise Unsupported(FOLLOWS_SIZE)
    return [*b.nodes[:-1], replace(b.nodes[-1], outputs=node.outputs)]


def _window(b: Builder, x: Value, axis: int, start: Size, size: Size, pad: ops.Pad | None) -> Value:
    """`size` cells from `start` on. Those outside `x` come from `pad`."""
    before = x.shape[axis]
    count = _count(b, before)
    ones = _ones_rounded_up(b, before, size) or _ones(b, size)
    halves, bias = _alignment(start, before, size)
    shift: Value | int = bias // 2 - 1
    if halves:
        spare = b.apply("multiply", b.apply("subtract", count, b.reduce("sum", ones, 0)), halves)
        shift = b.apply("floor_divide", b.apply("add", spare, bias - 2), 2)
    cells = b.apply("add", b.add(ops.Along("cumsum", 0), ones), shift)
    last = b.apply("subtract", count, 1) if isinstance(count, Value) else count - 1
    match pad and pad.mode:
        case "constant":
            assert pad
            # Every cell outside reads one more that is added at the end.
            inside = b.apply("greater_equal", cells, 0)
            cells = b.apply("where", inside, b.apply("minimum", cells, count), count)
            widths = tuple((0, int(i == axis)) for i in range(x.rank))
            longer = Free(tuple(n + 1 for n in before.samples)) if count != before else before + 1
            shape = (*x.shape[:axis], longer, *x.shape[axis + 1 :])
            x = b.add_node(replace(pad, widths=widths), [x], [(shape, x.dtype)])[0]
        case "edge":
            cells = b.apply("minimum", b.apply("maximum", cells, 0), last)
        case "reflect":
            beyond = b.apply("abs", b.apply("subtract", last, b.apply("abs", cells)))
            cells = b.apply("subtract", last, beyond)
        case "wrap":
            cells = b.apply("mod", cells, count)
        case "symmetric":
            raise Unsupported(FOLLOWS_SIZE)
    return b.take(x, cells, axis)


def _ones_rounded_up(b: Builder, before: Size, after: Size) -> Value | None:
    """As many ones as `after`, if that is `before` rounded up to a multiple."""
    if not (isinstance(before, Free) and isinstance(after, Free)):
        return None
    multiple = math.gcd(*after.samples)
    blocks = Free(tuple(math.ceil(n / multiple) for n in before.samples))
    if multiple == 1 or blocks * multiple != after:
        return None
    firsts = ops.Slice(((None, None, multiple),))
    each = b.add_node(firsts, [_ones(b, before)], [((blocks,), "int64")])[0]
    return b.reshape(b.expand(b.unsqueeze(each, 1), (blocks, multiple)), (after,))


def _alignment(start: Size, before: Size, after: Size) -> Sequence[int]:
    """The (halves, bias) with which `start` is (halves * (before - after) + bias) // 2."""
    traces = range(max(len(n.samples) for n in (start, before, after) if isinstance(n, Free)))
    starts, spare = np.array(
        [(sample(start, i), sample(before, i) - sample(after, i)) for i in traces]
    ).T
    for halves, odd in itertools.product((0, 1, 2), (0, 1)):
        bias = int(2 * starts[0] - halves * spare[0] + odd)
        if np.array_equal((halves * spare + bias) // 2, starts):
            return halves, bias
    raise Unsupported(FOLLOWS_SIZE)
