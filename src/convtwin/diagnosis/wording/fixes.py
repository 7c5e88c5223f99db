"""What to change in one model so that a step becomes like its twin."""

import math

from convtwin.diagnosis.alignment import ORDER, Link
from convtwin.diagnosis.misplaced_weights import is_first_layer, neighbours
from convtwin.diagnosis.steps import Step, has_bias, is_about_weights
from convtwin.diagnosis.wording.padding import padding_code
from convtwin.diagnosis.wording.snippets import code
from convtwin.diagnosis.wording.values import AS_A_WHOLE, describe, operand_names, setting_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node
from convtwin.reports.model import Cause
from convtwin.twins.side import KERAS

# An option's keyword in PyTorch, then in Keras.
_KEYWORDS = {
    "stride": ("stride", "strides"),
    "dilation": ("dilation", "dilation_rate"),
    "epsilon": ("eps", "epsilon"),
    "kernel": ("kernel_size", "pool_size"),
    "groups": ("groups", "groups"),
    "axis": ("dim", "axis"),
}


def fix_for(
    own: Step | None, wanted: Step | None, framework: str, aspect: str, cause: Cause, link: Link
) -> str:
    keras = framework == KERAS
    if wanted is None:
        return f"remove {describe(own)}"
    if own is None or aspect in AS_A_WHOLE:
        if text := code(wanted, framework):
            place = " on the input" if is_first_layer(wanted) else " after this layer"
            return f"x = {text}" + ("" if own else place)
        verb = "use" if own else "add"
        what = describe(wanted)
        what = f"an equivalent of {what}" if code(wanted, wanted.side.framework) else what
        return f"{verb} {what}; convtwin.write_source shows how"
    if aspect == ORDER:
        names = operand_names(wanted, link, own)
        joined = (
            f"layers.Concatenate()({names})"
            if keras
            else f"torch.cat({names}, dim={getattr(own.op, 'axis', 1)})"
        )
        return joined if own.family is ops.Concat else f"take the operands in the order {names}"
    if aspect in ("padding", "fill") or (aspect == "count_padding" and keras):
        return padding_code(wanted, framework)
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
    if cause is Cause.MISSING_BIAS and not (has_bias(own) and has_bias(wanted)):
        keyword = ("center" if "gamma" in own.settings else "use_bias") if keras else "bias"
        if has_bias(own):
            return f"{keyword}=False, which changes this model's results"
        return f"{keyword}=True, then convtwin.transfer(source, target, example)"
    if is_about_weights(aspect):
        return _weights_fix(own, framework, cause)
    keyword = _KEYWORDS.get(aspect, (aspect, aspect))[keras]
    text = f"{keyword}={setting_of(wanted, aspect, framework)!r}"
    if cause is Cause.STRIDE and "padding" in link.aspects:
        return f"{text}, and {padding_code(wanted, framework)}"
    return text


def _weights_fix(own: Step, framework: str, cause: Cause) -> str:
    rules = {ops.Conv: "conv", ops.ConvTranspose: "transposed", ops.Linear: "dense"}
    to = "to_keras" if framework == KERAS else "to_torch"
    by_hand = ""
    if cause is Cause.FLATTEN_ORDER and own.family is ops.Linear:
        passed = neighbours(own, forward=False)
        maps = [n.inputs[0].shape[1:] for n in passed if isinstance(n.op, ops.Reshape)]
        if len(maps) == 1 and math.prod(maps[0]) == own.inputs[0].shape[-1] and maps[0][1:]:
            by_hand = f"dense_after_flatten_{to}(weights, {maps[0]})"
    elif cause in (Cause.KERNEL_AXES, Cause.KERNEL_FLIPPED) and own.family in rules:
        by_hand = f"{rules[own.family]}_{to}(weights)"
    elif cause is Cause.GATE_ORDER and own.op.cell == "gru":
        by_hand = "swap_gru_gates(weights, axis)"
    copy = "convtwin.transfer(source, target, example)"
    return f"{copy}, or by hand convtwin.layouts.weights.{by_hand}" if by_hand else copy


def axis_fix(layer: Node, framework: str) -> str:
    if isinstance(layer.op, ops.Recurrent):
        return "batch_first=True" if framework != KERAS else "give it (batch, time, features)"
    if isinstance(layer.op, ops.BatchNorm) and framework == KERAS:
        return "axis=-1, or whichever axis holds the channels"
    return "normalise over the same axes as the twin"
