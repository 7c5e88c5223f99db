"""One spelling for what twins write differently by habit, so that their layers line up."""

from dataclasses import replace

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.arrange import arrange
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Graph, Node
from convtwin.layouts.graph.indexing import WHOLE
from convtwin.layouts.graph.simplify import simplify
from convtwin.layouts.pairing.anchors import is_pointwise


def normal_form(graph: Graph, as_dense: frozenset[str]) -> Graph:
    """Channels first. `as_dense` names the kernels of 1x1 convolutions whose twin is dense."""
    # Gradients are compared by running the models, so here they may pass freely.
    stop, identity = ops.Elementwise("stop_gradient"), ops.Elementwise("identity")
    nodes = [replace(node, op=identity) if node.op == stop else node for node in graph.nodes]
    graph = simplify(graph.rebuilt(nodes, {}))
    if as_dense:
        nodes = [new for node in graph.nodes for new in _as_dense(node, as_dense)]
        graph = simplify(graph.rebuilt(nodes, {}))
    graph = arrange(graph, channels_last=False)
    return graph.rebuilt([_with_slice(graph, node) or node for node in graph.nodes], {})


def _as_dense(node: Node, names: frozenset[str]) -> list[Node]:
    op = node.op
    if not is_pointwise(node) or getattr(node.inputs[1], "name", None) not in names:
        return [node]
    assert isinstance(op, ops.Conv)
    x, kernel, *bias = node.inputs
    b = Builder()
    b.site, axis = node.site, shapes.channel_axis(op.channels_last, x.rank)
    y = b.add(ops.Linear(), b.moveaxis(x, axis, -1), b.reshape(kernel, kernel.shape[:2]), *bias)
    if b.moveaxis(y, -1, axis).shape != node.output.shape:
        return [node]
    return [*b.nodes[:-1], replace(b.nodes[-1], outputs=node.outputs)]


def _with_slice(graph: Graph, node: Node) -> Node | None:
    """A convolution that does the cropping or striding of the slice after it."""
    layer = graph.producer.get(node.inputs[0]) if isinstance(node.op, ops.Slice) else None
    if layer is None or graph.use_count(layer.output) != 1:
        return None
    assert isinstance(node.op, ops.Slice)
    op, bounds = layer.op, node.op.bounds
    if not isinstance(op, ops.Conv | ops.ConvTranspose) or bounds[:2] != (WHOLE, WHOLE):
        return None
    kept = [
        range(n)[slice(*cut)] for n, cut in zip(layer.output.shape[2:], bounds[2:], strict=True)
    ]
    if any(cells.step < 0 or not cells for cells in kept):
        return None
    cuts = [
        (cells.start, n - cells.stop) for cells, n in zip(kept, layer.output.shape[2:], strict=True)
    ]
    steps = tuple(cells.step for cells in kept)
    if isinstance(op, ops.ConvTranspose) and set(steps) == {1}:
        crop = tuple((a + c, b + d) for (a, b), (c, d) in zip(op.crop, cuts, strict=True))
        return replace(layer, op=replace(op, crop=crop), outputs=node.outputs)
    if isinstance(op, ops.Conv) and set(op.stride) == {1}:
        pads = zip(shapes.resolved_padding(layer), cuts, strict=True)
        padding = tuple((a - c, b - d) for (a, b), (c, d) in pads)
        if min(map(min, padding)) >= 0:
            return replace(
                layer, op=replace(op, padding=padding, stride=steps), outputs=node.outputs
            )
    return None
