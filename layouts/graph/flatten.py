"""Fold the transpose at a flatten, or at its inverse, into the weights beside it.

A transpose before a flatten only shuffles the features, and a dense layer can hold its columns
in any order. The shuffle is followed through the layers between; if it reaches anything that
would notice, the transpose stays.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value, Weight, inverse, is_fixed, permuted
from convtwin.layouts.graph.ops import Ints


@dataclass(frozen=True, eq=False)
class _Fold:
    """From `start` on, feature i is the old feature `index[i]`. The nodes replace the old pair."""

    start: Node
    index: np.ndarray
    reshape: Node
    transpose: Node
    nodes: tuple[Node, Node]


_Shuffle = tuple[np.ndarray, set[_Fold]]  # an index, and the folds that cause it


@dataclass
class _Plan:
    shuffles: dict[Value, _Shuffle] = field(default_factory=dict)
    # By weight and axis: the shuffle that each of its uses asks for.
    weights: dict[tuple[Value, int], list[_Shuffle]] = field(
        default_factory=lambda: defaultdict(list)
    )
    failed: set[_Fold] = field(default_factory=set)


def fold_flatten_order(graph: Graph) -> Graph:
    folds = [fold for node in graph.nodes if (fold := _flatten(graph, node) or _split(graph, node))]
    while (plan := _follow(graph, folds)).failed:
        folds = [fold for fold in folds if fold not in plan.failed]
    if not folds:
        return graph
    replaced: dict[Value, Any] = {}
    for (weight, axis), ((index, _), *_) in plan.weights.items():
        replaced[weight] = replaced.get(weight, weight).shuffled(index, axis)
    for value in plan.shuffles:
        value.origin = None  # no longer a plain transpose of the source's tensor
    swaps: dict[Node, tuple[Node, ...]] = {}
    for fold in folds:
        swaps[fold.reshape if fold.start is fold.reshape else fold.transpose] = fold.nodes
    nodes = [
        replace(node, inputs=tuple(replaced.get(value, value) for value in node.inputs))
        for old in graph.nodes
        for node in swaps.get(old, (old,))
    ]
    return graph.rebuilt(nodes, {})


def _positions(shape: Ints, order: Ints) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape).transpose(order).ravel()


def _merged_axes(wide: Value, flat: Value) -> int | None:
    """Where the axes start that the last axis of `flat` holds, if a reshape does only that."""
    head = flat.rank - 1
    fits = 0 < head < wide.rank - 1 and wide.shape[:head] == flat.shape[:head]
    return head if fits and is_fixed(wide.shape[head:]) else None


def _ranks(axes: Ints) -> Ints:
    return tuple(map(sorted(axes).index, axes))


def _flatten(graph: Graph, node: Node) -> _Fold | None:
    """Transpose, then merge the last axes."""
    before = graph.producer.get(node.inputs[0]) if isinstance(node.op, ops.Reshape) else None
    if before is None or not isinstance(before.op, ops.Transpose) or not before.output.live:
        return None
    head = _merged_axes(before.output, node.output)
    if head is None or (tail := before.op.order[head:]) == tuple(sorted(tail)):
        return None
    order = (*before.op.order[:head], *sorted(tail))
    middle = Value(permuted(before.inputs[0].shape, order), node.output.dtype)
    index = _positions(before.output.shape[head:], inverse(_ranks(tail)))
    transpose = replace(before, op=ops.Transpose(order), outputs=(middle,), site=node.site)
    return _Fold(node, index, node, before, (transpose, replace(node, inputs=(middle,))))


def _split(graph: Graph, node: Node) -> _Fold | None:
    """A dense layer, then split the last axis, then transpose."""
    before = graph.producer.get(node.inputs[0]) if isinstance(node.op, ops.Transpose) else None
    if before is None or not isinstance(before.op, ops.Reshape):
        return None
    assert isinstance(node.op, ops.Transpose)
    flat, wide = before.inputs[0], before.output
    if _merged_axes(wide, flat) != 1 or graph.use_count(wide) != 1 or node.op.order[0] != 0:
        return None
    start = graph.producer.get(flat)
    while start and isinstance(start.op, ops.Elementwise | ops.Dropout | ops.BatchNorm):
        start = graph.producer.get(start.inputs[0])
    if start is None or not isinstance(start.op, ops.Linear) or not flat.live:
        return None
    index = _positions(wide.shape[1:], _ranks(node.op.order[1:]))
    middle = Value(node.output.shape, wide.dtype)
    nodes = (
        replace(before, outputs=(middle,), site=node.site),
        replace(node, op=ops.Transpose(tuple(range(wide.rank))), inputs=(middle,)),
    )
    return _Fold(start, index, before, node, nodes)


def _follow(graph: Graph, folds: list[_Fold]) -> _Plan:
    plan = _Plan()
    starts = {fold.start: fold for fold in folds}
    ends = {fold.reshape: fold for fold in folds if fold.start is not fold.reshape}
    plan.failed = set(folds) - set(starts.values())
    for node in graph.nodes if folds else ():
        arriving = [plan.shuffles[value] for value in node.inputs if value in plan.shuffles]
        causes = set().union(*(cause for _, cause in arriving))
        if node in ends:
            if causes != {ends[node]}:
                plan.failed |= {ends[node], *causes}
        elif arriving and not _pass_through(node, plan, causes):
            plan.failed |= causes
        if fold := starts.get(node):
            plan.shuffles[node.output] = (fold.index, {fold})
            for weight in node.inputs[1:]:
                plan.weights[weight, 0].append((fold.index, {fold}))
    for value in graph.results & plan.shuffles.keys():
        plan.failed |= plan.shuffles[value][1]
    for (weight, _), edits in plan.weights.items():
        agree = all(np.array_equal(index, edits[0][0]) for index, _ in edits)
        if not (isinstance(weight, Weight) and agree and len(edits) == graph.use_count(weight)):
            plan.failed.update(*(cause for _, cause in edits))
    return plan


def _pass_through(node: Node, plan: _Plan, causes: set[_Fold]) -> bool:
    """Note how the node copes with shuffled features. False if it cannot."""
    op, last = node.op, node.output.rank - 1
    found = {value: plan.shuffles[value][0] for value in node.inputs if value in plan.shuffles}
    index = next(iter(found.values()))
    others = [value for value in node.inputs if value not in found]
    if isinstance(op, ops.Concat) and op.axis == last:
        if not is_fixed(node.output.shape[-1:]):
            return False
        parts = [found.get(value, np.arange(value.shape[-1])) for value in node.inputs]
        offsets = np.cumsum([0, *map(len, parts)])
        joined = np.concatenate([part + at for part, at in zip(parts, offsets, strict=False)])
        plan.shuffles[node.output] = (joined, causes)
        return True
    if not all(np.array_equal(other, index) for other in found.values()):
        return False
    if not isinstance(op, ops.Elementwise) and list(found) != [node.inputs[0]]:
        return False
    match op:
        case ops.Linear():
            weights = [node.inputs[1]]
        case ops.Recurrent():
            weights = [node.inputs[1 + op.weights * side] for side in range(op.directions)]
        case ops.BatchNorm(axis=axis) | ops.LayerNorm(axes=(axis,)) if axis == last:
            weights = others
        case ops.Elementwise() | ops.Dropout() | ops.Cast():
            weights = [value for value in others if value.rank and value.shape[-1] != 1]
        case _:
            return False
    for weight in weights:
        plan.weights[weight, weight.rank - 1].append((index, causes))
    if not isinstance(op, ops.Linear | ops.Recurrent):
        plan.shuffles[node.output] = (index, causes)
    return True
