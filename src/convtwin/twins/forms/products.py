"""One spelling for products, which people scale, invert and letter as they like."""

from dataclasses import replace
from itertools import permutations
from string import ascii_letters

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value, Weight
from convtwin.layouts.pairing.anchors import stored_behind

_MULTIPLY = ops.Elementwise("multiply")
_SCALINGS = _MULTIPLY, ops.Elementwise("divide")


def with_scales_after_einsums(graph: Graph) -> Graph:
    """Attention scales either its query or its scores."""
    nodes: list[Node] = []
    # For a scaled value: the same without its scalings, and those. What stays unused is dropped.
    unscaled: dict[Value, tuple[Value, list[Node]]] = {}

    def add_like(node: Node, inputs: tuple[Value, ...], like: Value) -> Value:
        nodes.append(replace(node, inputs=inputs, outputs=(replace(like, origin=None),)))
        return nodes[-1].output

    for node in graph.nodes:
        found = [unscaled.get(value, (value, [])) for value in node.inputs]
        plain, scalings = tuple(x for x, _ in found), [n for _, own in found for n in own]
        if scalings and isinstance(node.op, ops.Einsum) and all(x.live for x in plain):
            y = add_like(node, plain, node.output)
            for scaling in scalings:
                y = add_like(scaling, tuple(y if x.live else x for x in scaling.inputs), y)
            nodes[-1] = replace(nodes[-1], outputs=node.outputs)
            continue
        nodes.append(node)
        if _is_scaling(node):
            unscaled[node.output] = next(x for x in plain if x.live), [*scalings, node]
        elif scalings and isinstance(node.op, ops.Reshape | ops.Transpose):
            unscaled[node.output] = add_like(node, plain, node.output), scalings
    return graph.rebuilt(nodes, {})


def _is_scaling(node: Node) -> bool:
    if node.op not in _SCALINGS or not node.output.live:
        return False
    factors = node.inputs if node.op == _MULTIPLY else node.inputs[1:]
    return any(isinstance(x, Weight) and x.is_constant and not x.rank for x in factors)


def as_division(graph: Graph, node: Node) -> list[Node] | None:
    """x * rsqrt(v) is x / sqrt(v)."""
    for x, factor in permutations(node.inputs) if node.op == _MULTIPLY else ():
        inverse = graph.producer.get(factor)
        if inverse and inverse.op == ops.Elementwise("rsqrt") and factor.live:
            root = replace(factor, origin=None)
            return [
                replace(inverse, op=ops.Elementwise("sqrt"), outputs=(root,)),
                replace(node, op=ops.Elementwise("divide"), inputs=(x, root)),
            ]
    return None


def with_weight_outside(graph: Graph, node: Node) -> list[Node] | None:
    """(gamma * x) / y is gamma * (x / y)."""
    if node.op not in _SCALINGS or not all(value.live for value in node.inputs):
        return None
    for scaled in node.inputs if node.op == _MULTIPLY else node.inputs[:1]:
        layer = graph.producer.get(scaled)
        if layer and layer.op == _MULTIPLY and graph.use_count(scaled) == 1:
            x, weight = sorted(layer.inputs, key=lambda value: not value.live)
            if x.shape == scaled.shape and stored_behind(graph, weight):
                inner = replace(node.output, origin=None)
                operands = tuple(x if value is scaled else value for value in node.inputs)
                return [
                    replace(node, inputs=operands, outputs=(inner,)),
                    replace(layer, inputs=(inner, weight), outputs=node.outputs),
                ]
    return None


def with_plain_letters(graph: Graph, node: Node) -> list[Node] | None:
    """An einsum's letters in the order of the alphabet."""
    if not isinstance(node.op, ops.Einsum):
        return None
    used = "".join(dict.fromkeys("".join(node.op.terms)))
    letters = str.maketrans(used, ascii_letters[: len(used)])
    terms = tuple(term.translate(letters) for term in node.op.terms)
    return [replace(node, op=ops.Einsum(terms, node.op.result.translate(letters)))]
