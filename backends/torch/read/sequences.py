"""Attention and recurrent layers."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra, indexing, ops
from convtwin.layouts.graph.core import Unsupported, Value, Weight

Optional = Value | None


@reads(F.scaled_dot_product_attention)
def _scaled_dot_product(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Optional = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    masks = [attn_mask] if attn_mask else []
    options: Any = {
        "scale": scale,
        "causal": is_causal,
        "rate": dropout_p,
        "forced": b.forces_dropout,
    }
    return algebra.attention(b, query, key, value, masks, **options)[0]


@reads(F.multi_head_attention_forward)
def _multi_head(
    b: Context,
    query: Value,
    key: Value,
    value: Value,
    width: int,
    heads: int,
    in_weight: Optional,
    in_bias: Optional,
    bias_k: Optional,
    bias_v: Optional,
    add_zero_attn: bool,
    dropout_p: float,
    out_weight: Value,
    out_bias: Optional,
    *,
    training: bool,
    key_padding_mask: Optional,
    need_weights: bool,
    attn_mask: Optional,
    average_attn_weights: bool,
    **rest: Any,
) -> Any:
    if query.rank != 3 or rest.get("static_k") or rest.get("static_v"):
        raise Unsupported("is not supported without a batch, or with static keys or values")

    def project(name: str, x: Value, weight: Value, bias: Optional) -> Value:
        with b.within(name, "Linear"):
            return b.add(ops.Linear(), x, weight, bias)

    projected = []
    for i, (name, x) in enumerate({"query": query, "key": key, "value": value}.items()):
        weight = rest.get(f"{name[0]}_proj_weight") or _third(b, in_weight, i)
        x = project(name, b.swapaxes(x, 0, 1), weight, in_bias and _third(b, in_bias, i))
        if extra := {"key": bias_k, "value": bias_v}.get(name):
            x = b.concat([x, b.expand(extra, (x.shape[0], 1, width))], 1)
        if add_zero_attn and name != "query":
            x = indexing.pad(b, x, ((0, 0), (0, 1), (0, 0)))
        projected.append(algebra.split_heads(b, x, heads))
    masks = []
    if attn_mask:
        per_head = (-1, heads, *attn_mask.shape[1:])
        masks.append(b.reshape(attn_mask, per_head) if attn_mask.rank == 3 else attn_mask)
    if key_padding_mask:
        masks.append(b.reshape(key_padding_mask, (-1, 1, 1, key.shape[0])))
    added = (0, bool(bias_k) + add_zero_attn)
    masks = [indexing.pad(b, mask, [*[(0, 0)] * (mask.rank - 1), added]) for mask in masks]
    masks = [b.apply("logical_not", mask) if mask.dtype == "bool" else mask for mask in masks]
    q, k, v = projected
    mixed, scores = algebra.attention(
        b, q, k, v, masks, rate=dropout_p, forced=training and b.forces_dropout
    )
    y = b.swapaxes(project("out_proj", algebra.join_heads(b, mixed), out_weight, out_bias), 0, 1)
    if not need_weights:
        return y
    return y, b.reduce("mean", scores, 1) if average_attn_weights else scores


def _third(b: Context, packed: Any, position: int) -> Value:
    size = packed.shape[0] // 3
    start, stop = position * size, (position + 1) * size
    if isinstance(packed, Weight):
        return b.once((packed, position), lambda: packed.rows(start, stop))
    return b.slice(packed, 0, start, stop)


def _one_bias(cell: str, on_input: Weight, on_state: Weight) -> Weight:
    """PyTorch's two biases as the graph holds them: stacked in a GRU, else summed."""

    def read() -> np.ndarray:
        both = np.stack([on_input.read(), on_state.read()])
        return both if cell == "gru" else both[0] + both[1]

    def write(array: np.ndarray) -> None:
        both = array if cell == "gru" else (array, np.zeros_like(array))
        for weight, part in zip((on_input, on_state), both, strict=True):
            assert weight.write
            weight.write(part)

    shape = (2, *on_input.shape) if cell == "gru" else on_input.shape
    return replace(on_input, shape=shape, read=read, write=write, parts=(on_input, on_state))


def _layer_weights(b: Context, cell: str, weights: list[Any]) -> list[Value]:
    if not all(isinstance(weight, Weight) for weight in weights):
        raise Unsupported("is not supported with computed weights")
    matrices, biases = weights[:2], tuple(weights[2:])
    return [*matrices, b.once(biases, lambda: _one_bias(cell, *biases))] if biases else matrices


def _is_zero(state: Value) -> bool:
    return isinstance(state, Weight) and state.is_constant and not state.read().any()


def _recurrent(cell: Any, activation: str, b: Context, x: Value, *args: Any) -> Any:
    if not isinstance(args[2], bool):
        raise Unsupported("is not supported on packed sequences")
    initial, weights, bias, depth, rate, training, bidirectional, batch_first = args
    initial = initial if cell == "lstm" else [initial]
    given = not all(map(_is_zero, initial))
    op = ops.Recurrent(cell, bidirectional, bias, given, activation)
    count = 4 if bias else 2
    if len(weights) != count * depth * op.directions:
        raise Unsupported("is not supported with proj_size")
    x = x if batch_first else b.swapaxes(x, 0, 1)
    last: list[Value] = []
    for layer in range(depth):
        sides = range(layer * op.directions, (layer + 1) * op.directions)
        held = [w for i in sides for w in _layer_weights(b, cell, weights[i * count :][:count])]
        states = [indexing.index(b, state, i) for i in sides for state in initial if given]
        x = algebra.dropout(b, x, rate, forced=training) if layer else x
        x, *states = b.add_many(op, x, *held, *states)
        last += states
    stacked = [b.stack(last[kind :: op.states], 0) for kind in range(op.states)]
    return x if batch_first else b.swapaxes(x, 0, 1), *stacked


def _step(cell: Any, activation: str, b: Context, x: Value, state: Any, *weights: Any) -> Any:
    held = _layer_weights(b, cell, [weight for weight in weights if weight])
    op = ops.Recurrent(cell, bias=len(held) == 3, initial=True, activation=activation)
    return b.add_many(op, b.unsqueeze(x, 1), *held, *(state if cell == "lstm" else [state]))[1:]


for _name, _kind in {
    "lstm": ("lstm", "tanh"),
    "gru": ("gru", "tanh"),
    "rnn_tanh": ("simple", "tanh"),
    "rnn_relu": ("simple", "relu"),
}.items():
    reads(getattr(torch, _name))(functools.partial(_recurrent, *_kind))
    reads(getattr(torch, f"{_name}_cell"))(functools.partial(_step, *_kind))
