"""The command line. Each command has a file, and imports what is slow only when it runs."""

from typing import Annotated

import typer

from convtwin.cli.demo import demo

BAD_INPUT = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command(epilog="Example: convtwin demo --seed 1")(demo)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"convtwin {version('convtwin')}")
        raise typer.Exit


@app.callback(epilog="Example: convtwin demo")
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Port, compare and explain CNNs across PyTorch (NCHW) and Keras 3 (NHWC)."""


def main() -> None:
    """Run the command line. An error that the user can act on prints without a traceback."""
    try:
        app(prog_name="convtwin")
    except Exception as error:
        from convtwin.layouts.errors import ConvtwinError  # late: layouts loads NumPy

        if not isinstance(error, ConvtwinError):
            raise
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(BAD_INPUT) from None
