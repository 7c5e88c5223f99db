"""What traces show of other batch sizes, without running the model again."""

from dataclasses import replace

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Port, Value, Weight, permuted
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


def mixes_samples(a: Graph, b: Graph) -> bool:
    """Whether traces at two batch sizes reduce over the batch, or compute with its size."""
    for first, second in zip(a.nodes, b.nodes, strict=False):
        if type(first.op) is not type(second.op):
            return False
        x, y = first.inputs, second.inputs
        axes = _mixed_axes(first) if first.op == second.op else ()
        if axes and x[0].rank == y[0].rank:
            if permuted(x[0].shape, axes) != permuted(y[0].shape, axes):
                return True
        elif isinstance(first.op, ops.Elementwise) and _numbers(x) != _numbers(y):
            return True
    return False


def _mixed_axes(node: Node) -> ops.Ints:
    match node.op:
        case ops.Reduce(axes=axes) | ops.LayerNorm(axes=axes):
            return axes
        case ops.Along(axis=axis):
            return (axis,)
        case ops.BatchNorm(forced=True, axis=channels):
            return tuple(axis for axis in range(node.output.rank) if axis != channels)
    return ()


def _numbers(operands: tuple[Value, ...]) -> list[bytes]:
    fixed = (x for x in operands if isinstance(x, Weight) and x.is_constant)
    return [x.read().tobytes() for x in fixed if x.shape == (1,) * x.rank]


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
