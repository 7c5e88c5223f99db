"""`convtwin compare`."""

import sys
from pathlib import Path
from typing import Any

import click

from convtwin.cli import options
from convtwin.cli.endings import DIFFERENT
from convtwin.cli.screen import results_only, say, show

_STDOUT = Path(options.NO_VALUE)


class _WithBareJson(click.Command):
    """`--json` may stand alone even before a model, which Click would take for its file."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        def is_bare(word: str, following: str) -> bool:
            takes = following == options.NO_VALUE or following.lower().endswith(".json")
            return word == "--json" and not takes

        words = zip(args, [*args[1:], ""], strict=False)
        return super().parse_args(
            ctx, [f"--json={_STDOUT}" if is_bare(*w) else w[0] for w in words]
        )


@click.command(cls=_WithBareJson, epilog="Example: convtwin compare model.h5 net.py:Net -w net.pt")
@click.argument("a", help=options.MODELS)
@click.argument("b", help="Its twin, in either framework.")
@options.opening
@options.untrained
@options.pairs
@click.option("--training", is_flag=True, help="Also find what differs only in training.")
@click.option("--html", type=options.path, metavar="FILE", help="Write the report as a page.")
@click.option(
    "--json",
    type=options.path,
    metavar="[FILE.json]",
    help="Write the report as JSON. With no file, print it in place of the text.",
)
@options.everything
@options.force
def compare(
    a: str,
    b: str,
    untrained: bool,
    pairs: dict[str, str] | None,
    training: bool,
    html: Path | None,
    json: Path | None,
    everything: bool,
    force: bool,
    **opening: Any,
) -> None:
    """Find where two models differ, with each cause and its fix. Exits with 1 if they do."""
    import convtwin
    from convtwin.cli.subjects import Subjects
    from convtwin.files import check_output, writing
    from convtwin.progress import announce
    from convtwin.reports.terminal import render

    forms = [(html, convtwin.Report.to_html), (json, convtwin.Report.to_json)]
    files = [(path, form) for path, form in forms if path and path != _STDOUT]
    if html and html in (json, _STDOUT):
        raise click.BadParameter("The page needs a file of its own.", param_hint="--html")
    for path, _ in files:
        check_output(path, force)
    with results_only():
        (first, second), example = Subjects([a, b], [untrained] * 2, **opening).open()
        announce("Comparing the layers...")
        report = convtwin.compare(first, second, example, pairs=pairs, training=training)
    for path, form in files:
        with writing(path) as draft:
            draft.write_text(form(report) + "\n", encoding="utf-8")
    if json == _STDOUT:
        click.echo(report.to_json())
    else:
        show(render(report, everything))
        for path, _ in files:
            say(f"Wrote {path}")
    if not report.ok:
        sys.exit(DIFFERENT)
