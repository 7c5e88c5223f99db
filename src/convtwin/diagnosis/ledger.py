"""Collect findings and notes, each once, and leave out what only echoes an earlier finding."""

import math
from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from convtwin.diagnosis import advice, wording
from convtwin.diagnosis.alignment import WHOLE_STEP, Link
from convtwin.diagnosis.causes import cause_of
from convtwin.diagnosis.segments import Explanation, Segments, Verdict
from convtwin.diagnosis.sides import Side, fitted
from convtwin.diagnosis.steps import ARRANGEMENT, Step, same_setting
from convtwin.diagnosis.twins import Twins
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Site, Value
from convtwin.reports.model import Cause, Finding

_MAP_SIZE = 128
_MAX_UNLIKE_STEPS = 3  # more than these around a layer with no partner are one other design
_CHANGING_SIZES = {Cause.STRIDE, Cause.PADDING, Cause.RESIZE, Cause.WRONG_AXIS, Cause.STRUCTURE}


class Ledger:
    def __init__(self, twins: Twins, segments: Segments) -> None:
        self.a, self.b, self.segments = twins.a, twins.b, segments
        self.labels = advice.labels(self.a, self.b)
        self.unpaired = {x.node for x in (*twins.pairing.only_a, *twins.pairing.only_b)}
        self.partner = {x.node: y.node for x, y in twins.pairing.pairs}
        self._inputs = twins.inputs
        self.findings: dict[Hashable, Finding] = {}
        self.notes: dict[str, None] = {}
        self.blamed: set[Node] = set()
        self.spoiled: set[Node] = set()  # layers whose weights give NaN or infinity
        self._turned: set[Value] = set()  # results of layers that work along the wrong axis

    def note(self, text: str) -> None:
        self.notes[text] = None

    def add(
        self,
        cause: Cause,
        nodes: tuple[Node | None, Node | None],
        detail: str,
        fix: str,
        values: tuple[str, str] = ("", ""),
        verdict: Verdict | None = None,
    ) -> None:
        first, second = (node.site if node else Site() for node in nodes)
        sites = str(first), str(second)
        names = advice.name_of(self.a, nodes[0]), advice.name_of(self.b, nodes[1])
        found = Finding(cause, *names, values, detail, fix, sites)
        self.findings[cause, nodes, detail] = _with_evidence(found, verdict) if verdict else found
        self.blamed.update(filter(None, nodes))

    def add_one_sided(
        self, side: Side, node: Node, cause: Cause, value: str, detail: str, fix: str
    ) -> None:
        label = self.labels[side is self.b]
        texts = f"In {label}, {detail}", f"Fix in {label}: {fix}"
        if side is self.a:
            self.add(cause, (node, self.partner.get(node)), *texts, (value, ""))
        else:
            partner = next((x for x, y in self.partner.items() if y is node), None)
            self.add(cause, (partner, node), *texts, ("", value))

    def add_explained(self, explanation: Explanation, verdict: Verdict, partial: bool) -> None:
        causes = {edit: cause_of(*edit) for edit in explanation.edits}
        unlike = [link for link, aspect in causes if aspect == WHOLE_STEP]
        redesigned = len(unlike) > _MAX_UNLIKE_STEPS and any(
            step.node in self.unpaired for link in unlike for step in link.steps
        )
        for (link, aspect), cause in causes.items():
            nodes = {node for step in link.steps for node in step.nodes}
            self.blamed |= nodes & self.unpaired
            if redesigned and link in unlike and not nodes & self.unpaired:
                continue
            if nodes & self.spoiled and advice.is_about_weights(aspect):
                continue
            if self._is_echo(link, aspect, verdict) or (partial and nodes & self.unpaired):
                continue
            others = {found for (other, _), found in causes.items() if other is link}
            if (
                cause is Cause.MISSING_BIAS
                and Cause.WEIGHTS_DIFFER in others
                and all(map(wording.has_bias, link.steps))
            ):
                continue  # an untrained layer, whose bias starts at zero
            if cause is Cause.WRONG_AXIS and link.steps[0].family == ARRANGEMENT:
                self._turned |= {explanation.root.a, explanation.root.b}
            # A kernel and its bias, or stride and dilation, may be one fault of one layer.
            key = cause, *(step.node for step in link.steps)
            if key not in self.findings:
                found = advice.finding(self.a, self.b, link, aspect, cause)
                self.findings[key] = _with_evidence(found, explanation.without((link, aspect)))
            self.blamed |= nodes

    def add_unexplained(self, a: Value, b: Value, verdict: Verdict) -> None:
        def suspect(side: Side, value: Value, nodes: list[Node]) -> Node | None:
            odd = (n for n in nodes if isinstance(n.op, ops.Opaque) or n in self.unpaired)
            return next(odd, side.graph.producer.get(value))

        if self._follows_from_sizes(verdict) or self._follows_a_turn(verdict):
            return
        if self._add_last_step(verdict):
            return
        first, second = (
            ", ".join(wording.kind_of(node.op) for node in nodes[:8]) or "nothing"
            for nodes in verdict.nodes
        )
        nodes = suspect(self.a, a, verdict.nodes[0]), suspect(self.b, b, verdict.nodes[1])
        detail = (
            f"Since they last agreed, {self.labels[0]} runs {first}; {self.labels[1]} runs "
            f"{second}. No known change makes them agree."
        )
        fix = "Fix: give both the same steps and connections"
        if self._read_other_inputs(verdict):
            detail = "They read different inputs of their models."
            fix = "Fix: give both models their inputs in the same order"
        self.add(Cause.STRUCTURE, nodes, detail, fix, (first, second), verdict)

    def _read_other_inputs(self, verdict: Verdict) -> bool:
        used = {value for node in verdict.all_nodes for value in node.inputs}
        first, second = (
            {i for i, both in enumerate(self._inputs) if both[k] in used} for k in (0, 1)
        )
        return bool(first and second) and first != second

    def _add_last_step(self, verdict: Verdict) -> bool:
        """One model reads a bidirectional layer's sequence, and the other its last states."""
        used = {value for node in verdict.all_nodes for value in node.inputs}
        for x, y in self.partner.items():
            both_ways = isinstance(x.op, ops.Recurrent) and x.op.bidirectional
            reads = [[value in used for value in node.outputs] for node in (x, y)]
            if both_ways and all(map(any, reads)) and reads[0][0] != reads[1][0]:
                self.add(
                    Cause.STRUCTURE, (x, y), *advice.last_step(self.a, self.b, reads[0][0]), verdict
                )
                return True
        return False

    def add_misplaced_output(self, a: Value, b: Value) -> None:
        nodes = self.a.graph.producer.get(a), self.b.graph.producer.get(b)
        detail = "These outputs have the same place, but each equals another of the other model."
        self.add(Cause.STRUCTURE, nodes, detail, "Fix: return the outputs in the same order")

    def _is_echo(self, link: Link, aspect: str, verdict: Verdict) -> bool:
        if aspect == "padding" and {"stride", "dilation"} & set(link.aspects):
            return wording.pad_alike(*link.steps)  # the fix for the stride covers it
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
        if moves and (self._follows_a_turn(verdict) or any(map(self._misshapes, link.children))):
            return True
        return (moves or families == [ops.Linear] * 2) and self._follows_from_sizes(verdict)

    def _misshapes(self, link: Link) -> bool:
        """A step at fault whose result has another shape, which a reshape after it then shows."""
        return link.a.shape != link.b.shape and any(s.node in self.blamed for s in link.steps)

    def _follows_a_turn(self, verdict: Verdict) -> bool:
        return any(self._turned.intersection(node.inputs) for node in verdict.all_nodes)

    def _leaves_lone_layer(self, step: Step) -> bool:
        """A transpose that only puts back the axes of a layer without a partner."""
        turns = all(isinstance(node.op, ops.Transpose) for node in step.nodes)
        return turns and step.side.graph.producer.get(step.inputs[0]) in self.unpaired

    def _follows_from_sizes(self, verdict: Verdict) -> bool:
        """After a wrong stride, a flatten and its dense layer are bound to differ in size."""
        partner = self.segments.partner
        sources = [value for node in verdict.nodes[1] for value in node.inputs if value in partner]
        unlike = any(math.prod(x.shape) != math.prod(partner[x].shape) for x in sources)
        return unlike and any(found.cause in _CHANGING_SIZES for found in self.findings.values())


def _with_evidence(found: Finding, verdict: Verdict) -> Finding:
    detail = found.detail + " They agree on this input, but not on all." * bool(verdict.peak)
    return replace(found, detail=detail, error=verdict.error, maps=_maps(verdict))


def _maps(verdict: Verdict) -> tuple[np.ndarray, np.ndarray] | None:
    """The first sample's channel that differs most, thinned to a size that a page can hold."""
    if verdict.results is None or not all(array.ndim for array in verdict.results):
        return None
    results = verdict.results[0], fitted(verdict.results[1], verdict.results[0].shape)
    first, second = (
        np.asarray(x[0], np.float32).reshape(-1, *np.atleast_2d(x[0]).shape[-2:]) for x in results
    )
    channel = 0
    if first.shape == second.shape:
        with np.errstate(invalid="ignore"):
            channel = int(np.nan_to_num(np.abs(first - second)).max((1, 2)).argmax())
    rows, columns = (-(-size // _MAP_SIZE) for size in np.maximum(first.shape, second.shape)[1:])
    return first[channel, ::rows, ::columns].copy(), second[channel, ::rows, ::columns].copy()
