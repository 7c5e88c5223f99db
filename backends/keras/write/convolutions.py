"""Convolutions. Feature maps arrive channels-last."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Literal, option
from convtwin.backends.codegen.writer import compact, per_axis_option, subscript
from convtwin.backends.keras.write.padding import keras_padding, zero_pad
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts import geometry, weights
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import (
    Value,
    Weight,
    inverse,
)
from convtwin.layouts.graph.indexing import WHOLE


def _to_keras_kernel(kernel: Any, depthwise_over: int = 0) -> Weight:
    order = inverse(weights.kernel_order_to_torch(kernel.rank))
    moved: Weight = kernel.transposed(order)
    return moved.reshaped((*kernel.shape[2:], depthwise_over, -1)) if depthwise_over else moved


def _computed_kernel(w: KerasWriter, kernel: Value) -> Expression:
    if isinstance(kernel, Weight) and w.graph.use_count(kernel) == 1:
        return w.tensor(_to_keras_kernel(kernel))
    order = inverse(weights.kernel_order_to_torch(kernel.rank))
    return w.step(Call("ops.transpose", w.tensor(kernel), order), "kernel")


@KerasWriter.writes(ops.Conv)
def _conv(w: KerasWriter, op: ops.Conv, x: Value, kernel: Value, bias: Value | None = None) -> Any:
    count, filters = x.rank - 2, kernel.shape[0]
    # Keras refuses a stride with a dilation: convolve densely, then keep every few cells.
    dense = max(op.stride) > 1 and max(op.dilation) > 1
    padding, pads = keras_padding(w, op, op.padding)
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
    if not w.holds_kernel(kernel):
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
    return w.with_bias(y, bias)


@KerasWriter.writes(ops.ConvTranspose)
def _conv_transpose(
    w: KerasWriter, op: ops.ConvTranspose, x: Value, kernel: Any, bias: Any = None
) -> Any:
    count, size = x.rank - 2, kernel.shape[2:]
    extents = tuple(map(geometry.extent, size, op.dilation, strict=True))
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
    stock = max(op.dilation) == 1 and w.holds_kernel(kernel)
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
    return w.with_bias(y, bias)
