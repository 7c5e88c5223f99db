"""Restate an operation whose options follow the input size, so that they no longer do."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from convtwin.layouts.graph import following, ops, shapes
from convtwin.layouts.graph.core import Free, Node, Unsupported, Value, is_fixed, sample, size_of
from convtwin.layouts.graph.following import FOLLOWS_SIZE


def has_free_options(op: ops.Op) -> bool:
    def holds_free(option: Any) -> bool:
        return any(map(holds_free, option)) if isinstance(option, tuple) else type(option) is Free

    return holds_free(tuple(vars(op).values()))


def settle(node: Node) -> Node:
    """The same kind of operation with fixed options, if there is one."""
    op, x = node.op, node.inputs[0] if node.inputs else node.output
    if not has_free_options(op):
        return node
    match op:
        case ops.Slice():
            bounds = zip(op.bounds, x.shape, strict=True)
            op = ops.Slice(tuple((_from_end(a, n), _from_end(b, n), s) for (a, b, s), n in bounds))
        case ops.Conv() | ops.Pool() if _is_same(node, op):
            op = replace(op, padding="same")
        case ops.Resize(size=tuple() as size):
            before = shapes.space(op, x)
            scale = tuple(int(o) // int(n) for o, n in zip(size, before, strict=True))
            if size == tuple(n * s for n, s in zip(before, scale, strict=True)):
                op = replace(op, size=None, scale=tuple(map(float, scale)))
        case ops.AdaptivePool() if op.size == shapes.space(op, x):
            op = ops.Elementwise("identity")
    if isinstance(op, ops.Pool) and has_free_options(op) and _is_global(op, x):
        axes = shapes.space_axes(op.channels_last, x.rank)
        op = ops.Reduce("max" if op.kind == "max" else "mean", axes, keepdims=True)
    return replace(node, op=op)


def expressed(node: Node) -> list[Node]:
    """Nodes that writers can take, for one that `settle` may have left with free options."""
    op = node.op
    if not has_free_options(op) or (isinstance(op, ops.Resize) and op.scale is None):
        return [node]
    if isinstance(op, ops.Pad | ops.Slice):
        with suppress(Unsupported):
            return following.as_lookup(node)
    return [replace(node, op=ops.Opaque(type(op).__name__, FOLLOWS_SIZE))]


def _is_global(op: ops.Pool, x: Value) -> bool:
    return op.kernel == shapes.space(op, x) and op.padding == ((0, 0),) * len(op.kernel)


def _from_end(bound: Any, size: Any) -> Any:
    if not isinstance(bound, Free):
        return bound
    gap = size_of(end - sample(size, i) for i, end in enumerate(bound.samples))
    return bound if isinstance(gap, Free) else min(gap, 0) or None


def _is_same(node: Node, op: ops.Conv | ops.Pool) -> bool:
    sizes = shapes.space(op, node.inputs[0])
    traces = max((len(n.samples) for n in sizes if isinstance(n, Free)), default=0)
    if op.padding == "same" or not is_fixed((*shapes.kernel_size(op, node.inputs), *op.stride)):
        return False
    return bool(traces) and all(
        shapes.same_padding(op, node.inputs, tuple(sample(n, i) for n in sizes))
        == tuple((sample(before, i), sample(after, i)) for before, after in op.padding)
        for i in range(traces)
    )
