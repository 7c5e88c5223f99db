"""A report as plain data that strict JSON can hold."""

import math
from typing import Any

from convtwin.reports import outline
from convtwin.reports.model import Finding, Layer, Report

FORMAT_VERSION = 1


def to_dict(report: Report) -> dict[str, Any]:
    return {
        "format_version": FORMAT_VERSION,
        "ok": report.ok,
        "models": list(report.models),
        "frameworks": list(report.frameworks),
        "error": _error(report.error),
        "findings": list(map(_entry, outline.entries(report))),
        "layers": list(map(_layer, report.layers)),
        "training": list(map(_layer, report.training)),
        "notes": list(report.notes),
        "left": list(map(list, report.left)),
    }


def _entry(entry: outline.Entry) -> dict[str, Any]:
    finding = entry.finding
    return {
        "cause": str(finding.cause),
        **_place(finding),
        "sites": list(finding.sites),
        "values": list(finding.values),
        "detail": finding.detail,
        "fix": finding.fix,
        "lesson": finding.lesson,
        "folded": list(map(_place, entry.folded)),
    }


def _place(finding: Finding) -> dict[str, Any]:
    return {"a": finding.a, "b": finding.b, "error": _error(finding.error)}


def _layer(layer: Layer) -> dict[str, Any]:
    return {
        "a": layer.a,
        "b": layer.b,
        "kind": layer.kind,
        "shape": list(map(int, layer.shape)),
        "error": _error(layer.error),
        "same_input_error": _error(layer.same_input_error),
        "ok": bool(layer.ok),
    }


def _error(error: float | None) -> float | str | None:
    """JSON has no infinity, and null is taken: it means that nothing was measured."""
    if error is None:
        return None
    return float(error) if math.isfinite(error) else "Infinity"
