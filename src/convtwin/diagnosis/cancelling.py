"""Differences that a later step takes back, and steps that would only hide one."""

import numpy as np

from convtwin.diagnosis.stretches import Stretches, Verdict, difference, noise
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.pairing.anchors import NORMS, is_arithmetic, is_pointwise
from convtwin.twins.recompute import NotComputable


def is_regrouped(stretches: Stretches, x: Node, y: Node) -> bool:
    """Whether a scale or shift gets other operands than its partner."""
    a, b = (next(value for value in node.inputs if value.live) for node in (x, y))
    return not stretches.are_joined(a, b) and stretches.check(a, b).agrees is False


def would_hide(stretches: Stretches, layer: Node, verdict: Verdict) -> bool:
    """A layer that starts at zero, as a head or a branch's last norm may, takes back all."""
    weight = next((value for value in layer.inputs if not value.live), None)
    if weight is None or verdict.results is None or getattr(layer.op, "scale", True) is False:
        return False
    try:
        if stretches.a.tensor(weight).any():
            return False
    except NotComputable:
        return False
    first, second = verdict.results
    if not isinstance(layer.op, NORMS) or first.shape != second.shape:
        return True
    # What is the same in every sample is a bias, which the norm may rightly have absorbed.
    return difference(second - second[:1], first - first[:1]) > stretches.tolerance


def may_be_taken_back(stretches: Stretches, partner: dict[Node, Node], x: Node) -> bool:
    """A norm or a 1x1 layer can absorb a bias, and a pixel shuffle an order of channels."""
    y = partner[x]
    sides = (stretches.a.graph, x.output), (stretches.b.graph, y.output)
    alone = all(graph.use_count(value) == len(graph.users[value]) == 1 for graph, value in sides)
    if not alone or not isinstance(x.op, ops.Conv | ops.ConvTranspose | ops.Linear):
        return False
    first, second = (graph.users[value][0] for graph, value in sides)
    if isinstance(first.op, NORMS):
        weightless = len(first.inputs) == len(second.inputs) == 1
        return weightless or partner.get(first) is second
    if is_pointwise(first) and len(x.inputs) != len(y.inputs):
        return partner.get(first) is second
    return isinstance(first.op, ops.PixelShuffle) or isinstance(second.op, ops.PixelShuffle)


def rejoining(
    stretches: Stretches, partner: dict[Node, Node], x: Node
) -> tuple[Value, Value] | None:
    """Where a layer and its partner agree again, once the arithmetic after them ends.

    `gamma * (x * n)` is `(gamma * x) * n`, and a convolution may hold the BatchNorm after it.
    """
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
