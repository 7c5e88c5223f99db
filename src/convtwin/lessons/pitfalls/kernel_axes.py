"""A kernel's axes must be moved one by one: `.T` fits the shape and swaps rows with columns."""

from collections.abc import Iterator

import keras
from keras import layers
from torch import nn

from convtwin.lessons.blocks import Block, Figure, SeeAlso
from convtwin.lessons.kernels import VERTICAL_EDGES
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.trials import Trial


def original() -> nn.Module:
    conv = nn.Conv2d(3, 1, 3, bias=False)
    conv.weight.data[:] = VERTICAL_EDGES
    return conv


def wrong(conv: nn.Conv2d) -> keras.Model:
    layer = layers.Conv2D(1, 3, use_bias=False)
    model = keras.Sequential([keras.Input((96, 96, 3)), layer])
    model.set_weights([conv.weight.detach().numpy().T])
    return model


def right(conv: nn.Conv2d) -> keras.Model:
    layer = layers.Conv2D(1, 3, use_bias=False)
    model = keras.Sequential([keras.Input((96, 96, 3)), layer])
    model.set_weights([conv.weight.detach().permute(2, 3, 1, 0).numpy()])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "PyTorch stores a kernel as `(out, in, height, width)` and Keras as `(height, width, in, "
        "out)`. `.T` reverses all four axes, giving `(width, height, in, out)`. For a square "
        "kernel the shape fits, so Keras accepts it."
    )
    trial = Trial(original, wrong, right, photo.colour(96))
    kernel, transposed = (trial.models[tone].get_weights()[0] for tone in ("right", "wrong"))
    reshaped = trial.module.state_dict()["weight"].reshape(kernel.shape)
    kernels = {"PyTorch": kernel, "After .T": transposed, "After reshape": reshaped}
    yield from trial.story(
        Figure(
            "The kernel for the red channel. `.T` swaps its rows and columns. The other common "
            "slip, `reshape`, deals the numbers out to the wrong channels and cells.",
            [numbers(title, cells[:, :, 0, 0]) for title, cells in kernels.items()],
        ),
        trial.figure("A detector of vertical edges has become one of horizontal edges."),
    )
    yield (
        "For a dense layer `.T` is right: `(out, in)` becomes `(in, out)`. Forget it, and only a "
        "square matrix goes in unnoticed."
    )
    yield SeeAlso(["layouts", "convolution"])
