"""Take one training step in both twins, and compare outputs, gradients and statistics.

Rounding moves gradients far more than outputs: it tips cells over the kinks of ReLU and max. So the
limit is what a slightly disturbed input does to the first model itself, and a difference counts
only if it shows on several inputs.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from convtwin.backends.training import TrainingStep
from convtwin.capture import probes
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.training import options, statistics
from convtwin.diagnosis.training.statistics import COPIES
from convtwin.layouts.graph.core import Node, Port, inverse
from convtwin.reports.model import Cause, Layer
from convtwin.twins.counterparts import Counterparts, counterparts, in_order_of, summands
from convtwin.twins.feeding import translated
from convtwin.twins.pairs import Twins
from convtwin.twins.side import Side
from convtwin.twins.training_backend import training_backend

_ATTEMPTS = 3
_FLOOR = 25  # times the tolerance of one layer
_SENSITIVITY = 10


class _Quantity(NamedTuple):
    names: tuple[str, str]
    kind: str
    nodes: tuple[Node, Node] | None
    read: Callable[[int, TrainingStep], np.ndarray | None]  # from a step of side 0 or side 1


@dataclass(frozen=True)
class _Measured:
    names: tuple[str, str]
    kind: str
    shape: tuple[int, ...]
    error: float
    ok: bool
    nodes: tuple[Node, Node] | None


def _distance(a: np.ndarray, b: np.ndarray) -> float:
    """Relative, over all cells: one tipped cell must not decide."""
    if a.size != b.size:
        return math.inf
    a, b = (np.asarray(x, np.promote_types(x.dtype, np.float32)).ravel() for x in (a, b))
    scale = max(_length(a), _length(b))
    return _length(a - b) / scale if scale else 0.0


def _length(x: np.ndarray) -> float:
    return math.sqrt(np.einsum("i,i", x, x, dtype=np.float64))


class TrainingComparison:
    def __init__(self, twins: Twins, ledger: Ledger, tolerance: float) -> None:
        self.twins, self.ledger, self.tolerance = twins, ledger, tolerance
        self.batch = COPIES * len(twins.a.trace.inputs[0])
        self.outputs = [(x, y) for x, y in twins.outputs if x and y]
        self.weights = [both for both in counterparts(twins) if both.a and both.b]

    def rows(self) -> list[Layer]:
        options.check_options(self.twins, self.ledger)
        attempts = [self._measure(0)]
        while len(attempts) < _ATTEMPTS and not self.ledger.findings and _persisting(attempts):
            attempts.append(self._measure(len(attempts)))
        apart = _persisting(attempts)
        if apart:
            self._report([attempts[0][i] for i in apart])
        if self.twins.a.framework != self.twins.b.framework:
            self._note_habits()
        return [
            Layer(*found.names, found.kind, found.shape, found.error, None, i not in apart)
            for i, found in enumerate(attempts[0])
        ]

    def _step(
        self, side: Side, inputs: list[np.ndarray], cotangents: list[np.ndarray]
    ) -> TrainingStep:
        return training_backend(side.is_keras).step(side.source, inputs, cotangents)

    def _measure(self, seed: int) -> list[_Measured]:
        a, b = self.twins.a, self.twins.b
        random = np.random.default_rng(seed)
        example = a.trace.inputs
        inputs = probes.like(example, probes.at_batch(example, self.batch), seed + 1)
        noise = self.tolerance / 2
        disturbed = [
            (x * random.uniform(1 - noise, 1 + noise, x.shape)).astype(x.dtype)
            if "float" in x.dtype.name
            else x
            for x in inputs
        ]
        first_weights, second_weights = self._cotangents(random)
        first = self._step(a, inputs, first_weights)
        moved = cache(partial(self._step, a, disturbed, first_weights))  # not every model needs it
        second = self._step(b, translated(a, b, inputs), second_weights)
        if not seed:
            for both in self.weights:
                statistics.check(self.twins, self.ledger, both, (first, second))
        found = []
        for names, kind, nodes, read in self._quantities():
            x, y = read(0, first), read(1, second)
            if x is not None and y is not None:
                error, limit = _distance(x, y), _FLOOR * self.tolerance
                if error > limit and (shifted := read(0, moved())) is not None:
                    limit += _SENSITIVITY * _distance(x, shifted)
                found.append(_Measured(names, kind, x.shape, error, error <= limit, nodes))
        return found

    def _cotangents(self, random: np.random.Generator) -> tuple[list[np.ndarray], ...]:
        """The loss is the sum of the outputs times these: the same numbers, in each layout."""

        def shape(port: Port) -> tuple[int, ...]:
            sizes = zip(port.value.shape, port.order, strict=True)
            return tuple(size * COPIES if axis == 0 else size for size, axis in sizes)

        drawn: dict[int, np.ndarray] = {}
        for x, y in self.outputs:
            drawn[id(x)] = drawn[id(y)] = random.standard_normal(shape(x), np.float32)

        def for_port(port: Port) -> np.ndarray:
            array = drawn.get(id(port))
            if array is None or array.size != math.prod(shape(port)) or not port.value.is_float:
                array = np.zeros(shape(port), np.float32)
            return array.reshape(shape(port)).transpose(inverse(port.order))

        return tuple(
            list(map(for_port, side.graph.outputs)) for side in (self.twins.a, self.twins.b)
        )

    def _quantities(self) -> Iterator[_Quantity]:
        """In the order of a step: outputs, then gradients from the last layer back to the input."""
        for x, y in self.outputs:
            yield _Quantity((x.name, y.name), "Output", None, partial(self._at_port, (x, y)))
        for both in reversed(self.weights):
            first, second = both.layers
            names, nodes = (first.name, second.name), (first.node, second.node)
            if both.role in ("mean", "variance"):
                read = partial(statistics.after, self.twins, both)
                yield _Quantity(names, f"Running {both.role}", nodes, read)
            else:
                yield _Quantity(names, f"Gradient of {both.role}", nodes, partial(_gradient, both))
        ports = {p.value: p for side in (self.twins.a, self.twins.b) for p in side.graph.inputs}
        for x, y in ((ports[a], ports[b]) for a, b in self.twins.inputs):
            yield _Quantity(
                (x.name, y.name), "Gradient of input", None, partial(self._at_port, (x, y))
            )

    def _at_port(
        self, ports: tuple[Port, Port], which: int, step: TrainingStep
    ) -> np.ndarray | None:
        """An output, or the gradient of an input."""
        graph, port = (self.twins.a, self.twins.b)[which].graph, ports[which]
        arrays = [*step.input_gradients, *step.outputs]
        array = arrays[(*graph.inputs, *graph.outputs).index(port)]
        return None if array is None else array.transpose(port.order)

    def _report(self, apart: list[_Measured]) -> None:
        gradient = next((found for found in apart if found.kind.startswith("Gradient")), None)
        first = gradient or apart[0]
        place = f"{first.names[0]} and {first.names[1]}, by {first.error:.0e}"
        detail = f"Going back from the loss, gradients first part at {place}."
        if apart[0].kind == "Output":
            detail = (
                f"In training the outputs differ by {apart[0].error:.0e}. {detail * bool(gradient)}"
            )
        elif gradient is None:
            detail = f"After a step the {first.kind.lower()} differs at {place}."
        if self.ledger.findings:
            self.ledger.note(detail.strip())
        elif all(found.kind.startswith("Running") for found in apart):
            fix = "Fix: give both a number as momentum. Keras has nothing like momentum=None"
            self.ledger.add(Cause.NORM_MOMENTUM, first.nodes or (None, None), detail, fix)
        else:
            fix = "Fix: look after this layer for a detach, stop_gradient or training-only step"
            self.ledger.add(Cause.STRUCTURE, first.nodes or (None, None), detail.strip(), fix)

    def _note_habits(self) -> None:
        """What no option of either framework changes."""
        if norms := [both.layers[0].node for both in self.weights if both.role == "variance"]:
            self.ledger.note(statistics.note_on_variance(norms, self.batch))
        self.ledger.note(
            "Adam adds its epsilon before the bias correction in Keras, and after it in "
            "PyTorch: the same number acts 32 times larger in Keras at step 1, and 1.3 times "
            "at step 1,000. That matters only for gradients about as small as epsilon."
        )


def _gradient(both: Counterparts, which: int, step: TrainingStep) -> np.ndarray | None:
    weight = (both.a, both.b)[which]
    return in_order_of(summands(weight)[0], step.gradients) if weight else None


def _persisting(attempts: list[list[_Measured]]) -> list[int]:
    return [
        i for i, column in enumerate(zip(*attempts, strict=True)) if not any(x.ok for x in column)
    ]
