"""The training figures of docs/twins.md. Run `python -m benchmarks.training --help`."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import keras
import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.datasets.utils import extract_archive

import convtwin
from convtwin.cli.train import train
from convtwin.models import keras_training, torch_training, torch_twins
from convtwin.models.choices import Framework
from convtwin.models.data import Images
from convtwin.models.datasets import MNIST
from convtwin.models.sources import load
from convtwin.training.history import train_epochs
from convtwin.training.settings import Settings
from convtwin.training.twins import build_twins

TARGET = 0.99
BASELINE_EPOCHS = 20  # at most
RUNS = [
    *(Settings("mnist", [name], seed=seed) for seed in range(3) for name in ("torch", "keras")),
    *(Settings("mnist", [name], "mlp") for name in ("torch", "keras")),
    Settings("cifar10", ["torch", "keras"]),
]

Progress = Iterator[tuple[float, float]]  # each epoch's seconds of training and test accuracy
mnist_root = click.option(
    "--mnist", type=Path, required=True, help="A torchvision root with MNIST/raw/*.gz."
)
app = click.Group()


@app.command()
@mnist_root
@click.option("--cifar10", type=Path, required=True, help="As for convtwin train --data.")
@click.option(
    "--runs", type=Path, required=True, help="Keeps the runs. One that is there is not repeated."
)
def accuracy(mnist: Path, cifar10: Path, runs: Path) -> None:
    """Run `convtwin train` with its defaults, then score each saved model and its port."""
    sources = {"mnist": mnist, "cifar10": cifar10}
    rows = []
    for settings in RUNS:
        framework = "both" if len(settings.frameworks) > 1 else settings.frameworks[0]
        folder = runs / f"{settings.name}-{framework}-{settings.seed}"
        source = sources[settings.data]
        if not folder.exists():
            click.get_current_context().invoke(
                train,
                data=settings.data,
                framework=framework,
                output=folder,
                model=settings.architecture,
                source=source,
                seed=settings.seed,
            )
        _, test = load(settings.data_set, source)
        for name in settings.frameworks:
            logits, ported = _saved_and_ported(settings, name, folder, test)
            same = np.sum(logits.argmax(axis=1) == ported.argmax(axis=1))
            rows.append(
                f"| {settings.title} | {name} | {settings.seed} | {test.accuracy(logits):.2%} "
                f"| {same:,} of {len(test):,} | {np.abs(logits - ported).max():.1e} |"
            )
    print("| Twin | Trained in | Seed | Test accuracy | Port: same class | Largest logit gap |")
    print("|---|---|---|---|---|---|", *rows, sep="\n")


def _saved_and_ported(
    settings: Settings, framework: Framework, folder: Path, test: Images
) -> tuple[np.ndarray, np.ndarray]:
    if framework == "torch":
        module = torch_twins.CLASSIFIERS[settings.name]().eval()
        module.load_state_dict(torch.load(folder / f"{settings.name}.pt"))
        port = convtwin.to_keras(module, torch.from_numpy(test[:2].nchw))
        return torch_training.predict(module, test), keras_training.predict(port, test)
    model = keras.saving.load_model(folder / f"{settings.name}.keras")
    port = convtwin.to_torch(model)
    return keras_training.predict(model, test), torch_training.predict(port, test)


@app.command()
@mnist_root
@click.option("--seed", default=0)
def speed(mnist: Path, seed: int) -> None:
    """Time to 99% on MNIST, against the usual PyTorch script. Needs a quiet machine.

    Each clock covers reading the data, building the model and training, up to the end of the
    first epoch that reaches 99%. Imports and scoring the test images are left out.
    """
    torch.optim.Adam([torch.zeros(1)])  # the first optimizer imports for seconds
    with tempfile.TemporaryDirectory() as unpacked:
        for archive in mnist.glob("MNIST/raw/*.gz"):
            raw = Path(unpacked, "MNIST", "raw")
            raw.mkdir(parents=True, exist_ok=True)
            extract_archive(archive, raw)
        baseline = time_to_target("Baseline", _usual_script(Path(unpacked), seed))
    for framework in ("torch", "keras"):
        seconds = time_to_target(f"convtwin, {framework}", _defaults(mnist, framework, seed))
        if baseline and seconds:
            print(f"  {baseline / seconds:.1f} times as fast as the baseline")


def time_to_target(name: str, progress: Progress) -> float | None:
    """The seconds until an epoch ends at the target, or None if none does."""
    total = 0.0
    for epoch, (seconds, reached) in enumerate(progress, 1):
        total += seconds
        print(f"{name}: {reached:.2%} after epoch {epoch}, {total:.1f} s", flush=True)
        if reached >= TARGET:
            return total
    print(f"{name}: did not reach {TARGET:.0%}")
    return None


def _defaults(root: Path, framework: Framework, seed: int) -> Progress:
    lap = _stopwatch()
    settings = Settings("mnist", [framework], seed=seed)
    training, test = load(MNIST, root)
    (twin,) = build_twins(settings)
    setup = lap()
    for epoch in train_epochs(twin, training, test, settings.recipe):
        yield setup + epoch.seconds, epoch.test.accuracy
        setup = 0


def _usual_script(root: Path, seed: int) -> Progress:
    """Adam at 0.001, batches of 64, and a DataLoader that transforms one image at a time."""
    _, test = load(MNIST, root)
    lap = _stopwatch()
    torch.manual_seed(seed)
    steps = [transforms.ToTensor(), transforms.Normalize(MNIST.mean, MNIST.deviation)]
    images = datasets.MNIST(root, transform=transforms.Compose(steps))
    loader = DataLoader(images, batch_size=64, shuffle=True)
    model = torch_twins.MnistCNN()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.001)
    for _ in range(BASELINE_EPOCHS):
        model.train()
        for batch, labels in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(batch), labels).backward()
            optimizer.step()
        seconds = lap()
        yield seconds, test.accuracy(torch_training.predict(model, test))
        lap()


def _stopwatch() -> Callable[[], float]:
    """A function that gives the seconds since its last call, or since it was made."""
    marks = [time.perf_counter()]

    def lap() -> float:
        marks.append(time.perf_counter())
        return marks[-1] - marks[-2]

    return lap


if __name__ == "__main__":
    app()
