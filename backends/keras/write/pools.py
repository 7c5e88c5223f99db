"""Pools. Feature maps arrive channels-last."""

from collections.abc import Sequence
from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, option
from convtwin.backends.codegen.writer import compact
from convtwin.backends.keras.write.padding import keras_padding, zero_pad
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts.geometry import Pairs
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import (
    Value,
)
from convtwin.layouts.graph.simplify import is_non_negative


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
    padding, pads = keras_padding(w, op, total)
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
