"""Functions that read or write cells by position: patches, unpooling and sampling grids."""

import functools
import itertools
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from convtwin.backends.torch.read import windows
from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts import geometry
from convtwin.layouts.graph import algebra, indexing, ops
from convtwin.layouts.graph.builder import per_axis
from convtwin.layouts.graph.core import Unsupported, Value, constant


@reads(torch.Tensor.unfold)
def _sliding(b: Context, x: Value, dimension: int, size: int, step: int) -> Value:
    axis = dimension % x.rank
    return b.moveaxis(indexing.windows(b, x, axis, size, step), axis + 1, -1)


@reads(F.unfold)
def _unfold(
    b: Context, x: Value, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1
) -> Value:
    kernel, stride, dilation, pads = windows.window(2, kernel_size, stride, dilation, padding)
    x = indexing.pad(b, b.lift(x, 4), ((0, 0), (0, 0), *pads))
    for i in (1, 0):
        x = indexing.windows(b, x, 2 + i, kernel[i], stride[i], dilation[i])
    return b.reshape(b.transpose(x, (0, 1, 3, 5, 2, 4)), b.shapes[0])


@reads(F.fold)
def _fold(
    b: Context,
    x: Value,
    output_size: Any,
    kernel_size: Any,
    dilation: Any = 1,
    padding: Any = 0,
    stride: Any = 1,
) -> Value:
    """A transposed convolution that sends each cell of a patch to its place."""
    kernel, stride, dilation, pads = windows.window(2, kernel_size, stride, dilation, padding)
    axes = list(zip(b.shapes[0][-2:], kernel, stride, pads, dilation, strict=True))
    crop = tuple((p[0], p[1] - (n + sum(p) - geometry.extent(k, d)) % s) for n, k, s, p, d in axes)
    cells = math.prod(kernel)
    patches = b.reshape(x, (-1, cells, *(geometry.output_size(*axis) for axis in axes)))
    places = constant(np.eye(cells).reshape(cells, 1, *kernel), x.dtype)
    return b.reshape(b.add(ops.ConvTranspose(stride, dilation, crop), patches, places), b.shapes[0])


def _max_pool_with_indices(count: int, b: Context, x: Value, *args: Any, **kwargs: Any) -> Any:
    op = windows.max_pooling(count, *args, **kwargs)
    assert op.padding != "same"
    kernel, stride, dilation, pads = op.kernel, op.stride, op.dilation, op.padding
    largest = b.add(op, x)
    widths = [(before, after + s) for (before, after), s in zip(pads, stride, strict=True)]
    padded = indexing.pad(b, x, [(0, 0), (0, 0), *widths], value=-math.inf)
    steps = np.array([math.prod(x.shape[3 + axis :]) for axis in range(count)])
    sizes = largest.shape[2:]
    chosen: Any = 0
    # The first of equal cells wins, so it is looked at last.
    for cell in reversed(list(itertools.product(*map(range, kernel)))):
        offsets = np.multiply(cell, dilation).tolist()
        key = [
            slice(o, o + (n - 1) * s + 1, s) for o, n, s in zip(offsets, sizes, stride, strict=True)
        ]
        wins = b.apply("equal", indexing.index(b, padded, (..., *key)), largest)
        chosen = b.apply("where", wins, int(steps @ offsets), chosen)
    corners = np.moveaxis(np.indices(sizes), 0, -1) * stride - [before for before, _ in pads]
    return largest, b.apply("add", chosen, constant(corners @ steps))


def _max_unpool(
    count: int,
    b: Context,
    x: Value,
    indices: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    output_size: Any = None,
) -> Value:
    kernel, stride, _, pads = windows.window(count, kernel_size, stride, 1, padding)
    if kernel != stride or any(map(any, pads)):
        raise Unsupported("is supported only without padding, and with a stride of one window")
    sizes = b.shapes[0][2:]

    def spread(cells: Value) -> Value:
        wide = b.add(ops.Resize("nearest", scale=tuple(map(float, kernel))), cells)
        return indexing.pad(
            b, wide, [(0, n - m) for n, m in zip(b.shapes[0], wide.shape, strict=True)]
        )

    places = constant(np.arange(math.prod(sizes)).reshape(sizes), "float32")
    return b.apply(
        "where", b.apply("equal", spread(b.cast(indices, "float32")), places), spread(x), 0
    )


for _count in (1, 2, 3):
    reads(f"max_pool{_count}d_with_indices")(functools.partial(_max_pool_with_indices, _count))
    reads(f"max_unpool{_count}d")(functools.partial(_max_unpool, _count))


@reads(F.affine_grid)
def _affine_grid(b: Context, theta: Value, size: Any, align_corners: bool | None = None) -> Value:
    lines = [np.linspace(-1, 1, n) * (n > 1 if align_corners else 1 - 1 / n) for n in size[2:]]
    grids = np.meshgrid(*lines, indexing="ij")
    points = np.stack([*reversed(grids), np.ones(size[2:])], -1).reshape(-1, theta.shape[-1])
    moved = algebra.einsum(b, "pj,nij->npi", constant(points, theta.dtype), theta)
    return b.reshape(moved, b.shapes[0])


@reads(F.grid_sample)
def _grid_sample(
    b: Context,
    x: Value,
    grid: Value,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Value:
    if mode != "bilinear" or padding_mode == "reflection":
        raise Unsupported("is supported in bilinear mode, with zeros or the border outside")
    sizes = x.shape[2:]
    # Each tap is a row of the flattened map, and the share that it has in the result.
    taps: list[tuple[Value, Any]] = [
        (indexing.row_numbers(b, (x.shape[0], *per_axis(1, len(sizes)))), 1)
    ]
    for size, place in zip(sizes, reversed(indexing.unstack(b, grid, -1)), strict=True):
        reach = (size - 1 if align_corners else size) / 2
        place = b.apply("add", b.apply("multiply", place, reach), (size - 1) / 2)
        if padding_mode == "border":
            place = b.apply("clip", place, parameters=(0.0, size - 1.0))
        below = b.apply("floor", place)
        sides = []
        for cell in (below, b.apply("add", below, 1)):
            nearest = b.apply("clip", cell, parameters=(0.0, size - 1.0))
            share = b.apply("subtract", 1, b.apply("abs", b.apply("subtract", place, cell)))
            share = b.apply("where", b.apply("equal", nearest, cell), share, 0)
            sides.append((b.cast(nearest, "int64"), share))
        taps = [
            (b.apply("add", b.apply("multiply", row, size), cell), b.apply("multiply", part, share))
            for (row, share), (cell, part) in itertools.product(taps, sides)
        ]
    rows = b.reshape(b.moveaxis(x, 1, -1), (-1, x.shape[1]))
    terms = [
        b.apply("multiply", b.take(rows, row, 0), b.unsqueeze(share, -1)) for row, share in taps
    ]
    return b.moveaxis(functools.reduce(functools.partial(b.apply, "add"), terms), -1, 1)
