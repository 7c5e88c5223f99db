"""Tell apart layers of one shape at one place, such as the branches of an Inception block."""

import re
from collections.abc import Hashable, Iterator
from dataclasses import replace

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Value
from convtwin.layouts.pairing.anchors import Anchor

_RADIUS = 8  # how many layers ahead two candidates are followed
_COMMUTATIVE = {"add", "multiply", "maximum", "minimum"}
_WIRING, _OPTIONS, _PLACE = range(3)


class Surroundings:
    """Fingerprints of what follows a layer: by shapes, then options too, then positions too."""

    def __init__(self, graph: Graph, anchors: list[Anchor]) -> None:
        self._graph = graph
        self._layers = {anchor.node for anchor in anchors}
        self._known: dict[tuple[Anchor, int, int], int] = {}

    def fingerprint(self, anchor: Anchor, detail: int, radius: int) -> int:
        if (anchor, detail, radius) not in self._known:
            if radius:
                following = sorted(self.fingerprint(x, detail, radius - 1) for x in anchor.after)
                own: Hashable = (self.fingerprint(anchor, detail, 0), *following)
            elif detail == _OPTIONS:
                own = self._options(anchor.node)
            else:
                own = anchor.key if detail == _WIRING else self._place(self._result(anchor.node))
            self._known[anchor, detail, radius] = hash(own)
        return self._known[anchor, detail, radius]

    def _result(self, node: Node) -> Value:
        """Of a recurrent layer, only the last state may be used."""
        return next(filter(self._graph.use_count, node.outputs), node.output)

    def _chain(self, value: Value, forward: bool) -> Iterator[Node]:
        """The unweighted, unbranched steps beside a value."""
        while True:
            producer = self._graph.producer.get(value)
            nodes = self._graph.users[value] if forward else [producer] if producer else []
            if len(nodes) != 1 or nodes[0] in self._layers:
                return
            live = [operand for operand in nodes[0].inputs if operand.live]
            if len(live) != 1:
                return
            yield nodes[0]
            value = nodes[0].output if forward else live[0]

    def _options(self, node: Node) -> Hashable:
        around = [*self._chain(node.inputs[0], False), node, *self._chain(self._result(node), True)]
        return tuple(filter(None, map(essence, around)))

    def _place(self, value: Value) -> Hashable:
        """Where it goes: its offset in concatenations, then operand and output numbers."""
        offset = 0
        positions: list[int] = []
        while value not in self._graph.results and (users := self._graph.users[value]):
            node = users[0]
            op, position = node.op, node.inputs.index(value)
            if isinstance(op, ops.Concat):
                offset += sum(part.shape[op.axis] for part in node.inputs[:position])
            elif node in self._layers:
                return offset, *positions
            elif sum(operand.live for operand in node.inputs) > 1:
                if commutes(op):
                    return offset, *positions
                positions.append(position)
            value = node.output
        outputs = [port.value for port in self._graph.outputs]
        return offset, *positions, "output", value in outputs and outputs.index(value)


def commutes(op: ops.Op) -> bool:
    return isinstance(op, ops.Elementwise) and op.function in _COMMUTATIVE


def essence(node: Node) -> Hashable:
    """The operation, less what the two frameworks spell differently by habit."""
    op = node.op
    match op:
        case ops.Conv() | ops.Pool():
            return replace(op, padding=shapes.resolved_padding(node))
        case ops.Elementwise() if len(node.inputs) > 1 and op.function not in (
            "maximum",
            "minimum",
        ):
            return None
        case (
            ops.Elementwise()
            | ops.Pad()
            | ops.Slice()
            | ops.Resize()
            | ops.Along()
            | ops.ConvTranspose()
        ):
            return op
        case ops.Reduce():
            return op.function
    return None


def likeness(a: Anchor, b: Anchor, of_a: Surroundings, of_b: Surroundings) -> tuple[int, ...]:
    """Larger is more alike, and an earlier entry outweighs all later ones."""

    def agreeing_radius(detail: int) -> int:
        same = (
            of_a.fingerprint(a, detail, r) == of_b.fingerprint(b, detail, r) for r in range(_RADIUS)
        )
        return next((radius for radius, equal in enumerate(same) if not equal), _RADIUS)

    first, second = (re.findall(r"[^\W_]+", anchor.name.lower()) for anchor in (a, b))
    same_ending = sum(first[-n:] == second[-n:] for n in range(1, len(first) + 1))
    return (*map(agreeing_radius, (_WIRING, _OPTIONS, _PLACE)), same_ending)
