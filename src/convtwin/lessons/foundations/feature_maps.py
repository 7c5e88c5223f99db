"""What a trained network's layers respond to, and how much of the input each cell sees."""

from collections.abc import Callable, Iterator
from typing import cast

import torch
from torch import Tensor, nn

from convtwin.layouts import Window, receptive_field
from convtwin.lessons import digits
from convtwin.lessons.blocks import Block, Code, Figure, Heading, SeeAlso, Table
from convtwin.lessons.panels import colour, heat, mosaic
from convtwin.lessons.seeding import seeded
from convtwin.models.torch_twins import MnistCNN

CONV, POOL = Window(3, padding=1), Window(2, stride=2)
WINDOWS = {"conv1": CONV, "pool1": POOL, "conv2": CONV, "pool2": POOL}


def stages(net: MnistCNN) -> dict[str, nn.Module]:
    conv1 = nn.Sequential(net.conv1, net.bn1, nn.ReLU())
    pool1 = nn.Sequential(conv1, net.pool)
    conv2 = nn.Sequential(pool1, net.conv2, net.bn2, nn.ReLU())
    pool2 = nn.Sequential(conv2, net.pool)
    return {"conv1": conv1, "pool1": pool1, "conv2": conv2, "pool2": pool2}


def seen_by_centre(stage: Callable[[Tensor], Tensor]) -> Tensor:
    # A pixel is seen if it can move the cell: it gets a gradient.
    x = torch.randn(16, 1, 28, 28, requires_grad=True)
    y = stage(x)
    centre = y.shape[-1] // 2
    (gradient,) = torch.autograd.grad(y[..., centre, centre].sum(), x)
    return gradient.abs().sum((0, 1)) > 0


def teach() -> Iterator[Block]:
    yield "We train the MNIST twin on small handwritten digits, show it a new one, and look inside."
    net = cast(MnistCNN, digits.trained(MnistCNN))
    held_out = digits.held_out()
    x = torch.from_numpy(held_out.nchw[held_out.labels == 3][:1])
    digit = (x[0, 0] - x.min()) / (x.max() - x.min())
    yield Code("The network up to each layer", stages)
    parts = stages(net)
    low, high = (parts[name](x)[0] for name in ("conv1", "conv2"))
    liveliest = low.std((1, 2)).topk(3).indices.tolist()
    yield Figure(
        "Low level: the first layer's three liveliest maps. Each is the digit again, through one "
        "3x3 kernel, which can only pick out ink, background or one side of a stroke.",
        [heat("Input", digit), *(heat(f"conv1, map {n}", low[n]) for n in liveliest)],
    )
    yield Figure(
        "Higher: 16 of the second layer's maps, each scaled to its peak. A cell here combines all "
        "32 maps below it, so it can respond to a part of a stroke and ignore the rest.",
        [
            heat(f"{name}, 16 of {len(high)} maps", mosaic(parts[name](x)[0, :16], 4))
            for name in ("conv2", "pool2")
        ],
    )
    scores = net(x)[0]
    yield "Highest: after the dense layers no picture is left, only a score for each class."
    yield Table(["Class", *"0123456789"], [["Score", *scores.round().int().tolist()]])

    yield Heading("The receptive field")
    yield (
        "A cell's **receptive field** is the patch of the input that can affect it. Start with a "
        "size of 1 and a jump of 1. Each layer adds `(kernel - 1) * jump` to the size, and then "
        "multiplies the jump by its stride. We can also measure it."
    )
    yield Code("Measuring, with a gradient", seen_by_centre)
    with seeded():
        seen = {name: seen_by_centre(stage) for name, stage in parts.items()}
    rows = []
    for depth, (name, window) in enumerate(WINDOWS.items(), 1):
        field = receptive_field(list(WINDOWS.values())[:depth])
        measured = int(seen[name].any(0).sum())
        rows.append([name, window.kernel, window.stride, field.jump, field.size, measured])
    yield Table(["Layer", "Kernel", "Stride", "Jump", "Computed", "Measured"], rows)
    orange = torch.tensor([1, 0.5, 0]).view(3, 1, 1)
    yield Figure(
        "What the central cell of each layer sees, in orange. Even the last sees only a part of "
        "the digit: the dense layers put the parts together.",
        [colour(name, digit.lerp(orange, 0.6 * mask)) for name, mask in seen.items()],
    )
    yield SeeAlso(["cnn-vs-mlp"])
    yield digits.CREDIT
