"""Options that change nothing at inference and make twins train apart."""

import math
from collections import defaultdict
from itertools import zip_longest
from typing import Any

from convtwin.diagnosis.advice import name_of
from convtwin.diagnosis.counterparts import Counterparts, counterparts, is_cancelled, summands
from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.sides import Side
from convtwin.diagnosis.steps import slots
from convtwin.diagnosis.twins import Twins
from convtwin.diagnosis.wording import KERAS
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value
from convtwin.layouts.weights import swap_momentum
from convtwin.reports.model import Cause


def add_difference(
    ledger: Ledger,
    cause: Cause,
    nodes: tuple[Node | None, Node | None],
    values: tuple[str, str],
    fixes: tuple[str, str],
    why: str = "",
) -> None:
    (first, second), known = ledger.labels, ledger.findings.values()
    names = [name_of(ledger.a, nodes[0]), name_of(ledger.b, nodes[1])]
    if cause is Cause.DROPOUT or all((x.cause, x.a, x.b) != (cause, *names) for x in known):
        detail = f"In training, {first} has {values[0]}; {second} has {values[1]}. {why}".strip()
        fix = f"Fix in {second}: {fixes[1]}\nFix in {first}: {fixes[0]}"
        ledger.add(cause, nodes, detail, fix, values)


def check_options(twins: Twins, ledger: Ledger) -> None:
    for x, y in twins.pairing.pairs:
        if isinstance(x.node.op, ops.BatchNorm) and isinstance(y.node.op, ops.BatchNorm):
            _check_epsilon(twins, ledger, (x.node, y.node), (x.node.op.epsilon, y.node.op.epsilon))
    for both in counterparts(twins):
        if both.a and both.b:
            nodes = both.layers[0].node, both.layers[1].node
            trained = [sum(part.trainable for part in summands(w)) for w in (both.a, both.b)]
            if bool(trained[0]) != bool(trained[1]):
                add_frozen(twins, ledger, nodes, bool(trained[0]), "weights")
            elif trained[0] != trained[1]:
                ledger.note(
                    f"{both.layers[0].name}: PyTorch trains two biases where Keras has one, so "
                    "their sum moves twice as fast. To match, freeze bias_hh."
                )
        else:
            _check_lone_weight(twins, ledger, both)
    places = [
        _dropouts(side, [both[i].node for both in twins.pairing.pairs])
        for i, side in enumerate((twins.a, twins.b))
    ]
    for place in {**places[0], **places[1]}:
        for nodes in zip_longest(places[0][place], places[1][place]):
            _check_dropout(twins, ledger, nodes)
    _check_unread(twins, ledger)


def _check_lone_weight(twins: Twins, ledger: Ledger, both: Counterparts) -> None:
    """A scale or bias that one layer lacks: neutral or absorbed for now, but it learns."""
    weight, other = (both.a, both.layers[1]) if both.a else (both.b, both.layers[0])
    lacked = both.role in ("gamma", "bias") and slots(other.node).get(both.role) is None
    if lacked and weight and weight.trainable and not is_cancelled(both, twins):
        values = f"a {both.role} that learns", f"no {both.role}"
        fixes = f"remove the {both.role}", f"give the layer a {both.role}"
        if both.b:
            values, fixes = values[::-1], fixes[::-1]
        nodes = both.layers[0].node, both.layers[1].node
        add_difference(ledger, Cause.TRAINABLE, nodes, values, fixes)


def _check_unread(twins: Twins, ledger: Ledger) -> None:
    """What one model does only in training, and its graph does not show."""
    notes = [side.trace.graph.notes for side in (twins.a, twins.b)]
    for which, label in enumerate(ledger.labels):
        for note in (note for note in notes[which] if note not in notes[1 - which]):
            if note.startswith("recurrent_dropout"):
                layers = (
                    both for both in ledger.partner.items() if isinstance(both[0].op, ops.Recurrent)
                )
                detail = (
                    f"Only {label} drops cells of a recurrent state. PyTorch has no such option."
                )
                fix = f"Fix in {label}: recurrent_dropout=0 in every recurrent layer"
                ledger.add(Cause.DROPOUT, next(layers, (None, None)), detail, fix)
            else:
                ledger.note(f"Not compared in {label}: {note}")


def _check_epsilon(
    twins: Twins, ledger: Ledger, nodes: tuple[Node, Node], values: tuple[float, float]
) -> None:
    if not math.isclose(*values, rel_tol=1e-6):
        keywords = ["epsilon" if side.framework == KERAS else "eps" for side in (twins.a, twins.b)]
        fixes = f"{keywords[0]}={values[1]:g}", f"{keywords[1]}={values[0]:g}"
        texts = f"epsilon {values[0]:g}", f"epsilon {values[1]:g}"
        why = "Stored statistics can make up for that at inference only."
        add_difference(ledger, Cause.NORM_EPSILON, nodes, texts, fixes, why)


def add_frozen(
    twins: Twins, ledger: Ledger, nodes: tuple[Node, Node], first_learns: bool, what: str
) -> None:
    def fix(side: Side, learns: bool) -> str:
        if side.framework == KERAS:
            return f"layer.trainable = {learns}" + ", and no training=False in its call" * (
                learns and what != "weights"
            )
        return (
            f"layer.requires_grad_({learns})"
            if what == "weights"
            else f"layer.train({learns}), after model.train()"
        )

    values = f"{what} that learn", f"frozen {what}"
    fixes = fix(twins.a, not first_learns), fix(twins.b, first_learns)
    add_difference(ledger, Cause.TRAINABLE, nodes, values if first_learns else values[::-1], fixes)


def add_momentum(twins: Twins, ledger: Ledger, nodes: tuple[Node, Node]) -> None:
    def spelled(side: Side, node: Node) -> str:
        assert isinstance(node.op, ops.BatchNorm)
        share = node.op.momentum
        return f"momentum={swap_momentum(share) if side.framework == KERAS else share:g}"

    values = spelled(twins.a, nodes[0]), spelled(twins.b, nodes[1])
    fixes = spelled(twins.a, nodes[1]), spelled(twins.b, nodes[0])
    why = "PyTorch's number is the share of the new batch; Keras's is that of the old average."
    add_difference(ledger, Cause.NORM_MOMENTUM, nodes, values, fixes, why)


def _dropouts(side: Side, layers: list[Node]) -> dict[frozenset[int], list[Node]]:
    """By the paired layers that feed them."""
    numbers = {node: frozenset([number]) for number, node in enumerate(layers)}
    feeding: dict[Value, frozenset[int]] = defaultdict(frozenset)
    found = defaultdict(list)
    for node in side.graph.nodes:
        above = numbers.get(node) or frozenset().union(*(feeding[x] for x in node.inputs))
        feeding.update(dict.fromkeys(node.outputs, above))
        if isinstance(node.op, ops.Dropout):
            found[above].append(node)
    return found


def _draws(node: Node) -> int:
    """How many random numbers it draws, which does not depend on the layout."""
    assert isinstance(node.op, ops.Dropout)
    return math.prod(n for axis, n in enumerate(node.output.shape) if axis not in node.op.shared)


def _check_dropout(twins: Twins, ledger: Ledger, nodes: tuple[Node | None, Node | None]) -> None:
    dropouts: Any = nodes
    first, second = (x and (x.op.kind, round(x.op.rate, 6), _draws(x)) for x in dropouts)
    if first != second:
        values = _dropout_text(nodes[0], None), _dropout_text(nodes[1], None)
        fixes = (
            _dropout_text(nodes[1], twins.a.framework),
            _dropout_text(nodes[0], twins.b.framework),
        )
        add_difference(ledger, Cause.DROPOUT, nodes, values, fixes)


def _dropout_text(node: Node | None, framework: str | None) -> str:
    """In words, or as a framework's code."""
    if node is None:
        return "remove the dropout" if framework else "no dropout"
    op, shape = node.op, node.output.shape
    assert isinstance(op, ops.Dropout)
    units = {math.prod(shape[:2]): "channels", shape[0]: "samples", math.prod(shape): "cells"}
    unit = units.get(_draws(node), "groups of cells")
    kind = "" if op.kind == "plain" else f"{op.kind} "
    words = f"{kind}dropout of {op.rate:g} on {unit} of {shape[1:]}"
    space = len(shape) - 2
    code = {
        "cells": (f"nn.Dropout({op.rate:g})", f"layers.Dropout({op.rate:g})"),
        "channels": (
            f"nn.Dropout{space}d({op.rate:g})",
            f"layers.SpatialDropout{space}D({op.rate:g})",
        ),
        "samples": (
            f'torchvision.ops.StochasticDepth({op.rate:g}, "row")',
            f"layers.Dropout({op.rate:g}, noise_shape={(None, *[1] * (space + 1))})",
        ),
    }
    return code[unit][framework == KERAS] if framework and unit in code and not kind else words
