"""The arguments and options that several commands share."""

import os
from collections.abc import Callable
from pathlib import Path

import click

MODELS = (
    "A Keras file, net.py:Net, 'net.py:Net(classes=10)', package.module:Name, "
    "torchvision:NAME, timm:NAME, keras:NAME, or a folder that convert wrote."
)
NO_VALUE = "-"
type Command = Callable[..., None]


def path(text: str) -> Path:
    """A shell leaves the tilde in `--output=~/x`."""
    return Path(os.path.expanduser(text))


def _layer_pairs(ctx: object, option: object, texts: tuple[str, ...]) -> dict[str, str] | None:
    pairs = {}
    for text in texts:
        first, _, second = (part.strip() for part in text.partition("="))
        if not first or not second:
            raise click.BadParameter(f"{text!r} is not like conv1=conv2d.")
        pairs[first] = second
    return pairs or None


def output(metavar: str, help: str) -> Callable[[Command], Command]:
    return click.option("-o", "--output", type=path, required=True, metavar=metavar, help=help)


_OPENING = (
    click.option(
        "-i",
        "--input",
        "inputs",
        multiple=True,
        metavar="SHAPE|FILE",
        help="A shape such as 1x3x224x224, an .npy file or an image, in the first model's layout. "
        "Once for each input. Zoo models and most Keras models need none.",
    ),
    click.option("--size", metavar="HxW", help="The size to give an image, or a zoo's input."),
    click.option(
        "-w",
        "--weights",
        multiple=True,
        metavar="FILE",
        help="A checkpoint, for the first model that lacks weights. With two models, give it "
        "twice for one each.",
    ),
    click.option(
        "--key",
        "keys",
        multiple=True,
        metavar="NAME",
        help="Which weights to take from a checkpoint that holds several, such as ema. "
        f"Once for each --weights; {NO_VALUE} for none.",
    ),
    click.option(
        "--trust", is_flag=True, help="Let a file run its code: a pickled module, or a Lambda."
    ),
)


def opening(command: Command) -> Command:
    """The options that a command hands on to `Subjects`."""
    for option in reversed(_OPENING):
        command = option(command)
    return command


untrained = click.option(
    "--untrained", is_flag=True, help="Accept random weights, and download none."
)
pairs = click.option(
    "--pair",
    "pairs",
    multiple=True,
    metavar="A=B",
    callback=_layer_pairs,
    help="Pair layer A of the first model with layer B of the second. May be repeated.",
)
everything = click.option(
    "--all", "everything", is_flag=True, help="List every layer and every finding."
)
force = click.option("-f", "--force", is_flag=True, help="Replace output that exists.")


def seed(help: str) -> Callable[[Command], Command]:
    return click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), default=0, metavar="N", help=help
    )
