"""Rewrites that keep the numbers and leave one form for writers and for pairing."""

import math
from collections.abc import Callable
from dataclasses import replace

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Free, Graph, Node, Value, Weight, is_fixed, permuted
from convtwin.layouts.graph.indexing import WHOLE
from convtwin.layouts.graph.settle import expressed, has_free_options, settle

type Producer = Callable[[Value], Node | None]
_JOINED_COPIES = 8


def simplify(graph: Graph) -> Graph:
    graph = graph.rebuilt(graph.nodes, {})
    replaced: dict[Value, Value] = {}
    producers: dict[Value, Node] = {}
    uses = {v: graph.use_count(v) for node in graph.nodes for v in (*node.inputs, *node.outputs)}
    nodes = []
    for original in graph.nodes:
        node = replace(original, inputs=tuple(replaced.get(v, v) for v in original.inputs))
        node = settle(_merge_with_producer(node, producers.get, uses))
        node = node if has_free_options(node.op) else _plainest(node)
        if (same := _without_node(node, uses)) is not None:
            replaced[node.output] = same
            if same.live:
                same.origin = same.origin or node.output.origin
            uses[same] = uses.get(same, 1) + uses[node.output] - 1
        else:
            nodes.append(node)
            producers.update(dict.fromkeys(node.outputs, node))
    # A pad that follows the input size has had its chance to become `same` in its consumer.
    return graph.rebuilt((part for node in nodes for part in expressed(node)), replaced)


def _plainest(node: Node) -> Node:
    op = node.op
    match op:
        case ops.Slice():
            sized = zip(op.bounds, node.inputs[0].shape, strict=True)
            op = ops.Slice(tuple(_plain_bounds(*bounds, size) for bounds, size in sized))
        case ops.Pool() | ops.AdaptivePool() if _covers_everything(op, node.inputs[0]):
            axes = shapes.space_axes(op.channels_last, node.output.rank)
            op = ops.Reduce("max" if op.kind == "max" else "mean", axes, keepdims=True)
        case ops.AdaptivePool():
            sizes = list(zip(shapes.space(op, node.inputs[0]), op.size, strict=True))
            if all(is_fixed(pair) and pair[0] % pair[1] == 0 for pair in sizes):
                kernel, count = tuple(n // o for n, o in sizes), len(sizes)
                window = (kernel, kernel, (1,) * count, ((0, 0),) * count)
                op = ops.Pool(op.kind, *window, channels_last=op.channels_last)
        case ops.Resize(size=tuple() as size) if is_fixed(shapes.space(op, node.inputs[0])):
            scale = [o / n for o, n in zip(size, shapes.space(op, node.inputs[0]), strict=True)]
            if all(factor.is_integer() for factor in scale):
                op = replace(op, size=None, scale=tuple(scale))
    return replace(node, op=op)


def _covers_everything(op: ops.Pool | ops.AdaptivePool, x: Value) -> bool:
    if isinstance(op, ops.AdaptivePool):
        return set(op.size) == {1}
    plain = op.padding == ((0, 0),) * len(op.kernel) and set(op.dilation) == {1}
    return plain and op.kind == "average" and op.kernel == shapes.space(op, x)


def _plain_bounds(
    start: int | None, stop: int | None, step: int, size: int | Free
) -> tuple[int | None, int | None, int]:
    if step < 0:
        return start, stop, step
    if isinstance(size, int) and len(range(size)[start:stop]) == size:
        return None, None, step
    beyond = isinstance(size, int) and stop is not None and stop >= size
    return start or None, None if beyond else stop, step


def _without_node(node: Node, uses: dict[Value, int]) -> Value | None:
    """The value that can stand for the node's output, if the node is not needed."""
    if not node.inputs:
        return None
    op, x, y = node.op, node.inputs[0], node.output
    match op:
        case ops.Reshape() | ops.Expand() | ops.Pad() | ops.Concat() if x.shape == y.shape:
            return x
        case ops.Transpose() if op.order == tuple(range(x.rank)):
            return x
        case ops.Slice() if set(op.bounds) <= {WHOLE}:
            return x
        case ops.Pool() if set(op.kernel + op.stride) == {1} and x.shape == y.shape:
            return x
        case ops.Resize(scale=tuple() as scale) if set(scale) == {1}:
            return x
        case ops.Elementwise(function="identity") | ops.Dropout(rate=0):
            return x
        case ops.Elementwise(function="stop_gradient") if isinstance(x, Weight) and uses[x] == 1:
            return None if x.trainable else replace(x, is_parameter=False)
        case ops.Take(axis=0) if isinstance(x, Weight) and uses[x] == 1 and x.shape[0] == 1:
            # A table of one row is how stock Keras holds a free weight.
            if isinstance(index := node.inputs[1], Weight) and math.prod(index.shape) == 1:
                return x.reshaped(y.shape)
        case ops.Reshape() | ops.Transpose() if isinstance(x, Weight):
            if is_fixed(y.shape) and (x.is_constant or uses[x] == 1):
                return (
                    x.transposed(op.order) if isinstance(op, ops.Transpose) else x.reshaped(y.shape)
                )
    return None


def _merge_with_producer(node: Node, producer: Producer, uses: dict[Value, int]) -> Node:
    op = node.op
    if isinstance(op, ops.Elementwise):
        restated = _as_bias(node, producer, uses) or _as_dropout(node, producer, uses)
        return restated or _without_expand(node, producer)
    before = producer(node.inputs[0]) if node.inputs else None
    if before is None:
        return node
    merged = replace(node, inputs=(*before.inputs[:1], *node.inputs[1:]))
    alone = uses[node.inputs[0]] == 1
    match before.op, op:
        case ops.Reshape(), ops.Reshape() if alone or before.output.live:
            return _merge_with_producer(merged, producer, uses) if alone else merged
        case ops.Transpose(order=first), ops.Transpose(order=second) if alone:
            return replace(merged, op=ops.Transpose(permuted(first, second)))
        case ops.Einsum(terms=terms, result=result), ops.Transpose(order=order) if alone:
            einsum = ops.Einsum(terms, "".join(permuted(tuple(result), order)))
            return replace(node, op=einsum, inputs=before.inputs)
        case ops.Reduce(keepdims=True) as reduce, ops.Reshape() if alone:
            kept = tuple(n for i, n in enumerate(before.output.shape) if i not in reduce.axes)
            if kept == node.output.shape:
                return replace(merged, op=replace(reduce, keepdims=False), site=before.site)
        case ops.Expand(), ops.Reshape() if alone:
            return _as_copies(node, before, producer) or node
        case ops.Pad(mode="constant"), ops.Conv() | ops.Pool():
            padded = _with_padding(node, op, before, producer)
            if padded and not has_free_options(settle(replace(merged, op=padded)).op):
                return replace(merged, op=padded)
    return node


def _as_copies(node: Node, expand: Node, producer: Producer) -> Node | None:
    """Tiling along an axis, in a form that needs no particular order of the axes."""
    lift = producer(expand.inputs[0])
    if lift is None or not isinstance(lift.op, ops.Reshape):
        return None
    x, wide = lift.inputs[0], expand.output.shape
    for axis, (size, count) in enumerate(zip(x.shape, wide, strict=False)):
        head, tail = x.shape[:axis], x.shape[axis + 1 :]
        tiling = (*head, 1, size, *tail), (*head, count, size, *tail), (*head, count * size, *tail)
        if tiling == (lift.output.shape, wide, node.output.shape):
            if size == 1:
                return replace(node, op=ops.Expand(), inputs=(x,))
            if isinstance(count, int) and count <= _JOINED_COPIES:
                return replace(node, op=ops.Concat(axis), inputs=(x,) * count)
    return None


def _as_bias(node: Node, producer: Producer, uses: dict[Value, int]) -> Node | None:
    """Adding a parameter per channel to a layer that has no bias."""
    if node.op != ops.Elementwise("add"):
        return None
    x, bias = node.inputs
    layer = producer(x)
    if layer is None or not isinstance(layer.op, ops.Conv | ops.ConvTranspose | ops.Linear):
        return None
    axis = shapes.channel_axis(getattr(layer.op, "channels_last", True), x.rank)
    per_channel = tuple(size if i == axis else 1 for i, size in enumerate(x.shape))
    if not (isinstance(bias, Weight) and bias.trainable and bias.shape == per_channel):
        return None
    if len(layer.inputs) > 2 or uses[x] > 1 or uses[bias] > 1:
        return None
    return replace(
        layer, inputs=(*layer.inputs, bias.reshaped((x.shape[axis],))), outputs=node.outputs
    )


def _as_dropout(node: Node, producer: Producer, uses: dict[Value, int]) -> Node | None:
    """A product with `dropout(ones)`, the usual way to share one draw along an axis."""
    if node.op != ops.Elementwise("multiply"):
        return None
    for x, mask in (node.inputs, node.inputs[::-1]):
        drop = producer(mask)
        if drop is None or not isinstance(drop.op, ops.Dropout) or drop.op.kind != "plain":
            continue
        spread = producer(drop.inputs[0])
        ones = (spread if spread and isinstance(spread.op, ops.Expand) else drop).inputs[0]
        is_ones = isinstance(ones, Weight) and ones.is_constant and (ones.read() == 1).all()
        if is_ones and uses[mask] == 1 and x.shape == node.output.shape:
            shared = {*drop.op.shared, *(i for i, n in enumerate(mask.shape) if n != x.shape[i])}
            return replace(node, op=replace(drop.op, shared=tuple(sorted(shared))), inputs=(x,))
    return None


def _without_expand(node: Node, producer: Producer) -> Node:
    """Broadcasting repeats an operand by itself."""
    full = [v for v in node.inputs if v.shape == node.output.shape]
    expands = {v: p for v in node.inputs if (p := producer(v)) and isinstance(p.op, ops.Expand)}
    if not expands or all(v in expands for v in full):
        return node
    return replace(
        node, inputs=tuple(expands[v].inputs[0] if v in expands else v for v in node.inputs)
    )


def _with_padding(
    node: Node, op: ops.Conv | ops.Pool, before: Node, producer: Producer
) -> ops.Op | None:
    """The convolution or pool doing the padding of the node before it, if that is exact."""
    pad = before.op
    assert isinstance(pad, ops.Pad)
    axes = shapes.space_axes(op.channels_last, len(pad.widths))
    widths = permuted(pad.widths, axes)
    elsewhere = {pair for axis, pair in enumerate(pad.widths) if axis not in axes}
    if elsewhere != {(0, 0)} or op.padding != ((0, 0),) * len(axes):
        return None
    if isinstance(op, ops.Conv):
        return replace(op, padding=widths) if pad.value == 0 else None
    if op.ceil:
        return None
    if op.kind == "average":
        return replace(op, padding=widths, count_padding=True) if pad.value == 0 else None
    # Every window must hold a real cell, and no padded cell may beat it.
    reaches = all(
        max(map(int, pair)) < int(k) and d == 1
        for pair, k, d in zip(widths, op.kernel, op.dilation, strict=True)
    )
    loses = pad.value == -math.inf or (
        pad.value == 0 and is_non_negative(before.inputs[0], producer)
    )
    return replace(op, padding=widths) if reaches and loses else None


def is_non_negative(value: Value, producer: Producer) -> bool:
    node = producer(value)
    op = node and node.op
    return isinstance(op, ops.Elementwise) and op.function in ("relu", "relu6", "sigmoid", "abs")
