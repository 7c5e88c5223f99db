"""Operations that move, pick or copy cells without changing them."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Form, Group, Literal, option
from convtwin.backends.codegen.writer import compact, subscript, unit_axes
from convtwin.backends.keras.write.padding import zero_pad
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Free, Value, Weight


@KerasWriter.writes(ops.Reshape)
def _reshape(w: KerasWriter, op: ops.Reshape, x: Value) -> Any:
    y, after = w.tensor(x), w.y.shape
    if w.is_batched and len(after) == 2 and x.rank > 2:
        return w.reshape(y, x.shape, after, layer=True)
    if (axes := unit_axes(x.shape, after)) is not None:
        return Call("ops.squeeze", y, axis=compact(axes))
    if (axes := unit_axes(after, x.shape)) is not None:
        return Call("ops.expand_dims", y, axis=compact(axes))
    core = [size for size in x.shape if size != 1]
    if core == [size for size in after if size != 1] and sum(isinstance(n, Free) for n in core) > 2:
        y = w.step(Call("ops.squeeze", y, axis=compact(unit_axes(x.shape, core) or ())))
        return Call("ops.expand_dims", y, axis=compact(unit_axes(after, core) or ()))
    return w.reshape(y, x.shape, after, layer=w.is_batched)


@KerasWriter.writes(ops.Transpose)
def _transpose(w: KerasWriter, op: ops.Transpose, x: Value) -> Any:
    if w.is_batched and op.order[0] == 0:
        return Call(w.layer("Permute", Literal(op.order[1:], "order")), w.tensor(x))
    return Call("ops.transpose", w.tensor(x), Literal(op.order, "order"))


@KerasWriter.writes(ops.Expand)
def _expand(w: KerasWriter, op: ops.Expand, x: Value) -> Any:
    if isinstance(x, Weight) and (x.shape, x.dtype) == ((1,), "int64") and x.read() == 1:
        return w.ones(w.y.shape[0])
    y: Expression = w.tensor(x)
    counts = []
    for axis, (before, after) in enumerate(zip(x.shape, w.y.shape, strict=True)):
        count = 1 if before == after else after
        if isinstance(count, Free):
            y = Call("ops.take", w.step(y), Form("0 * {}", w.ones(count)), axis=axis)
        counts.append(1 if isinstance(count, Free) else count)
    return Call("ops.tile", w.step(y), Literal(tuple(counts), "repeats")) if max(counts) > 1 else y


@KerasWriter.writes(ops.Concat)
def _concat(w: KerasWriter, op: ops.Concat, *parts: Value) -> Any:
    axis = -1 if op.axis == w.y.rank - 1 else op.axis
    tensors = [w.tensor(part) for part in parts]
    if w.is_batched and op.axis:
        return Call(w.layer("Concatenate", axis=option(axis, -1)), Group("[]", tensors))
    return w.concatenate(tensors, axis)


@KerasWriter.writes(ops.Slice)
def _slice(w: KerasWriter, op: ops.Slice, x: Value) -> Any:
    y: Expression = w.tensor(x)
    bounds = list(op.bounds)
    for axis, (start, stop, step) in enumerate(op.bounds):
        cell = start or 0
        if (stop, step) == (cell + 1 or None, 1) and isinstance(x.shape[axis], Free):
            # Keras cannot tell the length of a slice of a free axis, and a Dense may need it.
            y = Call("ops.take", w.step(y), Call("np.array", Literal([cell], "index")), axis=axis)
            bounds[axis] = (None, None, 1)
    if bounds != list(op.bounds) and set(bounds) == {(None, None, 1)}:
        return y
    cut = subscript(w.step(y), bounds)
    # A symbolic tensor takes a slice only within a tuple.
    return cut if "," in cut.template else Form(cut.template[:-1] + ", ...]", *cut.parts)


@KerasWriter.writes(ops.Take)
def _take(w: KerasWriter, op: ops.Take, x: Any, indices: Value) -> Any:
    is_table = op.axis == 0 and x.rank == 2 and x.is_float and indices.rank and indices.live
    if is_table and w.owns([x], lambda node: (node.op, node.inputs[0], node.inputs[-1].live)):
        sizes = Literal(x.shape[0], "input_dim"), Literal(x.shape[1], "output_dim")
        return Call(
            w.layer("Embedding", *sizes, weights={"embeddings": x}, key=x), w.tensor(indices)
        )
    return w.take(w.tensor(x), indices, op.axis)


@KerasWriter.writes(ops.Roll)
def _roll(w: KerasWriter, op: ops.Roll, x: Value) -> Any:
    return Call("ops.roll", w.tensor(x), Literal(op.shifts, "shift"), axis=op.axes)


@KerasWriter.writes(ops.Pad)
def _pad(w: KerasWriter, op: ops.Pad, x: Value) -> Any:
    y: Expression = w.tensor(x)
    widths = Literal(op.widths, "padding")
    if op.mode in ("edge", "wrap"):
        for axis, pair in enumerate(op.widths):
            y = Call("pad_from_input", w.step(y), axis, *pair, op.mode) if any(pair) else y
        return y
    if op.mode != "constant":
        return Call("ops.pad", y, widths, mode=op.mode)
    if op.value:
        return Call("ops.pad", y, widths, constant_values=op.value)
    if w.is_batched and 2 < x.rank < 6 and not any(op.widths[0] + op.widths[-1]):
        return zero_pad(w, y, op.widths[1:-1], role=None)
    return Call("ops.pad", y, widths)
