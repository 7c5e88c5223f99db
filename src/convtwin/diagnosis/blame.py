"""Enter a stretch that differs in the ledger, under the faults that explain it."""

from collections.abc import Mapping

from convtwin.diagnosis.causes import causes_of
from convtwin.diagnosis.echoes import Echoes
from convtwin.diagnosis.explaining import Explanation
from convtwin.diagnosis.ledger import Ledger, with_evidence
from convtwin.diagnosis.steps import ARRANGEMENT
from convtwin.diagnosis.stretches import Verdict
from convtwin.diagnosis.wording.findings import finding, last_step
from convtwin.diagnosis.wording.names import kind_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value
from convtwin.reports.model import Cause
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side


class Blame:
    def __init__(self, twins: Twins, ledger: Ledger, partner: Mapping[Value, Value]) -> None:
        self.ledger, self._inputs = ledger, twins.inputs
        self._echoes = Echoes(ledger, partner)

    def explained(self, explanation: Explanation, verdict: Verdict, partial: bool) -> None:
        """With `partial`, layers that have no partner are no fault."""
        ledger = self.ledger
        faults = [(*edit, cause) for edit in explanation.edits for cause in causes_of(*edit)]
        for link, aspect, cause in faults:
            ledger.blamed |= link.nodes & ledger.unpaired
            if partial and link.nodes & ledger.unpaired:
                continue
            if self._echoes.is_echo((link, aspect, cause), faults, verdict):
                continue
            if cause is Cause.WRONG_AXIS and link.steps[0].family == ARRANGEMENT:
                self._echoes.turned |= {explanation.root.a, explanation.root.b}
            # A kernel and its bias, or stride and dilation, may be one fault of one layer.
            key = cause, *(step.node for step in link.steps)
            if key not in ledger.findings:
                found = finding(ledger.a, ledger.b, link, aspect, cause)
                ledger.findings[key] = with_evidence(found, explanation.without((link, aspect)))
            ledger.blamed |= link.nodes

    def unexplained(self, a: Value, b: Value, verdict: Verdict) -> None:
        def suspect(side: Side, value: Value, nodes: list[Node]) -> Node | None:
            odd = (n for n in nodes if isinstance(n.op, ops.Opaque) or n in self.ledger.unpaired)
            return next(odd, side.graph.producer.get(value))

        if self._echoes.follows_from_sizes(verdict) or self._echoes.follows_a_turn(verdict):
            return
        if self._add_last_step(verdict):
            return
        first, second = (
            ", ".join(kind_of(node.op) for node in nodes[:8]) or "nothing"
            for nodes in verdict.nodes
        )
        nodes = (
            suspect(self.ledger.a, a, verdict.nodes[0]),
            suspect(self.ledger.b, b, verdict.nodes[1]),
        )
        labels = self.ledger.labels
        detail = (
            f"Since they last agreed, {labels[0]} runs {first}; {labels[1]} runs {second}. "
            "No known change makes them agree."
        )
        fix = "Fix: give both the same steps and connections"
        if self._read_other_inputs(verdict):
            detail = "They read different inputs of their models."
            fix = "Fix: give both models their inputs in the same order"
        self.ledger.add(Cause.STRUCTURE, nodes, detail, fix, (first, second), verdict)

    def _read_other_inputs(self, verdict: Verdict) -> bool:
        used = verdict.operands
        first, second = (
            {i for i, both in enumerate(self._inputs) if both[k] in used} for k in (0, 1)
        )
        return bool(first and second) and first != second

    def _add_last_step(self, verdict: Verdict) -> bool:
        """One model reads a bidirectional layer's sequence, and the other its last states."""
        used = verdict.operands
        for x, y in self.ledger.partner.items():
            both_ways = isinstance(x.op, ops.Recurrent) and x.op.bidirectional
            reads = [[value in used for value in node.outputs] for node in (x, y)]
            if both_ways and all(map(any, reads)) and reads[0][0] != reads[1][0]:
                texts = last_step(self.ledger.a, self.ledger.b, reads[0][0])
                self.ledger.add(Cause.STRUCTURE, (x, y), *texts, verdict)
                return True
        return False

    def misplaced_output(self, a: Value, b: Value) -> None:
        nodes = self.ledger.a.graph.producer.get(a), self.ledger.b.graph.producer.get(b)
        detail = "These outputs have the same place, but each equals another of the other model."
        self.ledger.add(Cause.STRUCTURE, nodes, detail, "Fix: return the outputs in the same order")
