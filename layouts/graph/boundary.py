"""Which inputs and outputs are feature maps, and so take the target's layout.

The evidence is the nearest convolution, pool or resize that a tensor's axes lead to; sizes are
never used to tell.
"""

from collections import deque
from collections.abc import Iterator, Mapping

from convtwin.layouts.errors import LayoutError
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Port, Value
from convtwin.layouts.graph.ops import Ints

type ChannelAxes = Mapping[str, int | None]
type Links = dict[int, int]


def check_names(graph: Graph, channel_axes: ChannelAxes) -> None:
    ranks = {port.name: port.value.rank for port in (*graph.inputs, *graph.outputs)}
    for name, axis in channel_axes.items():
        if name not in ranks:
            raise LayoutError(f"channel_axes names {name!r}, but the tensors are {list(ranks)}.")
        if axis is not None and not 0 < abs(axis) < ranks[name]:
            raise LayoutError(f"{name!r} has {ranks[name]} axes, so {axis} is no channel axis.")


def native_order(graph: Graph, port: Port, channels_last: bool, channel_axes: ChannelAxes) -> Ints:
    """How the port's axes are arranged in a framework with this habit."""
    rank = port.value.rank
    found = _stated_or_found(graph, port, channel_axes)
    if found is None:
        return tuple(range(rank))
    channel, dimensions = found
    order = [axis for axis in range(rank) if axis != channel]
    order.insert(rank if channels_last else rank - 1 - dimensions, channel)
    return tuple(order)


def size_axes(graph: Graph, port: Port, channel_axes: ChannelAxes | None = None) -> Ints:
    """The axes that `dynamic` frees: those of space, or a sequence's time."""
    rank = port.value.rank
    if found := _stated_or_found(graph, port, channel_axes or {}):
        channel, dimensions = found
        return tuple(axis for axis in range(rank) if axis != channel)[rank - 1 - dimensions :]
    return (1,) if rank == 3 else ()


def _stated_or_found(graph: Graph, port: Port, channel_axes: ChannelAxes) -> tuple[int, int] | None:
    if port.name not in channel_axes:
        return _feature_map(graph, port.value)
    axis, rank = channel_axes[port.name], port.value.rank
    return None if axis is None else (axis % rank, rank - 2)


def _feature_map(graph: Graph, start: Value) -> tuple[int, int] | None:
    """The channel axis and the number of spatial axes, if `start` is a feature map."""
    rank = start.rank
    if rank < 3:
        return None
    looks_like_tokens = False
    seen = {start}
    queue = deque([(start, {axis: axis for axis in range(rank)})])
    while queue:
        value, back = queue.popleft()
        producer = graph.producer.get(value)
        for node in (*([producer] if producer else []), *graph.users[value]):
            op = node.op
            if isinstance(op, ops.Spatial) and not isinstance(op, ops.GroupNorm):
                space = shapes.space_axes(op.channels_last, value.rank)
                if all(axis in back for axis in space):
                    channel = back.get(shapes.channel_axis(op.channels_last, value.rank))
                    return _roles(rank, channel, [back[axis] for axis in space])
                continue
            mixes = isinstance(op, ops.Einsum) and sum(v.live for v in node.inputs) > 1
            on_last = isinstance(op, ops.Linear | ops.Recurrent)
            if len(back) == rank == value.rank and (mixes or (on_last and not graph.channels_last)):
                looks_like_tokens = True
            if mixes or isinstance(op, ops.Recurrent | ops.Opaque) or (on_last and rank == 3):
                continue
            for other, links in _neighbours(node, value):
                onward = {links[axis]: first for axis, first in back.items() if axis in links}
                if other not in seen and len(onward) > 1:
                    seen.add(other)
                    queue.append((other, onward))
    if rank in (4, 5) and not looks_like_tokens:
        return shapes.channel_axis(graph.channels_last, rank), rank - 2
    return None


def _roles(rank: int, channel: int | None, space: list[int]) -> tuple[int, int] | None:
    others = [axis for axis in range(1, rank) if axis not in space]
    if len(others) == 1 and len(space) == rank - 2:
        return others[0], len(space)
    frames = rank == 5 and len(space) == 2  # a clip whose frames go through a 2-D network
    return (channel, 2) if frames and channel in others and channel is not None else None


def _neighbours(node: Node, value: Value) -> Iterator[tuple[Value, Links]]:
    for position, operand in enumerate(node.inputs):
        if operand.live:
            links = _links(node, position)
            if operand is value:
                yield node.output, links
            elif node.output is value:
                yield operand, {after: before for before, after in links.items()}


def _links(node: Node, position: int) -> Links:
    """Which output axis each axis of an input becomes."""
    op, x, y = node.op, node.inputs[position], node.output
    match op:
        case ops.Transpose():
            return {before: after for after, before in enumerate(op.order)}
        case ops.Reshape():
            groups = shapes.reshape_groups(x.shape, y.shape)
            return {a[0]: b[0] for a, b in groups if len(a) == len(b) == 1}
        # Between a global pool and the gate that it gives, nothing tells of the map's axes.
        case ops.Reduce() if op.axes[1:]:
            return {}
        case ops.Elementwise() | ops.Expand() if x.shape.count(1) > y.shape.count(1) + 1:
            return {}
        case ops.Reduce(keepdims=False):
            kept = [axis for axis in range(x.rank) if axis not in op.axes]
            return {before: after for after, before in enumerate(kept)}
        case ops.Einsum():
            return {
                i: op.result.index(c) for i, c in enumerate(op.terms[position]) if c in op.result
            }
    return {axis: axis for axis in range(x.rank)} if x.rank == y.rank else {}
