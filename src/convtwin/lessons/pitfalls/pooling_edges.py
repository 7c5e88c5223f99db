"""What a pool makes of its padding: zero against -inf, and counted or not."""

from collections.abc import Iterator

import keras
import numpy as np
from keras import layers, ops
from torch import nn

from convtwin.lessons.blocks import Block, Heading, SeeAlso
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def max_pool() -> nn.Module:
    return nn.MaxPool2d(3, stride=2, padding=1)


def padded_with_zero() -> keras.Model:
    x = keras.Input((32, 32, 1))
    padded = layers.ZeroPadding2D(1)(x)
    return keras.Model(x, layers.MaxPooling2D(3, 2)(padded))


def padded_with_minus_infinity() -> keras.Model:
    x = keras.Input((32, 32, 1))
    widths = ((0, 0), (1, 1), (1, 1), (0, 0))
    padded = ops.pad(x, widths, constant_values=-np.inf)
    return keras.Model(x, layers.MaxPooling2D(3, 2)(padded))


def average_pool() -> nn.Module:
    return nn.AvgPool2d(3, stride=1, padding=1)


def padding_left_out() -> keras.Model:
    x = keras.Input((32, 32, 1))
    return keras.Model(x, layers.AveragePooling2D(3, 1, "same")(x))


def padding_counted() -> keras.Model:
    x = keras.Input((32, 32, 1))
    padded = layers.ZeroPadding2D(1)(x)
    return keras.Model(x, layers.AveragePooling2D(3, 1)(padded))


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "A max pool pads with minus infinity, so that the padding never wins. `ZeroPadding2D`, "
        "the usual way to copy PyTorch's padding, gives the same only when no input is negative, "
        "as after a ReLU. Here the picture runs from -1 to 0."
    )
    trial = Trial(max_pool, padded_with_zero, padded_with_minus_infinity, photo.grey(32) - 1)
    yield from trial.story(trial.figure("Along the top and the left, the padding's zeros win."))

    yield Heading("An average: divided by what?")
    yield (
        "A 3x3 window on a corner covers four cells and five of padding. PyTorch divides their "
        "sum by 9, unless you pass `count_include_pad=False`. Keras's `same` divides it by 4."
    )
    trial = Trial(average_pool, padding_left_out, padding_counted, photo.grey(32))
    yield from trial.story(trial.figure("PyTorch darkens the border. The inside agrees."))
    yield SeeAlso(["pooling", "same-padding"])
