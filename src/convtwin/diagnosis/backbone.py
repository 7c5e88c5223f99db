"""Where the paired layers end, and one model or both go on with a head of their own.

A new head may pool or flatten as it likes. The activation before it belongs to the backbone.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from convtwin.diagnosis.stretches import Stretches
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.pairing.anchors import LAYERS
from convtwin.twins.pairs import Twins

_ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu", "gelu_tanh", "erf", "silu"),
    *("mish", "sigmoid", "tanh", "softplus", "softsign", "log_sigmoid", "clip", "threshold"),
    *("hard_sigmoid", "hard_sigmoid_keras2", "hard_swish"),
}


@dataclass
class _Tail:
    """What follows a layer, up to the next layers."""

    plain: list[Value]
    activated: list[Value] = field(default_factory=list)
    layers: list[Node] = field(default_factory=list)


class Backbone:
    def __init__(self, twins: Twins, stretches: Stretches, unpaired: set[Node]) -> None:
        self._twins, self._stretches, self._unpaired = twins, stretches, unpaired
        self._graphs = twins.a.graph, twins.b.graph
        self._places = {node: i for graph in self._graphs for i, node in enumerate(graph.nodes)}

    def unlike_activations(self) -> Iterator[tuple[Value, Value]]:
        for _, first, second in self._ends():
            if first.activated and second.activated:
                values = first.activated, second.activated
            elif self._has_head(first) and self._has_head(second):
                values = first.activated or first.plain, second.activated or second.plain
            else:  # a model may be cut off before its activation
                continue
            pairs = [(a, b) for a in values[0] for b in values[1] if a.shape == b.shape]
            if (first.activated or second.activated) and pairs and not self._any_agree(pairs):
                yield next(filter(self._are_elementwise, reversed(pairs)), pairs[0])

    def error(self) -> float:
        """The largest accumulated error at an end that only paired layers lead to."""
        apart: set[Value] = set()
        for node in (node for graph in self._graphs for node in graph.nodes):
            if node in self._unpaired or not apart.isdisjoint(node.inputs):
                apart.update(node.outputs)
        ends = (values for values, *_ in self._ends() if apart.isdisjoint(values))
        return max(filter(None, (self._stretches.accumulated(*end) for end in ends)), default=0.0)

    def _ends(self) -> Iterator[tuple[tuple[Value, Value], _Tail, _Tail]]:
        for x, y in self._twins.pairing.pairs:
            first, second = map(self._tail, self._graphs, (x.node, y.node), strict=True)
            if self._unpaired.intersection(first.layers + second.layers):
                yield (x.node.output, y.node.output), first, second

    def _tail(self, graph: Graph, layer: Node) -> _Tail:
        reached: dict[Node, None] = {}
        front = list(layer.outputs)
        while front:
            for node in graph.users[front.pop()]:
                if node not in reached and node not in self._stretches.layers:
                    front += node.outputs
                reached[node] = None
        tail = _Tail([layer.output])
        for node in sorted(reached, key=self._places.__getitem__):
            if node in self._stretches.layers:
                tail.layers.append(node)
            elif _activates(graph, node) or any(x in tail.activated for x in node.inputs):
                tail.activated.append(node.output)
            else:
                tail.plain.append(node.output)
        return tail

    def _has_head(self, tail: _Tail) -> bool:
        return any(node in self._unpaired and isinstance(node.op, LAYERS) for node in tail.layers)

    def _any_agree(self, pairs: list[tuple[Value, Value]]) -> bool:
        return any(self._stretches.are_joined(*both) for both in pairs) or any(
            self._stretches.check(*both).agrees is not False for both in pairs
        )

    def _are_elementwise(self, values: tuple[Value, Value]) -> bool:
        nodes = (graph.producer[value] for graph, value in zip(self._graphs, values, strict=True))
        return all(isinstance(node.op, ops.Elementwise) for node in nodes)


def _activates(graph: Graph, node: Node) -> bool:
    """A sigmoid at the very end is a head: it gives probabilities."""
    function = node.op.function if isinstance(node.op, ops.Elementwise) else None
    return function in _ACTIVATIONS and not (function == "sigmoid" and node.output in graph.results)
