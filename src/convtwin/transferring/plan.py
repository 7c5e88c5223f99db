"""What to write into each weight of the target, with the exact corrections that twins need."""

import math
from collections.abc import Iterator

import numpy as np

from convtwin.diagnosis.sides import NotComputable, Side
from convtwin.diagnosis.steps import slots
from convtwin.diagnosis.twins import Twins
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value, Weight
from convtwin.layouts.pairing.anchors import Anchor, stored_behind

Write = tuple[Weight, np.ndarray]
_NEUTRAL = {"gamma": 1.0, "variance": 1.0}  # for what the source lacks; anything else is zero


class Plan:
    """Writes are made one at a time, so that no model's weights are held twice."""

    def __init__(self, twins: Twins) -> None:
        self.source, self.target, self._pairs = twins.a, twins.b, twins.pairing.pairs
        self._partner = {y.node: x.node for x, y in self._pairs}
        self.notes: list[str] = []
        self._epsilons: dict[tuple[float, float], int] = {}
        self._absorbed: list[str] = []

    def writes(self) -> Iterator[Write]:
        for x, y in self._pairs:
            yield from self._layer(x, y)
        for (old, new), count in self._epsilons.items():
            self.notes.append(
                f"BatchNorm's epsilon is {old:g} in the source and {new:g} in the target: the "
                f"weights of {count} layer{'s' * (count > 1)} were adjusted so that inference "
                "agrees. Set the same epsilon if you go on training."
            )
        if self._absorbed:
            self.notes.append(
                "Where the target has no bias, the next BatchNorm's mean absorbed it: "
                f"{', '.join(self._absorbed)}."
            )

    def _layer(self, x: Anchor, y: Anchor) -> Iterator[Write]:
        given, wanted = slots(x.node), slots(y.node)
        arrays: dict[str, np.ndarray] = {}
        for role, slot in wanted.items():
            if slot is None or slot.live:
                continue
            value = given.get(role)
            if value and _built_alike(self.source, value, self.target, slot):
                weights = (
                    stored_behind(self.source.graph, value),
                    stored_behind(self.target.graph, slot),
                )
                yield from (
                    (new, old.read().reshape(new.shape)) for old, new in zip(*weights, strict=True)
                )
            elif value is None:
                arrays[role] = np.full(slot.shape, _NEUTRAL.get(role, 0.0))
            else:
                arrays[role] = self.source.tensor(value)
        if isinstance(y.node.op, ops.BatchNorm) and "mean" in arrays and given["mean"]:
            self._absorb_bias(x.node, y, arrays)
            self._absorb_epsilon(x.node, y.node, arrays)
        if _reads_flattened(self.source, x.node) != _reads_flattened(self.target, y.node):
            self.notes.append(
                f"The weights of {y.name} were reordered for the target's flatten order."
            )
        for role, array in arrays.items():
            yield from _into(self.target, wanted[role], array)  # type: ignore[arg-type]

    def _absorb_bias(self, x: Node, y: Anchor, arrays: dict[str, np.ndarray]) -> None:
        layer = self.target.graph.producer.get(y.node.inputs[0])
        old = self._partner.get(layer) if layer else None
        if layer and old and old.output is x.inputs[0] and "matrix" in slots(layer):
            bias = slots(old)["bias"]
            if bias and not slots(layer)["bias"] and bias.shape == arrays["mean"].shape:
                arrays["mean"] = arrays["mean"].astype(np.float64) - self.source.tensor(bias)
                self._absorbed.append(layer.site.name)

    def _absorb_epsilon(self, x: Node, y: Node, arrays: dict[str, np.ndarray]) -> None:
        """Keep variance + epsilon. Where the variance would be negative, gamma makes up for it."""
        assert isinstance(x.op, ops.BatchNorm) and isinstance(y.op, ops.BatchNorm)
        old, new = x.op.epsilon, y.op.epsilon
        if math.isclose(old, new, rel_tol=1e-6):
            return
        total = arrays["variance"].astype(np.float64) + old
        arrays["variance"] = total - new
        if "gamma" in arrays:
            arrays["variance"] = np.maximum(total - new, 0)
            arrays["gamma"] = arrays["gamma"] * np.sqrt((arrays["variance"] + new) / total)
        self._epsilons[old, new] = self._epsilons.get((old, new), 0) + 1


def _reads_flattened(side: Side, node: Node) -> bool:
    """Whether the layout pass has shuffled the features that this dense layer reads."""
    before = side.graph.producer.get(node.inputs[0])
    while before and isinstance(before.op, ops.Dropout | ops.Elementwise | ops.BatchNorm):
        before = side.graph.producer.get(before.inputs[0])
    if before is None or not isinstance(node.op, ops.Linear) or node.inputs[0].rank != 2:
        return False
    return isinstance(before.op, ops.Reshape) and before.output.origin is None


def _built_alike(source: Side, value: Value, target: Side, slot: Value) -> bool:
    """Both compute the weight from several alike, as weight norm does; those are copied."""
    sizes = (
        [math.prod(weight.shape) for weight in stored_behind(side.graph, x)]
        for side, x in ((source, value), (target, slot))
    )
    first, second = sizes
    return len(second) > 1 and first == second


def _into(side: Side, slot: Value, array: np.ndarray) -> Iterator[Write]:
    """The writes after which `slot` holds `array`, if there are any. Verification has the rest."""
    stored = [weight for weight in stored_behind(side.graph, slot) if weight.is_float]
    if isinstance(slot, Weight):
        if stored and array.size == math.prod(slot.shape):
            yield slot, array.reshape(slot.shape)
    elif len(stored) == 1:
        yield from _scattered(side, slot, stored[0], array)
    elif len(stored) == 2 and stored[0].shape == array.shape:  # weight norm: direction and length
        direction, length = stored
        sizes = (1,) * (array.ndim - length.rank) + length.shape
        axes = tuple(axis for axis, size in enumerate(sizes) if size == 1)
        yield direction, array
        yield length, np.sqrt(np.square(array, dtype=np.float64).sum(axes)).reshape(length.shape)


def _scattered(side: Side, slot: Value, weight: Weight, array: np.ndarray) -> Iterator[Write]:
    """For a slot that picks and repeats one weight's cells, find where each cell comes from."""
    cells = np.arange(math.prod(weight.shape))
    try:
        numbered: dict[Value, np.ndarray] = {weight: cells.reshape(weight.shape).astype(float)}
        places = side.compute(slot, numbered.get)
        places, array = np.broadcast_arrays(places, array.reshape(array.shape[-places.ndim :]))
    except (NotComputable, ValueError):
        return
    if np.isin(places, cells).all():
        whole = weight.read().ravel().copy()
        whole[places.astype(np.int64)] = array
        yield weight, whole.reshape(weight.shape)
    elif array.size == cells.size:  # such as a standardised kernel
        yield weight, array.reshape(weight.shape)
