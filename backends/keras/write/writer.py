"""The Keras writer's tools: layers, free weights and reshapes."""

import re
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from convtwin.backends.codegen.names import snake_case
from convtwin.backends.codegen.syntax import Call, Expression, Group, Literal, Member, option
from convtwin.backends.codegen.writer import Writer, is_listed, listed
from convtwin.layouts.graph.core import Free, Shape, Unsupported, Value, Weight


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
        """A stock layer. One with weights is made once, however often they are used."""
        held = {slot: weight for slot, weight in (weights or {}).items() if weight is not None}
        if held:
            kwargs.setdefault("trainable", option(any(w.trainable for w in held.values()), True))
        if (dtype := self.y.dtype) != "float32" and self.y.is_float:
            kwargs["dtype"] = dtype
        label = role or re.sub(r"_?\d_?d$", "", snake_case(kind.replace("ReLU", "Relu")))

        def make() -> Member:
            return Member(Call(f"layers.{kind}", *args, **kwargs), label, held, role is not None)

        return self.member((self.node.inputs[1:], key), make) if held else make()

    @property
    def is_batched(self) -> bool:
        """Whether layers that treat the first axis as a float batch fit this node."""
        values = (*self.node.inputs, self.y)
        batch = self.y.shape[:1]
        return all(v.live and v.is_float and v.shape[:1] == batch for v in values) and bool(batch)

    def weight(self, weight: Weight) -> Expression:
        if weight in self.variables and not weight.is_constant:
            return self.variables[weight]
        name = re.split("[./]", weight.name)[-1] or "constant"
        anchor = next(
            self.variables[v] for v in (*self.node.inputs, *reversed(self.variables)) if v.live
        )
        # Indices and masks are stored as floats: Embedding holds nothing else.
        dtype = weight.dtype if weight.is_float else "float32"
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
            found = self.step(
                Call("ops.cast", found, "bool" if weight.dtype == "bool" else "int32")
            )
        self.variables[weight] = found
        return found

    def beside(self, value: Value) -> Expression:
        """An operand beside a symbolic one, where a small array may stand in the source."""
        if isinstance(value, Weight) and is_listed(value) and value.rank:
            array = value.read()
            while array.ndim > 1 and len(array) == 1:
                array = array[0]
            dtype = "int32" if array.dtype == np.int64 else value.dtype
            return Call("np.array", Literal(listed(array), "constant"), dtype)
        return self.operand(value)

    def reshape(self, x: Expression, before: Shape, after: Shape, layer: bool = False) -> Call:
        sizes = [-1 if isinstance(size, Free) else size for size in after]
        same_batch = before[:1] == after[:1] and len(after) > 1
        if same_batch and (layer or sizes.count(-1) > 1) and sizes[1:].count(-1) < 2:
            if len(after) == 2 and len(before) > 2:
                return Call(self.layer("Flatten"), x)
            return Call(self.layer("Reshape", Literal(tuple(sizes[1:]), "shape")), x)
        if sizes.count(-1) > 1:
            raise Unsupported("has several sizes that follow the input, and Keras infers only one")
        return Call("ops.reshape", x, Literal(tuple(sizes), "shape"))

    def concatenate(self, parts: Sequence[Expression], axis: int) -> Call:
        return Call("ops.concatenate", Group("[]", parts), axis=axis)
