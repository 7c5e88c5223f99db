"""Slips that keep every shape: lost weights, a lost bias or skip, swapped operands or gates."""

from collections.abc import Iterator

import keras
import numpy as np
import torch
from keras import layers
from torch import Tensor, nn

from convtwin.layouts import conv_to_keras, swap_gru_gates
from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso
from convtwin.lessons.kernels import VERTICAL_EDGES
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


class Residual(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, 1, 3, padding=1)
        self.conv.weight.data[0, 0] = VERTICAL_EDGES

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, x + self.conv(x)], dim=1)


def weights(net: Residual) -> list[np.ndarray]:
    kernel, bias = (w.numpy() for w in net.state_dict().values())
    return [conv_to_keras(kernel), bias]


def two_slips(net: Residual) -> keras.Model:
    x = keras.Input((96, 96, 1))
    y = layers.Conv2D(1, 3, padding="same", use_bias=False)(x)
    model = keras.Model(x, layers.Concatenate()([x + y, x]))
    model.set_weights(weights(net)[:1])
    return model


def never_loaded() -> keras.Model:
    x = keras.Input((96, 96, 1))
    seeded = keras.initializers.GlorotUniform(seed=0)
    y = layers.Conv2D(1, 3, padding="same", kernel_initializer=seeded)(x)
    return keras.Model(x, layers.Concatenate()([x, y]))


def faithful(net: Residual) -> keras.Model:
    x = keras.Input((96, 96, 1))
    y = layers.Conv2D(1, 3, padding="same")(x)
    model = keras.Model(x, layers.Concatenate()([x, x + y]))
    model.set_weights(weights(net))
    return model


class Reader(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gru = nn.GRU(2, 4, batch_first=True, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.gru(x)[0][:, -1]


def gates_copied(net: Reader) -> keras.Model:
    gru = layers.GRU(4, use_bias=False)
    model = keras.Sequential([keras.Input((5, 2)), gru])
    model.set_weights([w.numpy().T for w in net.state_dict().values()])
    return model


def gates_swapped(net: Reader) -> keras.Model:
    model = gates_copied(net)
    model.set_weights([swap_gru_gates(w, -1) for w in model.get_weights()])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Not every fault is a difference between the frameworks. Some are slips of the hand that "
        "keep every shape. This port has two: it leaves out a bias, and joins two maps in the "
        "other order. `compare` judges each layer on identical input, so one run finds both."
    )
    x = photo.grey(96) - 0.5
    trial = Trial(Residual, two_slips, faithful, x)
    yield trial.original
    yield Code("Its weights in Keras's layout", weights)
    yield from trial.mistake(trial.figure("One output channel. The two have changed places."))

    yield Heading("A lost connection, and weights that never arrived")
    yield (
        "This port forgets the skip connection, `x +`, and never calls `set_weights`. In PyTorch, "
        "`load_state_dict(strict=False)` with other names loses weights just as quietly."
    )
    trial = Trial(Residual, never_loaded, faithful, x)
    yield from trial.mistake(trial.figure("The wrong port shows the work of a random kernel."))
    yield from trial.remedy()

    yield Heading("Gates in another order")
    yield (
        "A GRU keeps three gates in each matrix: reset, update, new in PyTorch, and update, "
        "reset, new in Keras. An LSTM's four are in the same order in both."
    )
    trial = Trial(Reader, gates_copied, gates_swapped, torch.linspace(-3, 3, 10).view(1, 5, 2))
    states = {"PyTorch": trial.expected, "Wrong port": trial.outputs["wrong"]}
    panels = [numbers(title, state) for title, state in states.items()]
    yield from trial.story(Figure("The last state: plausible, and wrong.", panels))
    yield "`convtwin.transfer` copies weights for you, and refuses a twin that is wired otherwise."
    yield SeeAlso(["activations", "kernel-axes"])
