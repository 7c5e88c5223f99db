"""Shapes and parameters through the CIFAR-10 twin, in both layouts."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso, Table
from convtwin.lessons.panels import colour, heat, mosaic
from convtwin.lessons.photos import Photo
from convtwin.lessons.seeding import seeded
from convtwin.models.keras_twins import cifar10_cnn
from convtwin.models.torch_twins import Cifar10CNN
from convtwin.reports.outline import dimensions


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Here is one network for 32x32 colour pictures, written twice. PyTorch makes you state "
        "each layer's input size, and Keras works it out. Where does `64 * 8 * 8` come from?"
    )
    yield Code("In PyTorch", Cifar10CNN)
    yield Code("In Keras", cifar10_cnn)
    with seeded():
        module = Cifar10CNN()
    x = photo.colour(32)
    calls = _calls(module, x)
    twins = [layer for layer in cifar10_cnn().layers if type(layer).__name__ != "Flatten"]
    yield Table(
        ["Layer", "PyTorch, CxHxW", "Keras, HxWxC"],
        [["input", dimensions(x.shape[1:]), dimensions(twins[0].input.shape[1:])]]
        + [
            [name, dimensions(y.shape[1:]), dimensions(twin.output.shape[1:])]
            for (name, y), twin in zip(calls, twins, strict=True)
        ],
    )
    first, second = (y[0] for name, y in calls if name == "pool")
    yield (
        "A 3x3 convolution with a padding of 1 keeps the height and width, and gives one channel "
        "for each filter. Each pool halves the height and width: 32, 16, 8. So the first dense "
        f"layer receives {len(second)} maps of {dimensions(second.shape[1:])}."
    )
    yield Figure(
        "More maps, and smaller ones. The network is untrained: only the shapes matter here.",
        [
            colour(dimensions(x.shape[1:]), x[0]),
            *(heat(dimensions(maps.shape), mosaic(maps, 8)) for maps in (first, second)),
        ],
    )
    yield Measure("Inputs of the first dense layer", second.numel(), ",")

    yield Heading("Parameters")
    yield (
        "A layer has a weight for every cell of its kernel or matrix, and a bias for each output. "
        "A convolution's count does not depend on the picture's size. A dense layer's does."
    )
    weighted = {name: layer for name, layer in module.named_children() if layer.state_dict()}
    yield Table(
        ["Layer", "Weights + biases", "PyTorch", "Keras"],
        [
            [name, _sum(layer), _count(layer), twin.count_params()]
            for (name, layer), twin in zip(
                weighted.items(), (twin for twin in twins if twin.weights), strict=True
            )
        ],
    )
    yield Measure("Parameters in all", _count(module), ",")
    yield Measure("Share of them in fc1", _count(module.fc1) / _count(module), ".1%")
    yield SeeAlso(["flatten-order", "feature-maps"])


def _calls(module: nn.Module, x: Tensor) -> list[tuple[str, Tensor]]:
    """Each layer's name and output, in the order in which they run."""
    names = {layer: name for name, layer in module.named_children()}
    calls = []
    for layer in names:
        layer.register_forward_hook(lambda layer, _, y: calls.append((names[layer], y)))
    with torch.no_grad():
        module(x)
    return calls


def _sum(layer: nn.Module) -> str:
    return " + ".join(dimensions(weight.shape) for weight in layer.parameters())


def _count(layer: nn.Module) -> int:
    return sum(weight.numel() for weight in layer.parameters())
