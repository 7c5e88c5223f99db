"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

MODELS = (
    "A model is a Keras file, net.py:Net, 'net.py:Net(classes=10)', package.module:Name, "
    "torchvision:NAME, timm:NAME, keras:NAME, or a folder that convert wrote."
)
NO_VALUE = "-"


def expanded(path: Path | None) -> Path | None:
    """A shell leaves the tilde in `--output=~/x`."""
    return path and path.expanduser()


Inputs = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        "-i",
        metavar="SHAPE|FILE",
        help="A shape such as 1x3x224x224, an .npy file or an image, in the first model's layout. "
        "Once for each input. Zoo models and most Keras models need none.",
    ),
]
Size = Annotated[
    str | None, typer.Option(metavar="HxW", help="The size to give an image, or a zoo's input.")
]
Weights = Annotated[
    list[str] | None,
    typer.Option(
        "--weights",
        "-w",
        metavar="FILE",
        help="A checkpoint, for the first model that lacks weights. With two models, give it "
        "twice for one each.",
    ),
]
Keys = Annotated[
    list[str] | None,
    typer.Option(
        "--key",
        metavar="NAME",
        help="Which weights to take from a checkpoint that holds several, such as ema. "
        f"Once for each --weights; {NO_VALUE} for none.",
    ),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Let a file run its code: a pickled module, or a Lambda.")
]
Untrained = Annotated[
    bool, typer.Option("--untrained", help="Accept random weights, and download none.")
]
Pairs = Annotated[
    list[str] | None,
    typer.Option(
        "--pair",
        metavar="A=B",
        help="Pair layer A of the first model with layer B of the second. May be repeated.",
    ),
]
Everything = Annotated[bool, typer.Option("--all", help="List every layer and every finding.")]
Force = Annotated[bool, typer.Option("--force", "-f", help="Replace output that exists.")]


def layer_pairs(texts: list[str] | None) -> dict[str, str] | None:
    pairs = {}
    for text in texts or ():
        first, _, second = (part.strip() for part in text.partition("="))
        if not first or not second:
            raise typer.BadParameter(f"{text!r} is not like conv1=conv2d.", param_hint="--pair")
        pairs[first] = second
    return pairs or None
