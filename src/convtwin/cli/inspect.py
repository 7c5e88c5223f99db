"""`convtwin inspect`."""

from typing import Any

import click

from convtwin.cli import options
from convtwin.cli.screen import results_only, show


@click.command(epilog="Example: convtwin inspect net.py:Net --input 1x3x32x32")
@click.argument("model", help=options.MODELS)
@options.opening
@click.option("--untrained", is_flag=True, hidden=True, expose_value=False)  # always so
def inspect(model: str, **opening: Any) -> None:
    """List a model's layers in both layouts, and the pitfalls that a port will meet."""
    from convtwin.cli.subjects import Subjects
    from convtwin.inspecting.survey import survey
    from convtwin.inspecting.terminal import render

    with results_only():
        (subject,), example = Subjects([model], [True], **opening).open()
        found = survey(subject, example)
    show(render(found))
