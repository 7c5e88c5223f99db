"""A graph reduced to its weighted layers, and how they feed one another."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Graph, Node, Value, Weight

LAYERS = (ops.Conv, ops.ConvTranspose, ops.Linear, ops.Recurrent)
NORMS = (ops.BatchNorm, ops.LayerNorm, ops.GroupNorm)
_ARITHMETIC = ("add", "subtract", "multiply", "divide")


@dataclass(eq=False)
class Anchor:
    """Stride, padding, epsilon and bias are not in `key`: they are what a comparison must find."""

    name: str
    key: Hashable
    node: Node
    weights: list[Weight]
    before: set[Anchor] = field(default_factory=set)
    after: list[Anchor] = field(default_factory=list)
    inputs: frozenset[int] = frozenset()  # the model inputs that reach it with no layer between


def slots(node: Node) -> dict[str, Value | None]:
    """A layer's weights by their role. None is one that the layer could have and lacks."""
    op, rest = node.op, list(node.inputs[1:])
    if isinstance(op, ops.Conv | ops.ConvTranspose | ops.Linear):
        return {"matrix": rest[0], "bias": rest[1] if rest[1:] else None}
    if isinstance(op, NORMS):
        present = {"gamma": op.scale, "bias": op.shift}
        if isinstance(op, ops.BatchNorm):
            present |= {"mean": op.tracked, "variance": op.tracked}
        return {name: rest.pop(0) if has else None for name, has in present.items()}
    if isinstance(op, ops.Recurrent):
        names = [
            (f"{name}{side}", name != "bias" or op.bias)
            for side in range(op.directions)
            for name in ("input", "state", "bias")
        ]
        return {name: rest.pop(0) if has else None for name, has in names}
    return {f"operand{i}": x for i, x in enumerate(x for x in node.inputs if not x.live)}


def stored_behind(graph: Graph, value: Value) -> list[Weight]:
    """The parameters and buffers that a value which ignores the inputs is computed from."""
    if isinstance(value, Weight):
        return [] if value.is_constant else [value]
    operands = () if value.live else graph.producer[value].inputs
    return list(dict.fromkeys(w for operand in operands for w in stored_behind(graph, operand)))


def variables(weight: Weight) -> Iterator[Weight]:
    """The model's own variables behind a rearranged weight."""
    if not weight.parts:
        yield weight
    for part in weight.parts:
        yield from variables(part)


def is_pointwise(node: Node) -> bool:
    """A convolution that does what a dense layer does."""
    op = node.op
    return isinstance(op, ops.Conv) and op.groups == 1 and set(node.inputs[1].shape[2:]) == {1}


def is_arithmetic(node: Node) -> bool:
    return isinstance(node.op, ops.Elementwise) and node.op.function in _ARITHMETIC


def is_prelu(node: Node) -> bool:
    return node.op == ops.Elementwise("prelu")


def anchors_of(graph: Graph) -> list[Anchor]:
    """In running order."""
    nearest: dict[Value, frozenset[Anchor | int]] = defaultdict(frozenset)
    nearest.update((port.value, frozenset([number])) for number, port in enumerate(graph.inputs))
    anchors = []
    for node in graph.nodes:
        feeding = frozenset().union(*(nearest[value] for value in node.inputs if value.live))
        before = {found for found in feeding if isinstance(found, Anchor)}
        weights = [w for value in node.inputs for w in stored_behind(graph, value)]
        if node.output.live and _is_layer(node, weights, bool(before)):
            inputs = frozenset(found for found in feeding if isinstance(found, int))
            anchor = Anchor(
                node.site.name, _key(graph, node, weights), node, weights, before, [], inputs
            )
            for earlier in before:
                earlier.after.append(anchor)
            anchors.append(anchor)
            feeding = frozenset([anchor])
        nearest.update(dict.fromkeys(node.outputs, feeding))
    _name_apart(anchors)
    return anchors


def _is_layer(node: Node, weights: list[Weight], follows_a_layer: bool) -> bool:
    if isinstance(node.op, LAYERS):
        return not node.inputs[1].live
    if isinstance(node.op, NORMS):  # even without weights, since its twin may have them
        return True
    floats = [weight for weight in weights if weight.is_float]
    # Fixed numbers applied straight to the input are preprocessing, which has many spellings.
    learned = follows_a_layer or any(weight.trainable for weight in floats)
    return bool(floats) and (learned or not isinstance(node.op, ops.Elementwise))


def _key(graph: Graph, node: Node, weights: list[Weight]) -> Hashable:
    op = node.op
    if isinstance(op, ops.Linear) or is_pointwise(node):
        return "dense", node.inputs[1].shape[:2]
    if isinstance(op, ops.Recurrent):
        return op.cell, op.bidirectional, node.inputs[1].shape
    if isinstance(op, LAYERS):
        return type(op).__name__, node.inputs[1].shape
    if isinstance(op, NORMS):
        return type(op).__name__, _norm_size(op, node.output)
    if is_prelu(node):  # one slope, one a channel or one a cell
        return "prelu"
    sizes = tuple(math.prod(weight.shape) for weight in weights if not _is_index(graph, weight))
    return type(op).__name__, getattr(op, "function", None), sizes


def _is_index(graph: Graph, weight: Weight) -> bool:
    """Stock Keras holds a table of indices as floats, and casts them."""
    casts = (isinstance(n.op, ops.Cast) and not n.output.is_float for n in graph.users[weight])
    return not weight.is_float or all(casts)


def _norm_size(op: ops.BatchNorm | ops.LayerNorm | ops.GroupNorm, x: Value) -> int:
    """How many cells its scale has, or would have."""
    if isinstance(op, ops.GroupNorm):
        return int(shapes.channels(op, x))
    axes = op.axes if isinstance(op, ops.LayerNorm) else (op.axis,)
    return math.prod(int(x.shape[axis]) for axis in axes)


def _name_apart(anchors: list[Anchor]) -> None:
    """A module that uses its parameters directly lends each step the parameter's name."""
    owners = {(a.name, tuple(a.weights[:1])) for a in anchors}
    crowded = {name for name, count in Counter(name for name, _ in owners).items() if count > 1}
    parents = {frame for anchor in anchors for frame in anchor.node.site.scope[:-1]}
    for anchor in anchors:
        scope = anchor.node.site.scope
        if anchor.weights and (anchor.name in crowded or not scope or scope[-1] in parents):
            anchor.name = anchor.weights[0].name
