"""Notes on what a stretch's check does not cover."""

from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.stretches import Verdict
from convtwin.diagnosis.wording.names import kind_of
from convtwin.layouts import geometry
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Node


def note_limits(ledger: Ledger, verdict: Verdict) -> None:
    how = "could not be checked" if verdict.agrees is None else "was checked by its result only"
    for node in verdict.unknown:
        ledger.note(f"{kind_of(node.op)} in {node.site} is unknown to convtwin, and {how}.")
    windows = ([n for n in side if isinstance(n.op, ops.Conv | ops.Pool)] for side in verdict.nodes)
    for x, y in zip(*windows, strict=False):
        if _differ_at_other_sizes(x, y):
            ledger.note(
                f"{x.site.name} and {y.site.name} agree at this input size only: "
                "at other sizes they pad differently."
            )


def _differ_at_other_sizes(x: Node, y: Node) -> bool:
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
