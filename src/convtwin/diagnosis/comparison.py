"""Walk two paired models from their inputs to their outputs, and collect the report."""

from dataclasses import replace

import numpy as np

from convtwin.diagnosis import advice, inspection, wording
from convtwin.diagnosis.alignment import WHOLE_STEP, Edit
from convtwin.diagnosis.causes import cause_of
from convtwin.diagnosis.segments import Segments, Verdict
from convtwin.diagnosis.sides import Side, fitted
from convtwin.diagnosis.steps import ARRANGEMENT
from convtwin.diagnosis.twins import Twins
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Site, Value
from convtwin.layouts.pairing.anchors import NORMS
from convtwin.reports.model import Cause, Finding, Layer, Report

_MAP_SIZE = 128


class Comparison:
    def __init__(self, twins: Twins, partial: bool = False) -> None:
        """With `partial`, layers that have no partner, and the outputs after them, may differ."""
        self.twins, self.a, self.b, self.partial = twins, twins.a, twins.b, partial
        self.segments = Segments(twins)
        self.labels = advice.labels(self.a, self.b)
        self.rows: dict[tuple[Value, Value], Layer] = {}
        self.findings: dict[tuple[object, ...], Finding] = {}
        self.notes: dict[str, None] = {}
        self._unpaired = {x.node for x in (*twins.pairing.only_a, *twins.pairing.only_b)}
        self._partner = {x.node: y.node for x, y in twins.pairing.pairs}
        self._blamed: set[Node] = set()
        self._turned: set[Value] = set()  # results of layers that work along the wrong axis

    def report(self) -> Report:
        self._inspect_each_side()
        for x, y in self.twins.pairing.pairs:
            self._compare_layers(x.node, y.node, (x.name, y.name))
        errors = []
        for first, second in self.twins.outputs:
            if first and second:
                self._compare(first.value, second.value, is_output=True)
                errors.append(self.segments.accumulated(first.value, second.value))
            elif not self.partial and (port := first or second):
                label = self.labels[first is None]
                self._add(
                    Cause.STRUCTURE,
                    None,
                    None,
                    f"Only {label} has the output {port.name!r}.",
                    "Fix: return the same tensors from both models",
                )
        error = None if None in errors else max(filter(None, errors), default=0.0)
        if not self.findings and not (self.partial and self._unpaired):
            self._account_for(error)
        for anchor in (*self.twins.pairing.only_a, *self.twins.pairing.only_b):
            if anchor.node not in self._blamed and not self.partial:
                self._note(f"{anchor.name} has no partner in the other model.")
        rows = [
            replace(row, ok=False) if self._is_blamed(*both) else row
            for both, row in self.rows.items()
        ]
        graphs = self.a.graph, self.b.graph
        return Report(
            (graphs[0].name, graphs[1].name),
            (self.a.framework, self.b.framework),
            rows,
            list(self.findings.values()),
            list(self.notes),
            error,
        )

    def _is_blamed(self, a: Value, b: Value) -> bool:
        return bool({self.a.graph.producer.get(a), self.b.graph.producer.get(b)} & self._blamed)

    def _compare_layers(self, x: Node, y: Node, names: tuple[str, str]) -> None:
        # What feeds them is compared on its own if it can be. A difference there may yet be one
        # that the layer takes back, such as swapped channels under a swapped kernel.
        feeding = [[value for value in node.inputs if value.live] for node in (x, y)]
        for a, b in zip(*feeding, strict=False):
            if not self.segments.are_joined(a, b) and a.shape == b.shape:
                verdict = self.segments.check(a, b)
                if verdict.agrees is not False or self._has_unknown(verdict):
                    self._conclude(a, b, verdict)
                else:
                    self._row(a, b, verdict)
        verdict = self.segments.check(x.output, y.output)
        self._row(x.output, y.output, verdict, names)
        if verdict.agrees is False and self._may_be_taken_back(x, y):
            return
        self._conclude(x.output, y.output, verdict)
        self.segments.close(x, y)

    def _may_be_taken_back(self, x: Node, y: Node) -> bool:
        """A norm can absorb the bias before it, and a pixel shuffle an order of channels."""
        if not isinstance(x.op, ops.Conv | ops.ConvTranspose | ops.Linear):
            return False
        after = [side.graph.users[node.output] for side, node in ((self.a, x), (self.b, y))]
        if any(
            side.graph.use_count(n.output) != 1 or n.output in side.graph.results
            for side, n in ((self.a, x), (self.b, y))
        ):
            return False
        first, second = after[0][0], after[1][0]
        if isinstance(first.op, NORMS):
            return self._partner.get(first) is second or first.inputs[1:] == second.inputs[1:] == ()
        return isinstance(first.op, ops.PixelShuffle) or isinstance(second.op, ops.PixelShuffle)

    def _compare(self, a: Value, b: Value, is_output: bool) -> None:
        if not self.segments.are_joined(a, b):
            self._conclude(a, b, self.segments.check(a, b), is_output)

    def _row(
        self, a: Value, b: Value, verdict: Verdict, names: tuple[str, str] | None = None
    ) -> None:
        node = self.a.graph.producer.get(a) or self.b.graph.producer.get(b)
        if (a, b) not in self.rows and node:
            names = names or (advice.site_near(self.a, a).name, advice.site_near(self.b, b).name)
            error = self.segments.accumulated(a, b)
            self.rows[a, b] = Layer(
                *names, wording.kind_of(node.op), a.shape[1:], error, verdict.error
            )

    def _has_unknown(self, verdict: Verdict) -> bool:
        return any(isinstance(node.op, ops.Opaque) for nodes in verdict.nodes for node in nodes)

    def _conclude(self, a: Value, b: Value, verdict: Verdict, is_output: bool = False) -> None:
        self._row(a, b, verdict)
        nodes = [*verdict.nodes[0], *verdict.nodes[1]]
        for node in nodes:
            if isinstance(node.op, ops.Opaque):
                how = (
                    "could not be checked"
                    if verdict.agrees is None
                    else "was checked by its result only"
                )
                self._note(f"{node.op.what} in {node.site} is unknown to convtwin, and {how}.")
        windows = (
            [n for n in side if isinstance(n.op, ops.Conv | ops.Pool)] for side in verdict.nodes
        )
        for x, y in zip(*windows, strict=False):
            if inspection.differ_at_other_sizes(x, y):
                self._note(
                    f"{x.site.name} and {y.site.name} agree at this input size only: "
                    "at other sizes they pad differently."
                )
        excused = self.partial and is_output and not self._unpaired.isdisjoint(nodes)
        if verdict.agrees is False and not excused:
            self._diagnose(a, b, verdict)
        self.segments.join(a, b)

    def _diagnose(self, a: Value, b: Value, verdict: Verdict) -> None:
        edits = self.segments.explain(a, b, verdict)
        evidence = {"error": verdict.error, "maps": _maps(verdict)}
        if edits is None:
            if not self._follows_from_shapes(verdict):
                self._unexplained(a, b, verdict, evidence)
            return
        for link, aspect in edits:
            steps = [step for step in (link.step_a, link.step_b) if step]
            nodes = {node for step in steps for node in step.nodes}
            if self._is_echo((link, aspect), verdict) or (self.partial and nodes & self._unpaired):
                continue
            cause = cause_of(link, aspect)
            if cause is Cause.WRONG_AXIS and steps[0].family == ARRANGEMENT:
                self._turned |= {a, b}
            found = replace(advice.finding(self.a, self.b, link, aspect, cause), **evidence)
            if verdict.peak:
                found = replace(
                    found,
                    detail=f"{found.detail} They agree on this input, but not on larger values.",
                )
            # Stride and dilation, or a kernel and its bias, may be one fault of one layer.
            self.findings.setdefault((cause, *(step.node for step in steps)), found)
            self._blamed |= nodes

    def _is_echo(self, edit: Edit, verdict: Verdict) -> bool:
        link, aspect = edit
        steps = [step for step in (link.step_a, link.step_b) if step]
        if aspect != WHOLE_STEP:
            return False
        moves = all(step.family == ARRANGEMENT for step in steps)
        sources = {value for nodes in verdict.nodes for node in nodes for value in node.inputs}
        if moves and sources & self._turned:
            return True
        resized = moves or (len(steps) == 2 and steps[0].family == steps[1].family == ops.Linear)
        return resized and self._follows_from_shapes(verdict)

    def _follows_from_shapes(self, verdict: Verdict) -> bool:
        """After a wrong stride, a flatten and its dense layer have other sizes as a matter of course."""
        partner = self.segments.partner
        sources = [value for node in verdict.nodes[1] for value in node.inputs if value in partner]
        unlike = any(np.prod(value.shape) != np.prod(partner[value].shape) for value in sources)
        sized = any(
            f.cause in (Cause.STRIDE, Cause.PADDING, Cause.RESIZE, Cause.STRUCTURE)
            for f in self.findings.values()
        )
        return unlike and sized

    def _unexplained(
        self, a: Value, b: Value, verdict: Verdict, evidence: dict[str, object]
    ) -> None:
        if self.partial and not self._unpaired.isdisjoint([*verdict.nodes[0], *verdict.nodes[1]]):
            return

        def suspect(side: Side, value: Value, nodes: list[Node]) -> tuple[Node | None, str]:
            odd = [n for n in nodes if isinstance(n.op, ops.Opaque) or n in self._unpaired]
            steps = ", ".join(wording.kind_of(node.op) for node in nodes[:8]) or "nothing"
            return odd[0] if odd else side.graph.producer.get(value), steps

        (x, first), (y, second) = (
            suspect(self.a, a, verdict.nodes[0]),
            suspect(self.b, b, verdict.nodes[1]),
        )
        detail = (
            f"Since they last agreed, {self.labels[0]} runs {first}; {self.labels[1]} runs {second}. "
            "No known change makes them agree."
        )
        found = self._add(
            Cause.STRUCTURE,
            x,
            y,
            detail,
            "Fix: give both the same steps and connections",
            (first, second),
        )
        self.findings[Cause.STRUCTURE, x, y, detail] = replace(found, **evidence)  # type: ignore[arg-type]

    def _add(
        self,
        cause: Cause,
        x: Node | None,
        y: Node | None,
        detail: str,
        fix: str,
        values: tuple[str, str] = ("", ""),
    ) -> Finding:
        first, second = (node.site if node else Site() for node in (x, y))
        found = Finding(
            cause, first.name, second.name, values, detail, fix, (str(first), str(second))
        )
        self.findings[cause, x, y, detail] = found
        self._blamed |= {node for node in (x, y) if node}
        return found

    def _add_for(
        self, side: Side, node: Node, cause: Cause, value: str, detail: str, fix: str
    ) -> None:
        """A fault of one side alone."""
        if side is self.a:
            self._add(cause, node, self._partner.get(node), detail, fix, (value, ""))
        else:
            partner = next((x for x, y in self._partner.items() if y is node), None)
            self._add(cause, partner, node, detail, fix, ("", value))

    def _note(self, text: str) -> None:
        self.notes[text] = None

    def _inspect_each_side(self) -> None:
        random = [inspection.forced_dropout(side) for side in (self.a, self.b)]
        for side, label, nodes in zip((self.a, self.b), self.labels, random, strict=True):
            for node, what in inspection.first_non_finite(side):
                weighted = (
                    node in self._unpaired
                    or node in self._partner
                    or node in self._partner.values()
                )
                cause = (
                    Cause.WEIGHTS_DIFFER
                    if weighted
                    else Cause.ACTIVATION
                    if isinstance(node.op, ops.Elementwise)
                    else Cause.STRUCTURE
                )
                look = "its weights and statistics" if weighted else "the range of its input"
                detail = f"In {label}, {what} starts here, at {wording.kind_of(node.op)}."
                self._add_for(side, node, cause, what, detail, f"Fix in {label}: check {look}")
            for node in nodes if len(random[0]) != len(random[1]) else ():
                how = (
                    "call it without training=True"
                    if side.framework == wording.KERAS
                    else "F.dropout(x, p, training=self.training)"
                )
                detail = f"In {label}, dropout is on at inference."
                self._add_for(
                    side, node, Cause.TRAINING_MODE, "dropout on", detail, f"Fix in {label}: {how}"
                )
            for problem in side.graph.escapes:
                self._note(
                    f"{problem.site} depends on input values; only the path that this input takes was compared."
                )
        if all(random) and len(random[0]) == len(random[1]):
            self._note(
                "Both models keep dropout on at inference, so they were compared without it."
            )

    def _account_for(self, error: float | None) -> None:
        """Each layer agrees. If the outputs do not, it is rounding or something that we misread."""
        tolerance = self.segments.tolerance
        if inspection.forced_dropout(self.a) or (error is not None and error <= 5 * tolerance):
            return
        for side, label in zip((self.a, self.b), self.labels, strict=True):
            if node := inspection.first_misread(side, tolerance):
                detail = f"In {label}, this step does something that its operations do not show."
                self._add_for(
                    side,
                    node,
                    Cause.STRUCTURE,
                    "unknown",
                    detail,
                    "Fix: restate it with convtwin.register",
                )
                return
        unchecked = [row for row in self.rows.values() if row.same_input_error is None]
        if error is None or unchecked:
            where = (
                f" The first layer that could not be checked is {unchecked[0].a}."
                if unchecked
                else ""
            )
            self._add(
                Cause.STRUCTURE,
                None,
                None,
                f"The outputs differ.{where}",
                "Fix: restate unknown steps with convtwin.register",
            )
        else:
            self._note(
                f"Every layer agrees, but the network amplifies rounding to {error:.0e} at the output."
            )


def _maps(verdict: Verdict) -> tuple[np.ndarray, np.ndarray] | None:
    """The first sample's channel that differs most, thinned to a size that a page can hold."""
    if verdict.results is None or not verdict.results[0].ndim:
        return None
    first, second = verdict.results[0], fitted(verdict.results[1], verdict.results[0].shape)
    stacks = [
        x[0].reshape(-1, *x.shape[-2:]) if x.ndim > 3 else np.atleast_2d(x[0])[None]
        for x in (first, np.atleast_1d(second))
    ]
    channel = 0
    if stacks[0].shape == stacks[1].shape:
        channel = int(np.nan_to_num(np.abs(stacks[0] - stacks[1])).max((1, 2)).argmax())
    steps = [-(-size // _MAP_SIZE) for size in np.maximum(stacks[0].shape, stacks[1].shape)[1:]]
    x, y = (np.array(stack[channel, :: steps[0], :: steps[1]], np.float32) for stack in stacks)
    return x, y
