"""The dense layer after a flatten needs its weights reordered, and not only transposed."""

from collections.abc import Iterator

import keras
import numpy as np
import torch
from torch import nn

from convtwin.lessons import digits
from convtwin.lessons.blocks import Block, Figure, Heading, Measure, SeeAlso
from convtwin.lessons.panels import heat, mosaic, numbers
from convtwin.lessons.trials import Trial, run_keras
from convtwin.models.keras_twins import mnist_cnn
from convtwin.models.torch_twins import MnistCNN


def original() -> nn.Module:
    return digits.trained(MnistCNN)  # flattens 64x7x7 into fc1


def wrong(net: MnistCNN) -> keras.Model:
    weights = []
    for w in net.state_dict().values():
        if w.ndim == 4:
            weights.append(w.permute(2, 3, 1, 0).numpy())
        elif w.ndim > 0:  # leaves out BatchNorm's step counter
            weights.append(w.numpy().T)
    model = mnist_cnn()
    model.set_weights(weights)
    return model


def right(net: MnistCNN) -> keras.Model:
    model = wrong(net)  # all but one matrix is right already
    w = net.fc1.weight.detach().reshape(128, 64, 7, 7)
    rows = w.permute(2, 3, 1, 0).reshape(7 * 7 * 64, 128)
    model.layers[-3].kernel.assign(rows.numpy())
    return model


def teach() -> Iterator[Block]:
    yield (
        "A flatten reads a feature map in its framework's order: PyTorch map by map, and Keras "
        "cell by cell, through all the maps. The two vectors hold the same numbers in different "
        "places, and the next layer's weights were learnt for one of them."
    )
    maps = torch.tensor([[[[11.0, 12], [13, 14]], [[21, 22], [23, 24]]]])
    cells = {
        "Map 1": maps[0, 0].numpy(),
        "Map 2": maps[0, 1].numpy(),
        "PyTorch's flatten": nn.Flatten()(maps).numpy(),
        "Keras's flatten": run_keras(keras.layers.Flatten(), maps),
    }
    yield Figure(
        "Two maps of 2x2, flattened by each framework.",
        [numbers(title, values, values < 20) for title, values in cells.items()],
    )

    yield Heading("On a trained network")
    held_out = digits.held_out()
    x = torch.from_numpy(held_out.nchw)
    trial = Trial(original, wrong, right, x)
    model = trial.models["wrong"]
    features = run_keras(keras.Sequential(model.layers[:-4]), x[:1])[0]
    misread = np.moveaxis(features, 0, -1).reshape(features.shape)
    yield from trial.story(
        Figure(
            "The 64 maps of one digit, as the dense layer's weights read them.",
            [heat("PyTorch", mosaic(features, 8)), heat("Wrong port", mosaic(misread, 8))],
        ),
        Measure("Accuracy in PyTorch", held_out.accuracy(trial.expected), ".1%"),
        Measure(
            "Accuracy of the wrong port", held_out.accuracy(trial.outputs["wrong"]), ".1%", "wrong"
        ),
    )
    yield Measure(
        "Accuracy of the right port", held_out.accuracy(trial.outputs["right"]), ".1%", "right"
    )
    yield "A network that ends in a global pool has maps of 1x1, where the two orders are the same."
    yield SeeAlso(["layouts", "shapes"])
    yield digits.CREDIT
