"""What each side has where the two differ, in words."""

from typing import Any

import numpy as np

from convtwin.diagnosis.alignment import ORDER, WHOLE_STEP, Link
from convtwin.diagnosis.steps import ARRANGEMENT, Step, aspect_of, is_about_weights, padding_of
from convtwin.diagnosis.wording.names import axis_in, kind_of, short
from convtwin.diagnosis.wording.snippets import code
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Value

_AXES = ("batch", "channels", "rows", "columns")
AS_A_WHOLE = (WHOLE_STEP, "sampling", "bounds", "function", "blocks_first", "kind")


def value_of(step: Step | None, aspect: str, link: Link) -> str:
    if step is None or aspect in AS_A_WHOLE:
        return describe(step)
    if aspect == ORDER:
        return f"the order {operand_names(step, link, step)}"
    if is_about_weights(aspect):
        return _weights(step, aspect)
    match aspect:
        case "padding":
            return _padding(step)
        case "fill":
            return _fill(step)
        case "axis":
            return _axes(step)
        case "count_padding":
            return (
                f"an average that {'counts' if step.op.count_padding else 'leaves out'} the padding"
            )
        case "forced":
            return "the batch's own statistics" if step.op.forced else "stored statistics"
        case "activation":
            return f"{step.op.activation} with {step.op.gate_activation} gates"
    return f"{aspect} {setting_of(step, aspect, step.side.framework)}"


def _weights(step: Step, aspect: str) -> str:
    held = [value for name, value in step.settings.items() if aspect_of(name) == aspect]
    arrays = held[0] if isinstance(held[0], list) else held
    array = next((x for x in arrays if x is not None), None)
    if array is None:
        return f"no {aspect}"
    if not np.any(array):
        return f"a {aspect} of zeros"
    cells = ", ".join(f"{cell:.3g}" for cell in np.asarray(array.flat[:3], float))
    return f"{'a bias' if aspect == 'bias' else 'weights'} [{cells}, ...]"


def _padding(step: Step) -> str:
    verb = "crop" if step.family is ops.ConvTranspose else "padding"
    same = " (same)" if step.settings.get("padding") == "same" else ""
    ceil = " and ceil mode" if step.settings.get("ceil") else ""
    return f"{verb} {short(padding_of(step))}{same}{ceil}"


def _fill(step: Step) -> str:
    pad = step.nodes[0].op
    if not isinstance(pad, ops.Pad):
        return f"padding with {'-inf' if getattr(pad, 'kind', '') == 'max' else 0.0}"
    return f"padding with {pad.value}" if pad.mode == "constant" else f"padding by {pad.mode}"


def _axes(step: Step) -> str:
    text = f"axis {setting_of(step, 'axis', step.side.framework)}"
    if step.inputs[0].rank != len(_AXES):
        return text
    return f"{text} ({', '.join(_AXES[axis] for axis in _axes_of(step))})"


def _axes_of(step: Step) -> tuple[int, ...]:
    return step.settings.get("axes") or (step.settings["axis"],)


def setting_of(step: Step, aspect: str, framework: str) -> Any:
    if aspect == "axis":
        return short(axis_in(framework, axis, step.inputs[0].rank) for axis in _axes_of(step))
    found = step.settings[aspect]
    return short(found) if isinstance(found, tuple) else found


def operand_names(step: Step, link: Link, named_as: Step) -> str:
    """The step's operands in its own order, under the names that `named_as`'s side gives them."""
    pairs = [
        (child.a, child.b) if step is link.step_a else (child.b, child.a) for child in link.children
    ]
    values = step.inputs if step is named_as else map(dict(pairs).__getitem__, step.inputs)
    graph = named_as.side.graph
    ports = {port.value: port.name for port in graph.inputs}

    def name(value: Value) -> str:
        node = graph.producer.get(value)
        while node and len(node.inputs) == 1 and node.site.scope == named_as.node.site.scope:
            value = node.inputs[0]
            node = graph.producer.get(value)
        return node.site.name if node else ports.get(value, "x")

    return "[" + ", ".join(map(name, values)) + "]"


def describe(step: Step | None) -> str:
    if step is None:
        return "nothing"
    op = step.op
    if isinstance(op, ops.Resize):
        options = ", aligned corners" * op.align_corners + ", antialiased" * op.antialias
        return f"{op.method} resize to {step.output.shape[2:]}{options}"
    if text := code(step, step.side.framework):
        return text
    if step.family == ARRANGEMENT:
        moves = (
            f"transpose {n.op.order}"
            if isinstance(n.op, ops.Transpose)
            else f"reshape to {n.output.shape[1:]}"
            for n in step.nodes
        )
        return " then ".join(moves)
    if isinstance(op, ops.Pool):
        return f"{op.kind} pool {short(op.kernel)}"
    if op == ops.Elementwise("add") and len(step.inputs) > 1:
        return "a sum of two branches, such as a skip connection"
    if isinstance(op, ops.Conv):
        outputs, inputs, *kernel = step.node.inputs[1].shape
        groups = f" in {op.groups} groups" * (op.groups > 1)
        channels = f"from {inputs * op.groups} to {outputs} channels{groups}"
        return f"a convolution of size {short(kernel)} {channels}"
    if isinstance(op, ops.GroupNorm):
        return f"GroupNorm of {step.output.shape[1]} channels in {op.groups} groups"
    if isinstance(op, ops.Recurrent):
        inputs, units = step.node.inputs[1].shape[1], step.node.inputs[2].shape[1]
        ways = "both directions" if op.bidirectional else "one direction"
        return f"{kind_of(op)} from {inputs} to {units} features, in {ways}"
    weights = [value.shape for value in step.node.inputs if not value.live]
    return kind_of(op) + (f" with weights {weights[0]}" if weights else "")
