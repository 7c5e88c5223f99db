"""What readers build graphs with: it infers shapes, and reduces each spelling to one form."""

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import (
    Frame,
    Free,
    Node,
    Shape,
    Site,
    Size,
    Value,
    Weight,
    constant,
)
from convtwin.layouts.graph.ops import Ints

Operand = Value | float | bool
Axes = int | Iterable[int] | None

_WIDENING = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64".split()  # noqa: SIM905
_EXACT_ON_INTEGERS = ops.PREDICATES | {
    *("identity", "stop_gradient", "negative", "abs", "sign", "square", "clip", "relu", "where"),
    *("add", "subtract", "multiply", "power", "maximum", "minimum", "floor_divide", "mod"),
}


def axes_of(x: Value, axes: Axes) -> Ints:
    """Non-negative axes from one, several, or None for all."""
    if axes is None:
        return tuple(range(x.rank))
    return tuple(int(axis) % x.rank for axis in np.atleast_1d(np.array(axes, int)))


def per_axis(option: Any, count: int) -> tuple[Any, ...]:
    """An option that may be given once for all spatial axes."""
    options = tuple(option) if isinstance(option, Iterable) else (option,)
    return options * count if len(options) == 1 else options


def _size(size: Any) -> Size:
    return size if isinstance(size, Free) else int(size)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.site = Site()
        self._made: dict[Hashable, Any] = {}

    def once[Made](self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Each use of a shared weight must see the same value, or it would not stay shared."""
        if key not in self._made:
            self._made[key] = make()
        made: Made = self._made[key]
        return made

    @contextmanager
    def within(self, name: str, kind: str) -> Iterator[None]:
        """Name a part of the current layer, such as the query projection of an attention."""
        site = self.site
        path = (*(site.scope[-1].path if site.scope else ()), name)
        self.site = Site((*site.scope, Frame(path, kind, len(self.nodes))), site.line)
        yield
        self.site = site

    def add_node(
        self, op: ops.Op, inputs: Sequence[Value], results: Iterable[tuple[Shape, str]]
    ) -> tuple[Value, ...]:
        live = any(value.live for value in inputs)
        outputs = tuple(Value(tuple(map(_size, shape)), dtype, live) for shape, dtype in results)
        self.nodes.append(Node(op, tuple(inputs), outputs, self.site))
        return outputs

    def add(self, op: ops.Op, *inputs: Value | None, dtype: str | None = None) -> Value:
        """Add a node. Inputs that are None, such as a missing bias, are left out."""
        return self.add_many(op, *inputs, dtype=dtype)[0]

    def add_many(
        self, op: ops.Op, *inputs: Value | None, dtype: str | None = None
    ) -> tuple[Value, ...]:
        given = [value for value in inputs if value is not None]
        results = [(shape, dtype or given[0].dtype) for shape in shapes.infer(op, given)]
        return self.add_node(op, given, results)

    def _rearrange(self, op: ops.Op, x: Value, shape: Shape) -> Value:
        def make() -> Value:
            return self.add_node(op, [x], [(shape, x.dtype)])[0]

        return make() if x.live else self.once((op, x, shape), make)

    def reshape(self, x: Value, shape: Iterable[Size | None]) -> Value:
        sizes = [-1 if size is None else _size(size) for size in shape]
        if -1 in sizes:
            sizes[sizes.index(-1)] = math.prod(x.shape) // -math.prod(sizes)
        return self._rearrange(ops.Reshape(), x, tuple(sizes))

    def expand(self, x: Value, shape: Shape) -> Value:
        return self._rearrange(ops.Expand(), self.lift(x, len(shape)), tuple(shape))

    def transpose(self, x: Value, order: Iterable[int]) -> Value:
        op = ops.Transpose(axes_of(x, tuple(order)))
        return self._rearrange(op, x, shapes.infer(op, [x])[0])

    def moveaxis(self, x: Value, source: Axes, destination: Axes) -> Value:
        moves = dict(zip(axes_of(x, destination), axes_of(x, source), strict=True))
        rest = (axis for axis in range(x.rank) if axis not in moves.values())
        return self.transpose(x, [moves[i] if i in moves else next(rest) for i in range(x.rank)])

    def swapaxes(self, x: Value, first: int, second: int) -> Value:
        order = list(range(x.rank))
        order[first], order[second] = order[second], order[first]
        return self.transpose(x, order)

    def lift(self, x: Value, rank: int) -> Value:
        return x if x.rank == rank else self.reshape(x, (1,) * (rank - x.rank) + x.shape)

    def unsqueeze(self, x: Value, axis: int) -> Value:
        axis %= x.rank + 1
        return self.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def squeeze(self, x: Value, axis: Axes) -> Value:
        gone = axes_of(x, axis)
        return self.reshape(x, [n for i, n in enumerate(x.shape) if n != 1 or i not in gone])

    def along_axis(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector shaped to broadcast along one axis."""
        return self.reshape(vector, [-1 if i == axis else 1 for i in range(rank)])

    def cast(self, x: Operand, dtype: str) -> Value:
        if not isinstance(x, Value):
            return constant(x, dtype)
        if x.dtype == dtype:
            return x
        if isinstance(x, Weight) and x.is_constant:
            return constant(x.read(), dtype)
        return self.add(ops.Cast(dtype), x, dtype=dtype)

    def promote(self, operands: Sequence[Operand], floating: bool = False) -> list[Value]:
        """The operands in one dtype. A scalar does not widen a tensor of its own kind."""
        values = [x for x in operands if isinstance(x, Value)]
        dtype = max((x.dtype for x in values if x.rank), key=_WIDENING.index, default="bool")
        if "float" not in dtype:
            floating |= any(isinstance(x, float | np.floating) for x in operands)
            integers = any(type(x) is int for x in operands) and dtype == "bool"
            found = [x.dtype for x in values] + ["float32"] * floating + ["int64"] * integers
            dtype = max(found, key=_WIDENING.index, default="float32")
        return [self.cast(x, dtype) for x in operands]

    def apply(self, function: str, *operands: Operand, parameters: tuple[Any, ...] = ()) -> Value:
        """An elementwise function, with NumPy's broadcasting."""
        if function.startswith("logical"):
            values = [self.cast(x, "bool") for x in operands]
        elif function == "where":
            values = [self.cast(operands[0], "bool"), *self.promote(operands[1:])]
        else:
            bounds = [p for p in parameters if function == "clip" and isinstance(p, float)]
            values = self.promote(operands, bool(bounds) or function not in _EXACT_ON_INTEGERS)
        rank = max(value.rank for value in values)
        values = [self.lift(value, rank) if value.rank else value for value in values]
        dtype = "bool" if function in ops.PREDICATES else values[-1].dtype
        return self.add(ops.Elementwise(function, parameters), *values, dtype=dtype)

    def reduce(self, function: Any, x: Value, axes: Axes, keepdims: bool = False) -> Value:
        if x.dtype == "bool" or (function in ("mean", "var") and not x.is_float):
            x = self.cast(x, "float32")
        op = ops.Reduce(function, tuple(sorted(axes_of(x, axes))), bool(keepdims))
        return self.add(op, x, dtype="int64" if function.startswith("arg") else None)

    def concat(self, values: Sequence[Value], axis: int) -> Value:
        parts = self.promote([value for value in values if 0 not in value.shape])
        return self.add(ops.Concat(axis % parts[0].rank), *parts)

    def stack(self, values: Sequence[Value], axis: int) -> Value:
        return self.concat([self.unsqueeze(value, axis) for value in values], axis)

    def slice(
        self, x: Value, axis: int, start: int | None, stop: int | None, step: int = 1
    ) -> Value:
        bounds: list[Any] = [(None, None, 1)] * x.rank
        bounds[axis] = (start, stop, step)
        return self.add(ops.Slice(tuple(bounds)), x)

    def take(self, x: Value, indices: Value | np.ndarray, axis: int) -> Value:
        if isinstance(indices, Weight) and indices.is_constant:
            indices = indices.read()
        if isinstance(indices, np.ndarray):
            indices = constant(np.where(indices < 0, indices + x.shape[axis], indices), "int64")
        return self.add(ops.Take(axis % x.rank), x, indices)
