"""One spelling for what twins write differently by habit, so that their layers line up."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.arrange import arrange
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Graph, Node, inverse, permuted
from convtwin.layouts.graph.flatten import fold_flatten_order
from convtwin.layouts.graph.indexing import WHOLE
from convtwin.layouts.graph.ops import Ints
from convtwin.layouts.graph.simplify import simplify
from convtwin.twins.forms.cell_loops import with_recurrent_layers
from convtwin.twins.forms.instance_norms import as_instance_norm, into_norm
from convtwin.twins.forms.norm_formulas import as_variance, with_batch_norms
from convtwin.twins.forms.products import (
    as_division,
    with_plain_letters,
    with_scales_after_einsums,
    with_weight_outside,
)
from convtwin.twins.forms.restating import Form, from_part, restated


@dataclass(frozen=True)
class Reading:
    """What only a look at its twin tells about how to read a model."""

    forms: Mapping[str, Form] = field(default_factory=dict)  # for layers, by their first weights
    gathered: bool = False  # layers that it writes out as a formula or a loop are seen whole
    instance_norms: bool = False  # and so are those, since its twin's have no weights
    input_orders: Mapping[int, Ints] = field(default_factory=dict)
    channel_axes: Mapping[str, int | None] = field(default_factory=dict)  # of inputs and outputs


def normal_form(graph: Graph, reading: Reading) -> Graph:
    """Channels first."""
    graph = simplify(_rewritten(graph, _without_stop_gradient))
    if reading.gathered:
        graph = simplify(with_recurrent_layers(with_batch_norms(graph)))
    if reading.forms:
        graph = simplify(_rewritten(graph, lambda _, node: restated(node, reading.forms)))
    graph = _rewritten(graph, as_variance, as_division, with_weight_outside)
    graph = arrange(with_scales_after_einsums(graph), False, reading.channel_axes)
    if reading.forms:
        graph = simplify(_rewritten(graph, from_part))
    if (apart := _rewritten(graph, _frames_apart)) is not graph:
        graph = fold_flatten_order(apart)
    if reading.instance_norms:
        graph = _rewritten(graph, as_instance_norm, into_norm, into_norm)
    graph = _rewritten(graph, _with_slice, with_plain_letters)
    return _with_input_orders(graph, reading.input_orders)


def _rewritten(graph: Graph, *rules: Callable[[Graph, Node], list[Node] | None]) -> Graph:
    """Each rule in turn gives what takes a node's place, or None to keep it."""
    for rule in rules:
        if changes := {node: new for node in graph.nodes if (new := rule(graph, node))}:
            graph = graph.rebuilt((n for old in graph.nodes for n in changes.get(old, [old])), {})
    return graph


def _without_stop_gradient(graph: Graph, node: Node) -> list[Node] | None:
    """Gradients are compared by running the models, so here they may pass freely."""
    stops = node.op == ops.Elementwise("stop_gradient")
    return [replace(node, op=ops.Elementwise("identity"))] if stops else None


def _with_input_orders(graph: Graph, orders: Mapping[int, Ints]) -> Graph:
    """These inputs arrive with their axes in these orders, and are transposed as before."""
    ports, nodes = list(graph.inputs), []
    for number, order in orders.items():
        port = ports[number]
        old, back = port.value, permuted(inverse(order), port.order)
        if order != port.order and old.origin and graph.users[old]:
            shape = permuted(old.shape, inverse(back))
            new = replace(old, shape=shape, origin=replace(old.origin, order=order))
            nodes.append(Node(ops.Transpose(back), (new,), (old,), graph.users[old][0].site))
            ports[number] = replace(port, value=new, order=order)
    return replace(graph, inputs=tuple(ports), nodes=(*nodes, *graph.nodes))


def _frames_apart(graph: Graph, node: Node) -> list[Node] | None:
    """A flatten that also takes a clip's frames out of the batch does that first."""
    before = graph.producer.get(node.inputs[0]) if isinstance(node.op, ops.Reshape) else None
    if before is None or not isinstance(before.op, ops.Transpose) or before.op.order[0] != 0:
        return None
    maps, (*frames, features) = before.inputs[0], node.output.shape or (0,)
    if len(frames) != 2 or maps.rank < 3 or math.prod(maps.shape[1:]) != features:
        return None
    b = Builder()
    b.site = node.site
    clips = b.reshape(maps, (*frames, *maps.shape[1:]))
    moved = b.transpose(clips, (0, *(axis + 1 for axis in before.op.order)))
    return [*b.nodes, replace(node, inputs=(moved,))]


def _with_slice(graph: Graph, node: Node) -> list[Node] | None:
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
        return [replace(layer, op=replace(op, crop=crop), outputs=node.outputs)]
    if isinstance(op, ops.Conv) and set(op.stride) == {1}:
        pads = zip(shapes.resolved_padding(layer), cuts, strict=True)
        padding = tuple((a - c, b - d) for (a, b), (c, d) in pads)
        if min(map(min, padding)) >= 0:
            return [
                replace(layer, op=replace(op, padding=padding, stride=steps), outputs=node.outputs)
            ]
    return None
