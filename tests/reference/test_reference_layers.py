"""Norms, dense layers, attention and recurrent layers against both frameworks."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from agreement import assert_agrees, built, in_keras, in_torch, normal, quick, ranks, sizes
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn import functional

from convtwin import layouts
from convtwin.backends import reference
from convtwin.backends.reference.evaluate import evaluate
from convtwin.layouts.graph import ops

maps = ranks.flatmap(lambda rank: sizes(rank, 3, 5)).map(lambda space: normal(3, 6, *space))
few = settings(quick, max_examples=8)
GAMMA, BETA, MEAN, ROOT = normal(4, 6)


def run(op, x, *weights):
    return evaluate(op, [x, *weights], x.shape)[0]


@few
@given(maps, st.booleans())
def test_batch_norm(x, forced):
    weights = (GAMMA, BETA, MEAN, ROOT**2)
    y = run(ops.BatchNorm(1, 0.1, 0.1, forced=forced), x, *weights)
    statistics_first = (*weights[2:], *weights[:2])
    assert_agrees(
        y, in_torch(functional.batch_norm, x, *statistics_first, training=forced, eps=0.1)
    )
    layer = built(keras.layers.BatchNormalization(epsilon=0.1), x.shape, *weights)
    assert_agrees(y, in_keras(layer, x, training=forced))


def test_batch_norm_without_a_scale():
    x, weights = normal(3, 6), (BETA, MEAN, ROOT**2)
    layer = built(keras.layers.BatchNormalization(epsilon=0.1, scale=False), x.shape, *weights)
    assert_agrees(run(ops.BatchNorm(1, 0.1, 0.1, scale=False), x, *weights), in_keras(layer, x))


@few
@given(maps, st.sampled_from([1, 2, 3, 6]))
def test_group_and_instance_norm(x, groups):
    y = run(ops.GroupNorm(groups, 0.1), x, GAMMA, BETA)
    assert_agrees(
        y, in_torch(lambda x, *w: functional.group_norm(x, groups, *w, 0.1), x, GAMMA, BETA)
    )
    layer = built(keras.layers.GroupNormalization(groups, epsilon=0.1), x.shape, GAMMA, BETA)
    assert_agrees(y, in_keras(layer, x))
    assert_agrees(reference.instance_norm(x), in_torch(functional.instance_norm, x))


@few
@given(maps)
def test_layer_and_rms_norm(x):
    shape, axes = x.shape[1:], tuple(range(1, x.ndim))
    gamma, beta = normal(2, *shape)
    y = run(ops.LayerNorm(axes, 0.1), x, gamma, beta)
    assert_agrees(
        y, in_torch(lambda x, *w: functional.layer_norm(x, shape, *w, 0.1), x, gamma, beta)
    )
    y = run(ops.LayerNorm(axes, 0.1, shift=False, rms=True), x, gamma)
    assert_agrees(y, in_torch(lambda x, w: functional.rms_norm(x, shape, w, 0.1), x, gamma))

    layer = built(keras.layers.LayerNormalization(epsilon=0.1), x.shape, GAMMA, BETA)
    assert_agrees(run(ops.LayerNorm((1,), 0.1), x, GAMMA, BETA), in_keras(layer, x))
    layer = built(keras.layers.RMSNormalization(epsilon=0.1), x.shape, GAMMA)
    assert_agrees(reference.rms_norm(x, GAMMA, axes=[1], epsilon=0.1), in_keras(layer, x))


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5])
def test_local_response_norm(size):
    x, options = normal(2, 6, 3, 4), {"alpha": 0.5, "beta": 0.6, "k": 2.0}
    y = reference.local_response_norm(x, size, **options)
    assert_agrees(y, in_torch(functional.local_response_norm, x, size=size, **options))
    if size % 2:
        assert_agrees(y, in_keras(lambda x: tf.nn.lrn(x, size // 2, 2.0, 0.5 / size, 0.6), x))


def test_dense():
    x, weight = normal(3, 4), normal(6, 4)
    y = run(ops.Linear(), x, weight, BETA)
    assert_agrees(y, in_torch(functional.linear, x, weight, BETA))
    assert_agrees(y, in_keras(built(keras.layers.Dense(6), x.shape, weight.T, BETA), x))


@pytest.mark.parametrize(
    ("mask", "causal"),
    [(None, False), (None, True), (normal(4, 5), False), (np.tri(4, 5, -1, bool), False)],
)
def test_attention_against_torch(mask, causal):
    arrays = normal(2, 3, 4, 6), normal(2, 3, 5, 6), normal(2, 3, 5, 2)
    options = {"attn_mask": None if mask is None else torch.tensor(mask), "is_causal": causal}
    expected = in_torch(functional.scaled_dot_product_attention, *arrays, **options)
    assert_agrees(reference.attention(*arrays, mask=mask, causal=causal), expected)


def test_heads_against_keras():
    arrays = normal(3, 2, 5, 6)
    expected = keras.ops.dot_product_attention(*arrays.reshape(3, 2, 5, 2, 3).astype("float32"))
    assert_agrees(reference.attention(*arrays, heads=2), expected.numpy().reshape(2, 5, 6))


@pytest.mark.parametrize("bidirectional", [False, True])
@pytest.mark.parametrize(("cell", "name"), [("lstm", "LSTM"), ("gru", "GRU"), ("simple", "RNN")])
def test_recurrent_against_torch(cell, name, bidirectional):
    op = ops.Recurrent(cell, bidirectional, initial=True)
    module = getattr(torch.nn, name)(3, 4, batch_first=True, bidirectional=bidirectional).double()
    weights = []
    for direction, own in enumerate(module.all_weights):
        values = [normal(*w.shape, seed=4 * direction + i) for i, w in enumerate(own)]
        for weight, value in zip(own, values, strict=True):
            weight.detach().copy_(torch.tensor(value))
        weights += [*values[:2], np.stack(values[2:]) if cell == "gru" else sum(values[2:])]
    x, initial = normal(2, 5, 3), normal(op.states, op.directions, 2, 4)
    given = torch.tensor(initial)
    sequence, last = module(torch.tensor(x), tuple(given) if cell == "lstm" else given[0])
    last = torch.stack(last, 1).flatten(0, 1) if cell == "lstm" else last
    inputs = [x, *weights, *initial.swapaxes(0, 1).reshape(-1, 2, 4)]
    for y, expected in zip(evaluate(op, inputs, (2, 5, 4)), [sequence, *last], strict=True):
        assert_agrees(y, expected.detach().numpy())


@pytest.mark.parametrize("bias", [False, True])
@pytest.mark.parametrize(
    ("cell", "name", "options"),
    [
        ("lstm", "LSTM", {"recurrent_activation": "hard_sigmoid"}),
        ("gru", "GRU", {"reset_after": True}),
        ("gru", "GRU", {"reset_after": False}),
        ("simple", "SimpleRNN", {}),
    ],
)
def test_recurrent_against_keras(cell, name, options, bias):
    x = normal(2, 5, 3)
    layer = getattr(keras.layers, name)(
        4, "softsign", use_bias=bias, return_sequences=True, return_state=True, **options
    )
    layer.build(x.shape)
    weights = [normal(*weight.shape) for weight in layer.weights]
    layer.set_weights(weights)
    if cell == "gru":
        weights = [layouts.swap_gru_gates(weight, -1) for weight in weights]
    op = ops.Recurrent(
        cell,
        bias=bias,
        activation="softsign",
        gate_activation=options.get("recurrent_activation", "sigmoid"),
        reset_after=options.get("reset_after", True),
    )
    outputs = evaluate(op, [x, weights[0].T, weights[1].T, *weights[2:]], (2, 5, 4))
    for y, expected in zip(outputs, layer(x), strict=True):
        assert_agrees(y, expected.numpy())
