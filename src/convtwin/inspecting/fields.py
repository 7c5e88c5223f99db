"""The receptive field of every value in a graph, followed through branches and reshapes."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import IntEnum
from fractions import Fraction

from convtwin.layouts import geometry
from convtwin.layouts.graph import boundary, ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Value

_TAPS = {"linear": 2, "cubic": 4, "keras_cubic": 4, "lanczos3": 6, "lanczos5": 10}


class Beyond(IntEnum):
    """A field with no size. Where two meet, the greater holds."""

    UNKNOWN = 0
    WHOLE = 1


@dataclass(frozen=True)
class Span:
    """Along one axis of the input, cell i sees `size` cells from `offset + i * jump` on."""

    axes: frozenset[int]  # those of the value that this axis of the input is spread over
    size: Fraction = Fraction(1)
    jump: Fraction = Fraction(1)
    offset: Fraction = Fraction(0)

    def sampled(self, start: Fraction | int, taps: int, step: Fraction | int) -> Span:
        """After a step whose cell i reads `taps` cells, from `start + i * step` on."""
        size = self.size + (taps - 1) * self.jump
        return Span(self.axes, size, self.jump * step, self.offset + start * self.jump)


type Field = tuple[Span | Beyond, ...]  # for each axis of space


def receptive_fields(graph: Graph) -> dict[Value, Field]:
    fields: dict[Value, Field] = {}
    for port in graph.inputs:
        if axes := boundary.size_axes(graph, port):
            fields[port.value] = tuple(Span(frozenset([axis])) for axis in axes)
    for node in graph.nodes:
        arriving = [
            [_through(node, position, span) for span in fields[value]]
            for position, value in enumerate(node.inputs)
            if value in fields
        ]
        if arriving:
            field = tuple(map(_joined, zip(*arriving, strict=False)))
            fields.update(dict.fromkeys(node.outputs, field))
    return fields


def describe(field: Field) -> str:
    words = [
        str(math.ceil(span.size)) if isinstance(span, Span) else ("?", "all")[span]
        for span in field
    ]
    return words[0] if len(set(words)) == 1 else "x".join(words)


def _joined(branches: tuple[Span | Beyond, ...]) -> Span | Beyond:
    spans = [span for span in branches if isinstance(span, Span)]
    if len(spans) < len(branches):
        return max(span for span in branches if isinstance(span, Beyond))
    start = min(span.offset for span in spans)
    stop = max(span.offset + span.size for span in spans)
    axes = frozenset().union(*(span.axes for span in spans))
    return Span(axes, stop - start, min(span.jump for span in spans), start)


def _through(node: Node, position: int, span: Span | Beyond) -> Span | Beyond:
    if isinstance(span, Beyond):
        return span
    op, x = node.op, node.inputs[position]
    if isinstance(op, ops.Opaque):
        return Beyond.UNKNOWN
    if mixed := span.axes & set(_mixed_axes(op, position, x)):
        return Beyond.WHOLE if mixed == span.axes else Beyond.UNKNOWN
    if len(span.axes) == 1:
        span = _along(node, min(span.axes), span)
    elif span.axes and isinstance(op, ops.Spatial):
        return Beyond.UNKNOWN
    if isinstance(span, Beyond):
        return span
    return replace(span, axes=frozenset(_moved(node, position, span.axes)))


def _mixed_axes(op: ops.Op, position: int, x: Value) -> Iterable[int]:
    """Those along which each cell of the result depends on every cell of `x`."""
    match op:
        case ops.Linear():
            return [x.rank - 1]
        case ops.Reduce() | ops.LayerNorm():
            return op.axes
        case ops.Along():
            return [op.axis]
        case ops.Recurrent() | ops.GroupNorm() | ops.BatchNorm(forced=True):
            return range(x.rank)
        case ops.AdaptivePool():
            space = shapes.space_axes(op.channels_last, x.rank)
            return [axis for axis, size in zip(space, op.size, strict=True) if size == 1]
        case ops.Einsum():
            return [i for i, letter in enumerate(op.terms[position]) if letter not in op.result]
    return []


def _moved(node: Node, position: int, axes: frozenset[int]) -> Iterable[int]:
    match op := node.op:
        case ops.Transpose():
            return map(op.order.index, axes)
        case ops.Reshape():
            groups = shapes.reshape_groups(node.inputs[0].shape, node.output.shape)
            return (axis for before, after in groups if axes & set(before) for axis in after)
        case ops.Reduce(keepdims=False):
            return (axis - sum(gone < axis for gone in op.axes) for axis in axes)
        case ops.Einsum():
            return (op.result.index(op.terms[position][axis]) for axis in axes)
    return axes


def _along(node: Node, axis: int, span: Span) -> Span | Beyond:
    op, x = node.op, node.inputs[0]
    match op:
        case ops.Pad():
            return span.sampled(-op.widths[axis][0], 1, 1)
        case ops.Slice():
            cells = range(x.shape[axis])[slice(*op.bounds[axis])]
            return span.sampled(cells.start, 1, cells.step) if cells.step > 0 else span
        case ops.Spatial():
            space = shapes.space_axes(op.channels_last, x.rank)
            if axis not in space:
                return Beyond.UNKNOWN
            return span.sampled(*_window(node, space.index(axis), axis))
    return span


def _window(node: Node, i: int, axis: int) -> tuple[Fraction | int, int, Fraction | int]:
    """Start, taps and step along the i-th axis of space. Upsampling is reckoned by its centre."""
    op = node.op
    size, output = node.inputs[0].shape[axis], node.output.shape[axis]
    step = Fraction(size, output)
    centre, taps = (step - 1) / 2, 1
    match op:
        case ops.Conv() | ops.Pool():
            taps = geometry.extent(shapes.kernel_size(op, node.inputs)[i], op.dilation[i])
            return -shapes.resolved_padding(node)[i][0], taps, op.stride[i]
        case ops.ConvTranspose():
            extent = geometry.extent(node.inputs[1].shape[2 + i], op.dilation[i])
            step = Fraction(1, op.stride[i])
            centre, taps = (
                (op.crop[i][0] - Fraction(extent - 1, 2)) * step,
                math.ceil(extent * step),
            )
        case ops.Resize() if size != output:
            taps = _TAPS.get(op.method, 1)
            if op.antialias or op.method == "area":
                taps = math.ceil(taps * max(step, Fraction(1)))
        case ops.AdaptivePool() | ops.PixelShuffle():
            taps = max(stop - start for start, stop in geometry.adaptive_windows(size, output))
    return centre - Fraction(taps - 1, 2), taps, step
