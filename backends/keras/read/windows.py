"""Convolutions, pools, resizing and borders."""

import functools
from typing import Any

import numpy as np

from convtwin.backends.keras.read.activations import activate
from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op
from convtwin.backends.keras.volumes import refuse_if_shifted
from convtwin.layouts import geometry, weights
from convtwin.layouts.graph import indexing, ops, shapes
from convtwin.layouts.graph.builder import per_axis
from convtwin.layouts.graph.core import Unsupported, Value

_METHODS = {"nearest": "nearest_exact", "bilinear": "linear", "bicubic": "keras_cubic"}


def is_last(op: Any) -> bool:
    return getattr(op, "data_format", None) != "channels_first"


def _kernel(b: Context, kernel: Value) -> Value:
    return b.transpose(kernel, weights.kernel_order_to_torch(kernel.rank))


def _depthwise_kernel(b: Context, kernel: Value) -> Value:
    return _kernel(b, b.reshape(kernel, (*kernel.shape[:-2], 1, -1)))


def _convolve(b: Context, op: Any, x: Value, kernel: Value, bias: Value | None) -> Value:
    count = x.rank - 2
    stride, dilation = per_axis(op.strides, count), per_axis(op.dilation_rate, count)
    padding: Any = "same" if op.padding == "same" else ((0, 0),) * count
    if op.padding == "causal":
        padding = ((geometry.extent(kernel.shape[2], dilation[0]) - 1, 0),)
    groups = x.shape[shapes.channel_axis(is_last(op), x.rank)] // kernel.shape[1]
    conv = ops.Conv(stride, dilation, padding, groups, channels_last=is_last(op))
    refuse_if_shifted(conv, x, kernel)
    return b.add(conv, x, kernel, bias)


def _pointwise(b: Context, op: Any, x: Value, kernel: Value, bias: Value | None) -> Value:
    ones = (1,) * (x.rank - 2)
    conv = ops.Conv(ones, ones, ((0, 0),) * len(ones), channels_last=is_last(op))
    return b.add(conv, x, _kernel(b, kernel), bias)


def _spread(b: Context, op: Any, x: Value, kernel: Value, bias: Value | None) -> Value:
    count, last = x.rank - 2, is_last(op)
    stride, dilation = per_axis(op.strides, count), per_axis(op.dilation_rate, count)
    axes = shapes.space_axes(last, x.rank)
    crop = []
    for axis, k, s, d in zip(axes, kernel.shape, stride, dilation, strict=False):
        # It is the gradient of a convolution from the output's size back to the input's.
        size = b.shapes[0][axis]
        before = geometry.same_padding(size, k, s, d)[0] if op.padding == "same" else 0
        crop.append((before, (x.shape[axis] - 1) * s + geometry.extent(k, d) - size - before))
    spread = ops.ConvTranspose(stride, dilation, tuple(crop), channels_last=last)
    return b.add(spread, x, _kernel(b, kernel), bias)


@reads_layer("Conv")
def _conv(b: Context, layer: Any, x: Value) -> Value:
    y = _convolve(b, layer, x, _kernel(b, b.weight(layer.kernel)), b.optional(layer.bias))
    return activate(b, layer.activation, y)


@reads_layer("DepthwiseConv")
def _depthwise(b: Context, layer: Any, x: Value) -> Value:
    kernel = _depthwise_kernel(b, b.weight(layer.kernel))
    return activate(b, layer.activation, _convolve(b, layer, x, kernel, b.optional(layer.bias)))


@reads_layer("SeparableConv")
def _separable(b: Context, layer: Any, x: Value) -> Value:
    with b.within("depthwise", "DepthwiseConv"):
        x = _convolve(b, layer, x, _depthwise_kernel(b, b.weight(layer.depthwise_kernel)), None)
    with b.within("pointwise", "Conv"):
        x = _pointwise(b, layer, x, b.weight(layer.pointwise_kernel), b.optional(layer.bias))
    return activate(b, layer.activation, x)


@reads_layer("ConvTranspose")
def _transposed(b: Context, layer: Any, x: Value) -> Value:
    y = _spread(b, layer, x, b.weight(layer.kernel), b.optional(layer.bias))
    return activate(b, layer.activation, y)


@reads_op("Conv")
def _conv_op(b: Context, op: Any, x: Value, kernel: Value) -> Value:
    return _convolve(b, op, x, _kernel(b, b.cast(kernel, x.dtype)), None)


@reads_op("DepthwiseConv")
def _depthwise_op(b: Context, op: Any, x: Value, kernel: Value) -> Value:
    return _convolve(b, op, x, _depthwise_kernel(b, kernel), None)


@reads_op("SeparableConv")
def _separable_op(b: Context, op: Any, x: Value, depthwise: Value, pointwise: Value) -> Value:
    return _pointwise(b, op, _depthwise_op(b, op, x, depthwise), pointwise, None)


@reads_op("ConvTranspose")
def _transposed_op(b: Context, op: Any, x: Value, kernel: Value) -> Value:
    return _spread(b, op, x, kernel, None)


def _pool(kind: Any, b: Context, op: Any, x: Value) -> Value:
    count = x.rank - 2
    kernel, stride = per_axis(op.pool_size, count), per_axis(op.strides or op.pool_size, count)
    padding: Any = "same" if op.padding == "same" else ((0, 0),) * count
    pool = ops.Pool(kind, kernel, stride, (1,) * count, padding, channels_last=is_last(op))
    refuse_if_shifted(pool, x)
    return b.add(pool, x)


def _adaptive_pool(kind: Any, b: Context, op: Any, x: Value) -> Value:
    size = per_axis(op.output_size, x.rank - 2)
    return b.add(ops.AdaptivePool(kind, size, channels_last=is_last(op)), x)


def _global_pool(kind: str, b: Context, layer: Any, x: Value) -> Value:
    axes = shapes.space_axes(is_last(layer), x.rank)
    return b.reduce("max" if kind == "max" else "mean", x, axes, layer.keepdims)


for _kind in ("Max", "Average"):
    for _prefix, _reader in {"": _pool, "Adaptive": _adaptive_pool}.items():
        reads_layer(f"{_prefix}{_kind}Pooling")(functools.partial(_reader, _kind.lower()))
        reads_op(f"{_prefix}{_kind}Pool")(functools.partial(_reader, _kind.lower()))
    reads_layer(f"Global{_kind}Pooling")(functools.partial(_global_pool, _kind.lower()))


def _method(op: Any) -> Any:
    name = getattr(op, "interpolation", "nearest")
    return _METHODS.get(name, name)


@reads_layer("UpSampling")
def _upsampling(b: Context, layer: Any, x: Value) -> Value:
    scale = tuple(map(float, per_axis(layer.size, x.rank - 2)))
    # At whole factors the two nearest rules agree.
    method: Any = "nearest" if _method(layer) == "nearest_exact" else _method(layer)
    return b.add(ops.Resize(method, scale=scale, channels_last=is_last(layer)), x)


@reads_layer("Resizing")
@reads_op("Resize")
def _resize(b: Context, op: Any, x: Value) -> Value:
    if x.rank != 4:
        raise Unsupported("is not supported on an image without a batch axis")
    axes = shapes.space_axes(is_last(op), 4)
    size = tuple(b.shapes[0][axis] for axis in axes)
    (height, width), (rows, columns) = (x.shape[axis] for axis in axes), size
    fitted = width * rows // columns, height * columns // rows
    if op.crop_to_aspect_ratio:
        x = _centre(b, x, axes, (max(min(height, fitted[0]), 1), max(min(width, fitted[1]), 1)))
    elif op.pad_to_aspect_ratio:
        margins = [max(whole - n, 0) // 2 for whole, n in zip(fitted, (height, width), strict=True)]
        x = _border(b, op, x, [(margin, margin) for margin in margins], op.fill_value)
    x = b.cast(x, x.dtype if x.is_float else "float32")
    antialias = bool(op.antialias) and _method(op) != "nearest_exact"
    return b.add(ops.Resize(_method(op), size, antialias=antialias, channels_last=is_last(op)), x)


def _border(b: Context, op: Any, x: Value, amounts: Any, value: float = 0) -> Value:
    """Pad the spatial axes. A negative amount crops."""
    widths = np.zeros((x.rank, 2), int)
    widths[list(shapes.space_axes(is_last(op), x.rank))] = amounts
    return indexing.pad(b, x, widths.tolist(), value=value)


@reads_layer("ZeroPadding Cropping")
def _pad_or_crop(b: Context, layer: Any, x: Value) -> Value:
    pads = hasattr(layer, "padding")
    return _border(b, layer, x, layer.padding if pads else -np.array(layer.cropping))


@reads_op("PadImages CropImages")
def _pad_or_crop_images(b: Context, op: Any, x: Value) -> Value:
    kind, sign = ("padding", 1) if hasattr(op, "top_padding") else ("cropping", -1)
    amounts = []
    sides = [("top", "bottom"), ("left", "right")]
    for axis, ends in zip(shapes.space_axes(is_last(op), x.rank), sides, strict=True):
        total = b.shapes[0][axis] - x.shape[axis]
        before, after = (getattr(op, f"{end}_{kind}") for end in ends)
        before = total - sign * after if before is None else sign * before
        amounts.append((before, total - before))
    return _border(b, op, x, amounts)


def _centre(b: Context, x: Value, axes: ops.Ints, sizes: ops.Ints) -> Value:
    for axis, size in zip(axes, sizes, strict=True):
        start = (x.shape[axis] - size) // 2
        x = b.slice(x, axis, start, start + size)
    return x


@reads_layer("CenterCrop")
def _centre_crop(b: Context, layer: Any, x: Value) -> Value:
    axes, sizes = shapes.space_axes(is_last(layer), 4), (layer.height, layer.width)
    if x.rank != 4 or any(x.shape[axis] < size for axis, size in zip(axes, sizes, strict=True)):
        raise Unsupported("is not supported on images smaller than the crop")
    return _centre(b, b.cast(x, layer.variable_dtype), axes, sizes)


@reads_op("DepthToSpace SpaceToDepth")
def _shuffle(b: Context, op: Any, x: Value) -> Value:
    inverse = type(op).__name__ == "SpaceToDepth"
    return b.add(ops.PixelShuffle(op.block_size, inverse, True, channels_last=is_last(op)), x)


@reads_op("ExtractPatches")
def _patches(b: Context, op: Any, x: Value) -> Value:
    if x.rank != 4 or not is_last(op):
        raise Unsupported("is supported on a batch of channels_last images only")
    size = per_axis(op.size, 2)
    options = list(
        zip(size, per_axis(op.strides or size, 2), per_axis(op.dilation_rate, 2), strict=True)
    )
    if op.padding == "same":
        pads = [geometry.same_padding(x.shape[1 + i], *options[i]) for i in (0, 1)]
        x = indexing.pad(b, x, [(0, 0), *pads, (0, 0)])
    for i in (1, 0):
        x = indexing.windows(b, x, 1 + i, *options[i])
    return b.reshape(b.swapaxes(x, 2, 3), b.shapes[0])


@reads_op("RGBToGrayscale")
def _grey(b: Context, op: Any, x: Value) -> Value:
    axis = x.rank - (1 if is_last(op) else 3)
    shares = b.along_axis(b.operand(np.array([0.2989, 0.5870, 0.1140], x.dtype)), axis, x.rank)
    return b.reduce("sum", b.apply("multiply", x, shares), axis, keepdims=True)
