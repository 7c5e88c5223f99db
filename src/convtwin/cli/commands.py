"""The list of commands."""

from typing import Annotated

import typer

from convtwin.cli import compare, convert, demo, endings, inspect, layout, learn, train, transfer

app = typer.Typer(
    cls=endings.Commands, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False
)
app.command(epilog="Example: convtwin demo --seed 1")(demo.demo)
app.command(epilog="Example: convtwin convert torchvision:resnet18 -o resnet18.keras")(
    convert.convert
)
app.command(epilog="Example: convtwin transfer model.h5 net.py:Net -o net.pt")(transfer.transfer)
app.command(
    cls=compare.WithBareJson, epilog="Example: convtwin compare model.h5 net.py:Net -w net.pt"
)(compare.compare)
app.command(epilog="Example: convtwin inspect net.py:Net --input 1x3x32x32")(inspect.inspect)
app.command(epilog="Example: convtwin layout in.npy out.npy --from NHWC --to NCHW")(layout.layout)
app.command(epilog="Example: convtwin train mnist --framework both -o runs/mnist")(train.train)
app.command(epilog="Example: convtwin learn same-padding")(learn.learn)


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
