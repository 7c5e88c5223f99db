"""For inference only: the forms of a layer and its activation that TensorFlow runs fastest.

They depend on whether it uses oneDNN on this processor. Each is right on any.
"""

import math
from dataclasses import replace

from convtwin.backends.keras.eager import uses_onednn
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Graph, Node, Value, constant, is_fixed
from convtwin.layouts.graph.fuse import as_affine, fused


def tuned(graph: Graph) -> Graph:
    b = Builder()
    for node in graph.nodes:
        b.site, x = node.site, node.inputs[0] if node.inputs else node.output
        before = graph.producer.get(x) if graph.use_count(x) == 1 else None
        if before and isinstance(node.op, ops.Elementwise) and _restated(b, before, node):
            b.nodes[-1] = replace(b.nodes[-1], outputs=node.outputs)
        else:
            b.nodes.append(node)
    return fused(graph.rebuilt(b.nodes, {}))


def _restated(b: Builder, layer: Node, activation: Node) -> Value | None:
    """The activation's result, if there is a faster way to it."""
    y = layer.output
    if not y.live or y.dtype != "float32":
        return None
    match layer.op, activation.op:
        case ops.Conv(), ops.Elementwise("silu"):
            return b.apply("multiply", b.apply("sigmoid", y), y)
        case ops.Conv(), ops.Elementwise("hard_swish") if not uses_onednn():
            # The sixth then folds into the next layer.
            gated = b.apply("multiply", b.apply("relu6", b.apply("add", y, 3.0)), y)
            return b.apply("multiply", gated, 1 / 6)
        case ops.Linear(), ops.Elementwise("gelu" | "gelu_tanh" | "relu"):
            if y.rank < 3 or not is_fixed(y.shape[1:]):
                return None
            b.site, (x, *held) = layer.site, layer.inputs
            rows = b.add(layer.op, b.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1])), *held)
            b.site = activation.site
            return b.reshape(b.add(activation.op, rows), y.shape)
        case ops.BatchNorm(), ops.Elementwise("relu" | "relu6") if uses_onednn():
            if y.rank != 4 or not (step := as_affine(layer, 3)):
                return None
            b.site, ones = layer.site, (1, 1)
            depthwise = ops.Conv(ones, ones, ((0, 0),) * 2, y.shape[3], channels_last=True)
            arrays = step.scale.reshape(-1, 1, 1, 1), step.shift
            held = [replace(constant(a, y.dtype), is_parameter=True) for a in arrays]
            (scaled,) = b.add_node(depthwise, (step.x, *held), [(y.shape, y.dtype)])
            b.site = activation.site
            return b.add(activation.op, scaled)
    return None
