"""Two sides with their layers and outputs paired."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Port, Value
from convtwin.layouts.pairing.anchors import Anchor
from convtwin.layouts.pairing.matching import Pairing, pair
from convtwin.twins.feeding import input_partners, with_inputs_of
from convtwin.twins.forms.norm_formulas import may_hide_a_norm
from convtwin.twins.forms.restating import to_restate
from convtwin.twins.recompute import NotComputable, behind
from convtwin.twins.side import Side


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
        """By name in two dicts, in order if the shapes allow it, else by what feeds them."""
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
        elif not any(keyed) and not self._are_reordered():
            tests = tests[-1:] if len(rest) == len(graphs[0].outputs) else tests
        for test in tests:
            for number, x in enumerate(graphs[0].outputs):
                if number not in partners and (y := next((y for y in rest if test(x, y)), None)):
                    partners[number] = y
                    rest.remove(y)
        found = [(x, partners.get(number)) for number, x in enumerate(graphs[0].outputs)]
        return [*found, *((None, y) for y in rest)]

    def _are_reordered(self) -> bool:
        """Outputs of one shape that changed places are a fault, which nobody would notice."""
        first, second = ([x.value.shape for x in side.graph.outputs] for side in (self.a, self.b))
        return first != second and sorted(first) == sorted(second)

    @property
    def notes(self) -> list[str]:
        """Where inputs or outputs that have no names were paired out of order."""
        graphs, notes = (self.a.graph, self.b.graph), []
        outputs = [graphs[1].outputs.index(y) for x, y in self.outputs if x and y]
        for what, order, nestings in (
            ("inputs", input_partners(self.a, self.b), [g.input_tree for g in graphs]),
            ("outputs", outputs, [g.output_tree for g in graphs]),
        ):
            if order != sorted(order) and not any(isinstance(tree, dict) for tree in nestings):
                notes.append(f"The models have their {what} in another order: paired by shape.")
        return [*notes, *self._layout_notes()]

    def _layout_notes(self) -> Iterator[str]:
        """Each model's layout is read from its graph, so an unusual one is no difference."""
        maps = [(x, y) for x, y in self.outputs if x and y and x.value.rank == y.value.rank > 3]
        alike = self.a.framework == self.b.framework
        if any((x.order == y.order) != alike for x, y in maps) and any(
            isinstance(node.op, ops.Spatial) for node in self.a.graph.nodes
        ):
            how = "different layouts" if alike else "one layout, against one framework's habit"
            yield f"The models return their feature maps in {how}."

    def _fed_alike(self, x: Port, y: Port) -> bool:
        def layers(side: Side, port: Port, which: int) -> list[bool]:
            nodes = set(behind(side.graph, port.value, lambda _: False))
            return [both[which].node in nodes for both in self.pairing.pairs]

        return layers(self.a, x, 0) == layers(self.b, y, 1)


def paired(a: Side, b: Side, given: Mapping[str, str] | None, trust_values: bool) -> Twins:
    """With `trust_values`, layers that are alike pair by the weights that they hold."""

    def twins_of(first: Side, second: Side, names: Mapping[str, str] | None = None) -> Twins:
        tiebreak = partial(_hold_same_values, first, second) if trust_values else None
        pairing = pair(first.graph, with_inputs_of(first, second), names, tiebreak)
        return Twins(first, second, pairing)

    twins = twins_of(a, b)
    if any(spelt_out := _spell_layers_out(twins)):
        sides = [
            x.gathering() if wanted else x for x, wanted in zip((a, b), spelt_out, strict=True)
        ]
        twins = max(twins, twins_of(sides[0], sides[1]), key=_merit)
    if any(lone := _have_lone_instance_norms(twins)):
        sides = [
            twins.a.read_with(instance_norms=lone[1]),
            twins.b.read_with(instance_norms=lone[0]),
        ]
        twins = max(twins, twins_of(sides[0], sides[1]), key=_merit)
    if not a.reading.forms and not b.reading.forms and any(forms := to_restate(twins.pairing)):
        twins = twins_of(twins.a.read_with(forms=forms[0]), twins.b.read_with(forms=forms[1]))
    # Only now, since `given` may name the parts of a restated layer.
    return twins_of(twins.a, twins.b, given) if given else twins


def _hold_same_values(a: Side, b: Side, x: Anchor, y: Anchor) -> bool:
    """In any order, since a misplaced kernel is still that layer's."""
    try:
        first, second = (
            [side.tensor(value) for value in anchor.node.inputs if not value.live]
            for side, anchor in ((a, x), (b, y))
        )
    except NotComputable:
        return False
    if not first or not second:
        return False
    return np.array_equal(np.sort(first[0], None), np.sort(second[0], None))


def _spell_layers_out(twins: Twins) -> list[bool]:
    """For each side, whether a loop or a formula may stand for a layer of the other."""
    sides, left = (twins.a, twins.b), (twins.pairing.only_a, twins.pairing.only_b)
    kinds: list[set[type]] = [{type(anchor.node.op) for anchor in own} for own in left]
    both_formulas = all(may_hide_a_norm(side.graph, inner=True) for side in sides)

    def spells_out(side: Side, own: set[type], other: set[type]) -> bool:
        formula = ops.BatchNorm in other and may_hide_a_norm(side.graph, inner=False)
        return not side.reading.gathered and (ops.Recurrent in own or formula or both_formulas)

    return list(map(spells_out, sides, kinds, kinds[::-1], strict=True))


def _have_lone_instance_norms(twins: Twins) -> list[bool]:
    """Without weights they cannot be written out to pair with a formula's scale and shift."""
    paired = {anchor.node for both in twins.pairing.pairs for anchor in both}
    return [
        any(
            isinstance(node.op, ops.GroupNorm) and not node.inputs[1:] and node not in paired
            for node in side.graph.nodes
        )
        for side in (twins.a, twins.b)
    ]


def _merit(twins: Twins) -> tuple[int, int]:
    """Fewer layers without a partner, then more pairs."""
    pairing = twins.pairing
    return -len(pairing.only_a) - len(pairing.only_b), len(pairing.pairs)
