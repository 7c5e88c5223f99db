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
from convtwin.twins.side import KERAS, Side

_TRANSFER = "convtwin.transfer(source, target, example)"
# An option's keyword in PyTorch, then in Keras.
_KEYWORDS = {
    "stride": ("stride", "strides"),
    "dilation": ("dilation", "dilation_rate"),
    "epsilon": ("eps", "epsilon"),
    "kernel": ("kernel_size", "pool_size"),
    "groups": ("groups", "groups"),
    "axis": ("dim", "axis"),
}


def fix_for(side: Side, link: Link, aspect: str, cause: Cause) -> str:
    own = next((step for step in link.steps if step.side is side), None)
    wanted = next((step for step in link.steps if step.side is not side), None)
    if wanted is None:
        return f"remove {describe(own)}"
    if own is None or aspect in AS_A_WHOLE:
        return _step_fix(wanted, side.framework, replaces=own is not None)
    if aspect == ORDER:
        return _order_fix(own, operand_names(wanted, link, own))
    if cause is Cause.MISSING_BIAS and not (has_bias(own) and has_bias(wanted)):
        return _bias_fix(own)
    if is_about_weights(aspect):
        return _weights_fix(own, side.framework, cause)
    text = _option_fix(wanted, aspect, side.framework)
    if cause is Cause.STRIDE and "padding" in link.aspects:
        return f"{text}, and {padding_code(wanted, side.framework)}"
    return text


def _step_fix(wanted: Step, framework: str, replaces: bool) -> str:
    if text := code(wanted, framework):
        place = " on the input" if is_first_layer(wanted) else " after this layer"
        return f"x = {text}{'' if replaces else place}"
    what = describe(wanted)
    what = f"an equivalent of {what}" if code(wanted, wanted.side.framework) else what
    return f"{'use' if replaces else 'add'} {what}; convtwin.write_source shows how"


def _order_fix(own: Step, names: str) -> str:
    if own.family is not ops.Concat:
        return f"take the operands in the order {names}"
    if own.side.is_keras:
        return f"layers.Concatenate()({names})"
    return f"torch.cat({names}, dim={own.op.axis})"


def _bias_fix(own: Step) -> str:
    in_keras = "center" if "gamma" in own.settings else "use_bias"
    keyword = in_keras if own.side.is_keras else "bias"
    if has_bias(own):
        return f"{keyword}=False, which changes this model's results"
    return f"{keyword}=True, then {_TRANSFER}"


def _option_fix(wanted: Step, aspect: str, framework: str) -> str:
    op, keras = wanted.op, framework == KERAS
    match aspect, keras:
        case ("padding" | "fill", _) | ("count_padding", True):
            return padding_code(wanted, framework)
        case "count_padding", False:
            return f"count_include_pad={op.count_padding}, with the pool doing its own padding"
        case "forced", True:
            return f"call the layer {'with' if op.forced else 'without'} training=True"
        case "forced", False:
            keep = "" if op.forced else ", or in a function training=self.training"
            return f"track_running_stats={not op.forced}{keep}"
        case "activation" | "reset_after", False:
            return "PyTorch's layer has no such option; convtwin.write_source writes the cell out"
        case "activation", True:
            return f'activation="{op.activation}", recurrent_activation="{op.gate_activation}"'
    keyword = _KEYWORDS.get(aspect, (aspect, aspect))[keras]
    return f"{keyword}={setting_of(wanted, aspect, framework)!r}"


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
    return f"{_TRANSFER}, or by hand convtwin.layouts.weights.{by_hand}" if by_hand else _TRANSFER


def axis_fix(layer: Node, framework: str) -> str:
    if isinstance(layer.op, ops.Recurrent):
        return "batch_first=True" if framework != KERAS else "give it (batch, time, features)"
    if isinstance(layer.op, ops.BatchNorm) and framework == KERAS:
        return "axis=-1, or whichever axis holds the channels"
    return "normalise over the same axes as the twin"
