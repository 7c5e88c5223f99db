"""Time to 99% on MNIST, against the usual PyTorch script.

Each clock covers reading the data, building the model and training, up to the end of the first
epoch that reaches 99%. Imports and scoring the test images are left out.
"""

import math
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader
from torchvision import datasets, transforms
from torchvision.datasets.utils import extract_archive

from benchmarks.speed.timing import table
from convtwin.models import torch_training, torch_twins
from convtwin.models.choices import Framework
from convtwin.models.datasets import MNIST
from convtwin.models.sources import load
from convtwin.training.history import train_epochs
from convtwin.training.settings import Settings
from convtwin.training.twins import build_twins

TARGET = 0.99
BASELINE_EPOCHS = 20  # at most
SEED = 0

type Progress = Iterator[tuple[float, float]]  # each epoch's seconds of training and test accuracy


def training() -> None:
    torch.optim.Adam([torch.zeros(1)])  # the first optimizer imports for seconds
    with tempfile.TemporaryDirectory() as place:
        root = Path(place)
        if shared := os.environ.get("CONVTWIN_SHARED"):
            for archive in Path(shared).glob("data/MNIST/raw/*.gz"):
                (raw := root / "MNIST" / "raw").mkdir(parents=True, exist_ok=True)
                extract_archive(archive, raw)
        datasets.MNIST(root, download=True)
        runs = {
            "Adam at 0.001, batch 64, `DataLoader`": _to_target(_usual_script(root)),
            "`convtwin train mnist`, PyTorch": _to_target(_defaults(root, "torch")),
            "`convtwin train mnist`, Keras": _to_target(_defaults(root, "keras")),
        }
    baseline = next(iter(runs.values()))[-1]
    rows = ([name, *run, baseline / run[-1]] for name, run in runs.items())
    table("Time to 99% on MNIST", ("Run", "Epochs", "Accuracy", "Seconds", "Times as fast"), rows)


def _to_target(progress: Progress) -> tuple[int, str, float]:
    """The epochs, the accuracy, and the seconds, which are infinite if it is never reached."""
    total = 0.0
    for epoch, (seconds, reached) in enumerate(progress, 1):
        total += seconds
        if reached >= TARGET:
            return epoch, f"{reached:.2%}", total
    return epoch, f"{reached:.2%}", math.inf


def _defaults(root: Path, framework: Framework) -> Progress:
    lap = _stopwatch()
    settings = Settings("mnist", [framework], seed=SEED)
    training, test = load(MNIST, root)
    (twin,) = build_twins(settings)
    setup = lap()
    for epoch in train_epochs(twin, training, test, settings.recipe):
        yield setup + epoch.seconds, epoch.test.accuracy
        setup = 0


def _usual_script(root: Path) -> Progress:
    """Adam at 0.001, batches of 64, and a DataLoader that transforms one image at a time."""
    _, test = load(MNIST, root)
    lap = _stopwatch()
    torch.manual_seed(SEED)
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
