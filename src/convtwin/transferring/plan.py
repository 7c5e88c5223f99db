"""What to write into each weight of the target, with the exact corrections that twins need."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value, Weight
from convtwin.layouts.pairing.anchors import (
    Anchor,
    is_pointwise,
    is_prelu,
    slots,
    stored_behind,
    variables,
)
from convtwin.twins.pairs import Twins
from convtwin.twins.recompute import NotComputable, compute
from convtwin.twins.side import Side

type Write = tuple[Weight, np.ndarray]
_NEUTRAL = {"gamma": 1.0, "variance": 1.0}  # for what the source lacks; anything else is zero


class Plan:
    """Writes are made one at a time, so that no model's weights are held twice."""

    def __init__(self, twins: Twins) -> None:
        self.source, self.target, self._pairs = twins.a, twins.b, twins.pairing.pairs
        self._partner = {y.node: x.node for x, y in self._pairs}
        self.notes: list[str] = []
        self._epsilons: dict[tuple[float, float], int] = {}
        self._absorbed: list[str] = []
        self._neutral: list[str] = []

    def writes(self) -> Iterator[Write]:
        # Twins may share a layer. It stays as it is, and the comparison tells whether that will do.
        kept = _homes(self.source.graph.weights)
        for x, y in self._pairs:
            yield from (write for write in self._layer(x, y) if kept.isdisjoint(_homes(write[:1])))
        for (old, new), count in self._epsilons.items():
            self.notes.append(
                f"BatchNorm's epsilon is {old:g} in the source and {new:g} in the target: the "
                f"weights of {count} layer{'s' * (count > 1)} were adjusted so that inference "
                "agrees. Set the same epsilon if you go on training."
            )
        if self._neutral:
            self.notes.append(
                "Weights that only the target has now change nothing, until it is trained: "
                f"{', '.join(self._neutral)}."
            )
        if self._absorbed:
            self.notes.append(
                "Where the target has no bias, the next layer absorbed it: "
                f"{', '.join(self._absorbed)}."
            )

    def _layer(self, x: Anchor, y: Anchor) -> Iterator[Write]:
        given = slots(x.node)
        wanted = {role: slot for role, slot in slots(y.node).items() if slot and not slot.live}
        arrays: dict[str, np.ndarray] = {}
        for role, slot in wanted.items():
            value = given.get(role)
            if value and _built_alike(self.source, value, self.target, slot):
                olds = stored_behind(self.source.graph, value)
                for old, new in zip(olds, stored_behind(self.target.graph, slot), strict=True):
                    yield new, old.read().reshape(new.shape)
            elif value is None:
                arrays[role] = np.full(slot.shape, _NEUTRAL.get(role, 0.0))
                self._neutral.append(f"the {role} of {y.name}")
            else:
                arrays[role] = self.source.tensor(value)
        if isinstance(y.node.op, ops.BatchNorm) and "mean" in arrays and given["mean"]:
            self._fit_batch_norm(x.node, y, arrays)
        elif is_pointwise(y.node) and arrays.keys() == {"matrix", "bias"}:
            self._fit_pointwise(x.node, y.node, arrays)
        elif is_prelu(y.node) and arrays:
            self._fit_slopes(y, arrays)
        if _is_reordered(self.source, x.node) != _is_reordered(self.target, y.node):
            self.notes.append(
                f"The weights of {y.name} were reordered for the target's flatten order."
            )
        for role, array in arrays.items():
            yield from _into(self.target, wanted[role], array)

    def _bias_left_over(self, x: Node, y: Node) -> np.ndarray | None:
        """The bias that the source adds just before this layer, and the target cannot."""
        layer = self.target.graph.producer.get(y.inputs[0])
        old = self._partner.get(layer) if layer else None
        if layer and old and old.output is x.inputs[0] and "matrix" in slots(layer):
            bias = slots(old)["bias"]
            if bias and not slots(layer)["bias"] and bias.shape == y.inputs[0].shape[1:2]:
                self._absorbed.append(layer.site.name)
                return self.source.tensor(bias).astype(np.float64)
        return None

    def _fit_pointwise(self, x: Node, y: Node, arrays: dict[str, np.ndarray]) -> None:
        """Keras's separable convolution has a bias after its second step only."""
        if (bias := self._bias_left_over(x, y)) is not None:
            arrays["bias"] = arrays["bias"] + arrays["matrix"].reshape(-1, len(bias)) @ bias

    def _fit_slopes(self, y: Anchor, arrays: dict[str, np.ndarray]) -> None:
        """Keras's PReLU has a slope for each cell, unless axes are shared."""
        ((role, slopes),), shape = arrays.items(), y.node.inputs[1].shape
        if slopes.size != math.prod(shape):
            slopes = np.broadcast_to(slopes, y.node.output.shape)
            arrays[role] = slopes[tuple(map(slice, shape or (1,) * slopes.ndim))]
            self.notes.append(
                f"{y.name} has {math.prod(shape)} slopes, another number than the source. "
                "Share the same axes if you go on training."
            )

    def _fit_batch_norm(self, x: Node, y: Anchor, arrays: dict[str, np.ndarray]) -> None:
        """The statistics take up what the target lacks: a bias, an epsilon, a scale or a shift."""
        assert isinstance(x.op, ops.BatchNorm) and isinstance(y.node.op, ops.BatchNorm)
        held = {k: self.source.tensor(v).astype(np.float64) for k, v in slots(x).items() if v}
        old, new = x.op.epsilon, y.node.op.epsilon
        total, gamma = held["variance"] + old, held.get("gamma", np.ones(()))
        lacking = sorted(k for k in held.keys() - arrays.keys() if k in ("gamma", "bias"))
        if (bias := self._bias_left_over(x, y.node)) is not None:
            arrays["mean"] = held["mean"] - bias
        if lacking and (gamma > 0 if "gamma" in lacking else gamma != 0).all():
            if "bias" in lacking:
                arrays["mean"] = arrays["mean"] - held["bias"] * np.sqrt(total) / gamma
            if "gamma" in lacking:
                total = total / gamma**2
                arrays["variance"] = total - new
            self.notes.append(
                f"{y.name} has no {' or '.join(lacking)}, so its statistics took that up. "
                "This holds at inference only."
            )
        if not math.isclose(old, new, rel_tol=1e-6):
            arrays["variance"] = total - new
            if "gamma" in arrays:  # it makes up for a variance that would be negative
                arrays["variance"] = np.maximum(total - new, 0)
                arrays["gamma"] = arrays["gamma"] * np.sqrt((arrays["variance"] + new) / total)
            self._epsilons[old, new] = self._epsilons.get((old, new), 0) + 1


def _homes(weights: Iterable[Weight]) -> set[int]:
    """Where their numbers lie. Two PyTorch parameters can be one piece of memory."""
    held = (x.variable for weight in weights for x in variables(weight) if not x.is_constant)
    return {x.data_ptr() if hasattr(x, "data_ptr") else id(x) for x in held}


def _is_reordered(side: Side, node: Node) -> bool:
    """Whether the layout pass has shuffled the features that this dense layer reads or makes."""
    graph, passing = side.graph, ops.Dropout | ops.Elementwise | ops.BatchNorm | ops.Concat
    if not isinstance(node.op, ops.Linear) or node.output.rank != 2:
        return False
    before = graph.producer.get(node.inputs[0])
    while before and isinstance(before.op, passing):
        before = graph.producer.get(before.inputs[0])
    after = graph.users[node.output]
    while after and isinstance(after[0].op, passing):
        after = graph.users[after[0].output]
    reshapes = [n for n in (before, *after[:1]) if n and isinstance(n.op, ops.Reshape)]
    flat = [value for n in reshapes for value in (*n.inputs, n.output) if value.rank == 2]
    return any(value.origin is None for value in flat)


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
        places = compute(side.graph, slot, numbered.get)
        places, array = np.broadcast_arrays(places, array.reshape(array.shape[-places.ndim :]))
    except NotComputable, ValueError:
        return
    if np.isin(places, cells).all():
        whole = weight.read().ravel().copy()
        whole[places.astype(np.int64)] = array
        yield weight, whole.reshape(weight.shape)
    elif array.size == cells.size:  # such as a standardised kernel
        yield weight, array.reshape(weight.shape)
