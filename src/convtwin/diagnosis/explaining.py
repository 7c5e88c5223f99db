"""Find the fewest edits that make two stretches agree."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from convtwin.diagnosis.alignment import ORDER, WHOLE_STEP, Aligner, Edit, Link, Trial, edits_of
from convtwin.diagnosis.steps import POINTWISE, Step, step_behind
from convtwin.diagnosis.stretches import STRESS_PEAKS, Stretches, Verdict, difference
from convtwin.layouts.graph.core import Value
from convtwin.twins.recompute import NotComputable
from convtwin.twins.side import Side


@dataclass
class Explanation:
    """The fewest edits that make two stretches agree."""

    root: Link
    edits: list[Edit]
    trial: Trial
    peak: float | None
    hidden: dict[Edit, Explanation] = field(default_factory=dict)  # needed on other inputs only

    def without(self, *undone: Edit) -> Verdict:
        """What these edits' faults do by themselves, at their own step."""
        if undone[0] in self.hidden:
            return self.hidden[undone[0]].without(undone[0])
        link, made = undone[0][0], [edit for edit in self.edits if edit not in undone]
        try:
            results = self.trial.result(link, self.edits), self.trial.result(link, made)
        except NotComputable:
            return Verdict(False)
        return Verdict(False, difference(results[1], results[0]), results, self.peak)

    def own_error(self, link: Link, real: np.ndarray) -> float | None:
        """The step's error once the faults before it are undone."""
        if own := [edit for edit in self.edits if edit[0] is link]:
            return self.without(*own).error
        return difference(self.trial.result(link, self.edits), real)


def explain(stretches: Stretches, a: Value, b: Value, verdict: Verdict) -> Explanation | None:
    """The confirmed edits, if there are any that make the two agree."""

    def steps(side: Side, is_known: Callable[[Value], bool]) -> Callable[[Value], Step | None]:
        @cache
        def step(value: Value) -> Step | None:
            if side.graph.producer.get(value) in stretches.closed:
                return None
            return step_behind(side, value, is_known, stretches.layers)

        return step

    aligner = Aligner(
        stretches.are_joined,
        steps(stretches.a, stretches.known_a.__contains__),
        steps(stretches.b, stretches.partner.__contains__),
    )
    try:
        root = aligner.align(a, b)
    except NotComputable:
        return None
    found = root and _explain_at(stretches, root, verdict.peak)
    if not found:
        return None
    # One fault can mask another: a max pool drops the cells that show a leaky ReLU's slope.
    for peak in STRESS_PEAKS:
        spare = [edit for edit in edits_of(found.root) if edit not in found.edits]
        spare = [edit for edit in spare if _depends_on_range(*edit)]
        if spare and (other := _explain_at(stretches, found.root, peak)):
            found.hidden |= {edit: other for edit in spare if edit in other.edits}
            found.edits = [x for x in edits_of(found.root) if x in (*found.edits, *found.hidden)]
    _join_along(stretches, found.root, found.edits)
    return found


def _explain_at(stretches: Stretches, root: Link, peak: float | None) -> Explanation | None:
    given = stretches.given(peak)
    try:
        expected = stretches.first(root.a, given)
    except NotComputable:
        return None
    trial = Trial(lambda x: stretches.first(x, given), lambda x: stretches.second(x, given))
    limit = stretches.exact * (10 if peak else 1)
    edits = trial.fewest_edits(root, lambda result: difference(result, expected) <= limit)
    return None if edits is None else Explanation(root, edits, trial, peak)


def _join_along(stretches: Stretches, root: Link, edits: list[Edit]) -> None:
    """With its faults named, each pair of steps corresponds, unless two differences cancel."""
    for link in root.walk():
        cancelling = {"matrix", ORDER, WHOLE_STEP}.intersection(link.aspects)
        if any((link, aspect) not in edits for aspect in cancelling):
            return
        if link.step_a and link.step_b and link.step_a.node not in stretches.layers:
            stretches.join(link.a, link.b)


def _depends_on_range(link: Link, aspect: str) -> bool:
    return aspect == "fill" or all(step.family == POINTWISE for step in link.steps)
