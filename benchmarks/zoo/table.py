"""The support table of one zoo, as Markdown."""

from collections import Counter
from collections.abc import Mapping

from benchmarks.zoo.judging import Result


def summary(results: Mapping[str, Result]) -> str:
    counts = Counter(result.status for result in results.values())
    parts = ", ".join(f"{count} {status}" for status, count in counts.most_common())
    return f"{len(results)} models: {parts}."


def page(title: str, command: str, results: Mapping[str, Result]) -> str:
    lines = [
        f"# {title}",
        "",
        f"{summary(results)} Written by `{command}`; the method is in [Models](../models.md).",
        "",
        "| Model | Parameters | Input | Result | Error | Seconds | Transposes |",
        "|---|--:|---|---|--:|--:|--:|",
        *(_row(name, result) for name, result in results.items()),
    ]
    return "\n".join(lines) + "\n"


def _row(name: str, result: Result) -> str:
    cells = [name, f"{result.parameters / 1e6:.1f}M", result.size]
    if result.status == "converted":
        cells += ["converted", f"{result.error:.0e}", f"{result.seconds:.1f}"]
        cells += [str(result.transposes)]
    else:
        why = " ".join(" ".join(result.detail.splitlines()[:3]).split()).replace("|", "\\|")
        cells += [f"**{result.status}**: {why}", "", "", ""]
    return f"| {' | '.join(cells)} |"
