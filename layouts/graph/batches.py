"""What a trace shows of a smaller batch, without running the model again."""

from dataclasses import replace

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Port, Value
from convtwin.layouts.graph.trace import Trace


def first_sample(trace: Trace) -> Trace | None:
    """The trace of the first sample alone, or None if any step may work across the batch.

    It holds only for a model whose code cannot see the batch size.
    """
    graph, batch = trace.graph, trace.inputs[0].shape[:1]
    values = [*(port.value for port in graph.inputs), *graph.producer]
    if any(value.live and value.shape[:1] != batch for value in values):
        return None
    if not batch or not all(map(_is_per_sample, graph.nodes)):
        return None
    if not all(value.live for value in graph.results):
        return None
    single = {value: replace(value, shape=(1, *value.shape[1:])) for value in values if value.live}

    def swapped(given: tuple[Value, ...]) -> tuple[Value, ...]:
        return tuple(single.get(value, value) for value in given)

    def ports(given: tuple[Port, ...]) -> tuple[Port, ...]:
        return tuple(replace(port, value=single[port.value]) for port in given)

    nodes = tuple(Node(n.op, swapped(n.inputs), swapped(n.outputs), n.site) for n in graph.nodes)
    graph = replace(graph, nodes=nodes, inputs=ports(graph.inputs), outputs=ports(graph.outputs))
    return Trace(graph, [x[:1] for x in trace.inputs], [y[:1] for y in trace.outputs], {})


def _is_per_sample(node: Node) -> bool:
    op, constants = node.op, [value for value in node.inputs if not value.live]
    if len(constants) == len(node.inputs):
        return not isinstance(op, ops.Opaque | ops.Expand)
    match op:
        case ops.Spatial() | ops.Linear() | ops.Reshape() | ops.Cast():
            return constants == list(node.inputs[1:])
        case ops.BatchNorm() | ops.Dropout():
            return not op.forced
        case ops.Elementwise():
            return all(value.shape[:1] in ((), (1,)) for value in constants)
        case ops.Concat() | ops.Along():
            return op.axis != 0 and not constants
        case ops.Reduce() | ops.LayerNorm():
            return 0 not in op.axes
        case ops.Transpose():
            return op.order[0] == 0
        case ops.Pad():
            return not any(op.widths[0])
        case ops.Slice():
            return op.bounds[0] in ((None, None, 1), (0, None, 1))
    return False
