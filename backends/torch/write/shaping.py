"""Operations that move, pick or copy cells without changing them."""

from typing import Any

from convtwin.backends.codegen.syntax import Call, Expression, Form, Group, Literal, option
from convtwin.backends.codegen.writer import compact, subscript, unit_axes
from convtwin.backends.torch.write.windows import padded
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Free, Value
from convtwin.layouts.graph.indexing import WHOLE


def _method(x: Expression, name: str, *args: Any) -> Call:
    return Call(Form("{}." + name, x), *args)


@TorchWriter.writes(ops.Reshape)
def _reshape(w: TorchWriter, op: ops.Reshape, x: Value) -> Any:
    y, after = w.tensor(x), w.y.shape
    if 0 < len(after) < x.rank and x.shape[: len(after) - 1] == after[:-1]:
        return _method(y, "flatten", len(after) - 1)
    if (axes := unit_axes(x.shape, after)) is not None:
        return _method(y, "squeeze", compact(axes))
    if (axes := unit_axes(after, x.shape)) is not None and len(axes) == 1:
        return _method(y, "unsqueeze", axes[0])
    free = [axis for axis, size in enumerate(after) if isinstance(size, Free)]
    inferred = next(
        (axis for axis in free if after[axis] not in x.shape), free[0] if free else None
    )
    return _method(y, "reshape", *(-1 if i == inferred else w.size(n) for i, n in enumerate(after)))


@TorchWriter.writes(ops.Transpose)
def _transpose(w: TorchWriter, op: ops.Transpose, x: Value) -> Any:
    return _method(w.tensor(x), "permute", *op.order)


@TorchWriter.writes(ops.Expand)
def _expand(w: TorchWriter, op: ops.Expand, x: Value) -> Any:
    sizes = zip(x.shape, w.y.shape, strict=True)
    # As one tuple, which `torch.fx` can trace on a buffer too.
    shape = Group("()", (-1 if n == m else w.size(m) for n, m in sizes))
    return _method(w.tensor(x), "expand", shape)


@TorchWriter.writes(ops.Concat)
def _concat(w: TorchWriter, op: ops.Concat, *parts: Value) -> Any:
    return Call("torch.cat", Group("[]", map(w.tensor, parts)), dim=op.axis)


@TorchWriter.writes(ops.Slice)
def _slice(w: TorchWriter, op: ops.Slice, x: Value) -> Any:
    y, bounds = w.tensor(x), list(op.bounds)
    backward = [axis for axis, (*_, step) in enumerate(bounds) if step < 0]
    for axis in backward:  # PyTorch has no negative steps
        start, stop = (end if end is None else -end - 1 for end in bounds[axis][:2])
        bounds[axis] = (start, stop, -bounds[axis][2])
    y = _method(y, "flip", *backward) if backward else y
    return y if set(bounds) == {WHOLE} else subscript(y, bounds)


@TorchWriter.writes(ops.Take)
def _take(w: TorchWriter, op: ops.Take, x: Value, indices: Value) -> Any:
    given = w.tensor(indices)
    given = given if indices.dtype in ("int32", "int64") else _method(given, "long")
    if op.axis == 0 and x.rank == 2 and x.is_float and w.owns([x], lambda node: node.op):
        sizes = Literal(x.shape[0], "rows"), Literal(x.shape[1], "features")
        return Call(w.module("Embedding", *sizes, weights={"weight": x}), given)
    return Form("{}[" + ":, " * op.axis + "{}]", w.tensor(x), given)


@TorchWriter.writes(ops.Roll)
def _roll(w: TorchWriter, op: ops.Roll, x: Value) -> Any:
    return Call("torch.roll", w.tensor(x), Literal(op.shifts, "shifts"), dims=op.axes)


@TorchWriter.writes(ops.Pad)
def _pad(w: TorchWriter, op: ops.Pad, x: Value) -> Any:
    y = w.tensor(x)
    first = next(axis for axis, pair in enumerate(op.widths) if any(pair))
    if op.mode == "constant":
        return padded(y, op.widths[first:], value=option(op.value, 0.0))
    if op.mode == "reflect" and first > 1 and x.rank < 6:
        return padded(y, op.widths[2:], mode="reflect")
    for axis, pair in enumerate(op.widths):
        y = Call("mirror", w.step(y), axis, Literal(pair, "padding"), op.mode) if any(pair) else y
    return y
