"""What one model shows by itself: NaN, dropout at inference, a step that was misread."""

from collections.abc import Iterator

import numpy as np

from convtwin.capture import rounding
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.wording.names import kind_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value
from convtwin.reports.model import Cause
from convtwin.twins.recompute import NotComputable, compute
from convtwin.twins.side import Side


def inspect_each_side(ledger: Ledger) -> None:
    random = forced_dropout(ledger.a), forced_dropout(ledger.b)
    layers = {*ledger.unpaired, *ledger.partner, *ledger.partner.values()}
    for side, nodes in zip((ledger.a, ledger.b), random, strict=True):
        for node, what in _first_non_finite(side):
            cause = Cause.ACTIVATION if isinstance(node.op, ops.Elementwise) else Cause.STRUCTURE
            fix = "check the range of its input"
            if node in layers:
                cause, fix = Cause.WEIGHTS_DIFFER, "check its weights and statistics"
                ledger.spoiled.add(node)
            detail = f"{what} starts here, at {kind_of(node.op)}."
            ledger.add_one_sided(side, node, cause, what, detail, fix)
        for node in nodes if len(random[0]) != len(random[1]) else ():
            fix = "F.dropout(x, p, training=self.training)"
            fix = "call it without training=True" if side.is_keras else fix
            detail = "dropout is on at inference."
            ledger.add_one_sided(side, node, Cause.TRAINING_MODE, "dropout on", detail, fix)
        for problem in side.graph.escapes:
            ledger.note(f"{problem.site} branches on input values; one path was compared.")
    if random[0] and len(random[0]) == len(random[1]):
        ledger.note("Both models keep dropout on at inference, so they were compared without it.")


def _first_non_finite(side: Side) -> Iterator[tuple[Node, str]]:
    """Where NaN or infinity starts. An infinity that is padding or a mask is used up, and fine."""
    ends_finite = all(np.isfinite(array).all() for array in side.trace.outputs)
    peaks = (x.max() for x in side.trace.tensors.values() if x.size)  # NaN if any cell is
    if ends_finite and not any(map(np.isnan, peaks)):
        return
    tainted: set[Value] = set()
    for node in (node for node in side.graph.nodes if node.output.live):
        inherited = any(value in tainted for value in node.inputs)
        try:
            array = None if inherited else side.tensor(node.output)
        except NotComputable:
            continue
        masks = isinstance(node.op, ops.Pad) or getattr(node.op, "function", "") == "where"
        if array is not None and not masks and not np.isfinite(array).all():
            has_nan = bool(np.isnan(array).any())
            if has_nan or array.max() == np.inf or node.output in side.graph.results:
                yield node, "NaN" if has_nan else "infinity"
                inherited = True
        tainted.update(node.outputs if inherited else ())


def forced_dropout(side: Side) -> list[Node]:
    return [n for n in side.graph.nodes if isinstance(n.op, ops.Dropout) and n.op.forced]


def first_misread(side: Side, tolerance: float) -> Node | None:
    """The first step whose recorded result is not what its operations give."""

    def jittered(value: Value) -> np.ndarray | None:
        found = side.recorded(value)
        return None if found is None else rounding.jittered(found)

    for node in side.graph.nodes:
        real = side.recorded(node.output)
        if real is None or not node.output.live:
            continue
        try:
            exact = compute(side.graph, node.output, side.recorded)
            error = rounding.relative_error(real, exact) - tolerance * rounding.growth(node)
            if error > 0:
                moved = rounding.relative_error(compute(side.graph, node.output, jittered), exact)
                if error > rounding.SENSITIVITY * moved:
                    return node
        except NotComputable:
            continue
    return None
