"""Merge traces at several input sizes into one graph, in which the sizes that moved are free.

Nothing is guessed from a single run: a size, an option or a constant is fixed only if it was the
same in every trace. What moved and cannot be expressed becomes `Opaque`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from convtwin.layouts.graph import following, ops
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import (
    Free,
    Graph,
    Node,
    Shape,
    Site,
    Unsupported,
    Value,
    Weight,
    constant,
    is_fixed,
    size_of,
)
from convtwin.layouts.graph.following import FOLLOWS_SIZE

FOLLOWS_VALUES = (
    "uses a tensor that changed between runs but that no traced operation made "
    "(random numbers, input sizes, or NumPy, TorchScript or other outside code)"
)


def first_difference(a: Graph, b: Graph) -> Site | None:
    """Where two traces take different paths, if they do."""

    def outline(graph: Graph) -> list[Any]:
        values = [port.value for port in graph.inputs]
        values += [value for node in graph.nodes for value in node.outputs]
        numbers = {value: number for number, value in enumerate(values)}

        def wiring(inputs: Sequence[Value]) -> list[Any]:
            return [(numbers.get(v), v.rank, getattr(v, "name", "")) for v in inputs]

        steps = [(type(n.op), wiring(n.inputs), [v.rank for v in n.outputs]) for n in graph.nodes]
        return [*steps, (graph.output_tree, wiring([port.value for port in graph.outputs]))]

    for position, (left, right) in enumerate(zip(outline(a), outline(b), strict=False)):
        if left != right:
            candidates = [*a.nodes[position : position + 1], *b.nodes[position : position + 1]]
            return candidates[0].site if candidates else Site()
    return None


def generalise(graphs: Sequence[Graph]) -> Graph:
    """One graph from traces that took the same path."""
    first = graphs[0]
    merged: dict[Value, Value] = {}
    b = Builder()

    def merge(values: Sequence[Value], site: Site) -> Value:
        if values[0] not in merged:
            shape = tuple(map(size_of, zip(*(value.shape for value in values), strict=True)))
            value = values[0]
            if not isinstance(value, Weight):
                value = replace(value, shape=shape)
            elif value.is_constant:
                b.site = site
                earlier = (known.shape for known in reversed(merged.values()) if known.live)
                value = _merge_constants(b, values, shape, earlier)
            merged[values[0]] = value
        return merged[values[0]]

    def merge_ports(side: str) -> tuple[Any, ...]:
        columns = zip(*(getattr(graph, side) for graph in graphs), strict=True)
        return tuple(replace(c[0], value=merge([p.value for p in c], Site())) for c in columns)

    inputs = merge_ports("inputs")
    for column in zip(*(graph.nodes for graph in graphs), strict=True):
        site = column[0].site
        operands = [merge(v, site) for v in zip(*(n.inputs for n in column), strict=True)]
        results = [merge(v, site) for v in zip(*(n.outputs for n in column), strict=True)]
        try:
            op = _merge_ops([node.op for node in column])
        except Unsupported as why:
            op = ops.Opaque(type(column[0].op).__name__, str(why))
        b.nodes.append(Node(op, tuple(operands), tuple(results), site))
    outputs = merge_ports("outputs")
    return replace(first, nodes=tuple(b.nodes), inputs=inputs, outputs=outputs)


def _merge_constants(
    b: Builder, values: Sequence[Any], shape: Shape, earlier: Iterable[Shape]
) -> Value:
    """The constant itself if each trace has the same; otherwise what computes it."""
    arrays, first = [value.read() for value in values], values[0]
    if is_fixed(shape) and _repeated(b, arrays, shape):
        return first
    if shape:
        computed = _computed(b, arrays, shape)
    else:
        computed = following.counted(b, np.array(arrays), earlier) if first.is_float else None
    if computed:
        return b.cast(computed, first.dtype)
    advice = "" if is_fixed(shape[1:]) else ". If that is the image size, leave dynamic=True out"
    step = ops.Opaque("This step", FOLLOWS_VALUES + advice)
    return b.add_node(step, (), [(shape, first.dtype)])[0]


def _computed(b: Builder, arrays: Sequence[np.ndarray], shape: Shape) -> Value | None:
    """A grid of coordinates has a short axis, with another ramp at each place."""
    if whole := _repeated(b, arrays, shape) or following.ramp(b, arrays, shape):
        return whole
    short = (axis for axis, n in enumerate(shape) if not isinstance(n, Free) and 1 < n < 5)
    if is_fixed(shape) or (axis := next(short, None)) is None:
        return None
    one = (*shape[:axis], 1, *shape[axis + 1 :])
    columns = zip(*(np.split(array, array.shape[axis], axis) for array in arrays), strict=True)
    parts = [part for column in columns if (part := _computed(b, column, one))]
    return b.concat(parts, axis) if len(parts) == shape[axis] else None


def _repeated(b: Builder, arrays: Sequence[np.ndarray], shape: Shape) -> Value | None:
    """One constant, repeated along any free axes."""
    core = arrays[0][tuple(slice(1 if isinstance(n, Free) else None) for n in shape)]
    if not all(np.all((array == core) | ((array != array) & (core != core))) for array in arrays):
        return None
    if is_fixed(shape):
        return constant(core)
    for axis in range(core.ndim):
        if np.all(core == core.take([0], axis)):
            core = core.take([0], axis)
    return b.expand(constant(core), shape)


def _merge_ops(column: Sequence[ops.Op]) -> ops.Op:
    first = column[0]
    if isinstance(first, ops.Opaque) or all(op == first for op in column):
        return first
    names = [field.name for field in fields(first)]
    return replace(first, **{n: _merge_options([getattr(op, n) for op in column]) for n in names})


def _merge_options(options: Sequence[Any]) -> Any:
    if all(option == options[0] for option in options):
        return options[0]
    if all(type(option) is int for option in options):
        return size_of(options)
    if all(isinstance(option, tuple) and len(option) == len(options[0]) for option in options):
        return tuple(map(_merge_options, zip(*options, strict=True)))
    raise Unsupported(FOLLOWS_SIZE)
