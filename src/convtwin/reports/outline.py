"""What every rendering of a report says, and what it folds away."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from convtwin.layouts.errors import printable
from convtwin.reports.model import Cause, Finding, Layer, Report

SCALE = "Errors are relative to each layer's largest value."
_MANY_WEIGHTS = 3
_DIFFERING_ROWS = 30


@dataclass(frozen=True)
class Entry:
    """A finding as it is shown. `folded` has all that it stands for, if it stands for several."""

    finding: Finding
    folded: tuple[Finding, ...] = ()


@dataclass(frozen=True)
class Fold:
    """A run of layers that is not listed, such as "5 layers" and "in agreement"."""

    amount: str
    states: str


def verdict(report: Report) -> str:
    a, b = map("{} ({})".format, report.models, report.frameworks, strict=True)
    return printable(f"{a} and {b} {'agree' if report.ok else 'differ'}.")


def summary(report: Report) -> str:
    parts = [f"{counted(len(report.layers), 'layer')} compared"]
    if causes := Counter(finding.cause for finding in report.findings):
        names = (f"{cause}" if n == 1 else f"{n:,} {cause}" for cause, n in causes.items())
        parts.append(f"{counted(len(report.findings), 'finding')} ({', '.join(names)})")
    if report.error is not None:
        parts.append(f"output error {figure(report.error)}")
    return "; ".join(parts) + "."


def entries(report: Report) -> list[Entry]:
    """Unrelated weights differ in every layer, which is one piece of news."""
    alike = tuple(filter(_has_other_weights, report.findings))
    if len(alike) < _MANY_WEIGHTS:
        return [Entry(finding) for finding in report.findings]
    first, last = alike[0], alike[-1]
    detail = (
        f"{len(alike):,} layers hold other weights, from this one to {last.a} and {last.b}. "
        "No rearrangement explains them: were the weights ever copied?"
    )
    return [
        Entry(replace(first, detail=detail), alike) if finding is first else Entry(finding)
        for finding in report.findings
        if finding is first or not _has_other_weights(finding)
    ]


def _has_other_weights(finding: Finding) -> bool:
    # A NaN in one model has the same cause, but a value on that side only.
    return finding.cause is Cause.WEIGHTS_DIFFER and all(finding.values)


def rows(report: Report) -> list[Layer | Fold]:
    """The first layers that differ, and a fold for each run of others."""
    folded = [finding for entry in entries(report) for finding in entry.folded[1:]]
    repeats = {(finding.a, finding.b) for finding in folded}
    return _folded(report.layers, repeats, "layer")


def training_rows(report: Report) -> list[Layer | Fold]:
    """The same for the comparison in training, where a row with an `error` has been checked."""
    checked = [replace(row, same_input_error=row.error) for row in report.training]
    return _folded(checked, set(), "tensor")


def _folded(every: Sequence[Layer], repeats: set[tuple[str, str]], noun: str) -> list[Layer | Fold]:
    differing = [
        number
        for number, layer in enumerate(every)
        if not layer.ok and (layer.a, layer.b) not in repeats
    ]
    shown = set(differing[:_DIFFERING_ROWS])
    found: list[Layer | Fold] = []
    for is_shown, run in groupby(enumerate(every), lambda item: item[0] in shown):
        layers = [layer for _, layer in run]
        found += layers if is_shown else [_fold(layers, noun)]
    return found


def _fold(layers: Sequence[Layer], noun: str) -> Fold:
    states = Counter(map(_state, layers))
    each = ", ".join(f"{number:,} {name}" for name, number in states.items())
    return Fold(counted(len(layers), noun), f"({each})" if len(states) > 1 else _state(layers[0]))


def _state(layer: Layer) -> str:
    if not layer.ok:
        return "at fault"
    return "not checked" if layer.same_input_error is None else "in agreement"


def figure(error: float | None) -> str:
    if error is None:
        return "-"
    if not math.isfinite(error):
        return "inf"
    return f"{error:.1e}" if error else "0"


def dimensions(shape: Sequence[int]) -> str:
    return "x".join(map(str, shape)) or "1"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def plain_text(report: Report) -> str:
    findings = (str(entry.finding) for entry in entries(report))
    notes = (f"Note: {printable(note)}" for note in report.notes)
    return "\n".join([verdict(report), summary(report), *findings, *notes])
