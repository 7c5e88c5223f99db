"""Layers that differ only until the arithmetic after them ends.

`gamma * (x * n)` is `(gamma * x) * n`, and a convolution may hold the BatchNorm that follows it.
"""

import numpy as np

from convtwin.diagnosis.stretches import Stretches, difference, noise
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.pairing.anchors import is_arithmetic
from convtwin.twins.recompute import NotComputable


def rejoining(
    stretches: Stretches, partner: dict[Node, Node], x: Node
) -> tuple[Value, Value] | None:
    """Where a layer and its partner agree again, if they do."""
    y, paired = partner[x], {*partner, *partner.values()}
    ends = _end(stretches.a.graph, x, paired), _end(stretches.b.graph, y, paired)
    if ends == (x.output, y.output) or ends[0].shape != ends[1].shape:
        return None
    if stretches.are_joined(*ends):
        return ends
    verdict = stretches.check(*ends)
    try:
        layers = [(node, partner[node]) for node in verdict.nodes[0] if node in partner]
        return ends if verdict.agrees and _agree_once_trained(stretches, layers, ends) else None
    except NotComputable:
        return None


def _end(graph: Graph, layer: Node, paired: set[Node]) -> Value:
    def goes_on(node: Node) -> bool:
        if is_arithmetic(layer):
            return is_arithmetic(node)
        scales = is_arithmetic(node) and not all(value.live for value in node.inputs)
        return node not in paired and (scales or isinstance(node.op, ops.BatchNorm))

    value = layer.output
    while graph.use_count(value) == len(users := graph.users[value]) == 1 and goes_on(users[0]):
        value = users[0].output
    return value


def _agree_once_trained(
    stretches: Stretches, layers: list[tuple[Node, Node]], ends: tuple[Value, Value]
) -> bool:
    """A factor that starts at zero would hide what it multiplies, so it gets other values."""
    trained: dict[Value, np.ndarray] = {}
    for both in (both for both in layers if is_arithmetic(both[0])):
        first, second = (next(v for v in node.inputs if not v.live) for node in both)
        if not stretches.a.tensor(first).any() and not stretches.b.tensor(second).any():
            trained |= {first: noise(first.shape), second: noise(second.shape)}
    if not trained:
        return True
    given = stretches.given(None)
    results = stretches.second(ends[1], given, trained), stretches.first(ends[0], given, trained)
    return difference(*results) <= stretches.exact
