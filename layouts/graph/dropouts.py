"""Take dropout out of a graph, or put another graph's in. Neither changes it at inference."""

from dataclasses import replace

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.graph.generalise import first_difference


def is_idle_dropout(node: Node) -> bool:
    return isinstance(node.op, ops.Dropout) and not (node.op.forced and node.op.rate)


def without_dropout(graph: Graph) -> Graph:
    replaced: dict[Value, Value] = {}
    nodes = []
    for node in graph.nodes:
        inputs = tuple(replaced.get(value, value) for value in node.inputs)
        if is_idle_dropout(node):
            replaced[node.output] = inputs[0]
        else:
            nodes.append(replace(node, inputs=inputs))
    outputs = tuple(replace(p, value=replaced.get(p.value, p.value)) for p in graph.outputs)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)


def with_dropout_of(pattern: Graph, graph: Graph) -> Graph:
    """The graph's own steps and weights between the pattern's dropouts, if their paths agree."""
    theirs, plain = without_dropout(pattern), without_dropout(graph)
    if first_difference(theirs, plain):
        return graph
    own, steps = dict(zip(values_in(theirs), values_in(plain), strict=True)), iter(plain.nodes)
    dropped: dict[Value, Value] = {}
    nodes = []
    for node in pattern.nodes:
        if is_idle_dropout(node):
            x = dropped.get(node.inputs[0]) or own.get(node.inputs[0], node.inputs[0])
            dropped[node.output] = Value(x.shape, x.dtype, x.live)
            nodes.append(Node(node.op, (x,), (dropped[node.output],), node.site))
        else:
            step = next(steps)
            inputs = tuple(map(dropped.get, node.inputs, step.inputs, strict=True))
            nodes.append(Node(step.op, inputs, step.outputs, node.site))
    ports = zip(pattern.outputs, plain.outputs, strict=True)
    outputs = tuple(replace(p, value=dropped.get(q.value, p.value)) for q, p in ports)
    return replace(graph, nodes=tuple(nodes), outputs=outputs)


def values_in(graph: Graph) -> list[Value]:
    """Each use of a value, in an order that graphs of one path share."""
    ports = [port.value for port in (*graph.inputs, *graph.outputs)]
    return [*ports, *(value for node in graph.nodes for value in (*node.inputs, *node.outputs))]
