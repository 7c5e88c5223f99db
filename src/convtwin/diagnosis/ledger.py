"""Collect findings and notes, each once."""

from collections.abc import Hashable
from dataclasses import replace

import numpy as np

from convtwin.diagnosis.stretches import Verdict
from convtwin.diagnosis.wording.names import labels, name_of, place_of
from convtwin.layouts.graph.core import Node
from convtwin.reports.model import Cause, Finding
from convtwin.twins.pairs import Twins
from convtwin.twins.recompute import fitted
from convtwin.twins.side import Side

_MAP_SIZE = 128


class Ledger:
    def __init__(self, twins: Twins) -> None:
        self.a, self.b = twins.a, twins.b
        self.labels = labels(self.a, self.b)
        self.unpaired = {x.node for x in (*twins.pairing.only_a, *twins.pairing.only_b)}
        self.partner = {x.node: y.node for x, y in twins.pairing.pairs}
        self.findings: dict[Hashable, Finding] = {}
        self.notes: dict[str, None] = {}
        self.blamed: set[Node] = set()
        self.folded: set[Node] = set()  # layers and their norms, whose weights agree as a whole
        self.spoiled: set[Node] = set()  # layers whose weights give NaN or infinity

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
        sites = place_of(self.a, nodes[0]), place_of(self.b, nodes[1])
        names = name_of(self.a, nodes[0]), name_of(self.b, nodes[1])
        found = Finding(cause, *names, values, detail, fix, sites)
        self.findings[cause, nodes, detail] = with_evidence(found, verdict) if verdict else found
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


def with_evidence(found: Finding, verdict: Verdict) -> Finding:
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
