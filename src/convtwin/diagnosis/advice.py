"""From a confirmed edit to a finding: the two values, and the fix for either side."""

import math
from typing import Any

import numpy as np

from convtwin.diagnosis import misplaced, wording
from convtwin.diagnosis.alignment import ORDER, WHOLE_STEP, Link
from convtwin.diagnosis.sides import Side
from convtwin.diagnosis.steps import Step, aspect_of
from convtwin.diagnosis.wording import KERAS, short
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Site, Value
from convtwin.layouts.pairing.anchors import NORMS
from convtwin.reports.model import Cause, Finding

# An option's keyword in PyTorch, then in Keras.
_KEYWORDS = {
    "stride": ("stride", "strides"),
    "dilation": ("dilation", "dilation_rate"),
    "epsilon": ("eps", "epsilon"),
    "kernel": ("kernel_size", "pool_size"),
    "groups": ("groups", "groups"),
    "axis": ("dim", "axis"),
}
_AXES = ("batch", "channels", "rows", "columns")
_AS_A_WHOLE = (WHOLE_STEP, "sampling", "bounds", "function", "blocks_first", "kind")
_MISPLACED = {
    Cause.FLATTEN_ORDER: "the same weights with their features in another order: PyTorch flattens "
    "(channels, rows, columns), Keras (rows, columns, channels)",
    Cause.KERNEL_AXES: "the same numbers along other axes: the kernel was reshaped, or transposed "
    "in the wrong way",
    Cause.KERNEL_FLIPPED: "the same kernel, flipped. Both frameworks correlate: neither needs it",
    Cause.CHANNEL_ORDER: "the same kernel with its input channels reversed: RGB against BGR",
    Cause.SHUFFLE_ORDER: "the same weights with the channels of the pixel shuffle in another order",
    Cause.CONCAT_ORDER: "the same weights with the joined channels in another order",
    Cause.GATE_ORDER: "the same weights with the gates in another order: a GRU's are (r, z, n) in "
    "PyTorch and (z, r, n) in Keras",
    Cause.WEIGHTS_DIFFER: "other weights, and no rearrangement turns one into the other",
}


def node_near(side: Side, value: Value) -> Node | None:
    """The step that computes a value or, for an input, the first that uses it."""
    return next(filter(None, [side.graph.producer.get(value), *side.graph.users[value]]), None)


def name_of(side: Side, node: Node | None) -> str:
    """A function that the model calls itself has no name, so the layer before it lends one."""
    before = node
    while before and not before.site.scope:
        before = side.graph.producer.get(
            next(filter(lambda x: x.live, before.inputs), before.inputs[0])
        )
    if node is None or before is None:
        return Site().name
    return (
        node.site.name if before is node else f"{wording.kind_of(node.op)} after {before.site.name}"
    )


def labels(a: Side, b: Side) -> tuple[str, str]:
    if a.framework == b.framework:
        return "the first model", "the second model"
    return a.framework, b.framework


def finding(a: Side, b: Side, link: Link, aspect: str, cause: Cause) -> Finding:
    x, y = link.step_a, link.step_b
    nodes = _point(x) if x else node_near(a, link.a), _point(y) if y else node_near(b, link.b)
    first, second = labels(a, b)
    values = _value(x, aspect, link), _value(y, aspect, link)
    detail = f"{first[0].upper()}{first[1:]} has {values[0]}; {second} has {values[1]}."
    if x and y and is_about_weights(aspect) and cause in _MISPLACED:
        detail = f"They hold {_MISPLACED[cause]}."
    if x and y and aspect == "padding" and x.family is not ops.Pad:
        size, stride = short(x.inputs[0].shape[2:]), short(x.op.stride)
        detail = f"{detail[:-1]}, on an input of {size} with stride {stride}."
    fixes = {
        second: _fix(y, x, b.framework, aspect, cause, link),
        first: _fix(x, y, a.framework, aspect, cause, link),
    }
    fix = "\n".join(f"Fix in {side}: {text}" for side, text in fixes.items())
    fix = f"Fix: {fixes[first]}" if fixes[first] == fixes[second] else fix
    if cause is Cause.WRONG_AXIS and len(link.steps) == 1 and (layer := _turned_for(link.steps[0])):
        label = first if x else second
        detail = f"In {label}, {layer.site.name} works along other axes than its twin."
        fix = f"Fix in {label}: {_axis_fix(layer, link.steps[0].side.framework)}"
    names = name_of(a, nodes[0]), name_of(b, nodes[1])
    sites = [str(node.site if node else Site()) for node in nodes]
    return Finding(cause, *names, values, detail, fix, (sites[0], sites[1]))


def _turned_for(step: Step) -> Node | None:
    """The layer that a transpose serves, if the transpose stands for one of its options."""
    layers = (
        n for n in step.side.graph.users[step.output] if isinstance(n.op, (*NORMS, ops.Recurrent))
    )
    return next((layer for layer in layers if layer.site == step.node.site), None)


def _axis_fix(layer: Node, framework: str) -> str:
    if isinstance(layer.op, ops.Recurrent):
        return "batch_first=True" if framework != KERAS else "give it (batch, time, features)"
    if isinstance(layer.op, ops.BatchNorm) and framework == KERAS:
        return "axis=-1, or whichever axis holds the channels"
    return "normalise over the same axes as the twin"


def last_step(a: Side, b: Side, first_reads_sequence: bool) -> tuple[str, str, tuple[str, str]]:
    """The detail, fix and values where `out[:, -1]` stands against a layer's last states."""
    values = "a step of the sequence", "the last state of each direction"
    values = values if first_reads_sequence else values[::-1]
    fixes = {
        (True, True): "return_sequences=False, with no slice after it",
        (True, False): "return_sequences=True, then x = x[:, -1]",
        (False, True): "x = torch.cat([h_n[-2], h_n[-1]], dim=1)",
        (False, False): "x = out[:, -1]",
    }
    first, second = labels(a, b)
    detail = (
        f"Of this bidirectional layer, {first} reads {values[0]}; {second} reads {values[1]}. "
        "At the sequence's last step, the backward direction has seen one step only."
    )
    fix = (
        f"Fix in {second}: {fixes[b.framework == KERAS, not first_reads_sequence]}\n"
        f"Fix in {first}: {fixes[a.framework == KERAS, first_reads_sequence]}"
    )
    return detail, fix, values


def _point(step: Step) -> Node:
    """Dropout and casts ride along in a step of elementwise functions, but are not its point."""
    nodes = [node for node in step.nodes if not isinstance(node.op, ops.Dropout | ops.Cast)]
    return (nodes or step.nodes)[-1]


def is_about_weights(aspect: str) -> bool:
    return aspect in ("matrix", "weights", "bias") or aspect.startswith("operand")


def _setting(step: Step, aspect: str, framework: str) -> Any:
    if aspect == "axis":
        axes = step.settings.get("axes") or (step.settings["axis"],)
        return short(wording.axis_in(framework, axis, step.inputs[0].rank) for axis in axes)
    found = step.settings[aspect]
    return short(found) if isinstance(found, tuple) else found


def _operands(step: Step, link: Link, named_as: Step) -> str:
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


def _value(step: Step | None, aspect: str, link: Link) -> str:
    if step is None or aspect in _AS_A_WHOLE:
        return wording.describe(step)
    settings = step.settings
    if aspect == ORDER:
        return f"the order {_operands(step, link, step)}"
    if aspect == "padding":
        verb = "crop" if step.family is ops.ConvTranspose else "padding"
        same = " (same)" * (settings.get("padding") == "same") + " and ceil mode" * settings.get(
            "ceil", False
        )
        return f"{verb} {short(wording.padding_of(step))}{same}"
    if aspect == "fill":
        mode, value = settings.get("fill") or (
            settings.get("mode", "constant"),
            settings.get("value"),
        )
        default = "-inf" if getattr(step.op, "kind", "") == "max" else 0.0
        return (
            f"padding by {mode}"
            if mode != "constant"
            else f"padding with {default if value is None else value}"
        )
    if aspect == "count_padding":
        return f"an average that {'counts' if settings[aspect] else 'leaves out'} the padding"
    if aspect == "forced":
        return "the batch's own statistics" if settings[aspect] else "stored statistics"
    if aspect == "activation":
        return f"{settings['activation']} with {settings['gate_activation']} gates"
    if is_about_weights(aspect):
        held = [value for name, value in settings.items() if aspect_of(name) == aspect]
        array = next(
            (x for x in (held[0] if isinstance(held[0], list) else held) if x is not None), None
        )
        if array is None or not np.any(array):
            return f"no {aspect}" if array is None else f"a {aspect} of zeros"
        cells = ", ".join(f"{cell:.3g}" for cell in np.asarray(array.flat[:3], float))
        return f"{'a bias' if aspect == 'bias' else 'weights'} [{cells}, ...]"
    text = f"{aspect} {_setting(step, aspect, step.side.framework)}"
    if aspect == "axis" and step.inputs[0].rank == len(_AXES):
        axes = settings.get("axes") or (settings["axis"],)
        return f"{text} ({', '.join(_AXES[axis] for axis in axes)})"
    return text


def _fix(
    own: Step | None, wanted: Step | None, framework: str, aspect: str, cause: Cause, link: Link
) -> str:
    keras = framework == KERAS
    if wanted is None:
        return f"remove {wording.describe(own)}"
    if own is None or aspect in _AS_A_WHOLE:
        if text := wording.code(wanted, framework):
            place = " on the input" if misplaced.is_first_layer(wanted) else " after this layer"
            return f"x = {text}" + ("" if own else place)
        verb = "use" if own else "add"
        what = wording.describe(wanted)
        what = f"an equivalent of {what}" if wording.code(wanted, wanted.side.framework) else what
        return f"{verb} {what}; convtwin.write_source shows how"
    if aspect == ORDER:
        names = _operands(wanted, link, own)
        joined = (
            f"layers.Concatenate()({names})"
            if keras
            else f"torch.cat({names}, dim={getattr(own.op, 'axis', 1)})"
        )
        return joined if own.family is ops.Concat else f"take the operands in the order {names}"
    if aspect in ("padding", "fill") or (aspect == "count_padding" and keras):
        return wording.padding_code(wanted, framework)
    if aspect == "count_padding":
        return f"count_include_pad={wanted.op.count_padding}, with the pool doing its own padding"
    if aspect == "forced":
        if keras:
            return f"call the layer {'with' if wanted.op.forced else 'without'} training=True"
        keep = "" if wanted.op.forced else ", or in a function training=self.training"
        return f"track_running_stats={not wanted.op.forced}{keep}"
    if aspect in ("activation", "reset_after") and not keras:
        return "PyTorch's layer has no such option; convtwin.write_source writes the cell out"
    if aspect == "activation":
        op = wanted.op
        return f'activation="{op.activation}", recurrent_activation="{op.gate_activation}"'
    if cause is Cause.MISSING_BIAS and not (wording.has_bias(own) and wording.has_bias(wanted)):
        keyword = ("center" if "gamma" in own.settings else "use_bias") if keras else "bias"
        if wording.has_bias(own):
            return f"{keyword}=False, which changes this model's results"
        return f"{keyword}=True, then convtwin.transfer(source, target, example)"
    if is_about_weights(aspect):
        return _weights_fix(own, framework, cause)
    keyword = _KEYWORDS.get(aspect, (aspect, aspect))[keras]
    text = f"{keyword}={_setting(wanted, aspect, framework)!r}"
    if cause is Cause.STRIDE and "padding" in link.aspects:
        return f"{text}, and {wording.padding_code(wanted, framework)}"
    return text


def _weights_fix(own: Step, framework: str, cause: Cause) -> str:
    rules = {ops.Conv: "conv", ops.ConvTranspose: "transposed", ops.Linear: "dense"}
    to = "to_keras" if framework == KERAS else "to_torch"
    by_hand = ""
    if cause is Cause.FLATTEN_ORDER and own.family is ops.Linear:
        passed = misplaced.neighbours(own, forward=False)
        maps = [n.inputs[0].shape[1:] for n in passed if isinstance(n.op, ops.Reshape)]
        if len(maps) == 1 and math.prod(maps[0]) == own.inputs[0].shape[-1] and maps[0][1:]:
            by_hand = f"dense_after_flatten_{to}(weights, {maps[0]})"
    elif cause in (Cause.KERNEL_AXES, Cause.KERNEL_FLIPPED) and own.family in rules:
        by_hand = f"{rules[own.family]}_{to}(weights)"
    elif cause is Cause.GATE_ORDER and own.op.cell == "gru":
        by_hand = "swap_gru_gates(weights, axis)"
    copy = "convtwin.transfer(source, target, example)"
    return f"{copy}, or by hand convtwin.layouts.weights.{by_hand}" if by_hand else copy
