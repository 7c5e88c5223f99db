"""From a confirmed edit to a finding: the two values, and the fix for either side."""

from typing import Any

import numpy as np

from convtwin.diagnosis import wording
from convtwin.diagnosis.alignment import ORDER, WHOLE_STEP, Link
from convtwin.diagnosis.sides import Side
from convtwin.diagnosis.steps import Step, aspect_of
from convtwin.diagnosis.wording import KERAS, short
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Site, Value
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


def site_near(side: Side, value: Value) -> Site:
    """Of the step that computes a value or, for an input, of the first that uses it."""
    nodes = [side.graph.producer.get(value), *side.graph.users[value]]
    return next((node.site for node in nodes if node), Site())


def labels(a: Side, b: Side) -> tuple[str, str]:
    if a.framework == b.framework:
        return "the first model", "the second model"
    return a.framework, b.framework


def finding(a: Side, b: Side, link: Link, aspect: str, cause: Cause) -> Finding:
    x, y = link.step_a, link.step_b
    sites = (_site(x) if x else site_near(a, link.a), _site(y) if y else site_near(b, link.b))
    first, second = labels(a, b)
    values = _value(x, aspect, link), _value(y, aspect, link)
    detail = f"{first[0].upper()}{first[1:]} has {values[0]}; {second} has {values[1]}."
    if x and y and _is_about_weights(aspect) and cause in _MISPLACED:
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
    return Finding(
        cause, sites[0].name, sites[1].name, values, detail, fix, (str(sites[0]), str(sites[1]))
    )


def _site(step: Step) -> Site:
    """Dropout and casts ride along in a step of elementwise functions, but are not its point."""
    nodes = [node for node in step.nodes if not isinstance(node.op, ops.Dropout | ops.Cast)]
    return (nodes or step.nodes)[-1].site


def _is_about_weights(aspect: str) -> bool:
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
    if step is None or aspect in (WHOLE_STEP, "sampling", "bounds", "function", "blocks_first"):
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
    if _is_about_weights(aspect):
        held = [value for name, value in settings.items() if aspect_of(name) == aspect]
        array = next(
            (x for x in (held[0] if isinstance(held[0], list) else held) if x is not None), None
        )
        if array is None or not np.any(array):
            return f"no {aspect}" if array is None else f"a {aspect} of zeros"
        cells = ", ".join(f"{cell:.3g}" for cell in np.asarray(array.flat[:3], float))
        return f"{'a bias' if aspect == 'bias' else 'weights'} [{cells}, ...]"
    return f"{aspect} {_setting(step, aspect, step.side.framework)}"


def _fix(
    own: Step | None, wanted: Step | None, framework: str, aspect: str, cause: Cause, link: Link
) -> str:
    keras = framework == KERAS
    if wanted is None:
        return f"remove {wording.describe(own)}"
    if own is None or aspect in (WHOLE_STEP, "sampling", "bounds", "function", "blocks_first"):
        if text := wording.code(wanted, framework):
            return f"x = {text}" + (" after this layer" if own is None else "")
        return (
            f"{'use' if own else 'add'} {wording.describe(wanted)}; convtwin.write_source shows how"
        )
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
        return f"track_running_stats={not wanted.op.forced}, or training=self.training"
    if aspect == "activation":
        if not keras:
            return "PyTorch's layer has no such option; convtwin.write_source writes the cell out"
        op = wanted.op
        return f'activation="{op.activation}", recurrent_activation="{op.gate_activation}"'
    if cause is Cause.MISSING_BIAS and any(s.settings.get("bias") is None for s in link.steps):
        keyword = ("center" if "gamma" in own.settings else "use_bias") if keras else "bias"
        return f"{keyword}=True on both sides, then convtwin.transfer(source, target, example)"
    if _is_about_weights(aspect):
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
        by_hand = f"dense_after_flatten_{to}(weights, (channels, rows, columns))"
    elif cause in (Cause.KERNEL_AXES, Cause.KERNEL_FLIPPED) and own.family in rules:
        by_hand = f"{rules[own.family]}_{to}(weights)"
    elif cause is Cause.GATE_ORDER and own.op.cell == "gru":
        by_hand = "swap_gru_gates(weights, axis)"
    copy = "convtwin.transfer(source, target, example)"
    return f"{copy}, or by hand convtwin.layouts.weights.{by_hand}" if by_hand else copy
