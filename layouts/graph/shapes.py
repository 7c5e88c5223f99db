"""The output shapes of each operation, and the window arithmetic that writers share."""

import math
from collections.abc import Sequence

from convtwin.layouts import geometry
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Shape, Size, Unsupported, Value, permuted
from convtwin.layouts.graph.ops import Ints


def channel_axis(channels_last: bool, rank: int) -> int:
    return rank - 1 if channels_last else 1


def space_axes(channels_last: bool, rank: int) -> Ints:
    return tuple(range(1, rank - 1) if channels_last else range(2, rank))


def channels(op: ops.Spatial, value: Value) -> Size:
    return value.shape[channel_axis(op.channels_last, value.rank)]


def space(op: ops.Spatial, value: Value) -> Shape:
    return permuted(value.shape, space_axes(op.channels_last, value.rank))


def kernel_size(op: ops.Conv | ops.Pool, inputs: Sequence[Value]) -> Ints:
    return op.kernel if isinstance(op, ops.Pool) else inputs[1].shape[2:]


def same_padding(op: ops.Conv | ops.Pool, inputs: Sequence[Value], sizes: Ints) -> geometry.Pairs:
    windows = zip(sizes, kernel_size(op, inputs), op.stride, op.dilation, strict=True)
    return tuple(geometry.same_padding(*window) for window in windows)


def fixed_same_padding(node: Node) -> geometry.Pairs | None:
    """What `same` would pad in this convolution or pool, unless that follows a free size."""
    op = node.op
    assert isinstance(op, ops.Conv | ops.Pool)
    sizes = space(op, node.inputs[0])
    windows = zip(sizes, kernel_size(op, node.inputs), op.stride, strict=True)
    if any(not isinstance(n, int) and k > 1 and s > 1 for n, k, s in windows):
        return None
    return same_padding(op, node.inputs, tuple(map(int, sizes)))


def resolved_padding(node: Node) -> geometry.Pairs:
    op = node.op
    assert isinstance(op, ops.Conv | ops.Pool)
    pads = fixed_same_padding(node) if op.padding == "same" else op.padding
    if pads is None:
        raise Unsupported("pads by an amount that follows the input size")
    return pads


def ceil_extra(node: Node) -> Ints:
    """The cells beyond its padding that a pool's last window needs."""
    op = node.op
    assert isinstance(op, ops.Pool)
    if not op.ceil:
        return (0,) * len(op.kernel)
    sizes = zip(space(op, node.inputs[0]), space(op, node.output), strict=True)
    axes = zip(sizes, op.kernel, op.stride, resolved_padding(node), op.dilation, strict=True)
    return tuple(
        max((o - 1) * s + geometry.extent(k, d) - n - sum(p), 0)
        if isinstance(n, int)
        else geometry.ceil_padding(k, s, p, d)
        for (n, o), k, s, p, d in axes
    )


def infer(op: ops.Op, inputs: Sequence[Value]) -> list[Shape]:
    """Output shapes from concrete input shapes. Reshape, Expand and Opaque state their own."""
    x = inputs[0].shape
    match op:
        case ops.Spatial():
            depth, sizes = _feature_map(op, inputs)
            return [(x[0], *sizes, depth) if op.channels_last else (x[0], depth, *sizes)]
        case ops.Linear():
            return [(*x[:-1], inputs[1].shape[0])]
        case ops.Recurrent():
            units = inputs[2].shape[1]
            return [(*x[:2], units * op.directions), *[(x[0], units)] * (op.directions * op.states)]
        case ops.Elementwise():
            columns = zip(*(value.shape for value in inputs if value.rank), strict=True)
            return [tuple(next((n for n in sizes if n != 1), 1) for sizes in columns)]
        case ops.Reduce():
            kept = [axis for axis in range(len(x)) if op.keepdims or axis not in op.axes]
            return [tuple(1 if axis in op.axes else x[axis] for axis in kept)]
        case ops.Einsum():
            letters: dict[str, int] = {}
            for term, value in zip(op.terms, inputs, strict=True):
                for letter, size in zip(term, value.shape, strict=True):
                    letters[letter] = max(size, letters.get(letter, 0))
            return [tuple(letters[letter] for letter in op.result)]
        case ops.Pad():
            return [tuple(n + sum(pair) for n, pair in zip(x, op.widths, strict=True))]
        case ops.Slice():
            return [tuple(len(range(n)[slice(*b)]) for n, b in zip(x, op.bounds, strict=True))]
        case ops.Take():
            return [(*x[: op.axis], *inputs[1].shape, *x[op.axis + 1 :])]
        case ops.Concat():
            total = sum(value.shape[op.axis] for value in inputs)
            return [(*x[: op.axis], total, *x[op.axis + 1 :])]
        case ops.Transpose():
            return [permuted(x, op.order)]
    return [x]


def _feature_map(op: ops.Spatial, inputs: Sequence[Value]) -> tuple[int, Shape]:
    depth, sizes = channels(op, inputs[0]), space(op, inputs[0])
    match op:
        case ops.Conv() | ops.Pool():
            pads = same_padding(op, inputs, sizes) if op.padding == "same" else op.padding
            windows = zip(sizes, kernel_size(op, inputs), op.stride, pads, op.dilation, strict=True)
            ceil = isinstance(op, ops.Pool) and op.ceil
            sizes = tuple(geometry.output_size(*window, ceil=ceil) for window in windows)
            return inputs[1].shape[0] if isinstance(op, ops.Conv) else depth, sizes
        case ops.ConvTranspose():
            _, filters, *kernel = inputs[1].shape
            axes = zip(sizes, kernel, op.stride, op.dilation, op.crop, strict=True)
            return filters * op.groups, tuple(
                (n - 1) * s + geometry.extent(k, d) - sum(crop) for n, k, s, d, crop in axes
            )
        case ops.AdaptivePool():
            return depth, op.size
        case ops.Resize():
            scaled = (math.floor(n * s) for n, s in zip(sizes, op.scale or (), strict=False))
            return depth, op.size or tuple(scaled)
        case ops.PixelShuffle(factor=r, inverse=True):
            return depth * r ** len(sizes), tuple(n // r for n in sizes)
        case ops.PixelShuffle(factor=r):
            return depth // r ** len(sizes), tuple(n * r for n in sizes)
    return depth, sizes


def reshape_groups(before: Shape, after: Shape) -> list[tuple[Ints, Ints]]:
    """The smallest runs of axes that hold the same cells on both sides, less axes of size 1."""
    left = [axis for axis, size in enumerate(before) if size != 1]
    right = [axis for axis, size in enumerate(after) if size != 1]
    groups = []
    while left and right:
        a, b = [left.pop(0)], [right.pop(0)]
        while (m := math.prod(permuted(before, a))) != (n := math.prod(permuted(after, b))):
            if not left and not right:
                break
            if left and (int(m) <= int(n) or not right):
                a.append(left.pop(0))
            else:
                b.append(right.pop(0))
        groups.append((tuple(a), tuple(b)))
    return groups
