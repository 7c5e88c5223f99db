"""Put a layer in the form that its twin has: a dense layer, several layers, or a formula."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import permutations

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Frame, Graph, Node, Site, Value, Weight
from convtwin.layouts.graph.indexing import WHOLE, flip, split
from convtwin.layouts.pairing.anchors import LAYERS, NORMS, is_pointwise
from convtwin.layouts.pairing.matching import Pairing

type Form = Callable[[Builder, Node], Value | None]  # builds a node anew, and gives its result
_PROJECTIONS = ("query", "key", "value")


def to_restate(pairing: Pairing) -> list[dict[str, Form]]:
    """For each side, the layers that the other writes in another form, by their first weights."""
    unlike = [both for both in pairing.pairs if type(both[0].node.op) is not type(both[1].node.op)]
    found = []
    for which, (own, others) in enumerate(permutations((pairing.only_a, pairing.only_b))):
        forms = {x: _form_of_twin(x.node, [other.node for other in others]) for x in own}
        forms |= {x[which]: _as_dense for x in unlike if isinstance(x[which].node.op, ops.Conv)}
        found.append({x.weights[0].name: form for x, form in forms.items() if form and x.weights})
    return found


def _form_of_twin(node: Node, others: list[Node]) -> Form | None:
    """`others` are the other model's layers that have no partner."""
    op, shape = node.op, node.inputs[-1].shape
    if isinstance(op, ops.LayerNorm | ops.GroupNorm):
        scales = (x for x in others if x.op == ops.Elementwise("multiply"))
        sizes = {math.prod(value.shape) for x in scales for value in x.inputs if not value.live}
        return _written_out if math.prod(shape) in sizes else None
    if isinstance(op, ops.Recurrent) and op.bidirectional:
        one_way = [
            x.op.cell for x in others if isinstance(x.op, ops.Recurrent) and x.op.directions == 1
        ]
        return _in_two_directions if one_way.count(op.cell) > 1 else None
    if not isinstance(op, ops.Conv | ops.Linear):
        return None
    outputs, *inputs = node.inputs[1].shape
    kernels = Counter((type(x.op), x.inputs[1].shape) for x in others if isinstance(x.op, LAYERS))
    if kernels[ops.Linear, (outputs, math.prod(inputs))] and isinstance(op, ops.Conv):
        return _as_dense
    for (kind, (size, *rest)), count in kernels.items():
        if (
            kind is type(op)
            and rest == inputs
            and not outputs % size
            and 1 < outputs // size <= count
        ):
            return partial(_in_parts, count=outputs // size)
    return None


def restated(node: Node, forms: Mapping[str, Form]) -> list[Node] | None:
    form = forms.get(getattr(node.inputs[1], "name", "")) if node.inputs[1:] else None
    b = Builder()
    b.site = node.site
    result = form(b, node) if form and isinstance(node.op, LAYERS + NORMS) else None
    if result is None or result.shape != node.output.shape:
        return None
    return [*b.nodes[:-1], replace(b.nodes[-1], outputs=(node.output,))]


def from_part(graph: Graph, node: Node) -> list[Node] | None:
    """A slice that takes a part out of a concatenation again, as a gate or attention does."""
    joint = graph.producer.get(node.inputs[0]) if isinstance(node.op, ops.Slice) else None
    if joint and isinstance(joint.op, ops.Reshape):
        joint = graph.producer.get(joint.inputs[0])
    if joint is None or not isinstance(joint.op, ops.Concat) or not isinstance(node.op, ops.Slice):
        return None
    axis, shape, bounds = joint.op.axis, node.inputs[0].shape, node.op.bounds
    cuts = [i for i, cut in enumerate(bounds) if cut != WHOLE]
    if cuts != [axis] or shape[:axis] != joint.output.shape[:axis]:
        return None
    start, stop, step = slice(*bounds[axis]).indices(shape[axis])
    wanted, edge = [n * math.prod(shape[axis + 1 :]) for n in (start, stop)], 0
    for part in joint.inputs if step == 1 else ():
        if wanted == [edge, edge := edge + math.prod(part.shape[axis:])]:
            return [replace(node, op=ops.Reshape(), inputs=(part,))]
    return None


def _as_dense(b: Builder, node: Node) -> Value | None:
    """A convolution whose kernel is one cell, or covers its whole input."""
    if not isinstance(node.op, ops.Conv):
        return None
    x, kernel, *bias = node.inputs
    axis = shapes.channel_axis(node.op.channels_last, x.rank)
    matrix = b.reshape(kernel, (kernel.shape[0], math.prod(kernel.shape[1:])))
    if is_pointwise(node):
        x = _cells_read(b, x, node)
        return b.moveaxis(b.add(ops.Linear(), b.moveaxis(x, axis, -1), matrix, *bias), -1, axis)
    x = b.moveaxis(x, axis, 1)
    if x.shape[1:] != kernel.shape[1:] or any(map(any, shapes.resolved_padding(node))):
        return None
    flat = b.reshape(x, (x.shape[0], matrix.shape[1]))
    return b.reshape(b.add(ops.Linear(), flat, matrix, *bias), node.output.shape)


def _cells_read(b: Builder, x: Value, node: Node) -> Value:
    """A 1x1 convolution's padding and stride, as steps before it."""
    assert isinstance(node.op, ops.Conv)
    op, pads = node.op, shapes.resolved_padding(node)
    widths, bounds = [(0, 0)] * x.rank, [WHOLE] * x.rank
    space = shapes.space_axes(op.channels_last, x.rank)
    for axis, pad, stride in zip(space, pads, op.stride, strict=True):
        widths[axis], bounds[axis] = pad, (*WHOLE[:2], stride)
    x = b.add(ops.Pad(tuple(widths)), x) if any(map(any, pads)) else x
    return b.add(ops.Slice(tuple(bounds)), x) if max(op.stride) > 1 else x


def _written_out(b: Builder, node: Node) -> Value | None:
    """A norm as people write it by hand, with its scale and shift as steps."""
    op, (x, *weights) = node.op, node.inputs
    if not isinstance(op, ops.LayerNorm | ops.GroupNorm) or not op.scale:
        return None
    if isinstance(op, ops.LayerNorm):
        scaled = op.axes
        x = _standardised(b, x, op.axes, op.epsilon, centred=not op.rms)
    else:
        scaled = (channel,) = (shapes.channel_axis(op.channels_last, x.rank),)
        space = shapes.space_axes(op.channels_last, x.rank)
        if op.groups == x.shape[channel]:
            x = _standardised(b, x, space, op.epsilon)
        else:
            x = b.add(replace(op, scale=False, shift=False), x)
    shape = [size if axis in scaled else 1 for axis, size in enumerate(x.shape)]
    for function, weight in zip(("multiply", "add"), weights, strict=False):
        x = b.apply(function, x, b.reshape(weight, shape))
    return x


def _standardised(
    b: Builder, x: Value, axes: ops.Ints, epsilon: float, centred: bool = True
) -> Value:
    if centred:
        x = b.apply("subtract", x, b.reduce("mean", x, axes, keepdims=True))
    variance = b.reduce("mean", b.apply("square", x), axes, keepdims=True)
    return b.apply("divide", x, b.apply("sqrt", b.apply("add", variance, epsilon)))


def _in_parts(b: Builder, node: Node, count: int) -> Value | None:
    """A layer for each part of the outputs. Three dense ones are named as in Keras's attention."""
    op, (x, *held) = node.op, node.inputs
    weights = [value for value in held if isinstance(value, Weight)]
    groups = getattr(op, "groups", 1)
    if len(weights) < len(held) or groups not in (1, count):
        return None
    axis = shapes.channel_axis(getattr(op, "channels_last", True), x.rank)
    inputs = split(b, x, [x.shape[axis] // count] * count, axis) if groups > 1 else [x] * count
    is_attention = isinstance(op, ops.Linear) and count == len(_PROJECTIONS)
    size, parts = weights[0].shape[0] // count, []
    for i, own in enumerate(inputs):
        b.site = _part_of(node.site, _PROJECTIONS[i] if is_attention else f"part{i}")
        rows = [weight.rows(i * size, (i + 1) * size) for weight in weights]
        parts.append(b.add(replace(op, groups=1) if isinstance(op, ops.Conv) else op, own, *rows))
    b.site = node.site
    return b.add(ops.Concat(axis), *parts)


def _in_two_directions(b: Builder, node: Node) -> Value | None:
    """A bidirectional layer as one that runs forward, and one on the reversed sequence."""
    assert isinstance(node.op, ops.Recurrent)
    op, (x, *rest) = replace(node.op, bidirectional=False), node.inputs
    groups = rest[: 2 * op.weights], rest[2 * op.weights :], node.outputs[1:]
    sequences = []
    for back, name in enumerate(("forward", "backward")):
        weights, initial, last = (own[back * len(own) // 2 :][: len(own) // 2] for own in groups)
        b.site = _part_of(node.site, name)
        y = b.add(op, flip(b, x, 1) if back else x, *weights, *initial)
        b.nodes[-1] = replace(b.nodes[-1], outputs=(y, *last))
        sequences.append(flip(b, y, 1) if back else y)
    b.site = node.site
    return b.add(ops.Concat(2), *sequences)


def _part_of(site: Site, name: str) -> Site:
    *outer, own = site.scope or (Frame((), "part"),)
    return replace(site, scope=(*outer, replace(own, path=(*own.path, name))))
