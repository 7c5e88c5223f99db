"""Put a layer in the form that its twin has: a dense layer, several layers, or a formula."""

import math
from dataclasses import replace
from itertools import permutations

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Node, Site, Value, Weight
from convtwin.layouts.graph.indexing import flip
from convtwin.layouts.pairing.anchors import Anchor, is_pointwise
from convtwin.layouts.pairing.matching import Pairing

_PROJECTIONS = ("query", "key", "value")


def to_restate(pairing: Pairing) -> list[frozenset[str]]:
    """For each side, the first weights of the layers that the other writes in another form."""
    unlike = [both for both in pairing.pairs if type(both[0].node.op) is not type(both[1].node.op)]
    found = []
    for which, (own, others) in enumerate(permutations((pairing.only_a, pairing.only_b))):
        layers = [both[which] for both in unlike if isinstance(both[which].node.op, ops.Conv)]
        layers += [anchor for anchor in own if _has_twin_in_parts(anchor.node, others)]
        found.append(frozenset(anchor.weights[0].name for anchor in layers if anchor.weights))
    return found


def _has_twin_in_parts(node: Node, others: list[Anchor]) -> bool:
    if isinstance(node.op, ops.LayerNorm):
        factors = (x.weights[0] for x in others if x.node.op == ops.Elementwise("multiply"))
        return any(math.prod(x.shape) == math.prod(node.inputs[1].shape) for x in factors)
    if isinstance(node.op, ops.Recurrent) and node.op.bidirectional:
        one_way = (x.node.op for x in others if isinstance(x.node.op, ops.Recurrent))
        return sum(op.cell == node.op.cell and not op.bidirectional for op in one_way) > 1
    if not isinstance(node.op, ops.Conv | ops.Linear):
        return False
    dense = [x.node.inputs[1].shape for x in others if isinstance(x.node.op, ops.Linear)]
    outputs, *inputs = node.inputs[1].shape
    parts = len(_PROJECTIONS) if isinstance(node.op, ops.Linear) else 1
    return dense.count((outputs / parts, math.prod(inputs))) >= parts


def restate(node: Node, names: frozenset[str]) -> list[Node]:
    if len(node.inputs) < 2 or getattr(node.inputs[1], "name", None) not in names:
        return [node]
    b = Builder()
    b.site = node.site
    forms = {ops.Conv: _as_dense, ops.Linear: _in_three, ops.Recurrent: _in_two_directions}
    result = forms.get(type(node.op), _written_out)(b, node)
    if result is None or result.shape != node.output.shape:
        return [node]
    return [*b.nodes[:-1], replace(b.nodes[-1], outputs=(node.output,))]


def _as_dense(b: Builder, node: Node) -> Value | None:
    """A convolution whose kernel is one cell, or covers its whole input."""
    assert isinstance(node.op, ops.Conv)
    x, kernel, *bias = node.inputs
    axis = shapes.channel_axis(node.op.channels_last, x.rank)
    matrix = b.reshape(kernel, (kernel.shape[0], math.prod(kernel.shape[1:])))
    if is_pointwise(node):
        return b.moveaxis(b.add(ops.Linear(), b.moveaxis(x, axis, -1), matrix, *bias), -1, axis)
    x = b.moveaxis(x, axis, 1)
    if x.shape[1:] != kernel.shape[1:] or math.prod(node.output.shape[1:]) != kernel.shape[0]:
        return None
    flat = b.reshape(x, (x.shape[0], matrix.shape[1]))
    return b.reshape(b.add(ops.Linear(), flat, matrix, *bias), node.output.shape)


def _written_out(b: Builder, node: Node) -> Value | None:
    """A LayerNorm as people write it for channels first, with its scale and shift as steps."""
    op, (x, *weights) = node.op, node.inputs
    if not isinstance(op, ops.LayerNorm) or not op.scale:
        return None
    if not op.rms:
        x = b.apply("subtract", x, b.reduce("mean", x, op.axes, keepdims=True))
    variance = b.reduce("mean", b.apply("square", x), op.axes, keepdims=True)
    x = b.apply("divide", x, b.apply("sqrt", b.apply("add", variance, op.epsilon)))
    shape = [size if axis in op.axes else 1 for axis, size in enumerate(x.shape)]
    for function, weight in zip(("multiply", "add"), weights, strict=False):
        x = b.apply(function, x, b.reshape(weight, shape))
    return x


def _in_three(b: Builder, node: Node) -> Value | None:
    """One dense layer for attention's query, key and value, named as Keras names its three."""
    x, *held = node.inputs
    weights = [value for value in held if isinstance(value, Weight)]
    if len(weights) < len(held) or not node.site.scope:
        return None
    size, parts = weights[0].shape[0] // len(_PROJECTIONS), []
    for number, name in enumerate(_PROJECTIONS):
        b.site = _part_of(node.site, name)
        rows = [weight.rows(number * size, (number + 1) * size) for weight in weights]
        parts.append(b.add(ops.Linear(), x, *rows))
    b.site = node.site
    return b.add(ops.Concat(x.rank - 1), *parts)


def _in_two_directions(b: Builder, node: Node) -> Value | None:
    """A bidirectional layer as one that runs forward, and one on the reversed sequence."""
    assert isinstance(node.op, ops.Recurrent)
    op, (x, *rest) = replace(node.op, bidirectional=False), node.inputs
    if not node.site.scope:
        return None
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
    *outer, own = site.scope
    return replace(site, scope=(*outer, replace(own, path=(*own.path, name))))
