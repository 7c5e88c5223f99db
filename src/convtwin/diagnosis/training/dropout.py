"""Compare the dropout of two models, which the training step runs without."""

import math
from collections import defaultdict
from itertools import zip_longest

from convtwin.diagnosis.ledger import Ledger
from convtwin.diagnosis.symptoms import forced_dropout
from convtwin.diagnosis.training.differences import add_difference
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Node, Value
from convtwin.reports.model import Cause
from convtwin.twins.pairs import Twins
from convtwin.twins.side import KERAS, Side


def check_dropout(twins: Twins, ledger: Ledger) -> None:
    places = [
        _dropouts(side, [both[i].node for both in twins.pairing.pairs])
        for i, side in enumerate((twins.a, twins.b))
    ]
    for place in {**places[0], **places[1]}:
        for nodes in zip_longest(places[0][place], places[1][place]):
            _check_place(twins, ledger, nodes)
    _check_unread(twins, ledger)


def check_forced_dropout(twins: Twins, ledger: Ledger) -> None:
    """Where both keep dropout on at inference, its rate is part of what they compute."""
    first, second = (sorted(forced_dropout(side), key=_effect) for side in (twins.a, twins.b))
    for nodes in zip(first, second, strict=True) if len(first) == len(second) else ():
        _check_place(twins, ledger, nodes)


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


def _effect(node: Node) -> tuple[str, float, int]:
    assert isinstance(node.op, ops.Dropout)
    return node.op.kind, round(node.op.rate, 6), _draws(node)


def _check_place(twins: Twins, ledger: Ledger, nodes: tuple[Node | None, Node | None]) -> None:
    first, second = (node and _effect(node) for node in nodes)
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
