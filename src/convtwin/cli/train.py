"""`convtwin train`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from convtwin.cli.options import Force, expanded
from convtwin.cli.quiet import start_keras_quietly
from convtwin.cli.screen import say
from convtwin.models.choices import BATCH_SIZE, EPOCHS, ROTATION, Architecture, DataName, Framework


def train(
    data: Annotated[DataName, typer.Argument(metavar="mnist|cifar10", help="The data set.")],
    framework: Annotated[
        Literal["torch", "keras", "both"],
        typer.Option(help="With both, the twins start alike and see the same batches."),
    ],
    output: Annotated[
        Path,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="For the model, its history and two pictures.",
            callback=expanded,
        ),
    ],
    model: Annotated[Architecture, typer.Option(help="Which twin to train.")] = "cnn",
    source: Annotated[
        Path | None,
        typer.Option(
            "--data",
            metavar="DIR|FILE",
            help="A torchvision root, gzipped or unpacked, or an .npz with x_train, y_train, "
            "x_test and y_test. It is only read.",
            show_default="download to a cache",
        ),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Passes over the training images.",
            show_default=", ".join(f"{count} for {name}" for name, count in EPOCHS.items()),
        ),
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, help="Images in each step.")] = BATCH_SIZE,
    seed: Annotated[
        int, typer.Option(min=0, max=2**32 - 1, help="Seeds the weights, batches and dropout.")
    ] = 0,
    augment: Annotated[
        bool,
        typer.Option(
            "--augment",
            help=f"Rotate by up to {ROTATION} degrees, and flip photographs (never digits).",
        ),
    ] = False,
    force: Force = False,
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
