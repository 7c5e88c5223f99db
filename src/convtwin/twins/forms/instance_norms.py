"""Recognise an InstanceNorm that is written out, in a graph with its channels first."""

import math
from dataclasses import replace
from itertools import permutations

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value, Weight
from convtwin.twins.forms.norm_formulas import as_typed


def as_instance_norm(graph: Graph, node: Node) -> list[Node] | None:
    """(x - mean(x)) / sqrt(var(x) + epsilon)"""

    def operands(value: Value, op: ops.Op) -> tuple[Value, ...]:
        step = graph.producer.get(value)
        return step.inputs if step and step.op == op else ()

    if node.op != ops.Elementwise("divide") or node.output.rank < 3:
        return None
    centred = operands(node.inputs[0], ops.Elementwise("subtract"))
    root = operands(node.inputs[1], ops.Elementwise("sqrt"))
    if not centred or not root:
        return None
    (x, mean), space = centred, tuple(range(2, node.output.rank))
    if operands(mean, ops.Reduce("mean", space, True)) != (x,):
        return None
    for variance, epsilon in permutations(operands(root[0], ops.Elementwise("add"))):
        is_own = operands(variance, ops.Reduce("var", space, True)) == (x,)
        if is_own and isinstance(epsilon, Weight) and epsilon.is_constant and not epsilon.rank:
            op = ops.GroupNorm(x.shape[1], as_typed(epsilon.read().item()), False, False)
            return [replace(node, op=op, inputs=(x,))]
    return None


def into_norm(graph: Graph, node: Node) -> list[Node] | None:
    """A scale for each channel after a norm that has no weights, or a shift after any scale."""
    is_shift = node.op == ops.Elementwise("add")
    if not is_shift and node.op != ops.Elementwise("multiply"):
        return None
    for x, weight in permutations(node.inputs):
        norm = graph.producer.get(x)
        if not norm or not isinstance(norm.op, ops.GroupNorm) or graph.use_count(x) != 1:
            continue
        is_free = not norm.op.shift and (is_shift or not norm.op.scale)
        fits = weight.shape[1:2] == (math.prod(weight.shape),) == x.shape[1:2]
        if is_free and fits and isinstance(weight, Weight) and not weight.is_constant:
            op = replace(norm.op, shift=True) if is_shift else replace(norm.op, scale=True)
            return [replace(node, op=op, inputs=(*norm.inputs, weight.reshaped(x.shape[1:2])))]
    return None
