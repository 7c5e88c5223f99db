"""Recurrent layers."""

import functools
from dataclasses import replace
from typing import Any

import keras

from convtwin.backends.keras.read.activations import plain_function
from convtwin.backends.keras.read.registry import Context, reads_layer, stock_class
from convtwin.layouts import weights
from convtwin.layouts.graph import algebra, indexing, ops
from convtwin.layouts.graph.core import Unsupported, Value, Weight

_CELLS: dict[Any, Any] = {
    keras.layers.LSTMCell: "lstm",
    keras.layers.GRUCell: "gru",
    keras.layers.SimpleRNNCell: "simple",
}
_MERGES = {"sum": "add", "mul": "multiply", "ave": "add"}


def _cell_op(cell: Any, initial: bool) -> ops.Recurrent:
    if stock_class(cell) not in _CELLS:
        raise Unsupported(f"is not supported with the cell {type(cell).__name__}")
    return ops.Recurrent(
        _CELLS[stock_class(cell)],
        bias=cell.use_bias,
        initial=initial,
        activation=plain_function(cell.activation),
        gate_activation=plain_function(
            getattr(cell, "recurrent_activation", keras.activations.sigmoid)
        ),
        reset_after=getattr(cell, "reset_after", True),
    )


def _cell_weights(b: Context, op: ops.Recurrent, cell: Any) -> list[Weight]:
    def make() -> list[Weight]:
        held = [b.weight(cell.kernel), b.weight(cell.recurrent_kernel)]
        held += [b.weight(cell.bias)] if op.bias else []
        if op.cell == "gru":
            swap = functools.partial(weights.swap_gru_gates, axis=-1)
            held = [weight.mapped(weight.shape, swap, swap) for weight in held]
        return [held[0].transposed((1, 0)), held[1].transposed((1, 0)), *held[2:]]

    return b.once((id(cell), "weights"), make)


def _run(b: Context, x: Value, cells: list[Any], states: list[Value]) -> tuple[Value, list[Value]]:
    """One cell, or a forward and a backward one."""
    op = _cell_op(cells[0], bool(states))
    if _cell_op(cells[-1], bool(states)) != op or cells[0].units != cells[-1].units:
        raise Unsupported("is not supported with unlike layers in its two directions")
    if cells[0].recurrent_dropout:
        b.notes.append("recurrent_dropout has no PyTorch equivalent, and is left out.")
    if b.training is not False:
        x = algebra.dropout(b, x, cells[0].dropout, shared=(1,), forced=bool(b.training))
    held = [weight for cell in cells for weight in _cell_weights(b, op, cell)]
    sequence, *last = b.add_many(replace(op, bidirectional=len(cells) == 2), x, *held, *states)
    return sequence, last


def _check_stateless(layer: Any) -> None:
    if layer.stateful:
        raise Unsupported("is stateful. Pass the state in and out with initial_state instead")


@reads_layer("LSTM GRU SimpleRNN RNN")
def _recurrent(b: Context, layer: Any, x: Value, initial_state: Any = ()) -> Any:
    _check_stateless(layer)
    given = keras.tree.flatten(initial_state)
    finals: list[Value] = []
    x = indexing.flip(b, x, 1) if layer.go_backwards else x
    for cell in getattr(layer.cell, "cells", [layer.cell]):
        x, last = _run(b, x, [cell], given[len(finals) :][: _cell_op(cell, False).states])
        finals += last
    y = x if layer.return_sequences else last[0]
    return [y, *finals] if layer.return_state else y


@reads_layer("LSTMCell GRUCell SimpleRNNCell")
def _one_step(b: Context, cell: Any, x: Value, states: Any) -> Any:
    _, last = _run(b, b.unsqueeze(x, 1), [cell], keras.tree.flatten(states))
    return [last[0], *last]


@reads_layer("Bidirectional")
def _bidirectional(b: Context, layer: Any, x: Value, initial_state: Any = ()) -> Any:
    _check_stateless(layer)
    sides = [layer.forward_layer, layer.backward_layer]
    if sides[0].go_backwards or not all(stock_class(side) for side in sides):
        raise Unsupported("is supported around a stock, forward recurrent layer only")
    sequence, last = _run(b, x, [side.cell for side in sides], keras.tree.flatten(initial_state))
    halves = [last[0], last[len(last) // 2]]
    if layer.return_sequences:
        halves = indexing.split(b, sequence, [sequence.shape[2] // 2] * 2, 2)
    if layer.merge_mode == "concat":
        halves = [sequence if layer.return_sequences else b.concat(halves, 1)]
    elif layer.merge_mode:
        merged = b.apply(_MERGES[layer.merge_mode], *halves)
        halves = [b.apply("multiply", merged, 0.5) if layer.merge_mode == "ave" else merged]
    return [*halves, *last] if layer.return_state else halves
