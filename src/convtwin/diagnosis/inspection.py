"""What one model, or one pair of layers, shows without any edit being tried."""

from collections.abc import Iterator

import numpy as np

from convtwin.capture import rounding
from convtwin.diagnosis import wording
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.segments import Verdict
from convtwin.diagnosis.sides import NotComputable, Side
from convtwin.layouts import geometry
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Node, Value
from convtwin.reports.model import Cause


def inspect_each_side(ledger: Ledger) -> None:
    random = forced_dropout(ledger.a), forced_dropout(ledger.b)
    layers = {*ledger.unpaired, *ledger.partner, *ledger.partner.values()}
    for side, nodes in zip((ledger.a, ledger.b), random, strict=True):
        for node, what in first_non_finite(side):
            cause = Cause.ACTIVATION if isinstance(node.op, ops.Elementwise) else Cause.STRUCTURE
            fix = "check the range of its input"
            if node in layers:
                cause, fix = Cause.WEIGHTS_DIFFER, "check its weights and statistics"
                ledger.spoiled.add(node)
            detail = f"{what} starts here, at {wording.kind_of(node.op)}."
            ledger.add_one_sided(side, node, cause, what, detail, fix)
        for node in nodes if len(random[0]) != len(random[1]) else ():
            fix = "F.dropout(x, p, training=self.training)"
            fix = "call it without training=True" if side.framework == wording.KERAS else fix
            detail = "dropout is on at inference."
            ledger.add_one_sided(side, node, Cause.TRAINING_MODE, "dropout on", detail, fix)
        for problem in side.graph.escapes:
            ledger.note(f"{problem.site} branches on input values; one path was compared.")
    if random[0] and len(random[0]) == len(random[1]):
        ledger.note("Both models keep dropout on at inference, so they were compared without it.")


def note_limits(ledger: Ledger, verdict: Verdict) -> None:
    """Say what a stretch's check does not cover."""
    how = "could not be checked" if verdict.agrees is None else "was checked by its result only"
    for node in verdict.unknown:
        ledger.note(f"{wording.kind_of(node.op)} in {node.site} is unknown to convtwin, and {how}.")
    windows = ([n for n in side if isinstance(n.op, ops.Conv | ops.Pool)] for side in verdict.nodes)
    for x, y in zip(*windows, strict=False):
        if differ_at_other_sizes(x, y):
            ledger.note(
                f"{x.site.name} and {y.site.name} agree at this input size only: "
                "at other sizes they pad differently."
            )


def first_non_finite(side: Side) -> Iterator[tuple[Node, str]]:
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
            exact = side.compute(node.output, side.recorded)
            error = rounding.relative_error(real, exact) - tolerance * rounding.growth(node)
            if error > 0:
                moved = rounding.relative_error(side.compute(node.output, jittered), exact)
                if error > rounding.SENSITIVITY * moved:
                    return node
        except NotComputable:
            continue
    return None


def differ_at_other_sizes(x: Node, y: Node) -> bool:
    """Windows that agree here, as `same` and padding=1 do at stride 2 on an odd size."""

    def behaviour(node: Node, extra: int) -> list[tuple[int, int]]:
        op = node.op
        assert isinstance(op, ops.Conv | ops.Pool)
        sizes = tuple(size + extra for size in node.inputs[0].shape[2:])
        pads = shapes.same_padding(op, node.inputs, sizes) if op.padding == "same" else op.padding
        windows = zip(
            sizes, shapes.kernel_size(op, node.inputs), op.stride, pads, op.dilation, strict=True
        )
        ceil = isinstance(op, ops.Pool) and op.ceil
        return [(window[3][0], geometry.output_size(*window, ceil=ceil)) for window in windows]

    strides = getattr(x.op, "stride", ())
    if type(x.op) is not type(y.op) or not isinstance(x.op, ops.Conv | ops.Pool):
        return False
    here = behaviour(x, 0) == behaviour(y, 0)
    return here and any(behaviour(x, n) != behaviour(y, n) for n in range(1, max(strides)))
