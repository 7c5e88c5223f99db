"""Two sides with their layers and outputs paired."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from convtwin.diagnosis.sides import NotComputable, Side, with_inputs_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Port, Value
from convtwin.layouts.pairing.anchors import Anchor
from convtwin.layouts.pairing.matching import Pairing, pair


@dataclass(frozen=True)
class Twins:
    a: Side
    b: Side
    pairing: Pairing

    @property
    def inputs(self) -> list[tuple[Value, Value]]:
        ports = zip(self.a.graph.inputs, with_inputs_of(self.a, self.b).inputs, strict=True)
        return [(x.value, y.value) for x, y in ports]

    @property
    def outputs(self) -> list[tuple[Port | None, Port | None]]:
        """By name where both are dicts, in order where both are not, else by what feeds them."""
        graphs = self.a.graph, self.b.graph
        keyed = [isinstance(graph.output_tree, dict) for graph in graphs]
        rest = list(graphs[1].outputs)
        partners: dict[int, Port] = {}
        tests: list[Callable[[Port, Port], bool]] = [
            self._fed_alike,
            lambda x, y: x.value.shape == y.value.shape,
            lambda x, y: True,
        ]
        if all(keyed):
            tests.insert(0, lambda x, y: x.name == y.name)
        elif not any(keyed) and len(rest) == len(graphs[0].outputs):
            tests = tests[-1:]
        for test in tests:
            for number, x in enumerate(graphs[0].outputs):
                if number not in partners and (y := next((y for y in rest if test(x, y)), None)):
                    partners[number] = y
                    rest.remove(y)
        found = [(x, partners.get(number)) for number, x in enumerate(graphs[0].outputs)]
        return [*found, *((None, y) for y in rest)]

    def _fed_alike(self, x: Port, y: Port) -> bool:
        def layers(side: Side, port: Port, which: int) -> list[bool]:
            nodes = set(side.behind(port.value, lambda _: False))
            return [both[which].node in nodes for both in self.pairing.pairs]

        return layers(self.a, x, 0) == layers(self.b, y, 1)


def paired(a: Side, b: Side, given: Mapping[str, str] | None, trust_values: bool) -> Twins:
    def hold_same_values(x: Anchor, y: Anchor) -> bool:
        """In any order, since a misplaced kernel is still that layer's."""
        try:
            first, second = (
                np.sort(side.tensor(next(v for v in anchor.node.inputs if not v.live)), None)
                for side, anchor in ((a, x), (b, y))
            )
        except NotComputable:
            return False
        return np.array_equal(first, second)

    pairing = pair(a.graph, with_inputs_of(a, b), given, hold_same_values if trust_values else None)
    unlike = [both for both in pairing.pairs if type(both[0].node.op) is not type(both[1].node.op)]
    if unlike and not a.as_dense and not b.as_dense:
        a, b = (
            Side(side.source, side.trace, _kernels([both[which] for both in unlike]))
            for which, side in enumerate((a, b))
        )
        if a.as_dense or b.as_dense:
            return paired(a, b, given, trust_values)
    return Twins(a, b, pairing)


def _kernels(anchors: list[Anchor]) -> frozenset[str]:
    convolutions = (x for x in anchors if isinstance(x.node.op, ops.Conv) and x.weights)
    return frozenset(anchor.weights[0].name for anchor in convolutions)
