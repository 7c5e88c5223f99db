"""Differences that a later step takes back, and steps that would only hide one."""

import numpy as np

from convtwin.diagnosis.stretches import Stretches, Verdict, difference, noise
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.pairing.anchors import NORMS, is_arithmetic, is_pointwise, slots
from convtwin.twins.recompute import NotComputable, run
from convtwin.twins.side import Side

type Chains = tuple[list[Node], list[Node]]
_FAINT = 1e-2  # a factor below this can shrink a subtle fault to the size of rounding


def is_regrouped(stretches: Stretches, x: Node, y: Node) -> bool:
    """Whether a scale or shift gets other operands than its partner."""
    a, b = (next(value for value in node.inputs if value.live) for node in (x, y))
    return not stretches.are_joined(a, b) and stretches.check(a, b).agrees is False


def would_hide(stretches: Stretches, x: Node, y: Node, verdict: Verdict) -> bool:
    """A layer that starts at or near zero, as a head or a branch's last norm may, hides all."""
    own, other = (next((v for v in node.inputs if not v.live), None) for node in (x, y))
    if not own or verdict.results is None or getattr(x.op, "scale", True) is False:
        return False
    try:
        is_zero = not stretches.a.tensor(own).any()
        if not is_zero and not (other and _are_faint(stretches, own, other)):
            return False
    except NotComputable:
        return False
    first, second = verdict.results
    if (is_zero and not isinstance(x.op, NORMS)) or first.shape != second.shape:
        return True
    # What is the same in every sample is a bias, which the layer may rightly have absorbed.
    return difference(second - second[:1], first - first[:1]) > stretches.tolerance


def _are_faint(stretches: Stretches, a: Value, b: Value) -> bool:
    """And equal, so that neither makes up for a difference elsewhere."""
    own, other = stretches.a.tensor(a), stretches.b.tensor(b)
    return bool(np.abs(own).max() < _FAINT) and np.array_equal(own.ravel(), other.ravel())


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
    chains = _chains(stretches, partner, x)
    ends = chains and (chains[0][-1].output, chains[1][-1].output)
    if not ends or ends[0].shape != ends[1].shape:
        return None
    if stretches.are_joined(*ends):
        return ends
    verdict = stretches.check(*ends)
    try:
        layers = [(node, partner[node]) for node in verdict.nodes[0] if node in partner]
        return ends if verdict.agrees and _agree_once_trained(stretches, layers, ends) else None
    except NotComputable:
        return None


def folding(stretches: Stretches, partner: dict[Node, Node], x: Node) -> Chains | None:
    """A layer and its partner with the norm after them, if the other one's weights hold it.

    Both get one input and the first one's options, so that no other fault has a say.
    """
    chains = _chains(stretches, partner, x)
    if chains is None or type(x.op) is not type(partner[x].op) or "matrix" not in slots(x):
        return None

    def result(side: Side, chain: list[Node]) -> np.ndarray:
        array = noise(x.inputs[0].shape)
        for op, node in zip((x.op, *(node.op for node in chain[1:])), chain, strict=True):
            array = run(op, [array if v.live else side.tensor(v) for v in node.inputs], ())[0]
        return array

    try:
        first, second = map(result, (stretches.a, stretches.b), chains, strict=True)
    except NotComputable:
        return None
    return chains if difference(second, first) <= stretches.exact else None


def _chains(stretches: Stretches, partner: dict[Node, Node], x: Node) -> Chains | None:
    """A layer and its partner, each with the arithmetic after it, if either has any."""
    paired = {*partner, *partner.values()}
    chains = _chain(stretches.a.graph, x, paired), _chain(stretches.b.graph, partner[x], paired)
    return chains if any(chain[1:] for chain in chains) else None


def _chain(graph: Graph, layer: Node, paired: set[Node]) -> list[Node]:
    def goes_on(node: Node) -> bool:
        if is_arithmetic(layer):
            return is_arithmetic(node)
        scales = is_arithmetic(node) and not all(value.live for value in node.inputs)
        return node not in paired and (scales or isinstance(node.op, ops.BatchNorm))

    chain, value = [layer], layer.output
    while graph.use_count(value) == len(users := graph.users[value]) == 1 and goes_on(users[0]):
        chain.append(users[0])
        value = users[0].output
    return chain


def _agree_once_trained(
    stretches: Stretches, layers: list[tuple[Node, Node]], ends: tuple[Value, Value]
) -> bool:
    """A factor that starts at or near zero hides what it multiplies, so it gets other values."""
    trained: dict[Value, np.ndarray] = {}
    for both in (both for both in layers if is_arithmetic(both[0])):
        first, second = (next(v for v in node.inputs if not v.live) for node in both)
        if _are_faint(stretches, first, second):
            trained |= {first: noise(first.shape), second: noise(second.shape)}
    if not trained:
        return True
    given = stretches.given(None)
    results = stretches.second(ends[1], given, trained), stretches.first(ends[0], given, trained)
    return difference(*results) <= stretches.exact
