"""The PyTorch writer's tools: modules, parameters and buffers."""

import re
from collections.abc import Callable
from typing import Any, ClassVar

from convtwin.backends.codegen.names import snake_case
from convtwin.backends.codegen.syntax import Call, Expression, Form, Literal, Member, Symbol, option
from convtwin.backends.codegen.writer import Writer, is_listed, listed
from convtwin.layouts.graph.core import Value, Weight


def dtype_option(dtype: str) -> Literal:
    return option(Symbol(f"torch.{dtype}"), Symbol("torch.float32"))


class TorchWriter(Writer):
    handlers: ClassVar[dict[type, Callable[..., Any]]] = {}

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
        first = next(iter(self.node.inputs[1:]), None) if self.node.inputs[0].live else None
        return self.member((first or self.node.inputs[0], kind), lambda: Member(call, label, held))

    def weight(self, weight: Weight) -> Expression:
        def make() -> Member:
            dtype = dtype_option(weight.dtype)
            if is_listed(weight):
                call = Call("torch.tensor", Literal(listed(weight.read()), "values"), dtype=dtype)
            else:
                call = Call("torch.zeros", Literal(weight.shape, "shape"), dtype=dtype)
            call = Call("nn.Parameter" if weight.trainable else "nn.Buffer", call)
            name = re.split("[./]", weight.name)[-1] or "constant"
            return Member(call, name, {"": weight}, auxiliary=True)

        # A constant is repeated, so that the blocks that use it can stay blocks.
        return make() if weight.is_constant else self.member(weight, make)

    def with_bias(self, y: Expression, bias: Value | None, axes_after: int = 0) -> Expression:
        if bias is None:
            return y
        spread = "[:" + ", None" * axes_after + "]" if axes_after else ""
        return Form("{} + {}" + spread, self.step(y), self.tensor(bias))
