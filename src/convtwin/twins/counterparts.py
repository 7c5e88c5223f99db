"""Which cell of one model's variables is which of its twin's, for gradients and optimizer slots."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Weight
from convtwin.layouts.pairing.anchors import Anchor, slots, stored_behind, variables
from convtwin.layouts.tiling import contiguous
from convtwin.twins.pairs import Twins


@dataclass(frozen=True)
class Counterparts:
    """Two weights that hold the same cells in the same order. None is one that a layer lacks."""

    layers: tuple[Anchor, Anchor]
    role: str
    a: Weight | None
    b: Weight | None


def counterparts(twins: Twins) -> Iterator[Counterparts]:
    seen = set()
    for x, y in twins.pairing.pairs:
        given, wanted = slots(x.node), slots(y.node)
        for role in given | wanted:
            first, second = (
                [w for w in stored_behind(side.graph, value) if w.is_float] if value else []
                for side, value in ((twins.a, given.get(role)), (twins.b, wanted.get(role)))
            )
            alike = [math.prod(w.shape) for w in first] == [math.prod(w.shape) for w in second]
            unpaired = [*((w, None) for w in first), *((None, w) for w in second)]
            for both in zip(first, second, strict=True) if alike else unpaired:
                if both not in seen:
                    seen.add(both)
                    yield Counterparts((x, y), role, *both)


def is_cancelled(both: Counterparts, twins: Twins) -> bool:
    """A bias on one side only, which the BatchNorm after it subtracts again."""
    side, layer = (twins.a, both.layers[0]) if both.a else (twins.b, both.layers[1])
    after = [isinstance(node.op, ops.BatchNorm) for node in side.graph.users[layer.node.output]]
    return both.role == "bias" and bool(after) and all(after)


def summands(weight: Weight) -> tuple[Weight, ...]:
    """PyTorch's two biases of an LSTM, which the graph holds as their sum; else just the weight."""
    return weight.parts if len(weight.parts) == 2 and weight.rank == 1 else (weight,)


def arranged(weight: Weight, stand_in: Callable[[Weight], np.ndarray]) -> np.ndarray:
    """What `weight` would hold, flat, if each variable behind it held `stand_in(variable)`."""
    with ExitStack() as undo:
        for variable in set(variables(weight)):
            undo.callback(setattr, variable, "read", variable.read)
            variable.read = partial(stand_in, variable)
        return contiguous(weight.read()).ravel()


def in_order_of(weight: Weight, by_id: Mapping[int, np.ndarray]) -> np.ndarray | None:
    """`arranged`, for arrays under the ids of the framework's variables, if all are there."""
    if not all(id(variable.variable) in by_id for variable in variables(weight)):
        return None
    return arranged(weight, lambda variable: by_id[id(variable.variable)])


def scatter(weight: Weight, cells: np.ndarray, into: Callable[[Weight], np.ndarray]) -> None:
    """The inverse of `arranged`: put flat cells into the arrays `into(variable)`."""
    behind = set(variables(weight))
    for variable in behind:

        def numbered(other: Weight, own: Weight = variable) -> np.ndarray:
            count = math.prod(other.shape)
            return (np.arange(count) if other is own else np.full(count, -1)).reshape(other.shape)

        places = arranged(weight, numbered)
        into(variable).reshape(-1)[places[places >= 0]] = cells[places >= 0]
