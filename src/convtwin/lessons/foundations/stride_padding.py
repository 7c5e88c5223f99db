"""Stride and padding set the output's size, and how often each input cell is read."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
import torch
from keras import layers
from torch import Tensor, nn
from torch.nn import functional as F

from convtwin import reference
from convtwin.layouts import explicit_padding, output_size
from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso, Table
from convtwin.lessons.panels import numbers
from convtwin.lessons.trials import Trial, run_keras

SIZE, KERNEL = 5, 3
PADDINGS = {
    name: explicit_padding(SIZE, KERNEL, padding=name)[0] for name in ("valid", "same", "full")
}


def times_read(size: int, **options: Any) -> Tensor:
    # With weights of 1, each window adds 1 to a cell's gradient.
    x = torch.ones(1, 1, size, size, requires_grad=True)
    y = F.conv2d(x, torch.ones(1, 1, 3, 3), **options)
    return torch.autograd.grad(y.sum(), x)[0][0, 0]


def original() -> nn.Module:
    return nn.MaxPool2d(3, stride=2)


def wrong() -> keras.Model:
    pool = layers.MaxPooling2D(3)  # the stride defaults to 3
    return keras.Sequential([keras.Input((9, 9, 1)), pool])


def right() -> keras.Model:
    pool = layers.MaxPooling2D(3, strides=2)
    return keras.Sequential([keras.Input((9, 9, 1)), pool])


def teach() -> Iterator[Block]:
    yield (
        "**Stride** is how far the window moves at each step. **Padding** is a border of zeros "
        "around the input. With `n` cells, a kernel of `k`, a stride of `s` and `p` zeros on each "
        "side, the output has `(n + 2p - k) // s + 1` cells."
    )
    yield (
        "Three amounts have names. **Valid** adds none. **Same** adds enough to keep the size at "
        "stride 1. **Full** adds `k - 1`, so that the window visits every place where it touches "
        f"the input. Here are the output sizes for `n = {SIZE}` and `k = {KERNEL}`."
    )
    yield Table(
        ["Padding", "p", "Stride", "Formula", "PyTorch", "Keras", "SciPy"],
        [[name, p, s, *_sizes(p, s)] for s in (1, 2) for name, p in PADDINGS.items()],
    )

    yield Heading("How often is each cell read?")
    yield Code("Counting, with a gradient", times_read)
    yield _counts(
        "Without padding a corner is read once and the centre nine times. Only full padding "
        "treats all cells alike.",
        {name.title(): times_read(SIZE, padding=p) for name, p in PADDINGS.items()},
    )
    yield _counts(
        "A stride of 2 reads cells unevenly, and where the last step does not fit, never reads the "
        "last row and column. Dilation is different: it spreads the kernel's own cells apart.",
        {
            "Stride 2, size 5": times_read(5, stride=2),
            "Stride 2, size 6": times_read(6, stride=2),
            "Dilation 2, size 5": times_read(5, dilation=2),
        },
    )

    yield Heading("A stride lost in a port")
    yield (
        "In both frameworks a convolution's stride defaults to 1, but a pool's defaults to its "
        "window. A global pool further on would hide the wrong size."
    )
    trial = Trial(original, wrong, right, torch.arange(81.0).view(1, 1, 9, 9))
    outputs = {"Input": trial.x, "PyTorch": trial.expected, "Wrong port": trial.outputs["wrong"]}
    panels = [numbers(title, cells[0, 0]) for title, cells in outputs.items()]
    yield from trial.story(
        Figure(
            "Each maximum is the last cell of its window. The wrong port takes longer steps.",
            panels,
        )
    )
    yield SeeAlso(["same-padding"], explorer=True)


def _sizes(padding: int, stride: int) -> list[int]:
    x, kernel = torch.ones(1, 1, SIZE, SIZE), np.ones((1, 1, KERNEL, KERNEL))
    twin = keras.Sequential([layers.ZeroPadding2D(padding), layers.Conv2D(1, KERNEL, stride)])
    outputs = [
        F.conv2d(x, torch.ones(kernel.shape), stride=stride, padding=padding).numpy(),
        run_keras(twin, x),
        reference.correlate(x.numpy(), kernel, stride=stride, padding=padding),
    ]
    return [output_size(SIZE, KERNEL, stride, padding), *(y.shape[-1] for y in outputs)]


def _counts(caption: str, counts: dict[str, Tensor]) -> Figure:
    return Figure(caption, [numbers(title, n, n / n.max()) for title, n in counts.items()])
