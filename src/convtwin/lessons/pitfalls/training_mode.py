"""Dropout and BatchNorm act differently in training, and each framework has a way to stay there."""

from collections.abc import Iterator

import keras
import torch
from keras import layers
from torch import Tensor, nn

from convtwin.diagnosis.verbs import compare
from convtwin.lessons import digits
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.seeding import seeded
from convtwin.lessons.trials import Trial
from convtwin.models.torch_twins import MnistCNN


def original() -> nn.Module:
    return nn.Dropout(0.3).eval()


def wrong() -> keras.Model:
    x = keras.Input((36, 36, 3))
    return keras.Model(x, layers.Dropout(0.3, seed=0)(x, training=True))


def right() -> keras.Model:
    x = keras.Input((36, 36, 3))
    return keras.Model(x, layers.Dropout(0.3, seed=0)(x))


def predict_carelessly(net: nn.Module, x: Tensor) -> Tensor:
    with torch.no_grad():  # stops gradients, and nothing else
        return net(x)


def predict(net: nn.Module, x: Tensor) -> Tensor:
    net.eval()
    with torch.no_grad():
        return net(x)


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "In training, dropout zeroes cells at random and scales up the rest, and BatchNorm uses "
        "the batch's own statistics. At inference both must stop. Keras stops by default. But a "
        "`training=True` given while the model is built stays for good, even in `predict`."
    )
    trial = Trial(original, wrong, right, photo.colour(36))
    yield from trial.story(
        trial.figure("The wrong port drops other cells on every call.", in_colour=True)
    )

    yield Heading("PyTorch starts in training mode")
    yield (
        "A new module is in training mode, and loading weights does not change that. We load "
        "the trained MNIST twin into a new module, and ask it twice about the same digit."
    )
    careful, careless = digits.trained(MnistCNN), MnistCNN()
    careless.load_state_dict(careful.state_dict())
    x = torch.from_numpy(digits.held_out().nchw[:1])
    yield Code("The wrong way", predict_carelessly, "wrong")
    with seeded():
        first, second = predict_carelessly(careless, x), predict_carelessly(careless, x)
    yield Figure(
        "The ten scores. The winner may well stay the same, which is why this goes unnoticed.",
        [
            numbers(title, y.round(decimals=1), y == y.max())
            for title, y in {"First call": first, "Second call": second}.items()
        ],
    )
    yield Measure(
        "Largest change between two calls", (first - second).abs().max().item(), tone="wrong"
    )
    yield (
        "The damage also lasts. Each call moved BatchNorm's stored statistics, so the module no "
        "longer holds the weights that were loaded."
    )
    yield compare(careful, careless, x)
    yield Code("The right way", predict, "right")
    change = (predict(careful, x) - predict(careful, x)).abs().max().item()
    yield Measure("Largest change between two calls", change, tone="right")
    yield SeeAlso(["batch-norm"])
    yield digits.CREDIT
