"""The two orders of a picture in memory, and why a reshape cannot change one into the other."""

from collections.abc import Iterator

import keras
import numpy as np
import torch
from keras import layers
from torch import Tensor, nn

from convtwin.diagnosis.verbs import compare
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso
from convtwin.lessons.panels import colour, numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def original() -> keras.Model:
    pool = layers.AveragePooling2D(2)
    return keras.Sequential([keras.Input((192, 192, 3)), pool], name="original")


class Wrong(nn.Module):
    def forward(self, nhwc: Tensor) -> Tensor:
        n, h, w, c = nhwc.shape
        return nn.functional.avg_pool2d(nhwc.reshape(n, c, h, w), 2)


class Right(nn.Module):
    def forward(self, nhwc: Tensor) -> Tensor:
        return nn.functional.avg_pool2d(nhwc.permute(0, 3, 1, 2), 2)


def over_channels() -> nn.Module:
    return nn.Softmax(dim=1)


def copied_axis() -> keras.Model:
    return keras.Sequential([keras.Input((96, 96, 3)), layers.Softmax(1)])


def moved_axis() -> keras.Model:
    return keras.Sequential([keras.Input((96, 96, 3)), layers.Softmax(-1)])


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Memory is one long row. Keras and image files use **NHWC** (batch, height, width, "
        "channels): pixel after pixel, each with its red, green and blue. PyTorch uses **NCHW**: "
        "all the red, then all the green, then all the blue."
    )
    tiny = np.arange(1, 5).reshape(2, 2, 1) + np.array([10, 20, 30])
    orders = {
        "NHWC": tiny,
        "Transposed to NCHW": tiny.transpose(2, 0, 1),
        "Reshaped to NCHW": tiny.reshape(3, 2, 2),
    }
    yield Figure(
        "The memory of a 2x2 picture: 11 to 14 are its reds (marked), 21 to 24 its greens and 31 "
        "to 34 its blues. A transpose changes the order. A reshape only cuts the same row anew, "
        "so the first four numbers now pass for red.",
        [numbers(title, x.ravel(), x.ravel() < 20) for title, x in orders.items()],
    )

    yield Heading("On a real picture")
    yield "A Keras model halves a picture. Its PyTorch port is to take the same NHWC batches."
    nhwc = photo.colour(192).permute(0, 2, 3, 1).contiguous()
    model = original()
    expected = torch.tensor(model(nhwc.numpy()).numpy()).permute(0, 3, 1, 2)
    wrong, right = Wrong().eval(), Right().eval()
    yield Code("The original, in Keras", original)
    yield Code("The wrong port", Wrong, "wrong")
    yield Figure(
        "The shape is right and nothing raises. Each channel now holds a third of the picture's "
        "rows, with the colours mixed.",
        [colour("Keras", expected[0]), colour("Wrong port", wrong(nhwc)[0])],
    )
    yield Measure("Largest error of the wrong port", _error(wrong(nhwc), expected), tone="wrong")
    yield compare(wrong, model, nhwc)
    yield Code("The right port", Right, "right")
    yield Measure("Largest error of the right port", _error(right(nhwc), expected), tone="right")
    yield compare(right, model, nhwc)
    yield '`convtwin.layouts.convert(x, "NHWC", "NCHW")` does this for any array or tensor.'

    yield Heading("An axis is not copied")
    yield (
        "Axis 1 is the channels in NCHW and the height in NHWC. Every `dim` of a softmax, a norm, "
        "a mean or a concatenation must move with the layout: 1, 2, 3 become 3, 1, 2."
    )
    trial = Trial(over_channels, copied_axis, moved_axis, photo.colour(96) * 5)
    yield from trial.story(
        trial.figure(
            "In PyTorch each pixel's three channels share a total of 1. In the wrong port each "
            "column's 96 pixels do.",
            in_colour=True,
        )
    )
    yield SeeAlso(["kernel-axes", "flatten-order"])


def _error(found: Tensor, expected: Tensor) -> float:
    return (found - expected).abs().max().item()
