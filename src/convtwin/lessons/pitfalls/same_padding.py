"""With a stride, Keras's `same` is not PyTorch's `padding=1`."""

from collections.abc import Iterator

import keras
import torch
from keras import layers
from torch import nn

from convtwin.layouts import conv_to_keras, same_padding
from convtwin.lessons.blocks import Block, Heading, SeeAlso, Table
from convtwin.lessons.kernels import GAUSSIAN
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial, run_keras


def original() -> nn.Module:
    conv = nn.Conv2d(1, 1, 3, stride=2, padding=1, bias=False)
    conv.weight.data[0, 0] = GAUSSIAN
    return conv


def wrong(conv: nn.Conv2d) -> keras.Model:
    layer = layers.Conv2D(1, 3, 2, padding="same", use_bias=False)
    model = keras.Sequential([keras.Input((None, None, 1)), layer])
    model.set_weights([conv_to_keras(conv.weight.detach().numpy())])
    return model


def right(conv: nn.Conv2d) -> keras.Model:
    pad = layers.ZeroPadding2D(1)
    layer = layers.Conv2D(1, 3, 2, padding="valid", use_bias=False)
    model = keras.Sequential([keras.Input((None, None, 1)), pad, layer])
    model.set_weights([conv_to_keras(conv.weight.detach().numpy())])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "PyTorch's `padding=1` puts one zero on each side. Keras's `same` adds only as many as "
        "the last window needs, and puts an odd one at the end. For a kernel of 3 at stride 1 "
        "these agree. At stride 2 on an even size, Keras adds none before and one after: the "
        "output has the same shape, but every window lies one pixel further on."
    )
    trial = Trial(original, wrong, right, photo.grey(64))
    yield from trial.story(
        trial.figure(
            "The two look alike, but one is shifted. The difference shows every outline, and the "
            "top and left borders, where only PyTorch reads zeros."
        )
    )

    yield Heading("It depends on the size")
    yield "A test on an odd size would pass. Keras's padding is given as (before, after)."
    rows = []
    for size in range(62, 66):
        x = photo.grey(size)
        with torch.no_grad():
            error = abs(run_keras(trial.models["wrong"], x) - trial.module(x).numpy()).max()
        rows.append([size, same_padding(size, 3, 2), f"{error:.2g}"])
    yield Table(["Input size", "Keras pads", "Error of the wrong port"], rows)
    yield "Pools and transposed convolutions have the same trap, with the same cause in a report."
    yield SeeAlso(["transposed-conv", "pooling-edges", "stride-padding"], explorer=True)
