"""Differences that only follow from another fault, and are no findings of their own."""

import math
from collections.abc import Mapping

from convtwin.diagnosis.alignment import WHOLE_STEP, Link
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.steps import (
    ARRANGEMENT,
    Step,
    has_bias,
    is_about_weights,
    pad_alike,
    same_setting,
)
from convtwin.diagnosis.stretches import Verdict
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Value
from convtwin.layouts.pairing.anchors import LAYERS, NORMS
from convtwin.reports.model import Cause

type Fault = tuple[Link, str, Cause]  # an edit, and what it is called
_MAX_UNLIKE_STEPS = 3  # more than these around a layer with no partner are one other design
_CHANGING_SIZES = {Cause.STRIDE, Cause.PADDING, Cause.RESIZE, Cause.WRONG_AXIS, Cause.STRUCTURE}


class Echoes:
    def __init__(self, ledger: Ledger, partner: Mapping[Value, Value]) -> None:
        self.ledger, self._partner = ledger, partner
        self.turned: set[Value] = set()  # results of layers that work along the wrong axis

    def is_echo(self, fault: Fault, together: list[Fault], verdict: Verdict) -> bool:
        """`together` has all the faults of its stretch."""
        link, aspect, cause = fault
        is_lone_norm = not link.steps[1:] and link.steps[0].family not in LAYERS
        if link.nodes & self.ledger.folded and (is_about_weights(aspect) or is_lone_norm):
            return True
        if aspect == WHOLE_STEP:
            unlike = [other for other, how, _ in together if how == WHOLE_STEP]
            return self._serves_another(link, unlike) or self._follows_shapes(link, verdict)
        if link.nodes & self.ledger.spoiled and is_about_weights(aspect):
            return True
        untrained = (link, Cause.WEIGHTS_DIFFER) in ((other, why) for other, _, why in together)
        if cause is Cause.MISSING_BIAS and untrained and all(map(has_bias, link.steps)):
            return True  # its bias starts at zero
        if aspect == "padding" and {"stride", "dilation"} & set(link.aspects):
            return pad_alike(*link.steps)  # the fix for the stride covers it
        if aspect == "matrix" and "reset_after" in link.aspects:
            first, second = (step.settings["matrix"][:2] for step in link.steps)
            return same_setting(first, second)  # the two forms of GRU have unlike biases
        if aspect == "weights" and "forced" in link.aspects:
            return not all(step.op.tracked for step in link.steps)  # it has no statistics
        return False

    def _serves_another(self, link: Link, unlike: list[Link]) -> bool:
        """A step that is only there for a layer which the other model lacks."""
        unpaired = self.ledger.unpaired
        if link.nodes & unpaired:
            return False
        if len(unlike) > _MAX_UNLIKE_STEPS and any(other.nodes & unpaired for other in unlike):
            return True
        has_norm = any(step.family in NORMS for other in unlike for step in other.steps)
        if has_norm and all(step.only_transposes for step in link.steps):
            return True
        return all(map(self._leaves_lone_layer, link.steps))

    def _follows_shapes(self, link: Link, verdict: Verdict) -> bool:
        families = [step.family for step in link.steps]
        moves = set(families) == {ARRANGEMENT}
        if moves and (self.follows_a_turn(verdict) or any(map(self._misshapes, link.children))):
            return True
        return (moves or families == [ops.Linear] * 2) and self.follows_from_sizes(verdict)

    def _misshapes(self, link: Link) -> bool:
        """A step at fault whose result has another shape, which a reshape after it then shows."""
        return link.a.shape != link.b.shape and any(
            s.node in self.ledger.blamed for s in link.steps
        )

    def follows_a_turn(self, verdict: Verdict) -> bool:
        return not self.turned.isdisjoint(verdict.operands)

    def _leaves_lone_layer(self, step: Step) -> bool:
        """A transpose that only puts back the axes of a layer without a partner."""
        before = step.side.graph.producer.get(step.inputs[0])
        return step.only_transposes and before in self.ledger.unpaired

    def follows_from_sizes(self, verdict: Verdict) -> bool:
        """After a wrong stride, a flatten and its dense layer are bound to differ in size."""
        partner = self._partner
        sources = [value for node in verdict.nodes[1] for value in node.inputs if value in partner]
        unlike = any(math.prod(x.shape) != math.prod(partner[x].shape) for x in sources)
        return unlike and any(
            found.cause in _CHANGING_SIZES for found in self.ledger.findings.values()
        )
