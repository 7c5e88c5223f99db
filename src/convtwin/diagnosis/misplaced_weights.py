"""What happened to weights that differ: which rearrangement, if any, turns one into the other."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from convtwin.diagnosis.steps import Step
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node
from convtwin.layouts.pairing.anchors import LAYERS
from convtwin.reports.model import Cause
from convtwin.twins.recompute import behind

_PASSING = (ops.Elementwise, ops.Dropout, ops.Cast, ops.BatchNorm, ops.LayerNorm, ops.Transpose)


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    """Weights that went through half precision are still the same weights."""
    a, b = (np.asarray(array, np.float32) for array in (a, b))
    scale = float(np.abs(a).mean())
    return a.shape == b.shape and scale < np.inf and bool(np.allclose(a, b, 1e-3, 1e-3 * scale))


def _same_slices(a: np.ndarray, b: np.ndarray, axis: int) -> bool:
    """Whether they are equal up to the order along one axis."""
    rows = [np.moveaxis(x, axis, 0).reshape(x.shape[axis], -1) for x in (a, b)]
    mix = np.random.default_rng(0).standard_normal(rows[0].shape[1]).astype(np.float32)
    return _equal(*(np.sort(x @ mix) for x in rows))


def neighbours(step: Step, forward: bool) -> list[Node]:
    """The steps after or before it, up to and with the first that mixes cells."""
    graph = step.side.graph
    found: list[Node] = []
    front = [step.output] if forward else list(step.inputs)
    while front and len(found) < 32:
        value = front.pop()
        producer = graph.producer.get(value)
        for node in graph.users[value] if forward else [producer] if producer else []:
            found.append(node)
            if isinstance(node.op, (*_PASSING, ops.Concat)):
                front += [node.output] if forward else [x for x in node.inputs if x.live]
    return found


def _beside(step: Step, forward: bool, kind: type) -> bool:
    return any(isinstance(node.op, kind) for node in neighbours(step, forward))


def is_first_layer(step: Step) -> bool:
    nodes = behind(step.side.graph, step.inputs[0], lambda value: not value.live)
    return not any(isinstance(node.op, LAYERS) for node in nodes)


def explain_matrix(x: Step, y: Step) -> list[Cause]:
    """The fewest mistakes that turn one kernel into the other."""
    a, b = x.settings["matrix"], y.settings["matrix"]
    if isinstance(x.op, ops.Recurrent):
        return [_explain_recurrent(x, a, b)]
    if _equal(a, b) or not _equal(np.sort(a, None), np.sort(b, None)):
        return [Cause.WEIGHTS_DIFFER]
    reversals = list(_reversals(x, a))
    for undone, causes in reversals:
        if _equal(undone, b):
            return causes
    for undone, causes in reversals:
        if a.ndim > 3 and _equal(undone.swapaxes(-1, -2), b):
            return [Cause.KERNEL_AXES, *causes]
        for axis, forward in ((1, False), (0, True)):
            if _same_slices(undone, b, axis ^ isinstance(x.op, ops.ConvTranspose)):
                return [_reordering(x, y, forward) or Cause.KERNEL_AXES, *causes]
    return [Cause.KERNEL_AXES]


def _reversals(step: Step, kernel: np.ndarray) -> Iterator[tuple[np.ndarray, list[Cause]]]:
    """The kernel reversed along no axis, then one, and so on, with what that mistake is called."""
    suspects = dict.fromkeys(range(2, kernel.ndim), Cause.KERNEL_FLIPPED)
    if kernel.shape[1] == 3 and is_first_layer(step):
        suspects[1] = Cause.CHANNEL_ORDER
    for count in range(len(suspects) + 1):
        for axes in itertools.combinations(suspects, count):
            yield np.flip(kernel, axes), list(dict.fromkeys(suspects[axis] for axis in axes))


def _reordering(x: Step, y: Step, forward: bool) -> Cause | None:
    """What, beside a layer, decides the order of its input or output features."""
    suspects = {ops.PixelShuffle: Cause.SHUFFLE_ORDER, ops.Reshape: Cause.FLATTEN_ORDER}
    suspects |= {} if forward else {ops.Concat: Cause.CONCAT_ORDER}
    found = (c for kind, c in suspects.items() if any(_beside(s, forward, kind) for s in (x, y)))
    return next(found, None)


def _explain_recurrent(x: Step, a: list[Any], b: list[Any]) -> Cause:
    both = [(p, q) for p, q in zip(a, b, strict=True) if p is not None and q is not None]
    differing = [(p, q) for p, q in both if not _equal(p, q)]
    if not differing:
        return Cause.MISSING_BIAS
    gates = {"lstm": 4, "gru": 3, "simple": 1}[x.op.cell]

    def regated(array: np.ndarray, order: tuple[int, ...]) -> np.ndarray:
        axis = int(any(array is bias for bias in a[2::3])) and array.ndim - 1
        return np.concatenate([np.split(array, gates, axis)[gate] for gate in order], axis)

    orders = itertools.permutations(range(gates))
    if any(all(_equal(regated(p, order), q) for p, q in differing) for order in orders):
        return Cause.GATE_ORDER
    if all(any(p is bias for bias in a[2::3]) for p, _ in differing):
        return (
            Cause.MISSING_BIAS
            if not all(q.any() and p.any() for p, q in differing)
            else Cause.WEIGHTS_DIFFER
        )
    if all(_same_slices(p, q, 1) for p, q in differing) and _beside(x, False, ops.Reshape):
        return Cause.FLATTEN_ORDER
    moved = all(_equal(np.sort(p, None), np.sort(q, None)) for p, q in differing)
    return Cause.KERNEL_AXES if moved else Cause.WEIGHTS_DIFFER


def explain_vectors(x: Step, y: Step, names: list[str]) -> Cause:
    """For a bias, a norm's weights or a free parameter."""
    both = [(x.settings[name], y.settings[name]) for name in names]
    if names == ["bias"] and any(array is None or not array.any() for array in both[0]):
        return Cause.MISSING_BIAS
    both = [(p, q) for p, q in both if p is not None or q is not None]
    if any(
        p is None or q is None or not _equal(np.sort(p, None), np.sort(q, None)) for p, q in both
    ):
        return Cause.WEIGHTS_DIFFER
    if all(_equal(p, q) for p, q in both):
        return Cause.WEIGHTS_DIFFER
    forward = isinstance(x.op, ops.Conv | ops.ConvTranspose | ops.Linear)
    several_axes = both[0][0].squeeze().ndim > 1
    return _reordering(x, y, forward) or (
        Cause.KERNEL_AXES if several_axes else Cause.WEIGHTS_DIFFER
    )
