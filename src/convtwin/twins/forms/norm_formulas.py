"""Recognise norms that are written out as arithmetic: a frozen BatchNorm, or a variance."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value, Weight
from convtwin.layouts.pairing.anchors import LAYERS, is_arithmetic, stored_behind
from convtwin.twins.recompute import NotComputable, behind, compute

type Cells = dict[Value, np.ndarray]
_MAX_STEPS = 4
# By the number of weights: what they may be, beside the mean and the variance.
_ROLES: dict[int, list[tuple[str, ...]]] = {
    2: [()],
    3: [("gamma",), ("beta",)],
    4: [("gamma", "beta")],
}


def with_batch_norms(graph: Graph) -> Graph:
    norms: dict[Node, Node] = {}
    used: set[Node] = set()
    for node in graph.nodes:
        chain = [] if node in used else list(itertools.islice(_chain(graph, node), _MAX_STEPS))
        while chain and not (norm := _as_batch_norm(graph, chain)):
            chain.pop()
        if chain and norm:
            norms[chain[-1]] = norm
            used.update(chain)
    return graph.rebuilt((norms.get(node, node) for node in graph.nodes), {})


def may_hide_a_norm(graph: Graph, inner: bool) -> bool:
    """Whether it scales by a vector that is worked out, or was while tracing.

    With `inner`, not before its first layer, where that is preprocessing as a rule.
    """
    body = itertools.dropwhile(lambda node: inner and not isinstance(node.op, LAYERS), graph.nodes)
    scalings = ops.Elementwise("multiply"), ops.Elementwise("divide")
    factors = (x for node in body if node.op in scalings and _is_step(node) for x in node.inputs)
    return any(
        not x.live and math.prod(x.shape) > 1 and not (isinstance(x, Weight) and x.is_parameter)
        for x in factors
    )


def as_variance(graph: Graph, node: Node) -> list[Node] | None:
    """mean((x - mean(x)) ** 2)"""
    if not isinstance(node.op, ops.Reduce) or node.op.function != "mean":
        return None
    square = graph.producer.get(node.inputs[0])
    centred = (
        graph.producer.get(square.inputs[0])
        if square and square.inputs and _squares(square)
        else None
    )
    if centred is None or centred.op != ops.Elementwise("subtract"):
        return None
    x, mean = centred.inputs[0], graph.producer.get(centred.inputs[1])
    if mean is None or (mean.op, mean.inputs) != (replace(node.op, keepdims=True), (x,)):
        return None
    return [replace(node, op=replace(node.op, function="var"), inputs=(x,))]


def _squares(node: Node) -> bool:
    first, last = node.inputs[0], node.inputs[-1]
    if node.op == ops.Elementwise("power"):
        return isinstance(last, Weight) and last.is_constant and bool((last.read() == 2).all())
    return first is last and node.op in (ops.Elementwise("square"), ops.Elementwise("multiply"))


def _is_step(node: Node) -> bool:
    live = [x.shape for x in node.inputs if x.live]
    return is_arithmetic(node) and live == [node.output.shape]


def _chain(graph: Graph, node: Node) -> Iterator[Node]:
    while _is_step(node):
        yield node
        if graph.use_count(node.output) != 1 or not graph.users[node.output]:
            return
        (node,) = graph.users[node.output]


def _as_batch_norm(graph: Graph, chain: list[Node]) -> Node | None:
    """The formula has many spellings, so each weight's role is told by what it does to numbers."""
    (x,), y = (value for value in chain[0].inputs if value.live), chain[-1].output
    operands = [value for node in chain for value in node.inputs if not value.live]
    weights = list(dict.fromkeys(w for value in operands for w in stored_behind(graph, value)))
    axes = {axis for value in operands for axis, size in enumerate(value.shape) if size != 1}
    if len(weights) not in _ROLES or len(axes) != 1:
        return None
    (axis,) = axes
    size = x.shape[axis]
    if any(math.prod(weight.shape) != size for weight in weights):
        return None
    random = np.random.default_rng(0)
    # Small, so that an epsilon shows beside the variance.
    small: Cells = dict(zip((x, *weights), 1e-3 + 1e-3 * random.random((5, size)), strict=False))

    def actual(cells: Cells) -> np.ndarray:
        given: Cells = {w: cells[w].reshape(w.shape) for w in weights}
        given[x] = cells[x].reshape([size if i == axis else 1 for i in range(x.rank)])
        return compute(graph, y, given.get).ravel()

    guesses = itertools.product(
        _ROLES[len(weights)], itertools.permutations(weights), _numbers(graph, x, y)
    )
    try:
        result = actual(small)
        for roles, order, epsilon in guesses:
            held = dict(zip((*roles, "mean", "variance"), order, strict=True))
            if not _is_batch_norm(result, small, x, held, epsilon):
                continue
            # Large and negative too, where a clip or an absolute value would show.
            large = {v: a * (1e4 if v is held["variance"] else -1e4) for v, a in small.items()}
            if _is_batch_norm(actual(large), large, x, held, epsilon):
                op = ops.BatchNorm(axis, as_typed(epsilon), 0, "gamma" in held, "beta" in held)
                vectors = (weight.reshaped((size,)) for weight in order)
                return replace(chain[-1], op=replace(op, frozen=True), inputs=(x, *vectors))
    except NotComputable:
        return None
    return None


def _is_batch_norm(
    result: np.ndarray, cells: Cells, x: Value, roles: dict[str, Weight], epsilon: float
) -> bool:
    held = {role: cells[weight] for role, weight in roles.items()}
    normal = (cells[x] - held["mean"]) / np.sqrt(held["variance"] + epsilon)
    return np.allclose(result, normal * held.get("gamma", 1) + held.get("beta", 0), 1e-9, 1e-14)


def _numbers(graph: Graph, x: Value, y: Value) -> list[float]:
    """What may be the epsilon."""
    nodes = behind(graph, y, lambda value: value is x)
    operands = (v for node in nodes for v in node.inputs if isinstance(v, Weight))
    found = (float(v.read().max()) for v in operands if v.is_constant)
    return [*(number for number in found if number > 0), 0.0]


def as_typed(number: float) -> float:
    """1e-05 for the float32 that is nearest to it."""
    return float(f"{number:.7g}")
