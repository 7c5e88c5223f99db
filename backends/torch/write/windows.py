"""Convolutions, pools and resizing. Feature maps arrive channels-first."""

import math
from typing import Any

import numpy as np

from convtwin.backends.codegen.syntax import Call, Expression, Form, Group, Literal, option
from convtwin.backends.codegen.writer import compact, per_axis_option, subscript
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts import geometry, weights
from convtwin.layouts.geometry import Pairs
from convtwin.layouts.graph import ops, sampling, shapes
from convtwin.layouts.graph.core import Free, Value, constant, is_fixed
from convtwin.layouts.graph.indexing import WHOLE

_LINEAR = {1: "linear", 2: "bilinear", 3: "trilinear"}


def padded(x: Expression, pads: Pairs, **options: Any) -> Call:
    widths = tuple(amount for pair in reversed(pads) for amount in pair)
    return Call("F.pad", x, Literal(widths, "padding"), **options)


def _pad_for(w: TorchWriter, op: ops.Conv | ops.Pool, x: Expression, value: float = 0.0) -> Any:
    """The input, padded where the layer cannot do that itself, and the layer's own `padding`."""
    kernel, fill = shapes.kernel_size(op, w.node.inputs), option(value, 0.0)
    pads = shapes.fixed_same_padding(w.node) if op.padding == "same" else op.padding
    # A deep map can have one size in every trace and another beyond them.
    is_open = not all(is_fixed(port.value.shape[1:]) for port in w.graph.inputs)
    strided = any(k > 1 and s > 1 for k, s in zip(kernel, op.stride, strict=True))
    if pads is None or (op.padding == "same" and strided and is_open):
        extents = Literal(tuple(map(geometry.extent, kernel, op.dilation, strict=True)), "extents")
        return w.step(Call("pad_same", x, extents, Literal(op.stride, "strides"), value=fill)), 0
    limits = _own_padding_limits(w, op)
    if all(before == after <= most for (before, after), most in zip(pads, limits, strict=True)):
        return x, compact(before for before, _ in pads)
    return w.step(padded(x, pads, value=fill)), 0


def _own_padding_limits(w: TorchWriter, op: ops.Conv | ops.Pool) -> list[float]:
    x = w.node.inputs[0]
    if isinstance(op, ops.Conv):
        # One module serves every use of a shared layer, and `same` may pad each differently.
        uses = [node for node in w.graph.users[w.node.inputs[1]] if node.op == op]
        differs = op.padding == "same" and len(set(map(shapes.fixed_same_padding, uses))) > 1
        return [0 if differs else math.inf] * (x.rank - 2)
    # AvgPool3d wants a whole window before it pads.
    is_picky = op.kind == "average" and x.rank == 5
    sizes = zip(op.kernel, x.shape[2:], strict=True)
    return [0 if is_picky and (isinstance(n, Free) or n < k) else k // 2 for k, n in sizes]


@TorchWriter.writes(ops.Conv)
def _conv(w: TorchWriter, op: ops.Conv, x: Value, kernel: Value, bias: Any = None) -> Any:
    count = x.rank - 2
    y, padding = _pad_for(w, op, w.tensor(x))
    options: dict[str, Any] = {
        "stride": per_axis_option(op.stride, 1),
        "padding": option(padding, 0),
        "dilation": per_axis_option(op.dilation, 1),
        "groups": option(op.groups, 1),
    }
    return _convolution(w, f"Conv{count}d", y, kernel, bias, options)


def _convolution(
    w: TorchWriter, kind: str, x: Expression, kernel: Value, bias: Any, options: Any
) -> Any:
    if not w.holds_kernel(kernel):
        function = "F." + kind.replace("Transpose", "_transpose").lower()
        return Call(function, x, *map(w.tensor, filter(None, (kernel, bias))), **options)
    own, bias = w.own_bias(kernel, bias)
    sizes = w.node.inputs[0].shape[1], w.y.shape[1], compact(kernel.shape[2:])
    args = map(Literal, sizes, ("in_channels", "out_channels", "kernel_size"), strict=True)
    held = {"weight": kernel, "bias": own}
    module = w.module(kind, *args, weights=held, **options, bias=option(own is not None, True))
    return w.with_bias(Call(module, x), bias, kernel.rank - 2)


@TorchWriter.writes(ops.ConvTranspose)
def _conv_transpose(
    w: TorchWriter, op: ops.ConvTranspose, x: Value, kernel: Value, bias: Any = None
) -> Any:
    padding, extra, bounds = [], [], [WHOLE, WHOLE]
    for (before, after), stride in zip(op.crop, op.stride, strict=True):
        cut = before if 0 <= before - after < stride else max(min(before, after), 0)
        padding.append(cut)
        extra.append(max(cut - after, 0))
        bounds.append((before - cut or None, min(cut - after, 0) or None, 1))  # type: ignore[arg-type]
    options: dict[str, Any] = {
        "stride": per_axis_option(op.stride, 1),
        "padding": per_axis_option(padding, 0),
        "output_padding": per_axis_option(extra, 0),
        "dilation": per_axis_option(op.dilation, 1),
        "groups": option(op.groups, 1),
    }
    y = _convolution(w, f"ConvTranspose{x.rank - 2}d", w.tensor(x), kernel, bias, options)
    return y if set(bounds) == {WHOLE} else subscript(w.step(y), bounds)


@TorchWriter.writes(ops.Pool)
def _pool(w: TorchWriter, op: ops.Pool, x: Value) -> Any:
    count, size = x.rank - 2, compact(op.kernel)
    stride = None if op.stride == op.kernel else compact(op.stride)

    def window(padding: Any) -> dict[str, Any]:
        return {"stride": option(stride, None), "padding": option(padding, 0)}

    y, padding = _pad_for(w, op, w.tensor(x), -math.inf if op.kind == "max" else 0.0)
    if op.kind == "max":
        return Call(
            w.module(f"MaxPool{count}d", Literal(size, "kernel_size"), **window(padding)), y
        )
    counted = option(op.count_padding or not padding, True)
    pool = w.module(
        f"AvgPool{count}d",
        Literal(size, "kernel_size"),
        **window(padding),
        count_include_pad=counted,
    )
    if y is w.tensor(x) or op.count_padding:
        return Call(pool, y)
    # Divide by the share of each window that is not padding.
    mean = w.step(Call(pool, y))
    share, _ = _pad_for(w, op, w.step(Form("torch.ones_like({}[:1, :1])", w.tensor(x)), "share"))
    return Form("{} / {}", mean, Call(f"F.avg_pool{count}d", share, size, **window(0)))


@TorchWriter.writes(ops.AdaptivePool)
def _adaptive_pool(w: TorchWriter, op: ops.AdaptivePool, x: Value) -> Any:
    kind = f"Adaptive{'Max' if op.kind == 'max' else 'Avg'}Pool{x.rank - 2}d"
    return Call(w.module(kind, Literal(compact(op.size), "size")), w.tensor(x))


@TorchWriter.writes(ops.Resize)
def _resize(w: TorchWriter, op: ops.Resize, x: Value) -> Any:
    modes = {"nearest": "nearest", "nearest_exact": "nearest-exact", "linear": _LINEAR[x.rank - 2]}
    # Keras rounds its cubic's offsets to 1/1024, which changes nothing at these factors.
    doubles = op.method == "keras_cubic" and set(op.scale or [0]) <= {2, 4, 8}
    antialias = op.antialias or doubles
    modes |= {"keras_cubic": "bicubic"} if antialias else {}
    y = w.tensor(x)
    if op.method in modes:
        follows = not is_fixed(op.size or ())
        size = Group("()", map(w.size, op.size or ())) if follows else op.size
        target: Any = {"scale_factor": compact(op.scale)} if op.scale else {"size": size}
        mode = option(modes[op.method], "nearest")
        if antialias or follows:
            return Call("F.interpolate", y, **target, mode=mode, antialias=option(antialias, False))
        return Call(w.module("Upsample", **target, mode=mode), y)
    letters = "nc" + "dhw"[5 - x.rank :]
    for axis, matrix in sampling.tables(op, x, w.y):
        equation = f"{letters},{letters[axis]}o->{letters.replace(letters[axis], 'o')}"
        y = Call("torch.einsum", equation, w.step(y), w.tensor(constant(matrix, x.dtype)))
    return y


@TorchWriter.writes(ops.PixelShuffle)
def _pixel_shuffle(w: TorchWriter, op: ops.PixelShuffle, x: Value) -> Any:
    deep = (w.y if op.inverse else x).shape[1]
    order = weights.pixel_shuffle_order(deep, op.factor)
    module = w.module(
        "PixelUnshuffle" if op.inverse else "PixelShuffle", Literal(op.factor, "factor")
    )

    def reordered(y: Expression, index: np.ndarray) -> Expression:
        if not op.blocks_first or deep == op.factor**2:
            return y
        return Form("{}[:, {}]", w.step(y), w.tensor(constant(index)))

    if op.inverse:
        return reordered(Call(module, w.tensor(x)), order)
    return Call(module, w.step(reordered(w.tensor(x), np.argsort(order))))
