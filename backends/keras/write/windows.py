"""Convolutions, pools and resizing. Feature maps arrive channels-last."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, option
from convtwin.backends.codegen.writer import compact, per_axis_option, subscript
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts import geometry, weights
from convtwin.layouts.geometry import Pairs
from convtwin.layouts.graph import ops, sampling, shapes
from convtwin.layouts.graph.core import (
    Free,
    Unsupported,
    Value,
    Weight,
    constant,
    inverse,
    is_fixed,
)
from convtwin.layouts.graph.indexing import WHOLE
from convtwin.layouts.graph.simplify import is_non_negative

_INTERPOLATIONS = {"nearest_exact": "nearest", "linear": "bilinear", "keras_cubic": "bicubic"}


def zero_pad(w: KerasWriter, x: Expression, pads: Pairs, role: str | None = "pad") -> Call:
    symmetric = all(before == after for before, after in pads)
    amount = compact(before for before, _ in pads) if symmetric else pads
    amount = pads[0] if len(pads) == 1 and not symmetric else amount
    return Call(w.layer(f"ZeroPadding{len(pads)}D", Literal(amount, "padding"), role=role), x)


def _padding(w: KerasWriter, op: ops.Conv | ops.Pool, pads: Any) -> tuple[str, Pairs | None]:
    """Keras's `padding`, and what must be padded beforehand."""
    if pads != "same" and not any(map(any, pads)):
        return "valid", None
    # A shared layer has one `padding`, which must be exact at the size of each call.
    calls = w.graph.users[w.node.inputs[1]] if isinstance(op, ops.Conv) else [w.node]
    exact = all(pads == shapes.fixed_same_padding(call) for call in calls if call.op == op)
    return ("same", None) if pads == "same" or exact else ("valid", pads)


def _to_keras_kernel(kernel: Any, depthwise_over: int = 0) -> Weight:
    order = inverse(weights.kernel_order_to_torch(kernel.rank))
    moved: Weight = kernel.transposed(order)
    return moved.reshaped((*kernel.shape[2:], depthwise_over, -1)) if depthwise_over else moved


def _computed_kernel(w: KerasWriter, kernel: Value) -> Expression:
    if isinstance(kernel, Weight) and w.graph.use_count(kernel) == 1:
        return w.tensor(_to_keras_kernel(kernel))
    order = inverse(weights.kernel_order_to_torch(kernel.rank))
    return w.step(Call("ops.transpose", w.tensor(kernel), order), "kernel")


def with_bias(w: KerasWriter, y: Expression, bias: Value | None) -> Expression:
    return y if bias is None else Form("{} + {}", w.step(y), w.tensor(bias))


@KerasWriter.writes(ops.Conv)
def _conv(w: KerasWriter, op: ops.Conv, x: Value, kernel: Value, bias: Value | None = None) -> Any:
    count, filters = x.rank - 2, kernel.shape[0]
    # Keras refuses a stride with a dilation: convolve densely, then keep every few cells.
    dense = max(op.stride) > 1 and max(op.dilation) > 1
    padding, pads = _padding(w, op, op.padding)
    if dense and padding == "same":
        padding, pads = "valid", shapes.resolved_padding(w.node)
    y = w.step(zero_pad(w, w.tensor(x), pads)) if pads else w.tensor(x)
    options: dict[str, Any] = {
        "strides": per_axis_option((1,) if dense else op.stride, 1),
        "padding": option(padding, "valid"),
        "dilation_rate": per_axis_option(op.dilation, 1),
    }
    # TensorFlow's depthwise kernels are 1-D or 2-D, and need equal strides.
    depthwise = op.groups == x.shape[-1] > 1 and count < 3 and (dense or len(set(op.stride)) == 1)
    if not w.holds([kernel]):
        moved = _computed_kernel(w, kernel)
        if depthwise:
            shape = Literal((*kernel.shape[2:], op.groups, filters // op.groups), "shape")
            moved = w.step(Call("ops.reshape", moved, shape))
            y = Call("ops.depthwise_conv", y, moved, **options)
        elif op.groups > 1:
            y = Call("grouped_conv", y, moved, groups=op.groups, **options)
        else:
            y = Call("ops.conv", y, moved, **options)
    else:
        own, bias = w.own_bias(kernel, bias)
        size = Literal(compact(kernel.shape[2:]), "kernel_size")
        held = {"kernel": _to_keras_kernel(kernel, op.groups if depthwise else 0), "bias": own}
        if depthwise:
            kind, args = f"DepthwiseConv{count}D", [size]
            options["depth_multiplier"] = option(filters // op.groups, 1)
        else:
            kind, args = f"Conv{count}D", [Literal(filters, "filters"), size]
            options["groups"] = option(op.groups, 1)
        options["use_bias"] = option(own is not None, True)
        y = Call(w.layer(kind, *args, weights=held, **options), y)
    if dense:
        y = subscript(w.step(y), [WHOLE, *((None, None, step) for step in op.stride), WHOLE])
    return with_bias(w, y, bias)


@KerasWriter.writes(ops.ConvTranspose)
def _conv_transpose(
    w: KerasWriter, op: ops.ConvTranspose, x: Value, kernel: Any, bias: Any = None
) -> Any:
    count, size = x.rank - 2, kernel.shape[2:]
    extents = tuple(map(geometry.extent, size, op.dilation))
    windows = list(zip(extents, op.stride, strict=True))
    options: dict[str, Any] = {"strides": per_axis_option(op.stride, 1)}
    crop, zeros = op.crop, tuple((0, max(-after, 0)) for _, after in op.crop)
    if crop == tuple(geometry.transposed_crop(k, s, "same") for k, s in windows):
        options["padding"] = option("valid" if extents == op.stride else "same", "valid")
        crop = zeros = ((0, 0),) * count
    elif all(extra < s for (_, extra), s in zip(zeros, op.stride, strict=True)):
        if any(map(any, zeros)) or any(k < s for k, s in windows):
            options["output_padding"] = compact(extra for _, extra in zeros)
        zeros = ((0, 0),) * count
    elif any(k < s for k, s in windows):
        options["output_padding"] = 0
    stock = max(op.dilation) == 1 and w.holds([kernel])
    own, bias = w.own_bias(kernel, bias) if stock and not any(map(any, zeros)) else (None, bias)
    moved = None if stock else _computed_kernel(w, kernel)
    if moved and max(op.dilation) > 1:
        moved = w.step(Call("spread_kernel", moved, Literal(op.dilation, "dilation")))

    inputs, filters = x.shape[-1] // op.groups, kernel.shape[1]
    parts: list[Expression] = []
    for group in range(op.groups):  # Keras has no groups here
        rows = (group * inputs, (group + 1) * inputs, 1) if op.groups > 1 else WHOLE
        last = [*[WHOLE] * (x.rank - 1), rows]
        part = subscript(w.tensor(x), last) if op.groups > 1 else w.tensor(x)
        if moved:
            piece = subscript(moved, last) if op.groups > 1 else moved
            parts.append(Call("ops.conv_transpose", part, piece, **options))
            continue
        held = {
            "kernel": _to_keras_kernel(kernel.rows(group * inputs, (group + 1) * inputs)),
            "bias": own and own.rows(group * filters, (group + 1) * filters),
        }
        args = Literal(filters, "filters"), Literal(compact(size), "kernel_size")
        biased = option(own is not None, True)
        layer = w.layer(
            f"Conv{count}DTranspose",
            *args,
            weights=held,
            key=(kernel, group),
            **options,
            use_bias=biased,
        )
        parts.append(Call(layer, part))
    y = w.concatenate([w.step(part, "group") for part in parts], -1) if parts[1:] else parts[0]
    if any(map(any, zeros)):
        y = zero_pad(w, w.step(y), zeros)
    if any(map(any, cut := tuple((before, max(after, 0)) for before, after in crop))):
        amount = Literal(cut if count > 1 else cut[0], "cropping")
        y = Call(w.layer(f"Cropping{count}D", amount, role="crop"), w.step(y))
    return with_bias(w, y, bias)


def _constant_pad(x: Expression, pads: Pairs, value: float) -> Call:
    widths = Literal(((0, 0), *pads, (0, 0)), "padding")
    return Call("ops.pad", x, widths, **({"constant_values": value} if value else {}))


def _pooling(w: KerasWriter, op: ops.Pool, x: Expression, padding: str, role: Any = None) -> Call:
    kind = f"{op.kind.title()}Pooling{len(op.kernel)}D"
    strides = option(None if op.stride == op.kernel else compact(op.stride), None)
    size = Literal(compact(op.kernel), "pool_size")
    options: dict[str, Any] = {"strides": strides, "padding": option(padding, "valid")}
    if len(op.kernel) < 3 or w.y.dtype != "float16":
        return Call(w.layer(kind, size, **options, role=role), x)
    # TensorFlow has no such kernel for the CPU.
    layer = w.layer(kind, size, **options, role=role, dtype="float32")
    return Call("ops.cast", w.step(Call(layer, x)), w.y.dtype)


@KerasWriter.writes(ops.Pool)
def _pool(w: KerasWriter, op: ops.Pool, x: Value) -> Any:
    y, extra = w.tensor(x), shapes.ceil_extra(w.node)
    total = op.padding if op.padding == "same" else _added(op.padding, extra)
    padding, pads = _padding(w, op, total)
    if padding == "same" and (op.count_padding or max(op.dilation) > 1):
        padding, pads = "valid", _added(shapes.resolved_padding(w.node), extra)
    if pads and op.kind == "max" and not is_non_negative(x, w.graph.producer.get):
        lowest = -65504.0 if x.dtype == "float16" else -3e38  # JSON has no infinity
        y = w.step(_constant_pad(y, pads, lowest))
    elif pads:
        y = w.step(zero_pad(w, y, pads))
    if max(op.dilation) > 1:
        return Call("dilated_max_pool", y, size=op.kernel, strides=op.stride, dilation=op.dilation)
    pooled = _pooling(w, op, y, padding)
    if op.kind == "max" or not pads or (op.count_padding and not any(extra)):
        return pooled
    # Divide by the share of each window that counts.
    mean = w.step(pooled)
    share = w.step(Call("ops.ones_like", Form("{}[..., :1]", w.tensor(x))), "share")
    if op.count_padding:
        share = w.step(_constant_pad(share, shapes.resolved_padding(w.node), 1.0))
        pads = tuple((0, cells) for cells in extra)
    share = w.step(_pooling(w, op, w.step(_constant_pad(share, pads, 0)), "valid", "share"))
    return Form("{} / {}", mean, share)


def _added(pads: Pairs, extra: Sequence[int]) -> Pairs:
    return tuple((before, after + e) for (before, after), e in zip(pads, extra, strict=True))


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
