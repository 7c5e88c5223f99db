"""A report for Rich. Every name goes in as `Text`, so none is read as markup."""

from collections.abc import Iterator, Sequence

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Column, Table
from rich.text import Text

from convtwin.layouts.errors import printable
from convtwin.reports import outline
from convtwin.reports.model import Finding, Layer, Report
from convtwin.reports.outline import Fold

_IN_FULL = 10


def render(report: Report, everything: bool = False) -> Group:
    """With `everything`, no layer and no finding is folded away."""
    return Group(*_parts(report, everything))


def _parts(report: Report, everything: bool) -> Iterator[RenderableType]:
    yield Text(outline.verdict(report), "bold green" if report.ok else "bold red")
    yield Text(outline.summary(report))
    findings = report.findings if everything else [e.finding for e in outline.entries(report)]
    in_full = len(findings) if everything else _IN_FULL
    for finding in findings[:in_full]:
        yield Text()
        yield from _finding(finding)
    if rest := findings[in_full:]:
        yield Text(f"\n{len(rest):,} more, which report.show(everything=True) gives in full:")
        yield from (indented(Text(printable(f"{f.a} and {f.b}: {f.cause}"))) for f in rest)
    if report.layers:
        yield Text()
        yield layer_table(report.layers if everything else outline.rows(report), report.frameworks)
    if report.training:
        yield Text("\nIn training", "bold")
        rows = report.training if everything else outline.training_rows(report)
        yield layer_table(rows, report.frameworks, ["Error"])
    for note in report.notes:
        yield Text.assemble(("Note: ", "yellow"), printable(note))


def _finding(finding: Finding) -> Iterator[RenderableType]:
    a, b = map(printable, finding.sites)
    yield Text.assemble((a, "bold"), " and ", (b, "bold"), " differ: ", (finding.cause, "bold red"))
    if finding.detail:
        yield indented(Text(printable(finding.detail)))
    for line in filter(None, finding.fix.split("\n")):
        yield indented(Text(printable(line), "cyan"))
    yield indented(Text(f"Lesson: {finding.lesson_command}", "dim"))


def indented(content: RenderableType) -> Padding:
    return Padding(content, (0, 0, 0, 2), expand=False)


def layer_table(
    rows: Sequence[Layer | Fold],
    frameworks: tuple[str, str],
    headings: Sequence[str] = ("Accumulated", "Same input"),
) -> Group:
    """With one heading, only the first of the two errors has a column."""
    if len(rows) == 1 and isinstance(rows[0], Fold):
        return Group(Text(f"{rows[0].amount} {rows[0].states}.", "dim"))
    table = Table(
        *(Column(Text(printable(name)), overflow="fold") for name in frameworks),
        Column("Kind", overflow="fold"),
        *(Column(heading, justify="right", no_wrap=True) for heading in headings),
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for row in rows:
        if isinstance(row, Fold):
            table.add_row(f"... {row.amount}", row.states, style="dim")
            continue
        names = (Text(printable(name)) for name in (row.a, row.b, row.kind))
        errors = map(outline.figure, (row.error, row.same_input_error)[: len(headings)])
        table.add_row(*names, *errors, style=None if row.ok else "red")
    return Group(table, Text(outline.SCALE, "dim"))
