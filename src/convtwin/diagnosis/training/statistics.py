"""What a training step does to the running statistics of two BatchNorms."""

import math

import numpy as np

from convtwin.backends.training import TrainingStep
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.training.differences import add_difference
from convtwin.diagnosis.training.options import add_frozen
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Weight
from convtwin.layouts.weights import swap_momentum
from convtwin.reports.model import Cause
from convtwin.twins.counterparts import Counterparts, in_order_of
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side

COPIES = 2  # of the traced batch in a step: statistics over two samples are all 1 and -1


def after(twins: Twins, both: Counterparts, which: int, step: TrainingStep) -> np.ndarray:
    """One side's statistic after the step. Keras's variance is made unbiased, as PyTorch's is."""
    side, weight = ((twins.a, both.a), (twins.b, both.b))[which]
    node = both.layers[which].node
    assert weight and isinstance(node.op, ops.BatchNorm)
    before, change = weight.read().ravel(), _change(weight, step)
    if both.role == "variance" and side.is_keras and change.any():
        change += (change + node.op.momentum * before) / (_cells(node) - 1)
    return before + change


def check(
    twins: Twins, ledger: Ledger, both: Counterparts, steps: tuple[TrainingStep, TrainingStep]
) -> None:
    """Both must learn, at one rate, or neither."""
    x, y = both.layers[0].node, both.layers[1].node
    if both.role == "variance" and both.a and both.b:
        assert isinstance(x.op, ops.BatchNorm) and isinstance(y.op, ops.BatchNorm)
        learns = _change(both.a, steps[0]).any(), _change(both.b, steps[1]).any()
        if learns[0] != learns[1]:
            add_frozen(twins, ledger, (x, y), bool(learns[0]), "statistics")
        elif learns[0] and not math.isclose(x.op.momentum, y.op.momentum, abs_tol=1e-6):
            _add_momentum(twins, ledger, (x, y))


def note_on_variance(norms: list[Node], batch: int) -> str:
    cells = min(map(_cells, norms))
    return (
        "Keras feeds BatchNorm's running variance the biased estimate, and PyTorch the "
        f"unbiased one. No option changes that. At batch {batch} they differ by up to "
        f"{1 / (cells - 1):.2%}, or 1/(N - 1) for N = {cells} values a channel."
    )


def _change(weight: Weight, step: TrainingStep) -> np.ndarray:
    new, old = in_order_of(weight, step.statistics), weight.read().ravel().astype(np.float64)
    return np.zeros_like(old) if new is None else new - old


def _cells(node: Node) -> int:
    """How many values each of a BatchNorm's statistics is taken over."""
    assert isinstance(node.op, ops.BatchNorm)
    shape = node.output.shape
    return math.prod(shape) // shape[node.op.axis] * COPIES


def _add_momentum(twins: Twins, ledger: Ledger, nodes: tuple[Node, Node]) -> None:
    def spelled(side: Side, node: Node) -> str:
        assert isinstance(node.op, ops.BatchNorm)
        share = node.op.momentum
        return f"momentum={swap_momentum(share) if side.is_keras else share:g}"

    values = spelled(twins.a, nodes[0]), spelled(twins.b, nodes[1])
    fixes = spelled(twins.a, nodes[1]), spelled(twins.b, nodes[0])
    why = "PyTorch's number is the share of the new batch; Keras's is that of the old average."
    add_difference(ledger, Cause.NORM_MOMENTUM, nodes, values, fixes, why)
