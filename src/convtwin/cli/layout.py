"""`convtwin layout`."""

import os
from pathlib import Path

import click

from convtwin.cli import options
from convtwin.cli.screen import say


@click.command(epilog="Example: convtwin layout in.npy out.npy --from NHWC --to NCHW")
@click.argument("path", type=options.path, metavar="IN", help="An .npy or .npz file.")
@click.argument("output", type=options.path, metavar="OUT", help="A file of the same kind.")
@click.option(
    "--from", "source", required=True, metavar="LAYOUT", help="Such as NHWC, CHW, NCL or OIHW."
)
@click.option(
    "--to", "target", required=True, metavar="LAYOUT", help="The same axes in another order."
)
@options.force
def layout(path: Path, output: Path, source: str, target: str, force: bool) -> None:
    """Reorder the axes of saved arrays. An .npy file may be larger than memory."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # NumPy would start threads, for nothing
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
