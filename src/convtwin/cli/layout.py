"""`convtwin layout`."""

from pathlib import Path
from typing import Annotated

import typer

from convtwin.cli.options import Force, expanded
from convtwin.cli.screen import say


def layout(
    path: Annotated[Path, typer.Argument(metavar="IN", help="An .npy or .npz file.")],
    output: Annotated[
        Path, typer.Argument(metavar="OUT", help="A file of the same kind.", callback=expanded)
    ],
    source: Annotated[
        str, typer.Option("--from", metavar="LAYOUT", help="Such as NHWC, CHW, NCL or OIHW.")
    ],
    target: Annotated[
        str, typer.Option("--to", metavar="LAYOUT", help="The same axes in another order.")
    ],
    force: Force = False,
) -> None:
    """Reorder the axes of saved arrays. An .npy file may be larger than memory."""
    from convtwin.files import check_output
    from convtwin.files.arrays import convert_file

    source, target = source.strip().upper(), target.strip().upper()
    check_output(output, force)
    for change in convert_file(path, output, source, target):
        array = f"{change.name or path}: {change.dtype} {change.before}"
        if change.after is None:
            say(f"{array} is kept as it is")
        else:
            say(f"{array} {source} -> {change.after} {target}")
    say(f"Wrote {output}")
