"""Layers and operations that move, pick, copy or convert cells without changing them."""

from typing import Any

import keras
import numpy as np

from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op
from convtwin.backends.keras.read.windows import is_last
from convtwin.layouts.graph import indexing
from convtwin.layouts.graph.core import Unsupported, Value, Weight, constant


@reads_layer("Reshape")
@reads_op("Reshape ExpandDims Squeeze Ravel")
def _reshape(b: Context, op: Any, x: Value) -> Value:
    return b.reshape(x, b.shapes[0])


@reads_layer("Flatten")
def _flatten(b: Context, layer: Any, x: Value) -> Value:
    return b.reshape(x if is_last(layer) or x.rank < 2 else b.moveaxis(x, 1, -1), b.shapes[0])


@reads_layer("Permute")
def _permute(b: Context, layer: Any, x: Value) -> Value:
    return b.transpose(x, (0, *layer.dims))


@reads_op("Transpose")
def _transpose(b: Context, op: Any, x: Value) -> Value:
    return b.transpose(x, op.axes or reversed(range(x.rank)))


@reads_op("Moveaxis")
def _moveaxis(b: Context, op: Any, x: Value) -> Value:
    return b.moveaxis(x, op.source, op.destination)


@reads_op("Swapaxes")
def _swapaxes(b: Context, op: Any, x: Value) -> Value:
    return b.swapaxes(x, op.axis1, op.axis2)


@reads_layer("Concatenate")
@reads_op("Concatenate")
def _concatenate(b: Context, op: Any, xs: list[Value]) -> Value:
    return b.concat(xs, op.axis)


@reads_op("Stack")
def _stack(b: Context, op: Any, xs: list[Value]) -> Value:
    return b.stack(xs, op.axis)


@reads_op("Split ArraySplit")
def _split(b: Context, op: Any, x: Value) -> list[Value]:
    return indexing.split(b, x, [shape[op.axis] for shape in b.shapes], op.axis)


@reads_op("Unstack")
def _unstack(b: Context, op: Any, x: Value) -> list[Value]:
    return indexing.unstack(b, x, op.axis)


@reads_op("GetItem")
def _getitem(b: Context, op: Any, x: Value, key: Any) -> Value:
    return indexing.index(b, x, tuple(key) if isinstance(key, list) else key)


@reads_op("Slice")
def _slice(b: Context, op: Any, x: Value, start_indices: Any) -> Value:
    spans = zip(b.number(start_indices), op.shape, strict=True)
    return indexing.index(
        b, x, tuple(slice(i, None if n in (-1, None) else i + n) for i, n in spans)
    )


@reads_op("Take")
def _take(b: Context, op: Any, x: Value, indices: Any) -> Value:
    x = b.reshape(x, (-1,)) if op.axis is None else x
    indices = indices if isinstance(indices, Value) else constant(np.array(indices))
    axis = op.axis or 0
    if isinstance(indices, Weight) and indices.is_constant and indices.shape == (1,):
        cell = int(indices.read()[0])  # As a slice, it may count from the end of a free axis.
        return b.slice(x, axis, cell, cell + 1 or None)
    return b.take(x, indices, axis)


@reads_op("Flip")
def _flip(b: Context, op: Any, x: Value) -> Value:
    return indexing.flip(b, x, op.axis)


@reads_op("Roll")
def _roll(b: Context, op: Any, x: Value) -> Value:
    return indexing.roll(b, x, op.shift, op.axis)


@reads_op("Tile")
def _tile(b: Context, op: Any, x: Value) -> Value:
    return indexing.tile(b, x, np.atleast_1d(b.number(op.repeats)).tolist())


@reads_op("Repeat")
def _repeat(b: Context, op: Any, x: Value) -> Value:
    x = b.reshape(x, (-1,)) if op.axis is None else x
    return indexing.repeat(b, x, b.number(op.repeats), op.axis or 0)


@reads_layer("RepeatVector")
def _repeat_vector(b: Context, layer: Any, x: Value) -> Value:
    return b.expand(b.unsqueeze(x, 1), b.shapes[0])


@reads_op("BroadcastTo")
def _broadcast(b: Context, op: Any, x: Value) -> Value:
    return b.expand(x, b.shapes[0])


@reads_op("ZerosLike OnesLike FullLike")
def _filled(b: Context, op: Any, x: Value, fill_value: Any = None) -> Value:
    fill = int(type(op).__name__ == "OnesLike") if fill_value is None else b.number(fill_value)
    return constant(np.full(x.shape, fill, op.dtype or x.dtype))


@reads_op("Cast ConvertToTensor Array")
def _cast(b: Context, op: Any, x: Value) -> Value:
    return b.cast(x, keras.backend.standardize_dtype(op.dtype or x.dtype))


@reads_op("Pad")
def _pad(b: Context, op: Any, x: Value, constant_values: Any = 0) -> Value:
    value = b.number(constant_values)
    if isinstance(value, list):
        raise Unsupported("is not supported with several constant values")
    widths = np.broadcast_to(op.pad_width, (x.rank, 2)).tolist()
    return indexing.pad(b, x, widths, op.mode.lower(), value)  # TensorFlow takes "REFLECT" too
