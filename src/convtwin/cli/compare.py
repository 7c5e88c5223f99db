"""`convtwin compare`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from convtwin.cli import options
from convtwin.cli.endings import DIFFERENT
from convtwin.cli.screen import results_only, say, show

_STDOUT = Path(options.NO_VALUE)


class WithBareJson(TyperCommand):
    """`--json` may stand alone, which Typer has no way to say."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        def is_bare(word: str, following: str) -> bool:
            takes = following == options.NO_VALUE or following.lower().endswith(".json")
            return word == "--json" and not takes

        words = zip(args, [*args[1:], ""], strict=False)
        return super().parse_args(
            ctx, [f"--json={_STDOUT}" if is_bare(*w) else w[0] for w in words]
        )


def compare(
    first: Annotated[str, typer.Argument(metavar="A", help=options.MODELS)],
    second: Annotated[str, typer.Argument(metavar="B", help="Its twin, in either framework.")],
    inputs: options.Inputs = None,
    size: options.Size = None,
    weights: options.Weights = None,
    keys: options.Keys = None,
    pairs: options.Pairs = None,
    training: Annotated[
        bool, typer.Option("--training", help="Also find what differs only in training.")
    ] = False,
    html: Annotated[
        Path | None,
        typer.Option(metavar="FILE", callback=options.expanded, help="Write the report as a page."),
    ] = None,
    json: Annotated[
        Path | None,
        typer.Option(
            metavar="[FILE.json]",
            callback=options.expanded,
            help="Write the report as JSON. With no file, print it in place of the text.",
        ),
    ] = None,
    everything: options.Everything = False,
    trust: options.Trust = False,
    untrained: options.Untrained = False,
    force: options.Force = False,
) -> None:
    """Find where two models differ, with each cause and its fix. Exits with 1 if they do."""
    import convtwin
    from convtwin.cli.subjects import Subjects
    from convtwin.files import check_output, writing
    from convtwin.progress import announce
    from convtwin.reports.terminal import render

    paired = options.layer_pairs(pairs)
    forms = [(html, convtwin.Report.to_html), (json, convtwin.Report.to_json)]
    files = [(path, form) for path, form in forms if path and path != _STDOUT]
    if html and html in (json, _STDOUT):
        raise typer.BadParameter("The page needs a file of its own.", param_hint="--html")
    for path, _ in files:
        check_output(path, force)
    with results_only():
        subjects = Subjects([first, second], weights, keys, trust, [untrained] * 2, inputs, size)
        (a, b), example = subjects.open()
        announce("Comparing the layers...")
        report = convtwin.compare(a, b, example, pairs=paired, training=training)
    for path, form in files:
        with writing(path) as draft:
            draft.write_text(form(report) + "\n", encoding="utf-8")
    if json == _STDOUT:
        typer.echo(report.to_json())
    else:
        show(render(report, everything))
        for path, _ in files:
            say(f"Wrote {path}")
    if not report.ok:
        raise typer.Exit(DIFFERENT)
