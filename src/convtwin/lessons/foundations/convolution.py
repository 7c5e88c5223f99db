"""Convolution flips the kernel and cross-correlation does not."""

from collections.abc import Iterator

import keras
import numpy as np
import torch
from keras import layers
from scipy import signal
from torch import Tensor, nn
from torch.nn import functional as F

from convtwin.layouts import conv_to_keras
from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso, Table
from convtwin.lessons.kernels import VERTICAL_EDGES
from convtwin.lessons.panels import numbers
from convtwin.lessons.photos import Photo
from convtwin.lessons.seeding import seeded
from convtwin.lessons.trials import Trial

VALUES = np.array([1, 3, 2, 0, 4, 5, 1, 2, 6], "float32")
WEIGHTS = np.array([2, 1, 0, -1], "float32")


def slide(values: np.ndarray, weights: np.ndarray) -> list[float]:
    k = len(weights)
    starts = range(len(values) - k + 1)
    return [values[i : i + k] @ weights for i in starts]


def learn_weights(x: Tensor, target: Tensor) -> Tensor:
    weights = torch.zeros(1, 1, 4, requires_grad=True)
    for _ in range(100):
        loss = F.mse_loss(F.conv1d(x, weights), target)
        (gradient,) = torch.autograd.grad(loss, weights)
        weights = weights - 0.1 * gradient
    return weights


def original() -> nn.Module:
    conv = nn.Conv2d(1, 1, 3, bias=False)
    conv.weight.data[0, 0] = VERTICAL_EDGES
    return conv


def wrong(conv: nn.Conv2d) -> keras.Model:
    kernel = conv_to_keras(conv.weight.detach().numpy())
    layer = layers.Conv2D(1, 3, use_bias=False)
    model = keras.Sequential([keras.Input((96, 96, 1)), layer])
    model.set_weights([kernel[::-1, ::-1]])  # "a convolution flips"
    return model


def right(conv: nn.Conv2d) -> keras.Model:
    kernel = conv_to_keras(conv.weight.detach().numpy())
    layer = layers.Conv2D(1, 3, use_bias=False)
    model = keras.Sequential([keras.Input((96, 96, 1)), layer])
    model.set_weights([kernel])
    return model


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "Lay a few weights, the **kernel**, over a row of values. Multiply pair by pair, add up, "
        "move one step, and repeat. That is **cross-correlation**. **Convolution** is the same "
        "with the kernel flipped first."
    )
    yield Code("Sliding, by hand", slide)
    flipped = WEIGHTS[::-1]
    convolved = slide(VALUES, flipped)
    yield Figure(
        f"{len(WEIGHTS)} weights fit over {len(VALUES)} values in {len(convolved)} places. The "
        f"first gives {' + '.join(f'{x:g}·({w:g})' for x, w in zip(VALUES, flipped, strict=False))}"
        f" = {convolved[0]:g}.",
        [
            numbers("Values", VALUES, np.arange(len(VALUES)) < len(WEIGHTS)),
            numbers("Kernel", WEIGHTS),
            numbers("Flipped", flipped, 1),
            numbers("Convolution", convolved, np.arange(len(convolved)) == 0),
        ],
    )

    yield Heading("Which one do the frameworks compute?")
    results = {
        "By hand, flipped": convolved,
        "scipy.signal.convolve": signal.convolve(VALUES, WEIGHTS, "valid"),
        "By hand, not flipped": slide(VALUES, WEIGHTS),
        "scipy.signal.correlate": signal.correlate(VALUES, WEIGHTS, "valid"),
        "PyTorch conv1d": F.conv1d(torch.tensor(VALUES[None]), torch.tensor(WEIGHTS[None, None])),
        "Keras ops.conv": keras.ops.conv(VALUES[None, :, None], WEIGHTS[:, None, None]).numpy(),
    }
    yield Table(
        ["Window", *map(str, range(1, len(convolved) + 1))],
        [[name, *np.asarray(row).ravel().tolist()] for name, row in results.items()],
    )
    yield "Both frameworks say convolution, and both compute cross-correlation."

    yield Heading("Learning does not care")
    yield "Ask PyTorch to learn a true convolution from noise and SciPy's results for it."
    yield Code("Gradient descent from zero", learn_weights)
    with seeded():
        noise = torch.randn(1, 1, 200)
    target = torch.tensor(signal.convolve(noise.numpy(), WEIGHTS[None, None], "valid"))
    learnt = learn_weights(noise, target).round(decimals=3)
    yield Figure(
        "It learns the flipped kernel, which does the job exactly.",
        [numbers("SciPy's kernel", WEIGHTS), numbers("Learnt", learnt[0], 1)],
    )

    yield Heading("Porting does")
    yield (
        "Trained weights belong to one convention. Flip a kernel that comes from `scipy.signal."
        "convolve`. Never flip one between PyTorch and Keras."
    )
    trial = Trial(original, wrong, right, photo.grey(96))
    yield from trial.story(trial.figure("Flipping this kernel negates it: red and blue swap."))
    yield SeeAlso(["filters", "kernel-axes"])
