"""Check one stretch of two models: from values known to correspond, to the next that should.

The second model's steps are run by the reference on the first model's tensors. So each stretch is
judged on identical input, and a fault shows where it is and nowhere after.
"""

import math
from collections.abc import Callable, Container, Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from convtwin.capture import rounding
from convtwin.diagnosis.identity import are_identical
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value, Weight
from convtwin.layouts.pairing.anchors import is_arithmetic
from convtwin.layouts.pairing.likeness import essence
from convtwin.twins.pairs import Twins
from convtwin.twins.recompute import NotComputable, behind, compute, fitted
from convtwin.twins.side import Side

# Unlike steps can agree on the input at hand: ReLU and ReLU6 on small values, zero and -inf padding
# on positive ones. So they are also tried on inputs scaled to these peaks.
STRESS_PEAKS = (4.0, 60.0, -4.0)
_VANISHING = 1e-200  # its square is zero, which a norm without an epsilon divides by
_STORED_ROUNDING = {"float16": 2e-3, "bfloat16": 1.6e-2}
type Given = Callable[[Value], np.ndarray]
type Weights = Mapping[Value, np.ndarray]


@dataclass
class Verdict:
    agrees: bool | None  # None if it could not be told
    error: float | None = None  # on identical input
    results: tuple[np.ndarray, np.ndarray] | None = None
    peak: float | None = None  # the size to which the input was scaled to show the difference
    nodes: tuple[list[Node], list[Node]] = field(default_factory=lambda: ([], []))

    @property
    def all_nodes(self) -> list[Node]:
        return [*self.nodes[0], *self.nodes[1]]

    @property
    def operands(self) -> set[Value]:
        return {value for node in self.all_nodes for value in node.inputs}

    @property
    def unknown(self) -> list[Node]:
        return [node for node in self.all_nodes if isinstance(node.op, ops.Opaque)]


def difference(actual: np.ndarray, expected: np.ndarray) -> float:
    return rounding.relative_error(fitted(actual, expected.shape), expected)


class Stretches:
    """Knows which values of the two models correspond so far, and checks on from those."""

    def __init__(self, twins: Twins) -> None:
        self.a, self.b = twins.a, twins.b
        self.partner: dict[Value, Value] = {}  # from the second model's values to the first's
        self._pairs: set[tuple[Value, Value]] = set()
        self.known_a: set[Value] = set()
        self.closed: set[Node] = set()  # paired layers that are done: nothing looks past them
        self.layers = {anchor.node for both in twins.pairing.pairs for anchor in both}
        self.layers |= {x.node for x in (*twins.pairing.only_a, *twins.pairing.only_b)}
        values = [v for side in (self.a, self.b) for n in side.graph.nodes for v in n.outputs]
        dtypes = {x.dtype.name for side in (self.a, self.b) for x in side.trace.tensors.values()}
        dtypes = {name for name in dtypes | {value.dtype for value in values} if "float" in name}
        self.tolerance = rounding.tolerance(dtypes)
        # Between two float64 results only the rounding of the stored weights is left.
        self.exact = max(_STORED_ROUNDING.get(name, 2e-6) for name in dtypes | {"float32"})
        for a, b in twins.inputs:
            self.join(a, b)

    def join(self, a: Value, b: Value) -> None:
        self.partner.setdefault(b, a)
        self._pairs.add((a, b))
        self.known_a.add(a)

    def close(self, x: Node, y: Node) -> None:
        self.closed |= {x, y}
        for a, b in zip(x.outputs, y.outputs, strict=False):
            self.join(a, b)

    def are_joined(self, a: Value, b: Value) -> bool:
        return (a, b) in self._pairs

    def accumulated(self, a: Value, b: Value) -> float | None:
        if a.origin and b.origin and (a.origin, b.origin) in self.b.errors and a.shape == b.shape:
            return self.b.errors[a.origin, b.origin]
        try:
            first, second = self.a.tensor(a), fitted(self.b.tensor(b), a.shape)
        except NotComputable:
            return None
        return rounding.relative_error(second, first) if first.shape == second.shape else None

    def given(self, peak: float | None) -> Given:
        """The first model's tensors, as both sides' input, scaled to `peak` if there is one."""

        @cache
        def given(value: Value) -> np.ndarray:
            array = self.a.tensor(value)
            if value.is_float and not np.isfinite(array.sum(dtype=np.float64)):
                array = np.where(np.isfinite(array), array, noise(array.shape))
            if not peak or not value.is_float:
                return array
            wide = array.astype(np.float64) if array.any() else noise(array.shape)
            if peak < 0 and (wide.min() < 0 or self.a.graph.producer.get(value) in self.closed):
                wide = -np.abs(wide)
            return wide * (abs(peak) / np.abs(wide).max())

        return given

    def first(self, a: Value, given: Given, weights: Weights | None = None) -> np.ndarray:
        """By the reference, from the joined values before it. `weights` replace the model's."""

        def lookup(x: Value) -> np.ndarray | None:
            return given(x) if x in self.known_a else (weights or {}).get(x)

        return given(a) if a in self.known_a else compute(self.a.graph, a, lookup)

    def second(self, b: Value, given: Given, weights: Weights | None = None) -> np.ndarray:
        def lookup(x: Value) -> np.ndarray | None:
            if x in self.partner:
                return fitted(given(self.partner[x]), x.shape)
            return (weights or {}).get(x)

        return known if (known := lookup(b)) is not None else compute(self.b.graph, b, lookup)

    def check(self, a: Value, b: Value) -> Verdict:
        def stretch(side: Side, end: Value, known: Container[Value]) -> list[Node]:
            return (
                [] if end in known else behind(side.graph, end, lambda x: x in known or not x.live)
            )

        nodes = stretch(self.a, a, self.known_a), stretch(self.b, b, self.partner)
        if are_identical((self.a, self.b), nodes, (a, b), self.partner):
            return Verdict(True, 0.0, nodes=nodes)
        given = self.given(None)
        try:
            real, second = self.a.tensor(a), self.second(b, given)
        except NotComputable:
            return self._by_recorded_tensors(a, b, nodes)
        error = difference(second, real)
        verdict = Verdict(error <= self.exact, error, (real, second), nodes=nodes)
        try:
            if not verdict.agrees or not np.isfinite(real.sum(dtype=np.float64)):
                # The reference referees: is it the models that differ, or only the rounding?
                first = self.first(a, given)
                verdict.agrees = difference(second, first) <= self.exact
                if not verdict.agrees or error > 1e3 * self.tolerance:
                    verdict.error, verdict.results = difference(second, first), (first, second)
            if verdict.agrees and _kinds(nodes[0]) != _kinds(nodes[1]):
                return self._stressed(a, b, verdict)
        except NotComputable:
            verdict.agrees = error <= 10 * self.tolerance
        return verdict

    def _stressed(self, a: Value, b: Value, verdict: Verdict) -> Verdict:
        first_uses, second_uses = ({x for n in nodes for x in n.inputs} for nodes in verdict.nodes)
        second_uses = {self.partner[x] for x in second_uses if x in self.partner}
        if first_uses & self.known_a != second_uses:
            return verdict  # such as a sequence and its last state, which cannot be scaled apart
        for peak in (*STRESS_PEAKS, _VANISHING):
            given = self.given(peak)
            first, second = self.first(a, given), self.second(b, given)
            apart = difference(second, first) > 10 * self.exact
            if peak == _VANISHING:  # epsilons may differ here, as long as both have one
                apart = np.isfinite(first).all() != np.isfinite(second).all()
            if apart:
                return Verdict(False, verdict.error, (first, second), peak, verdict.nodes)
        return verdict

    def _by_recorded_tensors(
        self, a: Value, b: Value, nodes: tuple[list[Node], list[Node]]
    ) -> Verdict:
        """For a second model that the reference cannot run here: try the first on its tensors."""
        sources = {
            self.partner[x]: x for node in nodes[1] for x in node.inputs if x in self.partner
        }
        try:
            real = self.b.tensor(b)
            first = compute(
                self.a.graph,
                a,
                lambda x: fitted(self.b.tensor(sources[x]), x.shape) if x in sources else None,
            )
            error = difference(real, first)
            return Verdict(error <= 10 * self.tolerance, error, (first, real), nodes=nodes)
        except NotComputable:
            before = [self.accumulated(*both) for both in sources.items()]
        if not before or any(error is None or error > 10 * self.tolerance for error in before):
            return Verdict(None, nodes=nodes)
        after = self.accumulated(a, b)
        limit = 10 * max(self.tolerance, *filter(None, before), 0)
        return Verdict(after is not None and after <= limit, after, nodes=nodes)


def _kinds(nodes: list[Node]) -> set[Hashable]:
    """Their operations, and the numbers at which they bend, as in minimum(x, 6)."""
    bending = (n for n in nodes if isinstance(n.op, ops.Elementwise) and not is_arithmetic(n))
    numbers = (x for node in bending for x in node.inputs if isinstance(x, Weight))
    bounds = {x.read().item() for x in numbers if math.prod(x.shape) == 1}
    return {*filter(None, map(essence, nodes)), *bounds}


def noise(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(0).random(shape)
