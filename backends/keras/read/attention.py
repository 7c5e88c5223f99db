"""Attention layers and the attention operation."""

import math
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras import private
from convtwin.backends.keras.read.dense import linear
from convtwin.backends.keras.read.registry import Context, reads_layer, reads_op
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.core import Unsupported, Value, constant


def _rate(b: Context, rate: float) -> float:
    return 0.0 if b.training is False else rate


def _causal(rows: int, columns: int) -> Value:
    return constant(np.tri(rows, columns, dtype=bool))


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
    (*inward, outward), rate, axes, is_plain = private.attention_parts(layer)
    axes = sorted(axis % query.rank for axis in axes or range(1, query.rank - 1))
    if not is_plain or (attention_mask and len(axes) > 1):
        raise Unsupported("is not supported with a gate, a sliding window or a mask on many axes")
    first = query.rank - 1 - len(axes)
    last = range(first, query.rank - 1)

    def heads(name: str, x: Value, dense: Any) -> Value:
        x = b.moveaxis(x, axes, last)
        with b.within(name, "Dense"):
            x = linear(b, dense, b.reshape(x, (*x.shape[:first], -1, x.shape[-1])))
        return algebra.split_heads(b, x, dense.kernel.shape[1])

    q, k, v = map(
        heads, ("query", "key", "value"), (query, key or value, value), inward, strict=True
    )
    mask = attention_mask and b.cast(attention_mask, "bool")
    while mask and mask.rank < q.rank:
        mask = b.unsqueeze(mask, -3)
    if use_causal_mask:
        causal = _causal(q.shape[-2], k.shape[-2])
        mask = b.apply("logical_and", mask, causal) if mask else causal
    mixed, scores = algebra.attention(
        b, q, k, v, [mask] if mask else [], rate=_rate(b, rate), forced=bool(b.training)
    )
    if attention_mask and mask and (rate or return_attention_scores or query.rank != 3):
        # On this path of Keras's, a query that may see nothing gets zeros, not the mean.
        sees = b.cast(b.reduce("max", mask, -1, keepdims=True), mixed.dtype)
        mixed, scores = b.apply("multiply", mixed, sees), b.apply("multiply", scores, sees)
    joined = algebra.join_heads(b, mixed)
    with b.within("output", "Dense"):
        y = linear(b, outward, joined, input_axes=2)
    y = b.reshape(y, (*y.shape[:first], *(query.shape[axis] for axis in axes), -1))
    results = (b.moveaxis(y, last, axes), scores)[: len(b.shapes)]
    return list(map(b.reshape, results, b.shapes, strict=False))


@reads_layer("Attention AdditiveAttention")
def _single_head(
    b: Context,
    layer: Any,
    inputs: list[Value],
    return_attention_scores: bool = False,
    use_causal_mask: bool = False,
    mask: Any = (),
) -> Any:
    if any(mask):
        raise Unsupported("is not supported with masks; MultiHeadAttention is")
    query, value, key = (*inputs, inputs[1])[:3]
    additive = isinstance(layer, keras.layers.AdditiveAttention)

    def scaled(x: Value, variable: Any) -> Value:
        return x if variable is None else b.apply("multiply", x, b.weight(variable))

    if additive or layer.score_mode == "concat":
        pairs = b.apply("add", b.unsqueeze(query, -2), b.unsqueeze(key, -3))
        if additive:
            scores = b.reduce("sum", scaled(b.apply("tanh", pairs), layer.scale), -1)
        else:
            total = b.reduce("sum", b.apply("tanh", scaled(pairs, layer.scale)), -1)
            scores = scaled(total, layer.concat_score_weight)
    else:
        scores = scaled(algebra.einsum(b, "...qd,...kd->...qk", query, key), layer.scale)
    if use_causal_mask:
        scores = b.apply("where", _causal(*scores.shape[-2:]), scores, -math.inf)
    scores = b.add(ops.Along("softmax", scores.rank - 1), scores)
    scores = algebra.dropout(b, scores, _rate(b, layer.dropout), forced=bool(b.training))
    return (algebra.matmul(b, scores, value), scores)[: 1 + return_attention_scores]


@reads_op("DotProductAttention")
def _dot_product(
    b: Context, op: Any, *given: Value, bias: Any = None, mask: Any = None, scale: Any = None
) -> Value:
    if op.attn_logits_soft_cap:
        raise Unsupported("is not supported with attn_logits_soft_cap")
    q, k, v = (b.swapaxes(x, 1, 2) for x in given)
    masks = [m for m in (bias, mask and b.cast(mask, "bool")) if m]
    mixed, _ = algebra.attention(b, q, k, v, masks, scale=b.number(scale), causal=op.is_causal)
    return b.swapaxes(mixed, 1, 2)
