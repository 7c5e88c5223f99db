"""Differences that only follow from another fault, and are no findings of their own."""

import math
from collections.abc import Mapping

from convtwin.diagnosis.alignment import WHOLE_STEP, Link
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.steps import ARRANGEMENT, Step, pad_alike, same_setting
from convtwin.diagnosis.stretches import Verdict
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Value
from convtwin.reports.model import Cause

_CHANGING_SIZES = {Cause.STRIDE, Cause.PADDING, Cause.RESIZE, Cause.WRONG_AXIS, Cause.STRUCTURE}


class Echoes:
    def __init__(self, ledger: Ledger, partner: Mapping[Value, Value]) -> None:
        self.ledger, self._partner = ledger, partner
        self.turned: set[Value] = set()  # results of layers that work along the wrong axis

    def is_echo(self, link: Link, aspect: str, verdict: Verdict) -> bool:
        if aspect == "padding" and {"stride", "dilation"} & set(link.aspects):
            return pad_alike(*link.steps)  # the fix for the stride covers it
        if aspect == "matrix" and "reset_after" in link.aspects:
            first, second = (step.settings["matrix"][:2] for step in link.steps)
            return same_setting(first, second)  # the two forms of GRU have unlike biases
        if aspect == "weights" and "forced" in link.aspects:
            return not all(step.op.tracked for step in link.steps)  # it has no statistics
        if aspect != WHOLE_STEP:
            return False
        families = [step.family for step in link.steps]
        moves = set(families) == {ARRANGEMENT}
        if moves and all(self._leaves_lone_layer(step) for step in link.steps):
            return True
        if moves and (self.follows_a_turn(verdict) or any(map(self._misshapes, link.children))):
            return True
        return (moves or families == [ops.Linear] * 2) and self.follows_from_sizes(verdict)

    def _misshapes(self, link: Link) -> bool:
        """A step at fault whose result has another shape, which a reshape after it then shows."""
        return link.a.shape != link.b.shape and any(
            s.node in self.ledger.blamed for s in link.steps
        )

    def follows_a_turn(self, verdict: Verdict) -> bool:
        return any(self.turned.intersection(node.inputs) for node in verdict.all_nodes)

    def _leaves_lone_layer(self, step: Step) -> bool:
        """A transpose that only puts back the axes of a layer without a partner."""
        turns = all(isinstance(node.op, ops.Transpose) for node in step.nodes)
        return turns and step.side.graph.producer.get(step.inputs[0]) in self.ledger.unpaired

    def follows_from_sizes(self, verdict: Verdict) -> bool:
        """After a wrong stride, a flatten and its dense layer are bound to differ in size."""
        partner = self._partner
        sources = [value for node in verdict.nodes[1] for value in node.inputs if value in partner]
        unlike = any(math.prod(x.shape) != math.prod(partner[x].shape) for x in sources)
        return unlike and any(
            found.cause in _CHANGING_SIZES for found in self.ledger.findings.values()
        )
