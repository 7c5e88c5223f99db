"""`convtwin transfer`."""

from pathlib import Path
from typing import Annotated

import typer

from convtwin.cli import options
from convtwin.cli.endings import DIFFERENT
from convtwin.cli.screen import results_only, say, show


def transfer(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help=options.MODELS)],
    target: Annotated[
        str, typer.Argument(metavar="TARGET", help="Its twin, which needs no weights.")
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            callback=options.expanded,
            help="For the target: .keras or .weights.h5 in Keras; .pt, .pth or .safetensors in "
            "PyTorch.",
        ),
    ],
    inputs: options.Inputs = None,
    size: options.Size = None,
    weights: options.Weights = None,
    keys: options.Keys = None,
    pairs: options.Pairs = None,
    partial: Annotated[
        bool, typer.Option("--partial", help="Leave layers that have no partner, and list them.")
    ] = False,
    everything: options.Everything = False,
    trust: options.Trust = False,
    untrained: options.Untrained = False,
    force: options.Force = False,
) -> None:
    """Copy a model's weights into its twin, check that the two agree, and save the twin."""
    import convtwin
    from convtwin.cli.specs.saving import format_of, save
    from convtwin.cli.subjects import Subjects
    from convtwin.files import check_output
    from convtwin.progress import announce
    from convtwin.reports.terminal import render

    paired = options.layer_pairs(pairs)
    format_of(output)
    check_output(output, force)
    with results_only():
        subjects = Subjects([source, target], weights, keys, trust, [untrained, True], inputs, size)
        (model, twin), example = subjects.open()
        format_of(output, twin)
        announce("Pairing and checking the layers...")
        try:
            report = convtwin.transfer(model, twin, example, pairs=paired, partial=partial)
        except convtwin.MismatchError as error:
            report, done = error.report, False
        else:
            check_output(output, force)  # again, since that took a while
            save(twin, output)
            done = True
    show(render(report, everything))
    if not done:
        say(f"The weights were not transferred, and {output} was not written.", err=True)
        raise typer.Exit(DIFFERENT)
    say(f"Wrote {output}")
