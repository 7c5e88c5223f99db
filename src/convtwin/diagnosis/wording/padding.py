"""The code that pads or crops as a step does, in each framework."""

from typing import Any

import numpy as np

from convtwin.diagnosis.steps import Step, padding_of
from convtwin.diagnosis.wording.names import short
from convtwin.layouts.graph import ops, shapes
from convtwin.twins.side import KERAS


def padding_code(step: Step, framework: str) -> str:
    """How to pad as this step does."""
    op, pads = step.op, padding_of(step)
    if isinstance(op, ops.Pad):
        return f"x = {_pad(pads, framework, op.mode, op.value)}"
    if isinstance(op, ops.ConvTranspose):
        return _crop_code(op, framework)
    fill = step.settings["fill"]
    is_pool = isinstance(op, ops.Pool)
    even = all(before == after for before, after in pads)
    if framework != KERAS and even and not fill:
        ceil = f", ceil_mode={op.ceil}" if is_pool else ""
        return f"padding={short(before for before, _ in pads)}{ceil}, with no padding before it"
    if is_pool:
        pads = tuple(
            (p[0], p[1] + e) for p, e in zip(pads, shapes.ceil_extra(step.node), strict=True)
        )
    if framework == KERAS and not fill:
        if not any(map(any, pads)):
            return 'padding="valid", with no padding before it'
        if pads == shapes.fixed_same_padding(step.node) and not getattr(op, "count_padding", False):
            return 'padding="same", with no padding before it'
    fill = fill or ("constant", -np.inf if is_pool and op.kind == "max" else 0.0)
    none = 'padding="valid"' if framework == KERAS else "padding=0"
    return f"x = {_pad(pads, framework, *fill)}, then the layer with {none}"


def _pad(pads: Any, framework: str, mode: str = "constant", value: float = 0.0) -> str:
    if framework != KERAS:
        widths = tuple(amount for pair in reversed(pads) for amount in pair)
        mode = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        if mode != "constant":
            return f'F.pad(x, {widths}, mode="{mode}")'
        extra = f', value=float("{value}")' if value else ""
        return f"F.pad(x, {widths}{extra})"
    if mode == "constant" and not value:
        even = all(before == after for before, after in pads)
        amount = short(before for before, _ in pads) if even else pads if pads[1:] else pads[0]
        return f"layers.ZeroPadding{len(pads)}D({amount})(x)"
    extra = f'mode="{mode}"' if mode != "constant" else f"constant_values={max(value, -3e38)}"
    return f"ops.pad(x, {((0, 0), *pads, (0, 0))}, {extra})"


def _crop_code(op: ops.ConvTranspose, framework: str) -> str:
    extra = short(max(-after, 0) for _, after in op.crop)
    crop = tuple((before, max(after, 0)) for before, after in op.crop)
    if framework == KERAS:
        layer = f"layers.Cropping{len(crop)}D({crop if crop[1:] else crop[0]})"
        return f'padding="valid", output_padding={extra}, then x = {layer}(x)'
    if all(0 <= a - b < s for (a, b), s in zip(op.crop, op.stride, strict=True)):
        extra = short(before - after for before, after in op.crop)
        return f"padding={short(before for before, _ in op.crop)}, output_padding={extra}"
    cuts = ", ".join(f"{before or ''}:{-after or ''}" for before, after in crop)
    return f"padding=0, output_padding={extra}, then x = x[..., {cuts}]"
