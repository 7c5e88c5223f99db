"""Options that change nothing at inference and make twins train apart."""

import math

from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.training.differences import add_difference
from convtwin.diagnosis.training.dropout import check_dropout
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node
from convtwin.layouts.pairing.anchors import slots
from convtwin.reports.model import Cause
from convtwin.twins.counterparts import Counterparts, counterparts, is_cancelled, summands
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side


def check_options(twins: Twins, ledger: Ledger) -> None:
    for x, y in twins.pairing.pairs:
        if isinstance(x.node.op, ops.BatchNorm) and isinstance(y.node.op, ops.BatchNorm):
            _check_epsilon(twins, ledger, (x.node, y.node), (x.node.op.epsilon, y.node.op.epsilon))
    for both in counterparts(twins):
        if both.a and both.b:
            nodes = both.layers[0].node, both.layers[1].node
            trained = [sum(part.trainable for part in summands(w)) for w in (both.a, both.b)]
            if bool(trained[0]) != bool(trained[1]):
                add_frozen(twins, ledger, nodes, bool(trained[0]), "weights")
            elif trained[0] != trained[1]:
                ledger.note(
                    f"{both.layers[0].name}: PyTorch trains two biases where Keras has one, so "
                    "their sum moves twice as fast. To match, freeze bias_hh."
                )
        else:
            _check_lone_weight(twins, ledger, both)
    check_dropout(twins, ledger)


def _check_lone_weight(twins: Twins, ledger: Ledger, both: Counterparts) -> None:
    """A scale or bias that one layer lacks: neutral or absorbed for now, but it learns."""
    weight, other = (both.a, both.layers[1]) if both.a else (both.b, both.layers[0])
    lacked = both.role in ("gamma", "bias") and slots(other.node).get(both.role) is None
    if lacked and weight and weight.trainable and not is_cancelled(both, twins):
        values = f"a {both.role} that learns", f"no {both.role}"
        fixes = f"remove the {both.role}", f"give the layer a {both.role}"
        if both.b:
            values, fixes = values[::-1], fixes[::-1]
        nodes = both.layers[0].node, both.layers[1].node
        add_difference(ledger, Cause.TRAINABLE, nodes, values, fixes)


def _check_epsilon(
    twins: Twins, ledger: Ledger, nodes: tuple[Node, Node], values: tuple[float, float]
) -> None:
    if not math.isclose(*values, rel_tol=1e-6):
        keywords = ["epsilon" if side.is_keras else "eps" for side in (twins.a, twins.b)]
        fixes = f"{keywords[0]}={values[1]:g}", f"{keywords[1]}={values[0]:g}"
        texts = f"epsilon {values[0]:g}", f"epsilon {values[1]:g}"
        why = "Stored statistics can make up for that at inference only."
        add_difference(ledger, Cause.NORM_EPSILON, nodes, texts, fixes, why)


def add_frozen(
    twins: Twins, ledger: Ledger, nodes: tuple[Node, Node], first_learns: bool, what: str
) -> None:
    def fix(side: Side, learns: bool) -> str:
        if side.is_keras:
            return f"layer.trainable = {learns}" + ", and no training=False in its call" * (
                learns and what != "weights"
            )
        return (
            f"layer.requires_grad_({learns})"
            if what == "weights"
            else f"layer.train({learns}), after model.train()"
        )

    values = f"{what} that learn", f"frozen {what}"
    fixes = fix(twins.a, not first_learns), fix(twins.b, first_learns)
    add_difference(ledger, Cause.TRAINABLE, nodes, values if first_learns else values[::-1], fixes)
