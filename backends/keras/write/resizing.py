"""Resizing, adaptive pools and pixel shuffles. Feature maps arrive channels-last."""

from fractions import Fraction
from typing import Any

import numpy as np

from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, option
from convtwin.backends.codegen.writer import compact
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts import weights
from convtwin.layouts.graph import ops, sampling, shapes
from convtwin.layouts.graph.core import (
    Free,
    Unsupported,
    Value,
    constant,
    is_fixed,
)

_INTERPOLATIONS = {"nearest_exact": "nearest", "linear": "bilinear", "keras_cubic": "bicubic"}


def _resample(w: KerasWriter, op: ops.Resize | ops.AdaptivePool, x: Value) -> Expression:
    """By a table or a matrix for each axis, which takes fixed sizes."""
    y, letters = w.tensor(x), "n" + "dhw"[5 - x.rank :] + "c"
    for axis, table in sampling.tables(op, x, w.y):
        y = w.step(y)
        if table.dtype.kind == "f":
            matrix = w.tensor(constant(table, x.dtype))
            result = letters.replace(letters[axis], "o")
            y = Call("ops.einsum", f"{letters},{letters[axis]}o->{result}", y, matrix)
        else:
            y = w.take(y, constant(table), axis)
            y = Call("ops.max", w.step(y), axis=axis + 1) if table.ndim == 2 else y
    return y


@KerasWriter.writes(ops.AdaptivePool)
def _adaptive_pool(w: KerasWriter, op: ops.AdaptivePool, x: Value) -> Any:
    # Keras's own adaptive layers fail on sizes of 1, and in TFLite.
    if is_fixed(shapes.space(op, x)):
        return _resample(w, op, x)
    y = w.tensor(x)
    for axis, size in enumerate(op.size, start=1):
        y = Call("adaptive_pool_free", w.step(y), axis, Literal(size, "size"), op.kind)
    return y


def _resample_free(w: KerasWriter, op: ops.Resize, x: Value) -> Expression:
    if op.antialias:
        raise Unsupported(
            "has antialiasing to a size that follows the input. Leave dynamic=True out"
        )
    y = w.tensor(x)
    for axis, size in enumerate(shapes.space(op, w.y), start=1):
        scale = op.scale[axis - 1] if op.scale else None
        if scale is None or not isinstance(size, Free):
            ones = w.ones(size)
        else:
            ratio = Fraction(scale).limit_denominator(64)
            if ratio != scale:
                raise Unsupported(f"scales a free size by {scale}. Leave dynamic=True out")
            ones = Call("ones_along", w.tensor(x), axis, times=option(ratio.numerator, 1))
            every = ratio.denominator
            ones = w.step(
                Form("{}[..., {}::{}]", ones, every - 1, every) if every > 1 else ones, "ones"
            )
        rule = {"scale": option(scale, None), "align_corners": option(op.align_corners, False)}
        y = Call("resize_free", w.step(y), axis, ones, op.method, **rule)
    return y


@KerasWriter.writes(ops.Resize)
def _resize(w: KerasWriter, op: ops.Resize, x: Value) -> Any:
    count, sizes = x.rank - 2, shapes.space(op, w.y)
    whole = op.scale is not None and all(factor.is_integer() for factor in op.scale)
    factor = Literal(compact(map(int, op.scale or ())), "size")
    if whole and op.method.startswith("nearest"):
        return Call(w.layer(f"UpSampling{count}D", factor), w.tensor(x))
    name = _INTERPOLATIONS.get(
        "keras_cubic" if op.antialias and op.method == "cubic" else op.method
    )
    if name and count == 2 and not op.align_corners and x.is_float:
        if whole and name == "bilinear":
            return Call(w.layer("UpSampling2D", factor, interpolation=name), w.tensor(x))
        if is_fixed(sizes) and sampling.samples_by_size(op, x, w.y):
            options = {
                "interpolation": option(name, "bilinear"),
                "antialias": option(op.antialias, False),
            }
            return Call("ops.image.resize", w.tensor(x), Literal(sizes, "size"), **options)
    return (_resample if is_fixed((*sizes, *shapes.space(op, x))) else _resample_free)(w, op, x)


@KerasWriter.writes(ops.PixelShuffle)
def _pixel_shuffle(w: KerasWriter, op: ops.PixelShuffle, x: Value) -> Any:
    deep = (w.y if op.inverse else x).shape[-1]
    order = weights.pixel_shuffle_order(deep, op.factor)
    factor, y = Literal(op.factor, "factor"), w.tensor(x)

    def reordered(y: Expression, index: np.ndarray) -> Expression:
        if op.blocks_first or deep == op.factor**2:
            return y
        return w.take(w.step(y), constant(index), -1)

    if op.inverse:
        return reordered(Call("ops.space_to_depth", y, factor), np.argsort(order))
    return Call("ops.depth_to_space", w.step(reordered(y, order)), factor)
