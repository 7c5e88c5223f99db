"""The PyTorch writer's tools: modules, parameters and buffers."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from convtwin.backends.codegen.names import snake_case
from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, Member, Symbol, option
from convtwin.backends.codegen.writer import Writer, is_listed, listed
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Free, Graph, Unsupported, Value, Weight


def dtype_option(dtype: str) -> Literal:
    return option(Symbol(f"torch.{dtype}"), Symbol("torch.float32"))


class TorchWriter(Writer):
    handlers: ClassVar[dict[type, Callable[..., Any]]] = {}

    def __init__(self, graph: Graph, for_inference: bool) -> None:
        super().__init__(graph)
        self.for_inference = for_inference

    def may_overwrite(self, x: Value) -> bool:
        """Whether the node can work in place: `x` is new memory that no step or gradient reads."""
        maker = self.graph.producer.get(x)
        op = maker and maker.op
        is_sum = op == ops.Elementwise("add")
        is_new = is_sum or isinstance(op, ops.Conv | ops.Linear | ops.BatchNorm)
        alone = self.graph.use_count(x) == 1 and x.live and x.shape == self.y.shape
        return is_new and alone

    def module(
        self,
        kind: str,
        /,
        *args: Any,
        weights: dict[str, Any] | None = None,
        wrap: Callable[[Expression], Expression] = lambda call: call,
        **kwargs: Any,
    ) -> Member:
        """A stock module. One with weights is made once, however often they are used."""
        held = {slot: weight for slot, weight in (weights or {}).items() if weight is not None}
        label = re.sub(r"_?\dd$", "", snake_case(kind.replace("ReLU", "Relu")))
        if not held:
            return Member(wrap(Call(f"nn.{kind}", *args, **kwargs)), label)
        call = wrap(Call(f"nn.{kind}", *args, **kwargs, dtype=dtype_option(self.y.dtype)))
        learned = [weight for slot, weight in held.items() if not slot.startswith("running")]
        if learned and not any(weight.trainable for weight in learned):
            call = Form("{}.requires_grad_(False)", call)
        # A held weight may be a view that was made just now; the node's own input is not.
        first = next(iter(held.values()))
        key = first if first in self.node.inputs else first.parts
        return self.member((key, kind), lambda: Member(call, label, held))

    def weight(self, weight: Weight) -> Expression:
        def make() -> Member:
            dtype = dtype_option(weight.dtype)
            if is_listed(weight):
                call = Call("torch.tensor", Literal(listed(weight.read()), "values"), dtype=dtype)
            else:
                sizes = [Literal(size, "size") for size in weight.shape]
                call = Call("torch.zeros", *sizes or [Literal(())], dtype=dtype)
            if weight.is_parameter:
                call = Call("nn.Parameter", call, requires_grad=option(weight.trainable, True))
            else:
                call = Call("nn.Buffer", call)
            name = re.split("[./]", weight.name)[-1] or "constant"
            return Member(call, name, {"": weight}, auxiliary=True)

        # A constant is repeated, so that the blocks that use it can stay blocks.
        return make() if weight.is_constant else self.member(weight, make)

    def size(self, size: Any) -> Expression:
        """A number, or where it follows the input, what an earlier tensor's shape makes it."""
        if not isinstance(size, Free):
            return Literal(size, "size")
        try:
            other, axis, factor = self.sized_like(size)
        except Unsupported:
            return self._share_of_a_size(size)
        return Form(f"{{}}.shape[{axis}]" + (f" * {factor}" if factor > 1 else ""), other)

    def _share_of_a_size(self, size: Free) -> Expression:
        for value in reversed(self.variables):
            for axis, whole in enumerate(value.shape):
                if isinstance(whole, Free) and size * (parts := int(whole) // int(size)) == whole:
                    return Form(f"{{}}.shape[{axis}] // {parts}", self.variables[value])
        raise Unsupported("needs a size that follows the input, and that no tensor before it has")

    def with_bias(self, y: Expression, bias: Value | None, axes_after: int = 0) -> Expression:
        if bias is None:
            return y
        spread = "[:" + ", None" * axes_after + "]" if axes_after else ""
        return Form("{} + {}" + spread, self.step(y), self.tensor(bias))
