"""A graph seen as steps: what a person calls one layer, with settings that can be swapped."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from convtwin.layouts import geometry
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Node, Value
from convtwin.layouts.pairing.anchors import NORMS, slots
from convtwin.twins.recompute import behind, compute, run
from convtwin.twins.side import Side

POINTWISE, ARRANGEMENT = "pointwise", "arrangement"
# Settings that only make sense together are swapped together.
_ASPECTS = {
    **dict.fromkeys(("ceil", "crop", "widths"), "padding"),
    **dict.fromkeys(("method", "size", "scale", "align_corners", "antialias"), "sampling"),
    **dict.fromkeys(("gamma", "mean", "variance"), "weights"),
    **dict.fromkeys(("activation", "gate_activation"), "activation"),
    **dict.fromkeys(("mode", "value"), "fill"),
    **dict.fromkeys(("axes", "keepdims"), "axis"),
}


def aspect_of(setting: str) -> str:
    return _ASPECTS.get(setting, setting)


@dataclass(eq=False)
class Step:
    side: Side
    family: Any  # POINTWISE, ARRANGEMENT or the class of the op
    nodes: Sequence[Node]  # in running order
    inputs: Sequence[Value]  # those that depend on the model's input
    output: Value

    @property
    def node(self) -> Node:
        return self.nodes[-1]

    @property
    def op(self) -> Any:
        return self.node.op

    @property
    def only_transposes(self) -> bool:
        return all(isinstance(node.op, ops.Transpose) for node in self.nodes)

    @cached_property
    def settings(self) -> dict[str, Any]:
        if isinstance(self.family, str):
            return {self.family: [self._outline(node) for node in self.nodes]}
        op = self.op
        hidden = {"channels_last", "momentum", "frozen", "tracked", "shift", "bias", "initial"}
        hidden |= {"scale"} if isinstance(op, NORMS) else set()
        found = {f.name: getattr(op, f.name) for f in fields(op) if f.name not in hidden}
        if isinstance(op, ops.Conv | ops.Pool):
            pad: Any = self.nodes[0].op
            found["fill"] = (pad.mode, pad.value) if len(self.nodes) > 1 else None
            found["padding"] = pad.widths[2:] if len(self.nodes) > 1 else op.padding
        arrays = {
            k: v and self.side.tensor(v) for k, v in slots(self.node).items() if not (v and v.live)
        }
        if isinstance(op, ops.Recurrent):
            return found | {"matrix": list(arrays.values())}
        return found | arrays

    def _outline(self, node: Node) -> Any:
        if self.family == ARRANGEMENT:
            return node.op, node.output.shape
        return node.op, [None if x.live else self.side.tensor(x) for x in node.inputs]

    def run(
        self, inputs: Sequence[np.ndarray], changed: dict[str, Any] | None = None
    ) -> np.ndarray:
        """The step's result by the reference, with some settings changed."""
        given = dict(zip(self.inputs, inputs, strict=True))
        if isinstance(self.family, str):
            return compute(self.side.graph, self.output, given.get)
        settings = self.settings | (changed or {})
        op = replace(
            self.op, **{f.name: settings[f.name] for f in fields(self.op) if f.name in settings}
        )
        op, operands = _operands(self, op, settings, list(inputs))
        return run(op, operands, self.node.output.shape)[self.node.outputs.index(self.output)]


def _operands(step: Step, op: Any, settings: dict[str, Any], live: list[np.ndarray]) -> Any:
    """The op and its operands, fitted to the weights and the fill that the settings hold."""
    if isinstance(op, ops.Recurrent):
        held = [array for array in settings["matrix"] if array is not None]
        states = [
            live.pop(1) if x.live else step.side.tensor(x)
            for x in step.node.inputs[1 + step.op.weights * op.directions :]
        ]
        return replace(op, bias=len(held) == 3 * op.directions), [live[0], *held, *states]
    if (
        not isinstance(op, (ops.Conv, ops.ConvTranspose, ops.Linear, ops.Pool, *NORMS))
        or len(live) != 1
    ):
        arrays, statics = (
            iter(live),
            (settings[name] for name in slots(step.node) if name in settings),
        )
        return op, [next(arrays) if x.live else next(statics) for x in step.node.inputs]
    x, held = live[0], [settings[name] for name in slots(step.node)]
    if isinstance(op, NORMS):
        op = replace(op, scale=held[0] is not None, shift=held[1] is not None)
    if isinstance(op, ops.BatchNorm):
        op = replace(op, tracked=held[2] is not None, frozen=False)
    if fill := settings.get("fill"):
        pads, kernel = op.padding, getattr(op, "kernel", None) or held[0].shape[2:]
        if pads == "same":
            pads = tuple(
                map(geometry.same_padding, x.shape[2:], kernel, op.stride, op.dilation, strict=True)
            )
        x = run(ops.Pad(((0, 0), (0, 0), *pads), *fill), [x], ())[0]
        op = replace(op, padding=((0, 0),) * len(pads))
    return op, [x, *(array for array in held if array is not None)]


def step_behind(
    side: Side, value: Value, is_boundary: Callable[[Value], bool], layers: Container[Node]
) -> Step | None:
    """The step that computes a value. It spans no value for which `is_boundary` holds."""
    node = side.graph.producer.get(value)
    if node is None:
        return None
    live = [x for x in node.inputs if x.live]

    def inner(x: Value) -> Node | None:
        return None if is_boundary(x) else side.graph.producer.get(x)

    if isinstance(node.op, ops.Reshape | ops.Transpose):
        nodes = [node]
        while (before := inner(nodes[0].inputs[0])) and isinstance(
            before.op, ops.Reshape | ops.Transpose
        ):
            nodes.insert(0, before)
        return Step(side, ARRANGEMENT, nodes, nodes[0].inputs, value)
    if _is_pointwise(node) and node not in layers:
        source = _single_source(node, lambda x: None if inner(x) in layers else inner(x))
        if source is not None:
            nodes = behind(side.graph, value, lambda x: x is source or not x.live)
            return Step(side, POINTWISE, nodes, [source], value)
    if isinstance(node.op, ops.Conv | ops.Pool) and len(live) == 1 and (pad := inner(live[0])):
        bare = node.op.padding == ((0, 0),) * (value.rank - 2)
        if bare and isinstance(pad.op, ops.Pad) and pad.op.widths[:2] == ((0, 0), (0, 0)):
            return Step(side, type(node.op), [pad, node], pad.inputs, value)
    return Step(side, type(node.op), [node], live, value)


def _is_pointwise(node: Node) -> bool:
    return isinstance(node.op, ops.Elementwise | ops.Cast | ops.Dropout)


def _single_source(
    node: Node, producer: Callable[[Value], Node | None], depth: int = 24
) -> Value | None:
    """The one value that a run of elementwise nodes is a function of, as in x * sigmoid(x)."""
    sources = set()
    for x in (x for x in node.inputs if x.live):
        before = producer(x) if depth else None
        if before and _is_pointwise(before):
            sources.add(_single_source(before, producer, depth - 1) or x)
        else:
            sources.add(x)
    return sources.pop() if len(sources) == 1 else None


def same_setting(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray) or isinstance(b, np.ndarray):
        return a is not None and b is not None and np.array_equal(a, b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):
        return len(a) == len(b) and all(map(same_setting, a, b, strict=True))
    return bool(a == b)


def is_about_weights(aspect: str) -> bool:
    return aspect in ("matrix", "weights", "bias") or aspect.startswith("operand")


def padding_of(step: Step) -> Any:
    padding = step.settings.get("padding") or step.settings.get("crop")
    if isinstance(step.op, ops.Pad):
        return step.op.widths[2:] or step.op.widths
    return shapes.resolved_padding(step.node) if padding == "same" else padding


def has_bias(step: Step) -> bool:
    return step.op.bias if step.family is ops.Recurrent else step.settings.get("bias") is not None


def pad_alike(x: Step, y: Step) -> bool:
    """By the same amount, or each by as much as keeps its input's size."""
    windows = x.family in (ops.Conv, ops.Pool)
    keep = windows and all(padding_of(s) == shapes.fixed_same_padding(s.node) for s in (x, y))
    return keep or padding_of(x) == padding_of(y)
