"""From a confirmed edit to a finding: the two values, and the fix for either side."""

from convtwin.diagnosis.alignment import Link
from convtwin.diagnosis.steps import Step, is_about_weights
from convtwin.diagnosis.wording.fixes import axis_fix, fix_for
from convtwin.diagnosis.wording.names import labels, name_of, node_near, place_of, short
from convtwin.diagnosis.wording.values import value_of
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node
from convtwin.layouts.pairing.anchors import NORMS
from convtwin.reports.model import Cause, Finding
from convtwin.twins.side import KERAS, Side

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


def finding(a: Side, b: Side, link: Link, aspect: str, cause: Cause) -> Finding:
    x, y = link.step_a, link.step_b
    nodes = _point(x) if x else node_near(a, link.a), _point(y) if y else node_near(b, link.b)
    first, second = labels(a, b)
    values = value_of(x, aspect, link), value_of(y, aspect, link)
    detail = f"{first[0].upper()}{first[1:]} has {values[0]}; {second} has {values[1]}."
    if x and y and is_about_weights(aspect) and cause in _MISPLACED:
        detail = f"They hold {_MISPLACED[cause]}."
    if x and y and aspect == "padding" and x.family is not ops.Pad:
        size, stride = short(x.inputs[0].shape[2:]), short(x.op.stride)
        detail = f"{detail[:-1]}, on an input of {size} with stride {stride}."
    fixes = {second: fix_for(b, link, aspect, cause), first: fix_for(a, link, aspect, cause)}
    fix = "\n".join(f"Fix in {side}: {text}" for side, text in fixes.items())
    fix = f"Fix: {fixes[first]}" if fixes[first] == fixes[second] else fix
    if cause is Cause.WRONG_AXIS and len(link.steps) == 1 and (layer := _turned_for(link.steps[0])):
        label = first if x else second
        detail = f"In {label}, {layer.site.name} works along other axes than its twin."
        fix = f"Fix in {label}: {axis_fix(layer, link.steps[0].side.framework)}"
    names = name_of(a, nodes[0]), name_of(b, nodes[1])
    sites = place_of(a, nodes[0]), place_of(b, nodes[1])
    return Finding(cause, *names, values, detail, fix, sites)


def _point(step: Step) -> Node:
    """Dropout and casts ride along in a step of elementwise functions, but are not its point."""
    nodes = [node for node in step.nodes if not isinstance(node.op, ops.Dropout | ops.Cast)]
    return (nodes or step.nodes)[-1]


def _turned_for(step: Step) -> Node | None:
    """The layer that a transpose serves, if the transpose stands for one of its options."""
    layers = (
        n for n in step.side.graph.users[step.output] if isinstance(n.op, (*NORMS, ops.Recurrent))
    )
    return next((layer for layer in layers if layer.site == step.node.site), None)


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
