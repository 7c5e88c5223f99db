"""Dense layers, norms, dropout and preprocessing."""

import math
import re
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras.arrays import to_numpy
from convtwin.backends.keras.read.activations import activate
from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op, stock_name
from convtwin.backends.keras.read.windows import is_last
from convtwin.layouts import weights
from convtwin.layouts.graph import algebra, ops, shapes
from convtwin.layouts.graph.builder import axes_of
from convtwin.layouts.graph.core import Unsupported, Value, constant


def linear(b: Context, layer: Any, x: Value, input_axes: int = 1) -> Value:
    """A kernel whose first `input_axes` axes meet the last axis of `x`."""
    kernel, bias = b.weight(layer.kernel), b.optional(layer.bias)
    matrix = b.reshape(kernel, (math.prod(kernel.shape[:input_axes]), -1))
    return b.add(ops.Linear(), x, b.transpose(matrix, (1, 0)), bias and b.reshape(bias, (-1,)))


@reads_layer("Dense")
def _dense(b: Context, layer: Any, x: Value) -> Value:
    return activate(b, layer.activation, linear(b, layer, b.cast(x, layer.variable_dtype)))


@reads_layer("EinsumDense")
def _einsum_dense(b: Context, layer: Any, x: Value) -> Value:
    y = algebra.einsum(b, layer.equation, b.cast(x, layer.variable_dtype), b.weight(layer.kernel))
    y = y if layer.bias is None else b.apply("add", y, b.weight(layer.bias))
    return activate(b, layer.activation, y)


@reads_layer("Embedding")
def _embedding(b: Context, layer: Any, x: Value) -> Value:
    return b.take(b.weight(layer.embeddings), b.cast(x, "int64") if x.is_float else x, 0)


@reads_layer("BatchNormalization")
def _batch_norm(b: Context, layer: Any, x: Value) -> Value:
    op = ops.BatchNorm(
        layer.axis % x.rank,
        layer.epsilon,
        weights.swap_momentum(layer.momentum),
        layer.scale,
        layer.center,
        forced=bool(b.training and layer.trainable),
        frozen=b.training is False or not layer.trainable,
    )
    held = (layer.gamma, layer.beta, layer.moving_mean, layer.moving_variance)
    return b.add(op, x, *map(b.optional, held))


@reads_op("BatchNorm")
def _batch_norm_op(
    b: Context,
    op: Any,
    x: Value,
    mean: Value,
    variance: Value,
    offset: Any = None,
    scale: Any = None,
) -> Value:
    def spread(vector: Value) -> Value:
        return b.along_axis(vector, op.axis % x.rank, x.rank)

    factor = b.apply("rsqrt", b.apply("add", spread(variance), op.epsilon))
    factor = factor if scale is None else b.apply("multiply", factor, spread(scale))
    y = b.apply("multiply", b.apply("subtract", x, spread(mean)), factor)
    return y if offset is None else b.apply("add", y, spread(offset))


def _layer_norm(b: Context, op: Any, x: Value, gamma: Any, beta: Any, rms: bool) -> Value:
    axes = tuple(sorted(axes_of(x, op.axis)))
    epsilon = keras.config.epsilon() if op.epsilon is None else op.epsilon
    if getattr(op, "rms_scaling", False):  # by the variance, though the mean stays in
        variance = b.reduce("var", x, axes, keepdims=True)
        y = b.apply("multiply", x, b.apply("rsqrt", b.apply("add", variance, epsilon)))
        spread = [size if axis in axes else 1 for axis, size in enumerate(x.shape)]
        return b.apply("multiply", y, b.reshape(gamma, spread)) if gamma else y
    return b.add(ops.LayerNorm(axes, epsilon, bool(gamma), bool(beta), rms), x, gamma, beta)


@reads_layer("LayerNormalization")
def _layer_norm_layer(b: Context, layer: Any, x: Value) -> Value:
    return _layer_norm(b, layer, x, b.optional(layer.gamma), b.optional(layer.beta), False)


@reads_layer("RMSNormalization")
def _rms_norm_layer(b: Context, layer: Any, x: Value) -> Value:
    return _layer_norm(b, layer, x, b.weight(layer.scale), None, True)


@reads_op("LayerNorm")
def _layer_norm_op(b: Context, op: Any, x: Value, gamma: Any = None, beta: Any = None) -> Value:
    return _layer_norm(b, op, x, gamma, beta, False)


@reads_op("RMSNorm")
def _rms_norm_op(b: Context, op: Any, x: Value, scale: Any = None) -> Value:
    return _layer_norm(b, op, x, scale, None, True)


@reads_layer("GroupNormalization")
def _group_norm(b: Context, layer: Any, x: Value) -> Value:
    op = ops.GroupNorm(layer.groups, layer.epsilon, layer.scale, layer.center)
    y = b.add(op, b.moveaxis(x, layer.axis, 1), b.optional(layer.gamma), b.optional(layer.beta))
    return b.moveaxis(y, 1, layer.axis)


@reads_op("Normalize")
def _normalize(b: Context, op: Any, x: Value) -> Value:
    epsilon = getattr(op, "epsilon", None) or keras.config.epsilon()
    return algebra.unit_length(b, x, op.order, op.axis, epsilon)


@reads_layer("Dropout SpatialDropout AlphaDropout GaussianDropout GaussianNoise StochasticDepth")
def _dropout(b: Context, layer: Any, x: Value) -> Value:
    name = stock_name(layer)
    if b.training is False:
        return x
    shared = tuple(i for i, n in enumerate(getattr(layer, "noise_shape", None) or ()) if n == 1)
    if name == "StochasticDepth":
        shared = tuple(range(1, x.rank))
    elif name == "SpatialDropout":
        shared = shapes.space_axes(is_last(layer), x.rank)
    rate = next(
        getattr(layer, a) for a in ("rate", "stddev", "drop_path_rate") if hasattr(layer, a)
    )
    kinds = {"AlphaDropout": "alpha", "GaussianDropout": "gaussian", "GaussianNoise": "noise"}
    kind = kinds.get(name, "plain")
    return algebra.dropout(b, x, rate, kind=kind, shared=shared, forced=bool(b.training))


@reads_layer("Rescaling")
def _rescaling(b: Context, layer: Any, x: Value) -> Value:
    x = b.cast(x, layer.variable_dtype)
    for function, given, neutral in (("multiply", layer.scale, 1), ("add", layer.offset, 0)):
        array = np.array(b.number(given), x.dtype)
        if array.ndim == 1 and function == "multiply" and not _images_are_last():
            array = array.reshape(-1, 1, 1)
        x = x if np.all(array == neutral) else b.apply(function, x, constant(array))
    return x


def _images_are_last() -> bool:
    return bool(keras.config.image_data_format() == "channels_last")


@reads_layer("Normalization")
def _normalization(b: Context, layer: Any, x: Value) -> Value:
    x, mean = b.cast(x, layer.variable_dtype), b.operand(layer.mean)
    variance = to_numpy(layer.variance)
    deviation = constant(np.maximum(np.sqrt(variance), keras.config.epsilon()), x.dtype)
    if layer.invert:
        return b.apply("add", b.apply("multiply", x, deviation), mean)
    return b.apply("divide", b.apply("subtract", x, mean), deviation)


_AUGMENTATIONS = [
    name
    for name in dir(keras.layers)
    if re.match("Rand|Mosaic|AugMix|CutMix|MixUp|Solarization", name)
]


@reads_layer(" ".join([*_AUGMENTATIONS, "RandomHeight", "RandomWidth"]))  # the last from Keras 2
def _augmentation(b: Context, layer: Any, x: Any) -> Value:
    if b.training or not isinstance(x, Value):
        raise Unsupported("is supported on images alone, and not with training=True")
    b.notes.append(f"{type(layer).__name__} acts only in training, and is left out.")
    return b.cast(x, layer.variable_dtype)


@reads_layer("Identity ActivityRegularization")
def _identity(b: Context, layer: Any, x: Any) -> Any:
    return x
