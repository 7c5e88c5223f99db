"""For inference only: fold fixed scales and shifts into the layers beside them; drop dropout."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Value, Weight
from convtwin.layouts.graph.simplify import simplify

_LAYERS = (ops.Conv, ops.ConvTranspose, ops.Linear)


@dataclass(frozen=True)
class Affine:
    """x * scale + shift, with a number for each channel."""

    x: Value
    scale: np.ndarray
    shift: np.ndarray


def fused(graph: Graph) -> Graph:
    graph = simplify(replace(graph, notes=()).rebuilt(map(_at_inference, graph.nodes), {}))
    made: dict[Value, Node] = {}
    nodes = []

    def only_for(value: Value) -> Node | None:
        return made.get(value) if graph.use_count(value) == 1 else None

    for node in graph.nodes:
        node = _into_layer_before(graph, node, only_for) or node
        while merged := _with_step_before(graph, node, only_for):
            node = merged
        made[node.output] = node
        nodes.append(node)
    return simplify(graph.rebuilt(nodes, {}))


def _at_inference(node: Node) -> Node:
    idle = isinstance(node.op, ops.Dropout) and not node.op.forced
    idle |= node.op == ops.Elementwise("stop_gradient")
    return replace(node, op=ops.Elementwise("identity")) if idle else node


def _channel_axis(layer: Node) -> int:
    return shapes.channel_axis(getattr(layer.op, "channels_last", True), layer.output.rank)


def _is_foldable(graph: Graph, node: Node | None) -> bool:
    """A layer whose weights nothing else uses."""
    if node is None or not isinstance(node.op, _LAYERS):
        return False
    return all(isinstance(w, Weight) and graph.use_count(w) < 2 for w in node.inputs[1:])


def as_affine(node: Node, axis: int) -> Affine | None:
    op, channels = node.op, node.output.shape[axis]
    live = [value for value in node.inputs if not isinstance(value, Weight)]
    held = [value for value in node.inputs if isinstance(value, Weight)]
    if len(live) != 1 or live[0].shape != node.output.shape or not isinstance(channels, int):
        return None
    ones, zeros = np.ones(channels), np.zeros(channels)
    if isinstance(op, ops.BatchNorm) and op.axis == axis and not op.forced:
        *learned, mean, variance = (weight.read().astype(np.float64) for weight in held)
        scale = (learned[0] if op.scale else ones) / np.sqrt(variance + op.epsilon)
        return Affine(live[0], scale, (learned[-1] if op.shift else zeros) - mean * scale)
    if not isinstance(op, ops.Elementwise) or len(held) != 1:
        return None
    if any(size != 1 for i, size in enumerate(held[0].shape) if i != axis):
        return None
    numbers = held[0].read().astype(np.float64).ravel() * ones
    match op.function, node.inputs[0] is live[0]:
        case "add", _:
            return Affine(live[0], ones, numbers)
        case "multiply", _:
            return Affine(live[0], numbers, zeros)
        case "subtract", first:
            return Affine(live[0], *((ones, -numbers) if first else (-ones, numbers)))
        case "divide", True if numbers.all():
            return Affine(live[0], 1 / numbers, zeros)
    return None


def _fixed(like: Value, shape: tuple[int, ...], read: Callable[[], np.ndarray]) -> Weight:
    return Weight(
        shape, like.dtype, read=lambda: read().astype(like.dtype, copy=False), is_parameter=True
    )


def _grouped(layer: Node) -> np.ndarray:
    """The kernel as (groups, outputs, inputs, cells), or with the two swapped if transposed."""
    kernel = layer.inputs[1]
    assert isinstance(kernel, Weight)
    groups = getattr(layer.op, "groups", 1)
    return kernel.read().reshape(groups, kernel.shape[0] // groups, kernel.shape[1], -1)


def _scaled(layer: Node, factors: np.ndarray, outputs: bool) -> Weight:
    kernel = layer.inputs[1]
    along_first = outputs != isinstance(layer.op, ops.ConvTranspose)
    spread = (getattr(layer.op, "groups", 1), *((-1, 1) if along_first else (1, -1)), 1)
    narrow = factors.reshape(spread).astype(np.promote_types(kernel.dtype, np.float32))
    return _fixed(kernel, kernel.shape, lambda: (_grouped(layer) * narrow).reshape(kernel.shape))


def _bias(layer: Node) -> np.ndarray:
    bias = layer.inputs[2] if layer.inputs[2:] else None
    return bias.read().astype(np.float64) if isinstance(bias, Weight) else np.zeros(1)


def _with_weights(layer: Node, x: Value, kernel: Weight, bias: np.ndarray) -> Node:
    biases = [_fixed(kernel, bias.shape, lambda: bias)] if bias.any() else []
    return replace(layer, inputs=(x, kernel, *biases))


def _into_layer_before(
    graph: Graph, node: Node, only_for: Callable[[Value], Node | None]
) -> Node | None:
    layer = next(filter(None, map(only_for, node.inputs)), None)
    if layer is None or not _is_foldable(graph, layer) or layer.output.rank != node.output.rank:
        return None
    step = as_affine(node, _channel_axis(layer))
    if step is None:
        return None
    kernel, bias = _scaled(layer, step.scale, True), _bias(layer) * step.scale + step.shift
    return replace(_with_weights(layer, layer.inputs[0], kernel, bias), outputs=node.outputs)


def _with_step_before(
    graph: Graph, layer: Node, only_for: Callable[[Value], Node | None]
) -> Node | None:
    before = only_for(layer.inputs[0]) if _is_foldable(graph, layer) else None
    step = as_affine(before, _channel_axis(layer)) if before else None
    if step is None:
        return None
    bias = _bias(layer)
    if step.shift.any():
        # Padded cells are not shifted, so the edges would come out wrong.
        unpadded = getattr(layer.op, "padding", ()) in ((), ((0, 0),) * (layer.output.rank - 2))
        if isinstance(layer.op, ops.ConvTranspose) or not unpadded:
            return None
        cells = _grouped(layer).sum(-1, dtype=np.float64)
        bias = bias + np.einsum("goi,gi->go", cells, step.shift.reshape(len(cells), -1)).ravel()
    return _with_weights(layer, step.x, _scaled(layer, step.scale, False), bias)
