"""Whether two runs of steps are one function by their very options and weights."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np

from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Node, Value
from convtwin.layouts.pairing.likeness import commutes
from convtwin.layouts.tiling import contiguous
from convtwin.twins.recompute import NotComputable
from convtwin.twins.side import Side

_BLOCK_CELLS = 2**19


def are_identical(
    sides: tuple[Side, Side],
    nodes: tuple[Sequence[Node], Sequence[Node]],
    ends: tuple[Value, Value],
    partner: Mapping[Value, Value],
) -> bool:
    """Then the reference would give both the same bits, and need not run.

    `partner` has the first side's value for each of the second's that the steps start from.
    """
    numbers: dict[Hashable, int] = {}
    first, second = (
        _terms(own, starts, numbers) for own, starts in zip(nodes, ({}, partner), strict=True)
    )
    if first is None or second is None or first.get(ends[0], 0) != second.get(ends[1], 1):
        return False
    by_term = {first[node.output]: node for node in nodes[0]}
    try:
        return all(
            _equal_cells(sides[0].tensor(p), sides[1].tensor(q))
            for y in nodes[1]
            for p, q in zip(_fixed(by_term[second[y.output]]), _fixed(y), strict=True)
        )
    except NotComputable:
        return False


def _terms(
    nodes: Sequence[Node], starts: Mapping[Value, Value], numbers: dict[Hashable, int]
) -> dict[Value, Hashable] | None:
    """A name for how each value is computed, but for its weights. None if that does not tell."""
    terms: dict[Value, Hashable] = {}
    for node in nodes:
        operands = [
            (terms.get(x) or starts.get(x, x) if x.live else None, x.shape) for x in node.inputs
        ]
        given = frozenset(operands) if commutes(node.op) else tuple(operands)
        number = numbers.setdefault((_signature(node), given), len(numbers))
        if isinstance(node.op, ops.Opaque):
            return None
        terms.update((value, ("step", number, i)) for i, value in enumerate(node.outputs))
    return terms if len(set(terms.values())) == len(terms) else None


def _fixed(node: Node) -> list[Value]:
    return [value for value in node.inputs if not value.live]


def _signature(node: Node) -> Hashable:
    """All that its result at inference depends on, but for its operands."""
    op = node.op
    if isinstance(op, ops.Conv | ops.Pool):
        op = replace(op, padding=shapes.resolved_padding(node))
    elif isinstance(op, ops.BatchNorm) and not op.forced:
        op = replace(op, momentum=0, frozen=False)
    return op, node.output.shape


def _equal_cells(a: np.ndarray, b: np.ndarray) -> bool:
    """Block by block, since one is often a transposed view, and may be most of its model."""
    if a.shape != b.shape or a.size <= _BLOCK_CELLS:
        return np.array_equal(a, b)
    blocks = (np.array_split(x, min(x.size // _BLOCK_CELLS, len(x))) for x in (a, b))
    return all(np.array_equal(contiguous(p), contiguous(q)) for p, q in zip(*blocks, strict=True))
