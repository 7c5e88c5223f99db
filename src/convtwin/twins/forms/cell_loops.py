"""Recognise a recurrent cell that is called in a loop as one recurrent layer."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.twins.recompute import behind


def with_recurrent_layers(graph: Graph) -> Graph:
    """One loop at a time, since the cells of a stack take turns."""
    while loop := next(_loops(graph), None):
        layer = _as_layer(loop)
        unsorted = replace(graph, nodes=(*(n for n in graph.nodes if n not in loop), *layer))
        ends = (behind(unsorted, port.value, lambda _: False) for port in graph.outputs)
        graph = graph.rebuilt(dict.fromkeys(itertools.chain(*ends)), {})
    return graph


def _loops(graph: Graph) -> Iterator[list[Node]]:
    seen: set[Node] = set()
    for node in graph.nodes:
        if isinstance(node.op, ops.Recurrent) and not node.op.bidirectional and node not in seen:
            calls = [node]
            while following := _next_call(graph, calls[-1]):
                calls.append(following)
            seen.update(calls)
            if calls[1:] and _is_plain(graph, calls):
                yield calls


def _next_call(graph: Graph, call: Node) -> Node | None:
    """The same cell, going on from this call's states."""
    assert isinstance(call.op, ops.Recurrent)
    op = replace(call.op, initial=True)
    operands = (*call.inputs[1 : 1 + op.weights], *call.outputs[1:])
    users = graph.users[call.outputs[1]]
    return next((node for node in users if (node.op, node.inputs[1:]) == (op, operands)), None)


def _is_plain(graph: Graph, calls: list[Node]) -> bool:
    """A layer shows no cell state but the last, and cannot feed its output back in."""
    if any(graph.use_count(state) > 1 for call in calls[:-1] for state in call.outputs[2:]):
        return False
    later = set(calls[0].outputs)
    for node in graph.nodes:
        later.update(() if later.isdisjoint(node.inputs) else node.outputs)
    return later.isdisjoint(call.inputs[0] for call in calls)


def _as_layer(calls: list[Node]) -> list[Node]:
    """The layer, and the slices of its sequence that give what each call gave."""
    b = Builder()
    b.site = calls[0].site

    def gives(value: Value) -> None:
        b.nodes[-1] = replace(b.nodes[-1], outputs=(value,))

    x = b.concat([call.inputs[0] for call in calls], 1)
    sequence = b.add(calls[0].op, x, *calls[0].inputs[1:])
    b.nodes[-1] = replace(b.nodes[-1], outputs=(sequence, *calls[-1].outputs[1:]))
    stop = 0
    for call in calls:
        start, stop = stop, stop + call.output.shape[1]
        b.slice(sequence, 1, start, stop)
        gives(call.output)
        if call is not calls[-1]:
            b.squeeze(b.slice(sequence, 1, stop - 1, stop), 1)
            gives(call.outputs[1])
    return b.nodes
