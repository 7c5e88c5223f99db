"""Functions with one name and two defaults, and a softmax too many."""

from collections.abc import Iterator

import keras
import torch
from keras import layers
from torch import nn

from convtwin.lessons.blocks import Block, Figure, Heading, SeeAlso
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def leaky() -> nn.Module:
    return nn.LeakyReLU()


def default_slope() -> keras.Model:
    return keras.Sequential([keras.Input((96, 96, 1)), layers.LeakyReLU()])


def stated_slope() -> keras.Model:
    leaky = layers.LeakyReLU(negative_slope=0.01)
    return keras.Sequential([keras.Input((96, 96, 1)), leaky])


def classifier() -> nn.Module:
    return nn.Linear(4, 3)


def probabilities(linear: nn.Linear) -> keras.Model:
    dense = layers.Dense(3, activation="softmax")
    model = keras.Sequential([keras.Input((4,)), dense])
    model.set_weights([w.numpy().T for w in linear.state_dict().values()])
    return model


def logits(linear: nn.Linear) -> keras.Model:
    model = keras.Sequential([keras.Input((4,)), layers.Dense(3)])
    model.set_weights([w.numpy().T for w in linear.state_dict().values()])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "A leaky ReLU multiplies negative values by a small slope. The default is "
        f"{nn.LeakyReLU().negative_slope} in PyTorch and {layers.LeakyReLU().negative_slope} in "
        "Keras's layer. GELU, too, has an exact and an approximate form. Always state the option."
    )
    trial = Trial(leaky, default_slope, stated_slope, photo.grey(96) * 2 - 1)
    yield from trial.story(trial.figure("The wrong port lets the negative, blue values through."))

    yield Heading("A softmax too many")
    yield (
        "PyTorch classifiers usually end in raw scores, **logits**, and leave the softmax to the "
        "loss. Keras classifiers often end in a softmax."
    )
    trial = Trial(classifier, probabilities, logits, torch.tensor([[4.0, -2, 1, 3]]))
    outputs = {"PyTorch": trial.expected, "Wrong port": trial.outputs["wrong"]}
    yield from trial.story(
        Figure(
            "The same class wins, so accuracy hides it. A loss that expects logits is now wrong.",
            [numbers(title, y, y == y.max()) for title, y in outputs.items()],
        )
    )
    yield SeeAlso(["wiring"])
