"""Weights expect the channel order and the scale that they were trained on."""

from collections.abc import Iterator

import keras
import torch
from keras import layers
from torch import nn

from convtwin.layouts import conv_to_keras
from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso
from convtwin.lessons.panels import colour
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def redness() -> nn.Module:
    conv = nn.Conv2d(3, 1, 1, bias=False)
    conv.weight.data[0, :, 0, 0] = torch.tensor([1, -0.25, -0.75])
    return conv


def detector(conv: nn.Conv2d) -> keras.Layer:
    layer = layers.Conv2D(1, 1, use_bias=False)
    layer.build((None, None, None, 3))
    layer.set_weights([conv_to_keras(conv.weight.detach().numpy())])
    return layer


def bgr(conv: nn.Conv2d) -> keras.Model:
    x = keras.Input((96, 96, 3))
    return keras.Model(x, detector(conv)(x[..., ::-1]))


def rescaled(conv: nn.Conv2d) -> keras.Model:
    x = keras.Input((96, 96, 3))
    scaled = layers.Rescaling(1 / 255)(x)
    return keras.Model(x, detector(conv)(scaled))


def unchanged(conv: nn.Conv2d) -> keras.Model:
    x = keras.Input((96, 96, 3))
    return keras.Model(x, detector(conv)(x))


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Pillow and torchvision give red, green, blue. OpenCV gives blue, green, red, and so does "
        "`preprocess_input` for Keras's ResNet50 and VGG. The shape is the same, so nothing "
        "raises. Our model is one filter that responds to red, in RGB pictures from 0 to 1."
    )
    x = photo.colour(96)
    yield Figure(
        "The same numbers, in both orders.", [colour("RGB", x[0]), colour("BGR", x[0].flip(0))]
    )
    trial = Trial(redness, bgr, unchanged, x)
    yield trial.original
    yield Code("The same filter in Keras, for all the ports below", detector)
    yield from trial.mistake(
        trial.figure("The filter's response. The wrong port has become a detector of blue things.")
    )

    yield Heading("The scale")
    yield (
        "Keras models often take pixels from 0 to 255 and rescale them in their first layer. "
        "PyTorch models usually leave that to the data loader. Keep both, and the picture is "
        "divided by 255 twice."
    )
    trial = Trial(redness, rescaled, unchanged, x)
    yield from trial.mistake(trial.figure("On the original's scale, nothing is left."))

    yield Heading("Feed the weights what they were trained on")
    yield from trial.remedy()
    yield (
        "`compare` sees only what is inside the two models. If their data loaders differ, take "
        "one picture through both and compare the arrays yourself."
    )
    yield SeeAlso(["layouts"])
