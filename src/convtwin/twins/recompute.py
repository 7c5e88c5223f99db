"""Run a part of a graph by the float64 reference."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from convtwin.backends.reference.evaluate import evaluate
from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Graph, Node, Value, Weight

type Lookup = Callable[[Value], np.ndarray | None]


class NotComputable(Exception):
    """The reference does not know a step, or it does not fit the tensors given."""


def run(op: ops.Op, inputs: Sequence[np.ndarray], shape: tuple[int, ...]) -> list[np.ndarray]:
    if isinstance(op, ops.Dropout):
        return [inputs[0]]
    try:
        return evaluate(op, inputs, shape)
    except (ConvtwinError, ValueError, IndexError) as error:
        raise NotComputable from error


def fitted(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The array in a shape that holds the same cells in the same order, if `shape` is one."""
    core = [size for size in shape if size != 1]
    same = array.ndim != len(shape) or [size for size in array.shape if size != 1] == core
    return array.reshape(shape) if same and array.size == math.prod(shape) else array


def behind(graph: Graph, value: Value, is_known: Callable[[Value], bool]) -> list[Node]:
    """The nodes that compute a value from known ones, in running order."""
    nodes: dict[Node, None] = {}
    stack = [(node, False) for node in [graph.producer.get(value)] if node]
    while stack:
        node, expanded = stack.pop()
        if expanded or node in nodes:
            nodes.setdefault(node)
            continue
        stack.append((node, True))
        needed = (graph.producer.get(x) for x in reversed(node.inputs) if not is_known(x))
        stack += [(earlier, False) for earlier in needed if earlier]
    return list(nodes)


def compute(graph: Graph, value: Value, lookup: Lookup) -> np.ndarray:
    """By the float64 reference, from the values that `lookup` has."""
    known: dict[Value, np.ndarray | None] = {}

    def get(x: Value) -> np.ndarray | None:
        if x not in known:
            known[x] = lookup(x)
        return x.read() if known[x] is None and isinstance(x, Weight) else known[x]

    def have(x: Value) -> np.ndarray:
        if (found := get(x)) is None:
            raise NotComputable
        return found

    for node in behind(graph, value, lambda x: isinstance(x, Weight) or get(x) is not None):
        results = run(node.op, list(map(have, node.inputs)), node.output.shape)
        known.update(zip(node.outputs, results, strict=True))
    return have(value)
