"""Attention and recurrent layers."""

import functools
from dataclasses import replace
from typing import Any

import keras

from convtwin.backends.keras import private
from convtwin.backends.keras.read.activations import plain_function
from convtwin.backends.keras.read.dense import linear
from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op, stock_class
from convtwin.layouts import weights
from convtwin.layouts.graph import algebra, indexing, ops
from convtwin.layouts.graph.core import Unsupported, Value, Weight

_CELLS: dict[Any, Any] = {
    keras.layers.LSTMCell: "lstm",
    keras.layers.GRUCell: "gru",
    keras.layers.SimpleRNNCell: "simple",
}
_MERGES = {"sum": "add", "mul": "multiply", "ave": "add"}


@reads_layer("MultiHeadAttention GroupedQueryAttention")
def _multi_head(
    b: Context,
    layer: Any,
    query: Value,
    value: Value,
    key: Value | None = None,
    *,
    attention_mask: Value | None = None,
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
) -> Any:
    (*inward, outward), rate, axes = private.attention_parts(layer)
    if tuple(axes or (1,)) != tuple(range(1, query.rank - 1)) or len(layer.weights) not in (4, 8):
        raise Unsupported("is supported only ungated, and over all axes between batch and features")
    heads = []
    given = {"query": query, "key": key or value, "value": value}
    for (name, x), dense in zip(given.items(), inward, strict=True):
        with b.within(name, "Dense"):
            x = linear(b, dense, b.reshape(x, (x.shape[0], -1, x.shape[-1])))
        heads.append(algebra.split_heads(b, x, dense.kernel.shape[1]))
    q, k, v = heads
    masks = []
    if attention_mask:
        mask = b.cast(attention_mask, "bool")
        masks.append(b.unsqueeze(mask, 1) if mask.rank == 3 else mask)
    rate = 0.0 if b.training is False else rate
    mixed, scores = algebra.attention(
        b, q, k, v, masks, causal=use_causal_mask, rate=rate, forced=bool(b.training)
    )
    joined = algebra.join_heads(b, mixed)
    with b.within("output", "Dense"):
        y = linear(b, outward, joined, input_axes=2)
    results = (y, scores) if return_attention_scores else (y,)
    return list(map(b.reshape, results, b.shapes))


@reads_op("DotProductAttention")
def _dot_product(
    b: Context, op: Any, *given: Value, bias: Any = None, mask: Any = None, scale: Any = None
) -> Value:
    if op.attn_logits_soft_cap or len(given) != 3:
        raise Unsupported("is not supported with attn_logits_soft_cap")
    q, k, v = (b.swapaxes(x, 1, 2) for x in given)
    masks = [m for m in (bias, mask and b.cast(mask, "bool")) if m]
    mixed, _ = algebra.attention(b, q, k, v, masks, scale=scale, causal=op.is_causal)
    return b.swapaxes(mixed, 1, 2)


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
    given, finals = keras.tree.flatten(initial_state), []
    x = indexing.flip(b, x, 1) if layer.go_backwards else x
    for cell in getattr(layer.cell, "cells", [layer.cell]):
        x, last = _run(b, x, [cell], given[len(finals) :][: _cell_op(cell, False).states])
        finals += last
    y = x if layer.return_sequences else last[0]
    return [y, *finals] if layer.return_state else y


@reads_layer("Bidirectional")
def _bidirectional(b: Context, layer: Any, x: Value, initial_state: Any = ()) -> Any:
    _check_stateless(layer)
    sides = [layer.forward_layer, layer.backward_layer]
    if sides[0].go_backwards or not all(hasattr(side, "cell") for side in sides):
        raise Unsupported("is supported around a forward recurrent layer only")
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
