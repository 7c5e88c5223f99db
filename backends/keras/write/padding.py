"""A window's padding, as Keras's own option or as a layer before it."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Literal
from convtwin.backends.codegen.writer import compact
from convtwin.backends.keras.volumes import may_shift
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts.geometry import Pairs
from convtwin.layouts.graph import ops, shapes


def zero_pad(w: KerasWriter, x: Expression, pads: Pairs, role: str | None = "pad") -> Call:
    symmetric = all(before == after for before, after in pads)
    amount = compact(before for before, _ in pads) if symmetric else pads
    amount = pads[0] if len(pads) == 1 and not symmetric else amount
    return Call(w.layer(f"ZeroPadding{len(pads)}D", Literal(amount, "padding"), role=role), x)


def keras_padding(w: KerasWriter, op: ops.Conv | ops.Pool, pads: Any) -> tuple[str, Pairs | None]:
    """Keras's `padding`, and what must be padded beforehand."""
    shifts = may_shift(op, w.node.inputs)
    pads = shapes.resolved_padding(w.node) if shifts and pads == "same" else pads
    if pads != "same" and not any(map(any, pads)):
        return "valid", None
    # A shared layer has one `padding`, which must be exact at the size of each call.
    calls = w.graph.users[w.node.inputs[1]] if isinstance(op, ops.Conv) else [w.node]
    exact = all(pads == shapes.fixed_same_padding(call) for call in calls if call.op == op)
    return ("same", None) if pads == "same" or (exact and not shifts) else ("valid", pads)
