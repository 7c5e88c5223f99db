"""`convtwin transfer`."""

import sys
from pathlib import Path
from typing import Any

import click

from convtwin.cli import options
from convtwin.cli.endings import DIFFERENT
from convtwin.cli.screen import results_only, say, show


@click.command(epilog="Example: convtwin transfer model.h5 net.py:Net -o net.pt")
@click.argument("source", help=options.MODELS)
@click.argument("target", help="Its twin, which needs no weights.")
@options.output(
    "FILE", "For the target: .keras or .weights.h5 in Keras; .pt, .pth or .safetensors in PyTorch."
)
@options.opening
@options.untrained
@options.pairs
@click.option("--partial", is_flag=True, help="Leave layers that have no partner, and list them.")
@options.everything
@options.force
def transfer(
    source: str,
    target: str,
    output: Path,
    untrained: bool,
    pairs: dict[str, str] | None,
    partial: bool,
    everything: bool,
    force: bool,
    **opening: Any,
) -> None:
    """Copy a model's weights into its twin, check that the two agree, and save the twin."""
    import convtwin
    from convtwin.cli.specs.saving import format_of, save
    from convtwin.cli.subjects import Subjects
    from convtwin.files import check_output
    from convtwin.progress import announce
    from convtwin.reports.terminal import render

    format_of(output)
    check_output(output, force)
    with results_only():
        (model, twin), example = Subjects([source, target], [untrained, True], **opening).open()
        format_of(output, twin)
        announce("Pairing and checking the layers...")
        try:
            report = convtwin.transfer(model, twin, example, pairs=pairs, partial=partial)
        except convtwin.MismatchError as error:
            report, done = error.report, False
        else:
            check_output(output, force)  # again, since that took a while
            save(twin, output)
            done = True
    show(render(report, everything))
    if not done:
        say(f"The weights were not transferred, and {output} was not written.", err=True)
        sys.exit(DIFFERENT)
    say(f"Wrote {output}")
