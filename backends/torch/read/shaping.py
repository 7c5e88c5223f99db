"""Functions that move, pick, copy or convert cells without changing them."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import indexing
from convtwin.layouts.graph.builder import Operand
from convtwin.layouts.graph.core import Unsupported, Value, Weight, constant

Tensor: Any = torch.Tensor
_PAD_MODES = {"replicate": "edge", "circular": "wrap"}


def _numbers(*given: Any) -> list[int]:
    """Sizes or axes, given one by one or as a sequence."""
    numbers = [n for part in given for n in (part if isinstance(part, tuple | list) else [part])]
    if any(isinstance(n, Value) and not isinstance(n, Weight) for n in numbers):
        raise Unsupported("takes a size from a computed value")
    return [int(n.read() if isinstance(n, Weight) else n) for n in numbers]


@reads("contiguous clone cpu cuda requires_grad_ positive __pos__ to type_as")
@reads(Tensor.float, Tensor.double, Tensor.half, Tensor.bfloat16, Tensor.long, Tensor.int)
@reads(Tensor.bool, Tensor.byte, Tensor.type, torch.as_tensor)
def _same(b: Context, x: Value, *_: Any, **__: Any) -> Value:
    return x  # the tracer casts every result to the dtype that PyTorch gave


@reads(Tensor.data.__get__)
def _data(b: Context, x: Value) -> Value:
    return b.apply("stop_gradient", x) if x.live else x


@reads(Tensor.data.__set__)
def _set_data(b: Context, x: Value, data: Value) -> Value:
    return data


@reads("view reshape unflatten")
def _reshape(b: Context, x: Value, *sizes: Any, **named: Any) -> Value:
    if b.dtype != x.dtype:
        raise Unsupported("reads the bytes as another type")
    _numbers(*sizes, *named.values())
    return b.reshape(x, b.shapes[0])


@reads("flatten ravel squeeze unsqueeze view_as reshape_as")
def _reshape_to_result(b: Context, x: Value, *_: Any, **__: Any) -> Value:
    return b.reshape(x, b.shapes[0])


@reads("expand expand_as broadcast_to")
def _expand(b: Context, x: Value, *_: Any, **__: Any) -> Value:
    return b.expand(x, b.shapes[0])


@reads("broadcast_tensors")
def _broadcast(b: Context, *values: Value) -> list[Value]:
    return [b.expand(x, b.shapes[0]) for x in values]


@reads("permute")
def _permute(b: Context, x: Value, *order: Any, dims: Any = ()) -> Value:
    return b.transpose(x, _numbers(*order, dims))


@reads("transpose swapaxes swapdims", Tensor.mT.__get__)
def _transpose(b: Context, x: Value, dim0: int = -2, dim1: int = -1) -> Value:
    return b.swapaxes(x, dim0, dim1)


@reads("t", Tensor.T.__get__)
def _reverse_axes(b: Context, x: Value) -> Value:
    return b.transpose(x, reversed(range(x.rank)))


@reads("movedim moveaxis")
def _moveaxis(b: Context, x: Value, source: Any, destination: Any) -> Value:
    return b.moveaxis(x, source, destination)


@reads("cat concat concatenate")
def _concat(b: Context, tensors: list[Value], dim: int = 0) -> Value:
    return b.concat(tensors, dim)


@reads("hstack")
def _hstack(b: Context, tensors: list[Value]) -> Value:
    return b.concat(tensors, min(1, tensors[0].rank - 1))


@reads("vstack")
def _vstack(b: Context, tensors: list[Value]) -> Value:
    return b.concat([b.lift(x, max(x.rank, 2)) for x in tensors], 0)


@reads("stack")
def _stack(b: Context, tensors: list[Value], dim: int = 0) -> Value:
    return b.stack(tensors, dim)


@reads("split chunk split_with_sizes tensor_split")
def _split(b: Context, x: Value, parts: Any = None, dim: int = 0, **_: Any) -> list[Value]:
    return indexing.split(b, x, [shape[dim] for shape in b.shapes], dim)


@reads("unbind")
def _unbind(b: Context, x: Value, dim: int = 0) -> list[Value]:
    return indexing.unstack(b, x, dim)


@reads(Tensor.__getitem__)
def _getitem(b: Context, x: Value, key: Any) -> Value:
    return indexing.index(b, x, key)


@reads(Tensor.__setitem__)
def _setitem(b: Context, x: Value, key: Any, value: Operand) -> Value:
    part = b.cast(value, x.dtype)
    if isinstance(key, Value) and key.dtype == "bool" and not part.rank:
        return b.apply("where", b.reshape(key, key.shape + (1,) * (x.rank - key.rank)), part, x)
    view = indexing.index(b, x, key)
    part = b.reshape(part, part.shape[part.rank - view.rank :]) if part.rank > view.rank else part
    return indexing.write_through(b, x, view, b.expand(part, view.shape))


@reads("index_fill index_copy")
def _write_along(b: Context, x: Value, dim: int, index: Value, value: Operand) -> Value:
    return _setitem(b, x, (*[slice(None)] * (dim % x.rank), index), value)


@reads(Tensor.copy_, Tensor.fill_, Tensor.zero_)
def _overwrite(b: Context, x: Value, source: Operand = 0, non_blocking: bool = False) -> Value:
    return b.expand(b.cast(source, x.dtype), x.shape)


@reads("narrow")
def _narrow(b: Context, x: Value, dim: int, start: int, length: int) -> Value:
    start, length = _numbers(start, length)
    return b.slice(x, dim, start, start + length or None)


@reads("select")
def _select(b: Context, x: Value, dim: int, index: int) -> Value:
    return indexing.index(b, x, (slice(None),) * (dim % x.rank) + (index,))


@reads("index_select")
def _index_select(b: Context, x: Value, dim: int, index: Value) -> Value:
    return b.take(x, index, dim)


@reads("gather")
def _gather(b: Context, x: Value, dim: int, index: Value) -> Value:
    if not isinstance(index, Weight):
        sizes = enumerate(zip(index.shape, x.shape, strict=True))
        key = [slice(n if n < m and axis != dim % x.rank else None) for axis, (n, m) in sizes]
        return indexing.gather(b, indexing.index(b, x, tuple(key)), index, dim)
    # Axes along which the indices are all alike, such as the batch, stay out of the lookup.
    dim, positions, lead = dim % x.rank, index.read(), 0
    while lead < dim and index.shape[lead] == x.shape[lead] and np.all(positions == positions[0]):
        positions, lead = positions[0], lead + 1
    grids: list[Any] = list(np.indices(positions.shape, sparse=True))
    grids[dim - lead] = positions
    return indexing.index(b, x, (*[slice(None)] * lead, *grids))


@reads("take_along_dim")
def _take_along(b: Context, x: Value, indices: Value, dim: int) -> Value:
    return indexing.gather(b, x, indices, dim)


@reads(F.one_hot)
def _one_hot(b: Context, x: Value, num_classes: int = -1) -> Value:
    if num_classes < 0:
        raise Unsupported("has a size that depends on the input's values. Give num_classes")
    return b.apply("equal", b.unsqueeze(x, -1), constant(np.arange(num_classes)))


@reads(F.embedding)
def _embedding(b: Context, x: Value, weight: Value, *, max_norm: Any = None, **_: Any) -> Value:
    if max_norm is not None:
        raise Unsupported("is not supported with max_norm")
    return b.take(weight, x, 0)


@reads("flip")
def _flip(b: Context, x: Value, *axes: Any, dims: Any = ()) -> Value:
    return indexing.flip(b, x, _numbers(*axes, dims))


@reads("fliplr")
def _flip_columns(b: Context, x: Value) -> Value:
    return indexing.flip(b, x, 1)


@reads("rot90")
def _rot90(b: Context, x: Value, k: int = 1, dims: Any = (0, 1)) -> Value:
    for _ in range(k % 4):
        x = b.swapaxes(indexing.flip(b, x, dims[1]), *dims)
    return x


@reads("roll")
def _roll(b: Context, x: Value, shifts: Any, dims: Any = None) -> Value:
    return indexing.roll(b, x, shifts, dims)


@reads("repeat tile")
def _tile(b: Context, x: Value, *counts: Any, **named: Any) -> Value:
    return indexing.tile(b, x, _numbers(*counts, *named.values()))


@reads("repeat_interleave")
def _repeat(b: Context, x: Value, repeats: Any, dim: int | None = None, **_: Any) -> Value:
    return indexing.repeat(b, b.reshape(x, (-1,)) if dim is None else x, repeats, dim or 0)


@reads(F.pad, torch._C._nn.pad)
def _pad(b: Context, x: Value, pad: Any, mode: str = "constant", value: Any = None) -> Value:
    amounts = _numbers(pad)
    pairs = list(zip(amounts[::2], amounts[1::2], strict=True))
    widths = [*[(0, 0)] * (x.rank - len(pairs)), *reversed(pairs)]
    return indexing.pad(b, x, widths, _PAD_MODES.get(mode, mode), value)
