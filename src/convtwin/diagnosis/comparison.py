"""Walk two paired models from their inputs to their outputs, and make the report."""

from dataclasses import replace

import numpy as np

from convtwin.capture import rounding
from convtwin.diagnosis import symptoms
from convtwin.diagnosis.backbone import Backbone
from convtwin.diagnosis.blame import Blame
from convtwin.diagnosis.cancelling import (
    folding,
    is_regrouped,
    may_be_taken_back,
    rejoining,
    would_hide,
)
from convtwin.diagnosis.explaining import explain
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.limits import note_limits
from convtwin.diagnosis.stretches import Stretches, Verdict
from convtwin.diagnosis.training.dropout import check_forced_dropout
from convtwin.diagnosis.training.one_step import TrainingComparison
from convtwin.diagnosis.wording.names import kind_of, name_of, node_near
from convtwin.layouts.graph.core import Node, Value
from convtwin.layouts.pairing.anchors import is_arithmetic
from convtwin.reports.model import Cause, Layer, Report
from convtwin.twins.pairs import Twins

_BEYOND_ROUNDING = 0.1


class Comparison:
    def __init__(self, twins: Twins, partial: bool = False) -> None:
        """With `partial`, layers that have no partner, and the outputs after them, may differ."""
        self.twins, self.a, self.b, self.partial = twins, twins.a, twins.b, partial
        self.stretches = Stretches(twins)
        self.ledger = Ledger(twins)
        self.blame = Blame(twins, self.ledger, self.stretches.partner)
        self.rows: dict[tuple[Value, Value], Layer] = {}
        self._folded: set[Node] = set()  # steps that the other model does within its layers

    @np.errstate(all="ignore")  # NaN and infinity are findings
    def report(self, training: bool = False) -> Report:
        ledger, pairing = self.ledger, self.twins.pairing
        symptoms.inspect_each_side(ledger)
        check_forced_dropout(self.twins, ledger)
        for x, y in pairing.pairs:
            self._compare_layers(x.node, y.node, (x.name, y.name))
        backbone_error = self._compare_backbones() if self.partial and ledger.unpaired else None
        error = self._compare_outputs()
        if not ledger.findings:
            self._account_for(error if backbone_error is None else backbone_error)
        if not self.partial:
            self._note_unpaired()
        tolerance = self.stretches.tolerance
        steps = TrainingComparison(self.twins, ledger, tolerance).rows() if training else []
        producers = self.a.graph.producer, self.b.graph.producer
        return Report(
            (self.a.graph.name, self.b.graph.name),
            (self.a.framework, self.b.framework),
            [
                replace(
                    row, ok=ledger.blamed.isdisjoint(map(dict.get, producers, values, strict=True))
                )
                for values, row in self.rows.items()
            ],
            list(ledger.findings.values()),
            [*self.twins.notes, *ledger.notes],
            error,
            training=steps,
        )

    def _note_unpaired(self) -> None:
        pairing, ledger = self.twins.pairing, self.ledger
        left = [x for x in (*pairing.only_a, *pairing.only_b) if x.node not in ledger.blamed]
        if folded := [anchor.name for anchor in left if anchor.node in self._folded]:
            more = f" and {len(folded) - 1} more" if folded[1:] else ""
            ledger.note(
                f"The other model has the layer {folded[0]}{more} folded into the one before."
            )
        for anchor in left:
            if anchor.node not in self._folded:
                ledger.note(f"{anchor.name} has no partner in the other model.")

    def _compare_layers(self, x: Node, y: Node, names: tuple[str, str]) -> None:
        if is_arithmetic(x) and is_regrouped(self.stretches, x, y) and self._rejoin(x, names):
            return
        # What feeds them is compared on its own if it can be. A difference there may yet be one
        # that the layer takes back, such as swapped channels under a swapped kernel.
        feeding = [[value for value in node.inputs if value.live] for node in (x, y)]
        for a, b in zip(*feeding, strict=False):
            if not self.stretches.are_joined(a, b) and a.shape == b.shape:
                verdict = self._check(a, b)
                is_settled = verdict.agrees is not False or verdict.unknown
                if is_settled or would_hide(self.stretches, x, y, verdict):
                    self._conclude(a, b, verdict)
        verdict = self._check(x.output, y.output, names)
        if verdict.agrees is False and may_be_taken_back(self.stretches, self.ledger.partner, x):
            return
        if verdict.agrees is False and not is_arithmetic(x) and self._rejoin(x, names):
            del self.rows[x.output, y.output]
        else:
            self._conclude(x.output, y.output, verdict)
            self.stretches.close(x, y)

    def _rejoin(self, layer: Node, names: tuple[str, str]) -> bool:
        """Go on from where the arithmetic after a layer ends, if their weights agree there."""
        ends = rejoining(self.stretches, self.ledger.partner, layer)
        if not ends and (chains := folding(self.stretches, self.ledger.partner, layer)):
            self.ledger.folded.update(*chains)
            ends = chains[0][-1].output, chains[1][-1].output
        if ends and not self.stretches.are_joined(*ends):
            verdict = self._check(*ends, names)
            self._folded.update(verdict.all_nodes)
            self._conclude(*ends, verdict)
        return ends is not None

    def _compare_backbones(self) -> float:
        """Up to the heads that have no partner. It gives the error that has accumulated there."""
        backbone = Backbone(self.twins, self.stretches, self.ledger.unpaired)
        for a, b in backbone.unlike_activations():
            self._conclude(a, b, self._check(a, b))
        return backbone.error()

    def _compare_outputs(self) -> float | None:
        """The largest accumulated error, if all of them have one."""
        errors = []
        for first, second in self.twins.outputs:
            if first and second:
                a, b = first.value, second.value
                if self._is_misplaced(a, b):
                    self.blame.misplaced_output(a, b)
                elif not self.stretches.are_joined(a, b):
                    verdict = self._check(a, b)
                    if not self._is_excused(verdict):
                        self._conclude(a, b, verdict)
                errors.append(self.stretches.accumulated(a, b))
            elif not self.partial and (port := first or second):
                detail = f"Only {self.ledger.labels[first is None]} has the output {port.name!r}."
                fix = "Fix: return the same tensors from both models"
                self.ledger.add(Cause.STRUCTURE, (None, None), detail, fix)
        return None if None in errors else max(filter(None, errors), default=0.0)

    def _is_excused(self, verdict: Verdict) -> bool:
        return self.partial and not self.ledger.unpaired.isdisjoint(verdict.all_nodes)

    def _is_misplaced(self, a: Value, b: Value) -> bool:
        """The second model's output is another of the first's."""
        partner = self.stretches.partner.get(b)
        return (
            partner in self.a.graph.results
            and not self.stretches.are_joined(a, b)
            and (self.stretches.check(a, b).agrees is False)
        )

    def _check(self, a: Value, b: Value, names: tuple[str, str] | None = None) -> Verdict:
        verdict = self.stretches.check(a, b)
        if node := self.a.graph.producer.get(a) or self.b.graph.producer.get(b):
            near = node_near(self.a, a), node_near(self.b, b)
            names = names or (name_of(self.a, near[0]), name_of(self.b, near[1]))
            errors = self.stretches.accumulated(a, b), verdict.error
            self.rows.setdefault((a, b), Layer(*names, kind_of(node.op), a.shape[1:], *errors))
        return verdict

    def _conclude(self, a: Value, b: Value, verdict: Verdict) -> None:
        note_limits(self.ledger, verdict)
        # After a change of size the second model's steps may not run on the first one's tensors.
        if verdict.agrees is False or (verdict.agrees is None and not verdict.unknown):
            if explanation := explain(self.stretches, a, b, verdict):
                self.blame.explained(explanation, verdict, self.partial)
                for link in () if verdict.peak else explanation.root.walk():
                    if link.steps and (row := self.rows.get((link.a, link.b))):
                        own = explanation.own_error(link, self.a.tensor(link.a))
                        self.rows[link.a, link.b] = replace(row, same_input_error=own)
            elif verdict.agrees is False and not self._is_excused(verdict):
                self.blame.unexplained(a, b, verdict)
        self.stretches.join(a, b)

    def _account_for(self, error: float | None) -> None:
        """Each layer agrees. If the outputs do not, it is rounding or something that we misread."""
        tolerance, ledger = self.stretches.tolerance, self.ledger
        is_close = error is not None and error <= rounding.WHOLE_MODEL * tolerance
        if is_close or symptoms.forced_dropout(self.a):
            return
        for side in (self.a, self.b):
            if node := symptoms.first_misread(side, tolerance):
                detail = "this step does something that its operations do not show."
                fix = "restate it with convtwin.register"
                return ledger.add_one_sided(side, node, Cause.STRUCTURE, "unknown", detail, fix)
        unchecked = [row.a for row in self.rows.values() if row.same_input_error is None]
        if error is not None and error < _BEYOND_ROUNDING and not unchecked:
            return ledger.note(
                f"Every layer agrees, but rounding grows to {error:.0e} by the output."
            )
        where = (
            f" The first layer that could not be checked is {unchecked[0]}." if unchecked else ""
        )
        fix = "Fix: restate unknown steps with convtwin.register"
        ledger.add(Cause.STRUCTURE, (None, None), f"The outputs differ.{where}", fix)
