"""Pooling has no parameters, keeps the channels and loses position."""

from collections.abc import Iterator

import numpy as np
import torch
from keras import layers
from torch import Tensor, nn
from torch.nn import functional as F

from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso, Table
from convtwin.lessons.panels import colour, numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import run_keras

CELLS = torch.tensor([[1.0, 3, 2, 0], [5, 7, 1, 1], [0, 2, 9, 4], [6, 0, 3, 8]])


def pools(x: Tensor, size: int) -> dict[str, Tensor]:
    return {
        "Max": F.max_pool2d(x, size),
        "Min": -F.max_pool2d(-x, size),  # neither framework has one
        "Average": F.avg_pool2d(x, size),
    }


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "A pool slides a window as a convolution does, but only reports the window's largest, "
        "smallest or average value. By default the windows do not overlap."
    )
    yield Code("Three pools", pools)
    small = [numbers(name, y[0], np.eye(2)) for name, y in pools(CELLS[None], 2).items()]
    yield Figure(
        "Each block of 2x2 becomes one cell.",
        [numbers("Input", CELLS, np.kron(np.eye(2), np.ones((2, 2)))), *small],
    )
    x = photo.colour(96)
    yield Figure(
        "Blocks of 4x4. Max spreads what is bright, min spreads what is dark, and average blurs.",
        [colour("Input", x[0]), *(colour(name, y) for name, y in pools(x[0], 4).items())],
    )

    yield Heading("No parameters, and the channels stay")
    yield "Each channel is pooled alone. A convolution with the same window mixes them, and learns."
    rows: list[list[object]] = []
    for module in (nn.MaxPool2d(4), nn.AvgPool2d(4), nn.Conv2d(3, 8, 4, stride=4)):
        count = sum(weight.numel() for weight in module.parameters())
        rows.append([f"PyTorch {type(module).__name__}", count, tuple(module(x).shape[1:])])
    for layer in (layers.MaxPooling2D(4), layers.AveragePooling2D(4), layers.Conv2D(8, 4, 4)):
        shape = run_keras(layer, x).shape[1:]
        rows.append([f"Keras {type(layer).__name__}", layer.count_params(), shape])
    yield Table([f"On {tuple(x.shape[1:])}", "Parameters", "Channels, height, width"], rows)

    yield Heading("Position is lost")
    dots = torch.zeros(3, 4, 4)
    dots[0, 0, 0] = dots[1, 1, 1] = dots[2, 1, 2] = 1
    titles = ("A dot", "Moved in its block", "Moved out of it")
    yield Figure(
        "One dot in three places.",
        [numbers(title, dot, dot) for title, dot in zip(titles, dots, strict=True)],
    )
    yield Figure(
        "Their max pools. The first two cannot be told apart, which makes a network tolerate "
        "some small shifts. One step across a block's border still changes the output.",
        [numbers(title, y, y) for title, y in zip(titles, pools(dots, 2)["Max"], strict=True)],
    )
    yield SeeAlso(["pooling-edges", "cnn-vs-mlp"])
