"""The name of the fault that an edit undoes."""

import math

from convtwin.diagnosis.alignment import ORDER, WHOLE_STEP, Link
from convtwin.diagnosis.misplaced_weights import (
    explain_matrix,
    explain_vectors,
    is_first_layer,
    neighbours,
)
from convtwin.diagnosis.steps import ARRANGEMENT, POINTWISE, Step, aspect_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.indexing import WHOLE
from convtwin.layouts.pairing.anchors import is_arithmetic
from convtwin.reports.model import Cause

_BY_ASPECT = {
    "stride": Cause.STRIDE,
    "dilation": Cause.STRIDE,
    "padding": Cause.PADDING,
    "count_padding": Cause.POOL_DIVISOR,
    "epsilon": Cause.NORM_EPSILON,
    "forced": Cause.TRAINING_MODE,
    "activation": Cause.ACTIVATION,
    "axis": Cause.WRONG_AXIS,
    "blocks_first": Cause.SHUFFLE_ORDER,
    "reset_after": Cause.GATE_ORDER,
}
_AFFINE = {"add", "subtract", "multiply", "divide", "negative"}
_ROOTS = {"sqrt", "rsqrt", "power"}
_GUARDS = {"add", "clip", "maximum"}  # keep a divisor from zero


def causes_of(link: Link, aspect: str) -> list[Cause]:
    """One, unless a kernel has had several mishaps."""
    if aspect == "matrix" and link.step_a and link.step_b:
        return explain_matrix(link.step_a, link.step_b)
    return [_cause_of(link, aspect)]


def _cause_of(link: Link, aspect: str) -> Cause:
    x, y = link.step_a, link.step_b
    steps = link.steps
    kind = steps[0].family
    if aspect == ORDER:
        if kind is not ops.Concat:
            return Cause.STRUCTURE
        picked = all(child.step_a and child.step_a.family is ops.Slice for child in link.children)
        return Cause.CHANNEL_ORDER if picked and is_first_layer(steps[0]) else Cause.CONCAT_ORDER
    only_reshapes = all(isinstance(n.op, ops.Reshape) for step in steps for n in step.nodes)
    if x and y and only_reshapes and x.output.shape != y.output.shape:
        return Cause.STRUCTURE  # other sizes, as with another number of heads
    as_a_whole = aspect == WHOLE_STEP or kind in (ops.Slice, ops.Take) or aspect == "function"
    if as_a_whole and all(map(_finishes_a_statistic, steps)):
        others = [_functions(step) - _GUARDS - _ROOTS if step else set() for step in (x, y)]
        return Cause.NORM_EPSILON if others[0] == others[1] else Cause.STRUCTURE
    if x and y and _differ_by_a_frozen_norm(x, y):
        return Cause.STRUCTURE
    if as_a_whole or not (x and y):
        # Sigmoid against another activation is that; against none, it is probabilities.
        causes = {_of_step(step) for step in steps}
        ranked = (Cause.ACTIVATION, Cause.SHUFFLE_ORDER, Cause.STRUCTURE, *Cause)
        return next(cause for cause in ranked if cause in causes)
    if aspect == "sampling":
        return Cause.RESIZE if kind is ops.Resize else Cause.STRUCTURE
    if aspect == "fill":
        return Cause.POOL_PAD_VALUE if kind is ops.Pool else Cause.PADDING
    if aspect in ("bias", "weights") or aspect.startswith("operand"):
        names = [name for name in x.settings if aspect_of(name) == aspect]
        return explain_vectors(x, y, names)
    return _BY_ASPECT.get(aspect, Cause.STRUCTURE)


def _of_step(step: Step) -> Cause:
    """For a step that the other side lacks, or does in another way."""
    op = step.op
    if step.family == POINTWISE or getattr(op, "function", "") == "prelu":
        return _of_pointwise(step)
    if step.family == ARRANGEMENT:
        ranks = [node.output.rank for node in step.nodes]
        if max(ranks) > 4 and step.inputs[0].rank == step.output.rank == 4:
            return Cause.SHUFFLE_ORDER
        flattens = step.inputs[0].rank != step.output.rank
        return Cause.FLATTEN_ORDER if flattens else Cause.WRONG_AXIS
    match op:
        case ops.Along(function="softmax" | "log_softmax"):
            return Cause.EXTRA_SOFTMAX
        case ops.Pad():
            return Cause.PADDING
        case ops.Resize():
            return Cause.RESIZE
        case ops.PixelShuffle():
            return Cause.SHUFFLE_ORDER
        case ops.Take(axis=1) | ops.Slice() if _is_on_a_sequence(step):
            return Cause.STRUCTURE  # its second axis is time
        case ops.Take(axis=1) | ops.Slice(bounds=(_, (None, None, -1), *_)):
            first = is_first_layer(step)
            return Cause.CHANNEL_ORDER if first else Cause.SHUFFLE_ORDER
        case ops.Slice(bounds=bounds) if bounds[:2] == (WHOLE, WHOLE):
            steps = {bound[2] for bound in bounds}
            if min(steps) > 0:
                return Cause.STRIDE if max(steps) > 1 else Cause.PADDING
    return Cause.STRUCTURE


def _is_on_a_sequence(step: Step) -> bool:
    beside = (node for forward in (False, True) for node in neighbours(step, forward))
    return step.output.rank == 3 and any(isinstance(node.op, ops.Recurrent) for node in beside)


def _of_pointwise(step: Step) -> Cause:
    functions = _functions(step)
    if functions <= _AFFINE:
        return Cause.INPUT_SCALE if is_first_layer(step) else Cause.STRUCTURE
    is_last = step.output in step.side.graph.results
    return Cause.EXTRA_SOFTMAX if functions == {"sigmoid"} and is_last else Cause.ACTIVATION


def _functions(step: Step) -> set[str]:
    return {node.op.function for node in step.nodes if isinstance(node.op, ops.Elementwise)}


def _differ_by_a_frozen_norm(x: Step, y: Step) -> bool:
    """One activation, which has taken in a fixed scale or shift for each channel on one side."""

    def has_vectors(step: Step) -> bool:
        operands = (v for node in step.nodes if is_arithmetic(node) for v in node.inputs)
        return any(not v.live and math.prod(v.shape) > 1 for v in operands)

    alike = x.family == y.family == POINTWISE and _functions(x) ^ _functions(y) <= _AFFINE
    return alike and has_vectors(x) != has_vectors(y) and not is_first_layer(x)


def _finishes_a_statistic(step: Step) -> bool:
    """Such as the root of a variance and its epsilon, in a norm that is written out."""
    before = step.side.graph.producer.get(step.inputs[0])
    if step.family != POINTWISE or not before or not isinstance(before.op, ops.Reduce):
        return False
    return bool(_functions(step) & _ROOTS) and _functions(step) <= _AFFINE | _GUARDS | _ROOTS
