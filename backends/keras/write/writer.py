"""The Keras writer's tools: layers, free weights and reshapes."""

import re
from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar

import numpy as np

from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.names import snake_case
from convtwin.backends.codegen.syntax import (
    Call,
    Expression,
    Form,
    Group,
    Literal,
    Member,
    Variable,
    option,
)
from convtwin.backends.codegen.writer import Writer, is_listed, listed
from convtwin.layouts.graph.core import Free, Shape, Size, Value, Weight
from convtwin.layouts.graph.ops import Slice


def _narrowed(dtype: str) -> str:
    return "int32" if dtype == "int64" else dtype


def _exact_float(integers: np.ndarray) -> str:
    return "float32" if np.array_equal(integers.astype("float32"), integers) else "float64"


def _array(array: np.ndarray) -> Call:
    return Call("np.array", Literal(listed(array), "constant"), _narrowed(array.dtype.name))


def _interleaving(indices: np.ndarray) -> Form | None:
    """The order of a channel or pixel shuffle, as the rule that gives it."""
    count = len(indices)
    if count < 4 or indices[1] < 2 or count % indices[1]:
        return None
    if not np.array_equal(indices, np.arange(count).reshape(-1, indices[1]).T.ravel()):
        return None
    sizes = Literal(count, "channels"), Literal(int(indices[1]), "step")
    return Form("np.arange({}).reshape(-1, {}).T.ravel()", *sizes)


class KerasWriter(Writer):
    handlers: ClassVar[dict[type, Callable[..., Any]]] = {}

    def layer(
        self,
        kind: str,
        /,
        *args: Any,
        weights: dict[str, Any] | None = None,
        role: str | None = None,
        key: Any = None,
        **kwargs: Any,
    ) -> Member:
        """A stock layer. One with weights is made once for each `key`, or set of weights."""
        held = {slot: weight for slot, weight in (weights or {}).items() if weight is not None}
        if held:
            kwargs.setdefault("trainable", option(any(w.trainable for w in held.values()), True))
        if (dtype := self.y.dtype) != "float32" and self.y.is_float:
            kwargs.setdefault("dtype", dtype)
        label = role or re.sub(r"_?\d_?d$", "", snake_case(kind.replace("ReLU", "Relu")))

        def make() -> Member:
            return Member(Call(f"layers.{kind}", *args, **kwargs), label, held, role is not None)

        return self.member(key or self.node.inputs[1:], make) if held else make()

    @property
    def is_batched(self) -> bool:
        """Whether layers that treat the first axis as a float batch fit this node."""
        values = (*self.node.inputs, self.y)
        batch = self.y.shape[:1]
        return all(v.live and v.is_float and v.shape[:1] == batch for v in values) and bool(batch)

    @cached_property
    def positions(self) -> dict[Value, int]:
        """The number of the node that makes each value."""
        return {value: i for i, node in enumerate(self.graph.nodes) for value in node.outputs}

    @cached_property
    def _cuts_free_axis_short(self) -> bool:
        """Keras cannot tell the length of such a slice, nor then of what `Flatten` gives."""
        return any(
            isinstance(before, Free) and not isinstance(after, Free) and after > 1
            for node in self.graph.nodes
            if isinstance(node.op, Slice)
            for before, after in zip(node.inputs[0].shape, node.output.shape, strict=True)
        )

    def write(self) -> Block:
        """Keras rejects an input that no output depends on, so the first is made to."""
        block = super().write()
        used = {v for statement in block.body for v in statement.find(Variable)}
        for unused in (v for v in block.inputs if v not in used and v not in block.outputs):
            block.outputs[0] = self.step(Call("anchored", unused, block.outputs[0]))
        return block

    def _anchor(self) -> Variable:
        """A tensor nearby that depends on the input."""
        candidates = chain(self.node.inputs, reversed(self.variables))
        return next(self.variables[value] for value in candidates if value.live)

    def weight(self, weight: Weight) -> Expression:
        if weight in self.variables and not weight.is_constant:
            return self.variables[weight]
        name = re.split("[./]", weight.name)[-1] or "constant"
        anchor = self._anchor()
        if is_listed(weight):
            return self.step(Call("anchored", anchor, _array(weight.read())), name)
        # Indices and masks are stored as floats: Embedding holds nothing else.
        dtype = weight.dtype if weight.is_float else _exact_float(weight.read())
        table = weight.mapped(
            (1, -1), lambda a: a.reshape(1, -1).astype(dtype), lambda a: a.reshape(weight.shape)
        )
        call = Call(
            "parameter",
            anchor,
            Literal(weight.shape, "shape"),
            trainable=option(weight.trainable, True),
            dtype=option(dtype, "float32"),
        )
        found = self.step(Member(call, name, {"embeddings": table}, auxiliary=True), name)
        if not weight.is_float:
            found = self.step(Call("ops.cast", found, _narrowed(weight.dtype)))
        elif not weight.is_parameter:  # unfreezing a Keras model reaches every Embedding
            found = self.step(Call("ops.stop_gradient", found), name)
        self.variables[weight] = found
        return found

    def with_bias(self, y: Expression, bias: Value | None) -> Expression:
        return y if bias is None else Form("{} + {}", self.step(y), self.tensor(bias))

    def beside(self, value: Value) -> Expression:
        """An operand beside a symbolic one, where a small array may stand in the source."""
        if isinstance(value, Weight) and is_listed(value) and value.rank:
            array = value.read()
            while array.ndim > 1 and len(array) == 1:
                array = array[0]
            return _array(array)
        return self.operand(value)

    def ones(self, size: Size) -> Expression:
        """A size as a vector of that many ones: the only form in which a free one can be used."""
        if not isinstance(size, Free):
            return self.step(
                Call("anchored", self._anchor(), Call("np.ones", size, "int32")), "ones"
            )
        other, axis, times = self.sized_like(size)
        return self.step(Call("ones_along", other, axis, times=option(times, 1)), "ones")

    def reshape(self, x: Expression, before: Shape, after: Shape, layer: bool = False) -> Call:
        sizes = [-1 if isinstance(size, Free) else size for size in after]
        same_batch = before[:1] == after[:1] and len(after) > 1
        if same_batch and (layer or sizes.count(-1) > 1) and sizes[1:].count(-1) < 2:
            if len(after) == 2 and len(before) > 2 and not self._cuts_free_axis_short:
                return Call(self.layer("Flatten"), x)
            return Call(self.layer("Reshape", Literal(tuple(sizes[1:]), "shape")), x)
        if sizes.count(-1) < 2:
            return Call("ops.reshape", x, Literal(tuple(sizes), "shape"))
        tail = len(sizes) - sizes[::-1].index(-1)
        head = Group("[]", map(self.ones, after[:tail]))
        return Call("reshape_free", x, head, Literal(after[tail:], "shape"))

    def take(self, x: Expression, indices: Value, axis: int) -> Call:
        if not (isinstance(indices, Weight) and indices.is_constant and indices.rank == 1):
            return Call("ops.take", x, self.tensor(indices), axis=axis)
        return Call("ops.take", x, _interleaving(indices.read()) or self.beside(indices), axis=axis)

    def concatenate(self, parts: Sequence[Expression], axis: int) -> Call:
        return Call("ops.concatenate", Group("[]", parts), axis=axis)
