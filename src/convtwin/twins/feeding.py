"""Run two models on the same input, each in its own layout and order."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.capture import probes
from convtwin.capture.frameworks import is_keras, source_of
from convtwin.layouts.errors import ExampleError
from convtwin.layouts.graph import ops, trees
from convtwin.layouts.graph.boundary import native_order
from convtwin.layouts.graph.core import Graph, Value, inverse, permuted
from convtwin.layouts.graph.ops import Ints
from convtwin.twins.recompute import fitted
from convtwin.twins.side import Side

_MAX_REORDERED = 4  # inputs


def both_sides(
    a: Any,
    b: Any,
    example: Any,
    prepare_b: Callable[[Any], None] = lambda example: None,
    keep_b: bool = True,
) -> tuple[Side, Side]:
    """`example` is in the layout of `a`. Without one, a Keras model's stated shape serves.

    `prepare_b` sees each example before `b` runs on it. `keep_b` keeps the tensors of `b`.
    """
    if example is None and is_keras(b) and not is_keras(a):
        return both_sides(b, a, None)[::-1]
    source = source_of(a, example)
    try:
        first = Side(source, source.trace(_probe(source.example, 2), True))
    except ExampleError:
        first = Side(source, source.trace(_probe(source.example, len(source.example[0])), True))
    failure, fallback = None, None
    for given in _examples_to_try(first, b):
        try:
            prepare_b(given)
            sides = _with_second(first, source_of(b, given), keep_b)
        except ExampleError as error:
            failure = failure or error
            continue
        if not _read_apart(*sides):
            return _with_outputs_alike(*sides)
        fallback = fallback or sides
    if fallback is None:
        raise ExampleError(f"The second model takes the first one's input in no layout. {failure}")
    return _with_outputs_alike(*_on_the_same_cells(*fallback))


def _read_apart(first: Side, second: Side) -> list[tuple[int, int]]:
    """The pairs of inputs that are not one tensor once both are channels first."""
    ports = first.graph.inputs, second.graph.inputs
    return [
        (i, j)
        for j, i in enumerate(input_partners(first, second))
        if fitted(first.tensor(ports[0][i].value), ports[1][j].value.shape).shape
        != ports[1][j].value.shape
    ]


def _on_the_same_cells(first: Side, second: Side) -> tuple[Side, Side]:
    """Where both take one array and only one shows it to be a feature map, the other follows."""
    orders: tuple[dict[int, Ints], dict[int, Ints]] = {}, {}
    for i, j in _read_apart(first, second):
        if np.array_equal(first.trace.inputs[i], second.trace.inputs[j]):
            own, other = first.graph.inputs[i].order, second.graph.inputs[j].order
            orders[0][i] = orders[1][j] = max(own, other)  # the unchanged order sorts first
    return first.read_with(input_orders=orders[0]), second.read_with(input_orders=orders[1])


def _with_outputs_alike(first: Side, second: Side) -> tuple[Side, Side]:
    return _as_tokens(first, second), _as_tokens(second, first)


def _as_tokens(side: Side, twin: Side) -> Side:
    """Keras's habit makes a feature map of an output that its twin shows to be none."""
    graph = twin.trace.graph
    tokens = {
        own.name: None
        for own, other in zip(side.trace.graph.outputs, graph.outputs, strict=False)
        if own.value.shape == other.value.shape
        and own.value.rank > 3
        and native_order(graph, other, channels_last=True, channel_axes={}) == other.order
    }
    if not tokens or not side.is_keras or twin.is_keras or _has_windows(graph):
        return side
    return side.read_with(channel_axes={**side.reading.channel_axes, **tokens})


def _has_windows(graph: Graph) -> bool:
    return any(isinstance(node.op, ops.Spatial) for node in graph.nodes)


def _probe(example: list[np.ndarray], batch: int) -> list[np.ndarray]:
    """Random samples, of which the first is the user's own unless that is blank."""
    inputs = probes.like(example, probes.at_batch(example, batch))
    for array, own in zip(inputs, example, strict=True):
        if batch > 1 and own.ndim and own.min() != own.max():
            array[0] = own[0]
    return inputs


def _channels_first(side: Side) -> list[np.ndarray]:
    return [x.transpose(p.order) for x, p in zip(side.trace.inputs, side.graph.inputs, strict=True)]


def _feeds_a_window(graph: Graph, value: Value) -> bool:
    passing = ops.Elementwise | ops.Pad | ops.BatchNorm | ops.Dropout | ops.Cast
    while (users := graph.users[value]) and isinstance(users[0].op, passing):
        value = users[0].output
    return any(isinstance(node.op, ops.Spatial) for node in users)


def _layouts_to_try(first: Side, b: Any) -> Iterator[list[np.ndarray]]:
    canonical = _channels_first(first)
    # A Keras model that is not built yet takes anything, so the first guess has to be right.
    is_map = [x.value.rank > 3 or _feeds_a_window(first.graph, x.value) for x in first.graph.inputs]
    last = [
        np.moveaxis(x, 1, -1) if moves else x for x, moves in zip(canonical, is_map, strict=True)
    ]
    all_last = [np.moveaxis(x, 1, -1) if x.ndim > 2 else x for x in canonical]
    clips = [np.moveaxis(x, 2, -1) if x.ndim == 5 else x for x in canonical]
    options = [last, all_last, clips, canonical] if is_keras(b) else [canonical, all_last]
    options += [first.trace.inputs, [x[:, None] if x.ndim == 3 else x for x in canonical]]
    if stated := is_keras(b) and getattr(b, "inputs", None):
        shapes = [
            (len(x), *(n or 1 for n in s.shape[1:])) for x, s in zip(last, stated, strict=False)
        ]
        options.append(list(map(fitted, last, shapes, strict=False)))
    tried: dict[Any, list[np.ndarray]] = {}
    for inputs in options:
        tried.setdefault(tuple(x.shape for x in inputs), inputs)
    yield from tried.values()


def _examples_to_try(first: Side, b: Any) -> Iterator[Any]:
    """In the first model's order; failing that, in the orders that shapes can tell from it."""
    tree, layouts = first.graph.input_tree, list(_layouts_to_try(first, b))
    for inputs in layouts:
        yield trees.map_leaves(inputs.__getitem__, tree)
        if isinstance(tree, dict):
            yield tuple(inputs[number] for child in tree.values() for number in trees.leaves(child))
    for inputs in layouts if 1 < len(first.graph.inputs) <= _MAX_REORDERED else ():
        yield from itertools.islice(itertools.permutations(inputs), 1, None)


def _with_second(first: Side, source: Source, keep: bool) -> tuple[Side, Side]:
    """Sizes alone may not tell the layout, so its graph has the last word."""
    side = Side(source, source.trace(source.example, keep))
    if len(side.graph.inputs) != len(first.graph.inputs):
        raise ExampleError(f"It has {len(side.graph.inputs)} inputs.")
    first, side = _as_signals(first, side), _as_signals(side, first)
    wanted = translated(first, side, first.trace.inputs)
    if not all(map(np.array_equal, wanted, source.example, strict=False)):
        side = replace(side, trace=source.trace(wanted, keep))
    return first, side


def _as_signals(side: Side, twin: Side) -> Side:
    """Dense layers alone do not show that they run along a signal, as their twin's do."""
    own, other = side.graph.inputs[0].value, twin.graph.inputs[0].value
    turned = own.rank == other.rank == 3 and own.shape[1:] == other.shape[:0:-1] != other.shape[1:]
    if not turned or _has_windows(side.graph) or not _feeds_a_window(twin.graph, other):
        return side
    ports = (*side.graph.inputs, *side.graph.outputs)
    return side.read_with(channel_axes={port.name: -1 for port in ports if port.value.rank == 3})


def translated(first: Side, second: Side, inputs: list[np.ndarray]) -> list[np.ndarray]:
    """Inputs of the first model, as the second takes them."""
    found = []
    for number, port in zip(input_partners(first, second), second.graph.inputs, strict=True):
        array, own = inputs[number], first.graph.inputs[number]
        moved = array.transpose(own.order)
        moved = fitted(moved, (*moved.shape[:1], *port.value.shape[1:]))
        if moved.shape[1:] == port.value.shape[1:]:
            array = moved.transpose(inverse(port.order))
        elif array.shape[1:] != permuted(port.value.shape, inverse(port.order))[1:]:
            array = moved  # it was given the channels-first form, and makes its own use of it
        found.append(array.astype(port.value.dtype))
    return found


def input_partners(first: Side, second: Side) -> list[int]:
    """For each input of the second model, the first's number: by name, or by size, in order."""
    names, others = ([port.name for port in side.graph.inputs] for side in (first, second))
    tree = first.graph.input_tree
    if isinstance(tree, dict) and set(names) == set(others):
        return list(map(names.index, others))
    numbers = list(range(len(others)))
    if isinstance(tree, dict) and not isinstance(second.graph.input_tree, dict):
        numbers = [number for child in tree.values() for number in trees.leaves(child)]
    sizes, wanted = ([x.size for x in side.trace.inputs] for side in (first, second))
    if sorted(sizes) != sorted(wanted):
        return numbers
    of_size = {size: iter([n for n in numbers if sizes[n] == size]) for size in sizes}
    return [next(of_size[size]) for size in wanted]


def with_inputs_of(first: Side, second: Side) -> Graph:
    """The second graph with its inputs in the order of their partners."""
    ports = dict(zip(input_partners(first, second), second.graph.inputs, strict=True))
    return replace(second.graph, inputs=tuple(ports[number] for number in sorted(ports)))
