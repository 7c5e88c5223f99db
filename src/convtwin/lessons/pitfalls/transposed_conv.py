"""The usual doubling layers of the two frameworks crop opposite ends."""

from collections.abc import Iterator

import keras
import numpy as np
import torch
from keras import layers
from torch import nn
from torch.nn import functional as F

from convtwin.layouts import transposed_crop, transposed_to_keras
from convtwin.lessons.blocks import Block, Figure, SeeAlso
from convtwin.lessons.kernels import GAUSSIAN
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def original() -> nn.Module:
    up = nn.ConvTranspose2d(1, 1, 3, 2, padding=1, output_padding=1, bias=False)
    up.weight.data[0, 0] = 4 * GAUSSIAN
    return up


def wrong(up: nn.ConvTranspose2d) -> keras.Model:
    layer = layers.Conv2DTranspose(1, 3, 2, "same", use_bias=False)
    model = keras.Sequential([keras.Input((18, 18, 1)), layer])
    model.set_weights([transposed_to_keras(up.weight.detach().numpy())])
    return model


def right(up: nn.ConvTranspose2d) -> keras.Model:
    layer = layers.Conv2DTranspose(1, 3, 2, "valid", use_bias=False)
    crop = layers.Cropping2D(((1, 0), (1, 0)))
    model = keras.Sequential([keras.Input((18, 18, 1)), layer, crop])
    model.set_weights([transposed_to_keras(up.weight.detach().numpy())])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "A transposed convolution enlarges. Each input cell stamps a copy of the kernel, times "
        "its value, onto the output. The stamps lie a stride apart, and add up where they "
        "overlap. With a kernel of 3 and a stride of 2, `n` cells give `2n + 1`: one too many "
        "for a doubling, so one end is cropped."
    )
    cells, kernel = torch.tensor([[2.0, 4, 8]]), torch.tensor([[[0.5, 1, 0.5]]])
    full = F.conv_transpose1d(cells, kernel, stride=2)
    places = np.arange(full.numel())
    crops = {
        "PyTorch keeps": transposed_crop(3, 2, padding=1, output_padding=1),
        "Keras keeps": transposed_crop(3, 2, "same"),
    }
    kept = [
        numbers(title, full, (before <= places) & (places < len(places) - after))
        for title, (before, after) in crops.items()
    ]
    yield Figure(
        "Three cells, and the stamp.", [numbers("Input", cells), numbers("Kernel", kernel[0])]
    )
    yield Figure(
        "PyTorch's `padding=1, output_padding=1` drops the first cell, Keras's `same` the last.",
        kept,
    )
    trial = Trial(original, wrong, right, photo.grey(18))
    yield from trial.story(
        trial.figure(
            "The shapes agree, but the wrong port lies one pixel down and to the right. In a "
            "U-Net it no longer lines up with the skip connection."
        )
    )
    yield SeeAlso(["same-padding", "resize-shuffle"])
