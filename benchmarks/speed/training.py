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
from statistics import geometric_mean
from typing import Any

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
SEEDS = (0, 1, 2)  # the usual script hovers around 99%, so its time is much a matter of luck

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
        header = ("Seed", "Usual script", "PyTorch", "Times as fast", "Keras", "Times as fast")
        table("Time to 99% on MNIST (seconds, epochs, accuracy)", header, _rows(root))


def _rows(root: Path) -> Iterator[list[Any]]:
    gains = []
    for seed in SEEDS:
        usual = _to_target(_usual_script(root, seed))
        ours = [_to_target(_defaults(root, name, seed)) for name in ("torch", "keras")]
        gains.append([usual[0] / run[0] for run in ours])
        cells = [
            f"{seconds:.0f}, {epochs}, {reached:.2%}" for seconds, epochs, reached in (usual, *ours)
        ]
        yield [seed, cells[0], cells[1], gains[-1][0], cells[2], gains[-1][1]]
    in_torch, in_keras = map(geometric_mean, zip(*gains, strict=True))
    yield ["Geometric mean", "", "", in_torch, "", in_keras]


def _to_target(progress: Progress) -> tuple[float, int, float]:
    """The seconds, which are infinite if it is never reached, the epochs and the accuracy."""
    total = 0.0
    for epoch, (seconds, reached) in enumerate(progress, 1):
        total += seconds
        if reached >= TARGET:
            return total, epoch, reached
    return math.inf, epoch, reached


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
