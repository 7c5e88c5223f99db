"""The layout pass: the same computation with feature maps channels-first or channels-last.

Each value of the source gets an order: physical axis i holds its axis `order[i]`. A transpose in
the source only changes that order. A real one is added where an operation needs another.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from convtwin.layouts.graph import boundary, ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Origin, Site, Value, Weight, inverse, permuted
from convtwin.layouts.graph.flatten import fold_flatten_order
from convtwin.layouts.graph.ops import Ints
from convtwin.layouts.graph.simplify import simplify

_MOVES_AXES = ops.Transpose | ops.Reshape | ops.Einsum | ops.Recurrent | ops.Opaque


def arrange(
    graph: Graph, channels_last: bool, channel_axes: boundary.ChannelAxes | None = None
) -> Graph:
    channel_axes = channel_axes or {}
    boundary.check_names(graph, channel_axes)
    orders = [boundary.native_order(graph, p, channels_last, channel_axes) for p in graph.outputs]
    state = _Arrangement(channels_last, _wishes(graph, orders, channels_last))
    inputs, outputs = [], []
    for port in graph.inputs:
        order = boundary.native_order(graph, port, channels_last, channel_axes)
        inputs.append(replace(port, value=state.define(port.value, order), order=order))
    for node in graph.nodes:
        state.visit(node)
    state.site = Site()
    for port, order in zip(graph.outputs, orders, strict=True):
        outputs.append(replace(port, value=state.place(port.value, order), order=order))
    arranged = replace(
        graph,
        nodes=tuple(state.nodes),
        inputs=tuple(inputs),
        outputs=tuple(outputs),
        channels_last=channels_last,
    )
    return simplify(fold_flatten_order(simplify(arranged)))


def _native(op: ops.Spatial, rank: int, channels_last: bool) -> Ints:
    space = shapes.space_axes(op.channels_last, rank)
    channel = shapes.channel_axis(op.channels_last, rank)
    return (0, *space, channel) if channels_last else (0, channel, *space)


def _wishes(graph: Graph, output_orders: Sequence[Ints], channels_last: bool) -> dict[Value, Ints]:
    """The order that a later step will ask for. It decides where several cost the same."""
    wishes = {port.value: order for port, order in zip(graph.outputs, output_orders, strict=True)}
    for node in reversed(graph.nodes):
        if isinstance(node.op, ops.Spatial):
            wishes[node.inputs[0]] = _native(node.op, node.output.rank, channels_last)
        elif node.output in wishes and not isinstance(node.op, _MOVES_AXES):
            alike = [value for value in node.inputs if value.rank == node.output.rank]
            wishes.update(dict.fromkeys(alike, wishes[node.output]))
    return wishes


def _plain(value: Value) -> Ints:
    return tuple(range(value.rank))


def _without_ones(value: Value, order: Ints) -> list[int]:
    return [axis for axis in order if value.shape[axis] != 1]


def _moved(order: Ints, axes: Sequence[int], position: int) -> Ints:
    rest = [axis for axis in order if axis not in axes]
    return (*rest[:position], *axes, *rest[position:])


class _Arrangement:
    def __init__(self, channels_last: bool, wishes: dict[Value, Ints]) -> None:
        self.channels_last, self.wishes = channels_last, wishes
        self.nodes: list[Node] = []
        self.site = Site()
        self._copies: dict[Value, dict[Ints, Value]] = defaultdict(dict)

    def copies(self, value: Value) -> dict[Ints, Value]:
        """The physical values that hold `value`, by order, the original first."""
        if not self._copies[value]:
            self._copies[value][_plain(value)] = value  # a weight, as it is stored
        return self._copies[value]

    def order(self, value: Value) -> Ints:
        return next(iter(self.copies(value)))

    def define(self, value: Value, order: Ints) -> Value:
        origin = value.origin and Origin(value.origin.key, order)
        physical = Value(permuted(value.shape, order), value.dtype, value.live, origin)
        self._copies[value][order] = physical
        return physical

    def _at_hand(self, value: Value, order: Ints) -> Ints | None:
        """An order of `value` that exists and differs from `order` in axes of size 1 at most."""
        wanted = _without_ones(value, order)
        return next((o for o in self.copies(value) if _without_ones(value, o) == wanted), None)

    def place(self, value: Value, order: Ints) -> Value:
        copies = self.copies(value)
        if not value.rank:
            return copies[()]
        if order not in copies:
            near = self._at_hand(value, order)
            start = near or self.order(value)
            op = ops.Reshape() if near else ops.Transpose(permuted(inverse(start), order))
            self.nodes.append(Node(op, (copies[start],), (self.define(value, order),), self.site))
        return copies[order]

    def emit(self, node: Node, op: ops.Op, orders: Sequence[Ints], result: Ints) -> None:
        """Inputs beyond `orders`, and outputs after the first, keep the source's order."""
        padded = [*orders, *map(_plain, node.inputs[len(orders) :])]
        inputs = tuple(map(self.place, node.inputs, padded, strict=False))
        rest = [self.define(value, _plain(value)) for value in node.outputs[1:]]
        self.nodes.append(Node(op, inputs, (self.define(node.output, result), *rest), node.site))

    def visit(self, node: Node) -> None:
        self.site = node.site
        op, y = node.op, node.output
        if isinstance(op, ops.Opaque | ops.Recurrent):
            return self.emit(node, op, [], _plain(y))
        x = node.inputs[0]
        order = self.order(x)
        match op:
            case ops.Transpose():
                self._relabel(x, y, op.order)
            case ops.Reshape():
                self._reshape(node)
            case ops.Spatial():
                order = _native(op, x.rank, self.channels_last)
                self.emit(node, replace(op, channels_last=self.channels_last), [order], order)
            case ops.BatchNorm():
                position = shapes.channel_axis(self.channels_last, x.rank)
                order = _moved(order, [op.axis], position)
                self.emit(node, replace(op, axis=order.index(op.axis)), [order], order)
            case ops.LayerNorm():
                axes = [axis for axis in order if axis in op.axes]
                order = _moved(order, axes, x.rank)
                weights = [tuple(map(op.axes.index, axes))] * (len(node.inputs) - 1)
                trailing = _plain(x)[-len(axes) :]
                self.emit(node, replace(op, axes=trailing), [order, *weights], order)
            case ops.Linear():
                order = _moved(order, [x.rank - 1], x.rank)
                self.emit(node, op, [order], order)
            case ops.Einsum():
                orders = [self.order(value) for value in node.inputs]
                terms = (
                    "".join(permuted(tuple(t), o)) for t, o in zip(op.terms, orders, strict=True)
                )
                self.emit(node, ops.Einsum(tuple(terms), op.result), orders, _plain(y))
            case ops.Take() if node.inputs[1].rank != 1:
                self.emit(node, op, [], _plain(y))
            case ops.Reduce(keepdims=False):
                kept = [axis for axis in order if axis not in op.axes]
                self.emit(node, _remap(op, order), [order], tuple(map(sorted(kept).index, kept)))
            case ops.Elementwise() | ops.Concat() | ops.Expand():
                order = self._cheapest(node)
                self.emit(node, _remap(op, order), [order] * len(node.inputs), order)
            case _:
                self.emit(node, _remap(op, order), [order], order)

    def _relabel(self, x: Value, y: Value, transposition: Ints) -> None:
        for order, physical in self.copies(x).items():
            self._copies[y][permuted(inverse(transposition), order)] = physical
        order, physical = next(iter(self._copies[y].items()))
        if physical.live and physical.origin is None and y.origin:
            physical.origin = Origin(y.origin.key, order)

    def _cheapest(self, node: Node) -> Ints:
        """The operands' order that moves the fewest cells. Weights are rearranged for free."""
        y, full = node.output, [value for value in node.inputs if value.rank]
        wish = self.wishes.get(y)

        def cells(value: Value) -> int:
            return 0 if isinstance(value, Weight) else math.prod(map(int, value.shape))

        def cost(order: Ints) -> tuple[int, int, bool]:
            moved = [value for value in full if not self._at_hand(value, order)]
            unwished = wish is not None and _without_ones(y, order) != _without_ones(y, wish)
            return sum(cells(v) for v in moved if v.live), sum(map(cells, moved)), unwished

        largest_first = sorted(full, key=lambda value: (value.live, cells(value)), reverse=True)
        return min(
            [*map(self.order, largest_first), *([wish] if wish else [])], key=cost, default=()
        )

    def _reshape(self, node: Node) -> None:
        """Free if the axes that it merges lie side by side; otherwise one transpose comes first."""
        x, y = node.inputs[0], node.output
        groups = shapes.reshape_groups(x.shape, y.shape)

        def sorted_groups(order: Ints) -> list[tuple[Ints, Ints]]:
            return sorted(groups, key=lambda group: order.index(group[0][0]))

        def keeps_groups(order: Ints) -> bool:
            return _without_ones(x, order) == [i for a, _ in sorted_groups(order) for i in a]

        present = self.order(x)
        place = {axis: present.index(before[0]) for before, _ in groups for axis in before}
        if groups and groups[-1][0][1:] and self.wishes.get(y, _plain(y))[-1] == y.rank - 1:
            # Features that are merged last stay last, where a dense layer can take their order.
            place |= dict.fromkeys(groups[-1][0], x.rank)
        regrouped = sorted(_plain(x), key=lambda axis: place.get(axis, present.index(axis)))
        order = next(filter(keeps_groups, self.copies(x)), tuple(regrouped))
        if x.shape == y.shape:
            return self.emit(node, node.op, [order], order)
        result = [axis for _, after in sorted_groups(order) for axis in after]
        for axis in range(y.rank):
            if axis not in result:
                # An axis of size 1 may stand anywhere, and is moved for free when it matters.
                result.insert(result.index(axis - 1) + 1 if axis else 0, axis)
        self.emit(node, node.op, [order], tuple(result))


def _remap(op: Any, order: Ints) -> ops.Op:
    """The operation with its axes renumbered."""
    match op:
        case ops.Along() | ops.Concat() | ops.Take():
            return replace(op, axis=order.index(op.axis))
        case ops.Reduce():
            return replace(op, axes=tuple(sorted(map(order.index, op.axes))))
        case ops.Roll():
            return replace(op, axes=tuple(map(order.index, op.axes)))
        case ops.Dropout():
            return replace(op, shared=tuple(sorted(map(order.index, op.shared))))
        case ops.Pad():
            return replace(op, widths=permuted(op.widths, order))
        case ops.Slice():
            return replace(op, bounds=permuted(op.bounds, order))
    assert isinstance(op, ops.Elementwise | ops.Cast | ops.Expand)
    return op
