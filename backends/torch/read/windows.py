"""Convolutions, pools and resizing."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch.nn.functional as F

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts import geometry
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.builder import per_axis
from convtwin.layouts.graph.core import Unsupported, Value
from convtwin.layouts.graph.ops import Ints

_METHODS = {"nearest": "nearest", "nearest-exact": "nearest_exact", "bicubic": "cubic"}
_METHODS |= dict.fromkeys(("linear", "bilinear", "trilinear"), "linear")


def reads_each_rank(name: str) -> Callable[[Callable[..., Value]], None]:
    """For the 1-D to 3-D forms. The reader gets their number of axes, and always a batch."""

    def decorate(reader: Callable[..., Value]) -> None:
        def read(count: int, b: Context, x: Value, *args: Any, **kwargs: Any) -> Value:
            if x.rank == count + 2:
                return reader(b, count, x, *args, **kwargs)
            # PyTorch takes the first axis for channels, and a pool treats them like a batch.
            axis = int("pool" in name)
            return b.squeeze(reader(b, count, b.unsqueeze(x, axis), *args, **kwargs), axis)

        for count in (1, 2, 3):
            reads(name.format(count))(functools.partial(read, count))

    return decorate


def _ints(option: Any, count: int) -> Ints:
    return tuple(map(int, per_axis(option, count)))


def _both_sides(padding: Any, count: int) -> geometry.Pairs:
    return tuple((amount, amount) for amount in _ints(padding, count))


@reads_each_rank("conv{}d")
def _conv(
    b: Context,
    count: int,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Value:
    if padding != "same":
        padding = _both_sides(0 if padding == "valid" else padding, count)
    return b.add(
        ops.Conv(_ints(stride, count), _ints(dilation, count), padding, groups), x, weight, bias
    )


@reads_each_rank("conv_transpose{}d")
def _conv_transpose(
    b: Context,
    count: int,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: int = 1,
    dilation: Any = 1,
) -> Value:
    amounts = zip(_ints(padding, count), _ints(output_padding, count), strict=True)
    crop = tuple((cut, cut - extra) for cut, extra in amounts)
    op = ops.ConvTranspose(_ints(stride, count), _ints(dilation, count), crop, groups)
    return b.add(op, x, weight, bias)


def window(
    count: int, kernel: Any, stride: Any, dilation: Any, padding: Any
) -> tuple[Ints, Ints, Ints, geometry.Pairs]:
    """The kernel, stride, dilation and padding for each axis."""
    kernel, stride = _ints(kernel, count), _ints(stride or kernel, count)
    return kernel, stride, _ints(dilation, count), _both_sides(padding, count)


def max_pooling(
    count: int,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> ops.Pool:
    return ops.Pool("max", *window(count, kernel_size, stride, dilation, padding), bool(ceil_mode))


@reads_each_rank("max_pool{}d")
def _max_pool(b: Context, count: int, x: Value, *args: Any, **kwargs: Any) -> Value:
    return b.add(max_pooling(count, *args, **kwargs), x)


@reads_each_rank("avg_pool{}d")
def _average_pool(
    b: Context,
    count: int,
    x: Value,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Value:
    kernel, stride, dilation, pads = window(count, kernel_size, stride, 1, padding)
    if divisor_override is None:
        counted = bool(count_include_pad) and any(map(any, pads))
        return b.add(ops.Pool("average", kernel, stride, dilation, pads, ceil_mode, counted), x)
    if ceil_mode:
        axes = zip(kernel, stride, pads, strict=True)
        pads = tuple((p[0], p[1] + geometry.ceil_padding(k, s, p)) for k, s, p in axes)
    mean = b.add(ops.Pool("average", kernel, stride, dilation, pads, count_padding=True), x)
    return b.apply("multiply", mean, math.prod(kernel) / divisor_override)


@reads_each_rank("lp_pool{}d")
def _power_pool(
    b: Context,
    count: int,
    x: Value,
    norm_type: float,
    kernel_size: Any,
    stride: Any = None,
    ceil_mode: bool = False,
) -> Value:
    options = window(count, kernel_size, stride, 1, 0)
    mean = b.add(ops.Pool("average", *options, ceil_mode), b.apply("power", x, float(norm_type)))
    return b.apply("power", b.apply("multiply", mean, math.prod(options[0])), 1 / norm_type)


def _adaptive(
    kind: Any, b: Context, count: int, x: Value, output_size: Any, return_indices: bool = False
) -> Value:
    wanted = per_axis(output_size, count)
    if set(wanted) <= {1, None}:
        axes = [2 + axis for axis, size in enumerate(wanted) if size]
        return b.reduce("max" if kind == "max" else "mean", x, axes, keepdims=True)
    return b.add(ops.AdaptivePool(kind, b.shapes[0][-count:]), x)


reads_each_rank("adaptive_avg_pool{}d")(functools.partial(_adaptive, "average"))
reads_each_rank("adaptive_max_pool{}d")(functools.partial(_adaptive, "max"))


@reads(F.interpolate)
def _interpolate(
    b: Context,
    x: Value,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    sizes = b.shapes[0][2:]
    if mode == "area":
        return b.add(ops.AdaptivePool("average", sizes), x)
    if mode not in _METHODS:
        raise Unsupported(f"is not supported with mode={mode!r}")
    by_scale = scale_factor is not None and not recompute_scale_factor
    scale = tuple(map(float, per_axis(scale_factor, len(sizes)))) if by_scale else None
    method: Any = _METHODS[mode]
    op = ops.Resize(method, None if scale else sizes, scale, bool(align_corners), antialias)
    return b.add(op, x)


def _shuffle(b: Context, x: Value, op: ops.PixelShuffle) -> Value:
    return b.reshape(b.add(op, b.reshape(x, (-1, *x.shape[-3:]))), b.shapes[0])


@reads("pixel_shuffle")
def _pixel_shuffle(b: Context, x: Value, upscale_factor: int) -> Value:
    return _shuffle(b, x, ops.PixelShuffle(upscale_factor))


@reads("pixel_unshuffle")
def _pixel_unshuffle(b: Context, x: Value, downscale_factor: int) -> Value:
    return _shuffle(b, x, ops.PixelShuffle(downscale_factor, inverse=True))


@reads("channel_shuffle")
def _channel_shuffle(b: Context, x: Value, groups: int) -> Value:
    return b.take(x, np.arange(x.shape[1]).reshape(groups, -1).T.ravel(), 1)
