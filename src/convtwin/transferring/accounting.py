"""Complete the report of a transfer: each weight of both models is either moved or named."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from convtwin.layouts.graph.core import Site
from convtwin.layouts.pairing.anchors import NORMS, Anchor, variables
from convtwin.reports.model import Cause, Finding, Report
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side


def accounted(report: Report, twins: Twins, notes: list[str], partial: bool) -> Report:
    pairing, findings = twins.pairing, list(map(_not_held, report.findings))
    left: tuple[list[str], list[str]] = [], []
    sides = (twins.a, pairing.only_a), (twins.b, pairing.only_b)
    for which, (side, unpaired) in enumerate(sides):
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


def _idle(side: Side) -> list[str]:
    """The trainable weights that the graph does not use."""
    source: Any = side.source
    if side.is_keras:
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
    for weights, names in partners.items():
        if weights and len(names) > 1:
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
