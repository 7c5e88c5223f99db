"""A filter is a dot product at every window, summed over the channels."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from convtwin import reference
from convtwin.lessons.blocks import Block, Code, Figure, Heading, Measure, SeeAlso, Table
from convtwin.lessons.kernels import GAUSSIAN, HORIZONTAL_EDGES, VERTICAL_EDGES
from convtwin.lessons.panels import colour, heat, numbers, signed
from convtwin.lessons.photos import Photo

KERNELS = {
    "Vertical edges": VERTICAL_EDGES,
    "Horizontal edges": HORIZONTAL_EDGES,
    "Gaussian": GAUSSIAN,
}


def filtered(channel: Tensor, kernel: Tensor) -> Tensor:
    # conv2d takes (batch, in, H, W) and (out, in, 3, 3).
    return F.conv2d(channel[None, None], kernel[None, None])[0, 0]


def teach(photo: Photo) -> Iterator[Block]:
    yield (
        "In two dimensions the kernel is a small square. At each position, multiply it cell by "
        "cell with the **window** under it and add up: a dot product. The result is large where "
        "the window looks like the kernel. All the results together are a **feature map**."
    )
    yield Code("One kernel over one channel", filtered)
    stripe = torch.tensor([0.0, 0, 9, 9, 9, 0, 0]).expand(5, 7)
    response = filtered(stripe, VERTICAL_EDGES)
    window, cell = np.zeros(stripe.shape), np.zeros(response.shape)
    window[:3, 3:6] = cell[0, 3] = 1
    yield Figure(
        "This kernel is the window's left column less its right column. It is zero on flat "
        "ground, negative where the stripe begins and positive where it ends.",
        [
            numbers("A bright stripe", stripe, window),
            numbers("Kernel", VERTICAL_EDGES, 1),
            numbers("Feature map", response, cell),
        ],
    )

    yield Heading("Before and after ReLU")
    yield (
        "ReLU sets negative values to zero. An edge filter then keeps only the edges that go "
        "from bright to dark; a network needs a second filter for the others."
    )
    captions = [
        "Red is bright to dark going right, and blue is dark to bright. ReLU drops the blue.",
        "The same kernel, transposed, finds bright to dark going down.",
        "A weighted average blurs. Nothing is negative, so ReLU changes nothing.",
    ]
    grey = photo.grey(96)[0, 0]
    yield Figure("Three kernels will slide over this picture.", [heat("Input", grey)])
    for (name, kernel), caption in zip(KERNELS.items(), captions, strict=True):
        edges = filtered(grey, kernel)
        maps = [heat("Before ReLU", edges), heat("After ReLU", edges.relu(), like=edges)]
        yield Figure(caption, [numbers(name, kernel), *maps])

    yield Heading("Many channels sum to one map")
    yield (
        "A filter is as deep as its input. On a colour picture it holds three kernels, one for "
        "each channel, and their three results are added."
    )
    x = photo.colour(96)
    filters = torch.stack(list(KERNELS.values()))[:, None].repeat(1, 3, 1, 1)
    stacked = F.conv2d(x, filters)
    parts = [filtered(channel, VERTICAL_EDGES) for channel in x[0]]
    named = zip(("Red", "+ green", "+ blue", "= one map"), [*parts, stacked[0, 0]], strict=True)
    yield Figure(
        "Here all three kernels look for vertical edges. In a trained filter they differ.",
        [signed(title, cells, like=stacked[0, 0]) for title, cells in named],
    )
    gap = (torch.stack(parts).sum(0) - stacked[0, 0]).abs().max()
    yield Measure("Largest gap between that sum and conv2d on all channels", gap.item())

    yield Heading("Many filters stack")
    yield Figure(
        "Each filter makes one channel of the output, which is the next layer's input.",
        [colour("Input", x[0]), *(heat(f"Channel {n}", maps) for n, maps in enumerate(stacked[0]))],
    )
    yield Table(
        ["Tensor", "Axes", "Shape"],
        [
            ["Input", "batch, in, height, width", tuple(x.shape)],
            ["Filters", "out, in, height, width", tuple(filters.shape)],
            ["Output", "batch, out, height, width", tuple(stacked.shape)],
        ],
    )
    gap = np.abs(reference.correlate(x.numpy(), filters.numpy()) - stacked.numpy()).max()
    yield Measure("Largest gap between PyTorch and the float64 SciPy reference", float(gap))
    yield SeeAlso(["stride-padding"], explorer=True)
