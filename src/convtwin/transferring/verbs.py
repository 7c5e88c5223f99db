"""`transfer`."""

import random
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras
from convtwin.diagnosis.comparison import Comparison
from convtwin.diagnosis.sides import NotComputable, Side, both_sides
from convtwin.diagnosis.twins import Twins, paired
from convtwin.layouts.errors import ConvtwinError, MismatchError
from convtwin.layouts.graph.core import Site, Weight
from convtwin.layouts.pairing.anchors import NORMS, Anchor, variables
from convtwin.reports.model import Cause, Finding, Report
from convtwin.transferring.plan import Plan
from convtwin.transferring.rollback import undone_on_error


class AmbiguousPairingError(ConvtwinError):
    """Several pairings fit equally well. `pairs` is one of them, to check and pass back."""

    def __init__(self, pairs: dict[str, str]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def __str__(self) -> str:
        return (
            "Some layers are alike in shape, connections and options, and their names do not tell "
            f"which is which. If they pair in running order, pass\n  pairs={self.pairs!r}"
        )


def transfer(
    source: Any,
    target: Any,
    example: Any = None,
    *,
    pairs: Mapping[str, str] | None = None,
    partial: bool = False,
) -> Report:
    """Copy the weights of `source` into its twin `target`, pairing layers by structure.

    If the two do not then agree, this raises `MismatchError` with the report, and `target` is as
    it was. `example` is an input in the layout of `source`. `pairs` maps names of source layers
    to names of target layers. With `partial`, layers without a partner are left, and listed.
    """
    with ONE_AT_A_TIME:
        sides = both_sides(source, target, example, lambda given: _build(target, given), False)
        twins = paired(*sides, pairs, trust_values=False)
        check_pairing(twins)
        plan = Plan(twins)
        with undone_on_error() as write:
            for weight, array in _planned(plan):
                write(weight, array)
            names = {x.name: y.name for x, y in twins.pairing.pairs}
            twins.b.trace.tensors.clear()  # of the old weights, and as large as the next trace
            after = paired(twins.a, twins.b.again(), names if pairs else None, trust_values=True)
            report = Comparison(after, partial).report()
            report = _accounted(report, twins, plan.notes, partial)
            if not report.ok:
                raise MismatchError(f"The weights were not transferred. {report}", report)
    return report


def _planned(plan: Plan) -> Iterator[tuple[Weight, np.ndarray]]:
    try:
        yield from plan.writes()
    except NotComputable as error:
        raise ConvtwinError(
            "The source computes a weight by a step that convtwin does not know. "
            "Restate that step with convtwin.register."
        ) from error


def _build(target: Any, example: Any) -> None:
    """A subclassed Keras model has no weights until its first call."""
    if is_keras(target) and not target.built:
        state = random.getstate()
        try:
            target(example)
        except Exception as error:  # it is the user's code
            raise ConvtwinError(
                f"{target.name} is not built, and does not run on the source's input in Keras's "
                "layout. Make it anew, and call it once on an input of its own."
            ) from error
        finally:
            random.setstate(state)


def check_pairing(twins: Twins) -> None:
    pairing = twins.pairing
    if pairing.guesses:
        tied = {x.key for x, _ in pairing.guesses}
        places = [x.before for x, _ in pairing.guesses]
        raise AmbiguousPairingError(
            {x.name: y.name for x, y in pairing.pairs if x.key in tied and x.before in places}
        )
    if not pairing.pairs and (pairing.only_a or pairing.only_b):
        report = Comparison(paired(twins.a, twins.b.again(), None, trust_values=False)).report()
        raise MismatchError(f"No weighted layer has a partner of its shape. {report}", report)


def _idle(side: Side) -> list[str]:
    """The trainable weights that the graph does not use."""
    source: Any = side.source
    if side.framework == "Keras":
        named = [(variable.path, variable) for variable in source.model.trainable_weights]
    else:
        named = list(source.module.named_parameters())
    used = {id(x.variable) for weight in side.graph.weights for x in variables(weight)}
    return [name for name, variable in named if id(variable) not in used]


def _pairing_notes(twins: Twins) -> Iterator[str]:
    """What the comparison cannot see, since it leaves the outputs as they are."""
    pairs = twins.pairing.pairs
    named = {(y.name, y.key) for _, y in pairs}
    if crossed := {
        x.name: y.name
        for x, y in pairs
        if x.name != y.name and (x.name, x.key) in named and not x.name[-1].isdigit()
    }:
        yield f"By their connections, these layers pair against their names: {crossed}."
    partners = defaultdict(set)
    for x, y in pairs:
        partners[tuple(x.weights)].add(y.name)
    for names in partners.values():
        if len(names) > 1:
            yield f"{' and '.join(sorted(names))} got copies of weights that the source shares."


def _not_held(finding: Finding) -> Finding:
    """The weights were just written, so to transfer them again is no advice."""
    if finding.cause is not Cause.WEIGHTS_DIFFER or "convtwin.transfer" not in finding.fix:
        return finding
    return replace(
        finding,
        detail="The target's layer cannot hold the source's weights: it shares them with another "
        "layer, lacks a scale, or has fixed values.",
        fix="Fix: give the target's layer the same weights as the source's, and its own",
    )


def _accounted(report: Report, twins: Twins, notes: list[str], partial: bool) -> Report:
    """The report with each weight of both models either moved or named."""
    pairing, findings = twins.pairing, list(map(_not_held, report.findings))
    left: tuple[list[str], list[str]] = [], []
    for which, (side, unpaired) in enumerate(
        ((twins.a, pairing.only_a), (twins.b, pairing.only_b))
    ):
        role = ("source", "target")[which]
        names = [v.name for x in unpaired for weight in x.weights for v in variables(weight)]
        idle = _idle(side)
        left[which].extend(dict.fromkeys([*names, *idle]))
        if names and partial:
            notes.append(f"Left in the {role}, with no partner: {', '.join(dict.fromkeys(names))}.")
        if idle:
            notes.append(
                f"Left in the {role}, which does not use them at inference: {', '.join(idle)}."
            )
        if report.ok and not partial:
            findings += [
                _unpartnered(x, which, role)
                for x in unpaired
                if any(w.trainable for w in x.weights)
            ]
    notes = list(dict.fromkeys([*notes, *_pairing_notes(twins), *report.notes]))
    return replace(report, findings=findings, notes=notes, left=left)


def _unpartnered(anchor: Anchor, which: int, role: str) -> Finding:
    def sided(own: str, other: str) -> tuple[str, str]:
        return (other, own) if which else (own, other)

    fix = "give both models the layer"
    if isinstance(anchor.node.op, NORMS):
        fix = "give both norms weights, or neither (affine=False; scale=False, center=False)"
    return Finding(
        Cause.STRUCTURE,
        *sided(anchor.name, Site().name),
        sided(f"weights {anchor.weights[0].shape}", "nothing"),
        f"This layer of the {role} has no partner.",
        f"Fix: {fix}, or pass partial=True to leave it",
        sided(str(anchor.node.site), str(Site())),
    )
