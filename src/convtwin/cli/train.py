"""`convtwin train`."""

from pathlib import Path
from typing import Literal, get_args

import click

from convtwin.cli import options
from convtwin.cli.quiet import start_keras_quietly
from convtwin.cli.screen import say
from convtwin.models.choices import BATCH_SIZE, EPOCHS, ROTATION, Architecture, DataName, Framework


@click.command(epilog="Example: convtwin train mnist --framework both -o runs/mnist")
@click.argument("data", type=click.Choice(get_args(DataName)), help="The data set.")
@click.option(
    "--framework",
    type=click.Choice([*get_args(Framework), "both"]),
    required=True,
    help="With both, the twins start alike and see the same batches.",
)
@options.output("DIR", "For the model, its history and two pictures.")
@click.option(
    "--model",
    type=click.Choice(get_args(Architecture)),
    default="cnn",
    show_default=True,
    help="Which twin to train.",
)
@click.option(
    "--data",
    "source",
    type=options.path,
    metavar="DIR|FILE",
    show_default="download to a cache",
    help="A torchvision root, gzipped or unpacked, or an .npz with x_train, y_train, x_test and "
    "y_test. It is only read.",
)
@click.option(
    "--epochs",
    type=click.IntRange(1),
    metavar="N",
    show_default=", ".join(f"{count} for {name}" for name, count in EPOCHS.items()),
    help="Passes over the training images.",
)
@click.option(
    "--batch-size",
    type=click.IntRange(1),
    default=BATCH_SIZE,
    metavar="N",
    show_default=True,
    help="Images in each step.",
)
@options.seed("Seeds the weights, batches and dropout.")
@click.option(
    "--augment",
    is_flag=True,
    help=f"Rotate by up to {ROTATION} degrees, and flip photographs (never digits).",
)
@options.force
def train(
    data: DataName,
    framework: Framework | Literal["both"],
    output: Path,
    model: Architecture,
    source: Path | None,
    epochs: int | None,
    batch_size: int,
    seed: int,
    augment: bool,
    force: bool,
) -> None:
    """Train a hand-written twin in PyTorch, in Keras or in both."""
    from convtwin.models.sources import load
    from convtwin.progress import announce
    from convtwin.training import outputs
    from convtwin.training.history import Epoch, train_epochs
    from convtwin.training.settings import Settings
    from convtwin.training.twins import Twin, build_twins

    frameworks: list[Framework] = ["torch", "keras"] if framework == "both" else [framework]
    settings = Settings(data, frameworks, model, epochs, batch_size, seed, augment)
    outputs.check_folder(output, settings, force)
    training, test = load(settings.data_set, source)
    say(f"{settings.title}: {len(training):,} training and {len(test):,} test images")

    announce("Building the model...")
    if "keras" in frameworks:
        start_keras_quietly()
    histories: dict[Twin, list[Epoch]] = {twin: [] for twin in build_twins(settings)}
    for twin, history in histories.items():
        for number, epoch in enumerate(train_epochs(twin, training, test, settings.recipe), 1):
            history.append(epoch)
            say(f"{twin.title} epoch {number}: {epoch}")
    if framework == "both":
        first, second = (history[-1].predicted for history in histories.values())
        say(f"The twins agree on {(first == second).sum():,} of {len(test):,} test images.")

    outputs.write_run(output, settings, histories, test)
    say(f"Wrote {', '.join(outputs.file_names(settings))} to {output}")
