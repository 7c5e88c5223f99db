"""`convtwin inspect`."""

from typing import Annotated

import typer

from convtwin.cli.options import MODELS, Inputs, Keys, Size, Trust, Weights
from convtwin.cli.screen import results_only, show


def inspect(
    model: Annotated[str, typer.Argument(metavar="MODEL", help=MODELS)],
    inputs: Inputs = None,
    size: Size = None,
    weights: Weights = None,
    keys: Keys = None,
    trust: Trust = False,
    untrained: Annotated[bool, typer.Option("--untrained", hidden=True)] = True,  # always so
) -> None:
    """List a model's layers in both layouts, and the pitfalls that a port will meet."""
    from convtwin.cli.subjects import Subjects
    from convtwin.inspecting.survey import survey
    from convtwin.inspecting.terminal import render

    with results_only():
        (subject,), example = Subjects([model], weights, keys, trust, [True], inputs, size).open()
        found = survey(subject, example)
    show(render(found))
