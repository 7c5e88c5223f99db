"""Two more ways to change a map's size, each with two conventions."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers, ops
from torch import nn

from convtwin.lessons.blocks import Block, Heading, SeeAlso
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def nearest() -> nn.Module:
    return nn.Upsample(size=24, mode="nearest")


def resized() -> keras.Model:
    x = keras.Input((96, 96, 3))
    return keras.Model(x, layers.Resizing(24, 24, "nearest")(x))


def sliced() -> keras.Model:
    x = keras.Input((96, 96, 3))
    return keras.Model(x, x[:, ::4, ::4])


def pixel_shuffle() -> nn.Module:
    return nn.PixelShuffle(2)


def depth_to_space() -> keras.Model:
    x = keras.Input((18, 18, 12))
    return keras.Model(x, ops.depth_to_space(x, 2))


def reordered_first() -> keras.Model:
    x = keras.Input((18, 18, 12))
    order = np.arange(12).reshape(3, 4).T.ravel()
    return keras.Model(x, ops.depth_to_space(ops.take(x, order, -1), 2))


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Nearest to what? Shrinking fourfold, PyTorch's `nearest` takes the first pixel of each "
        "block of four, and Keras's takes the third, at the block's centre. PyTorch calls that "
        "`nearest-exact`. They agree when enlarging by a whole number."
    )
    trial = Trial(nearest, resized, sliced, photo.colour(96))
    yield from trial.story(
        trial.figure("Both are fair thumbnails, made of different pixels.", in_colour=True)
    )
    yield (
        "Bilinear resizing agrees, unless PyTorch has `align_corners=True`, which Keras lacks. "
        "Bicubic resizing does not agree."
    )

    yield Heading("Pixel shuffle is not depth-to-space")
    yield (
        "Both turn 12 channels into a colour picture of twice the height and width. PyTorch "
        "reads the channels as four reds, four greens and four blues. Keras reads them as red, "
        "green and blue, four times. With one output channel they agree, so a grey test passes."
    )
    packed = nn.functional.pixel_unshuffle(photo.colour(36), 2)
    trial = Trial(pixel_shuffle, depth_to_space, reordered_first, packed)
    yield from trial.story(
        trial.figure("Colour has turned into a pattern in every block of 2x2.", in_colour=True)
    )
    yield SeeAlso(["transposed-conv", "layouts"])
