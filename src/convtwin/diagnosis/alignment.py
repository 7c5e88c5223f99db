"""Line up the steps that lead to two values, and find the changes that make them agree.

Each difference between the two sides is an edit that would make the second like the first. The
causes are the fewest edits with which the reference gives the first side's numbers.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convtwin.diagnosis.steps import Step, aspect_of, same_setting
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value
from convtwin.layouts.pairing.anchors import NORMS
from convtwin.layouts.pairing.likeness import commutes
from convtwin.twins.recompute import NotComputable, fitted

WHOLE_STEP, ORDER = "step", "order"
_MAX_DEPTH = 60
_MAX_PERMUTED = 5
_MAX_SEARCHED = 6


@dataclass(eq=False)
class Link:
    """Two values, and the step behind each. A step on one side only has None for the other."""

    a: Value
    b: Value
    step_a: Step | None = None
    step_b: Step | None = None
    children: Sequence[Link] = ()  # in the order of the second side's operands
    aspects: list[str] = field(default_factory=list)
    cost: float = 0

    @property
    def steps(self) -> list[Step]:
        return [step for step in (self.step_a, self.step_b) if step]

    @property
    def nodes(self) -> set[Node]:
        return {node for step in self.steps for node in step.nodes}

    def walk(self) -> Iterator[Link]:
        """Upstream first."""
        for child in self.children:
            yield from child.walk()
        yield self


type Edit = tuple[Link, str]
type StepOf = Callable[[Value], Step | None]


class Aligner:
    def __init__(
        self, is_pair: Callable[[Value, Value], bool], step_a: StepOf, step_b: StepOf
    ) -> None:
        self._is_pair, self._step_a, self._step_b = is_pair, step_a, step_b
        self._known: dict[tuple[Value, Value], Link | None] = {}

    def align(self, a: Value, b: Value, depth: int = 0) -> Link | None:
        if depth and self._is_pair(a, b):
            return Link(a, b)
        if (a, b) not in self._known and depth < _MAX_DEPTH:
            options = self._options(a, b, depth + 1)
            self._known[a, b] = min(options, key=lambda link: link.cost, default=None)
        return self._known.get((a, b))

    def _options(self, a: Value, b: Value, depth: int) -> Iterator[Link]:
        x, y = self._step_a(a), self._step_b(b)
        if x and y and len(x.inputs) == len(y.inputs):
            for order in _orders(x, y):
                children = [
                    self.align(x.inputs[i], v, depth) for i, v in zip(order, y.inputs, strict=True)
                ]
                if found := [child for child in children if child] if all(children) else None:
                    aspects = _differences(x, y)
                    if order != tuple(sorted(order)) and not commutes(x.op):
                        aspects.append(ORDER)
                    akin = x.family == y.family or {x.family, y.family} <= set(NORMS)
                    cost = min(len(aspects) / 2, 1.4) if akin else 1.5
                    yield Link(a, b, x, y, found, aspects, cost + sum(c.cost for c in found))
        if x:
            for child in filter(None, (self.align(operand, b, depth) for operand in x.inputs)):
                yield Link(a, b, x, None, [child], [WHOLE_STEP], _cost_alone(x) + child.cost)
        if y:
            for child in filter(None, (self.align(a, operand, depth) for operand in y.inputs)):
                yield Link(a, b, None, y, [child], [WHOLE_STEP], _cost_alone(y) + child.cost)


def _cost_alone(step: Step) -> float:
    """A transpose is often the layout pass's own, and should not keep two layers from meeting."""
    return 0.3 if step.only_transposes else 1


def _orders(x: Step, y: Step) -> Iterator[tuple[int, ...]]:
    count = len(x.inputs)
    plain = tuple(range(count))
    if count <= _MAX_PERMUTED:
        yield from itertools.permutations(plain)
        return
    yield from (plain, plain[::-1])
    yield from (plain[i:] + plain[:i] for i in range(1, count))
    for i, j in itertools.combinations(plain, 2):
        yield tuple(j if k == i else i if k == j else k for k in plain)


def _differences(x: Step, y: Step) -> list[str]:
    first, second = x.settings, y.settings
    if x.family != y.family or first.keys() != second.keys() or x.family is ops.Opaque:
        return [WHOLE_STEP]
    differing = [name for name in first if not same_setting(first[name], second[name])]
    misfit = any(_misfit(first[name], second[name]) for name in differing)
    if misfit or (differing and isinstance(x.family, str)):
        return [WHOLE_STEP]
    return list(dict.fromkeys(map(aspect_of, differing)))


def _misfit(p: Any, q: Any) -> bool:
    """Weights that cannot take each other's place. A list holds those of a recurrent layer."""
    if isinstance(p, list) and isinstance(q, list):
        return len(p) != len(q) or any(map(_misfit, p[:2], q[:2], strict=False))
    return isinstance(p, np.ndarray) and isinstance(q, np.ndarray) and p.shape != q.shape


def edits_of(root: Link) -> list[Edit]:
    return [(link, aspect) for link in dict.fromkeys(root.walk()) for aspect in link.aspects]


@dataclass
class Trial:
    """Runs the second side with some edits made, on the first side's tensors."""

    tensor_a: Callable[[Value], np.ndarray]
    tensor_b: Callable[[Value], np.ndarray]  # as the second side would compute it from those

    def result(self, link: Link, made: Collection[Edit]) -> np.ndarray:
        x, y = link.step_a, link.step_b
        if not link.children:
            return self.tensor_a(link.a)
        arrays = [self.result(child, made) for child in link.children]
        as_first = (link, WHOLE_STEP) in made
        step = x if as_first else y
        if step is None:
            return arrays[0]
        sided = [child.a if as_first else child.b for child in link.children]
        given = {
            value: fitted(array, value.shape) for value, array in zip(sided, arrays, strict=True)
        }
        other = self.tensor_a if as_first else self.tensor_b
        inputs = [given[value] if value in given else other(value) for value in step.inputs]
        if as_first or x is None:
            return step.run(inputs)
        if (link, ORDER) in made:
            by_first = {child.a: array for child, array in zip(link.children, inputs, strict=True)}
            inputs = [by_first[value] for value in x.inputs]
        changed = {
            name: value for name, value in x.settings.items() if (link, aspect_of(name)) in made
        }
        return step.run(inputs, changed)

    def fewest_edits(self, root: Link, agrees: Callable[[np.ndarray], bool]) -> list[Edit] | None:
        def suffice(made: Collection[Edit]) -> bool:
            try:
                return agrees(self.result(root, made))
            except NotComputable:
                return False

        edits = edits_of(root)
        if len(edits) <= _MAX_SEARCHED:
            sizes = range(1, len(edits) + 1)
            subsets = (subset for size in sizes for subset in itertools.combinations(edits, size))
            return next((list(subset) for subset in subsets if suffice(subset)), None)
        if not suffice(edits):
            return None
        for edit in list(edits):
            if suffice(fewer := [other for other in edits if other is not edit]):
                edits = fewer
        return edits
