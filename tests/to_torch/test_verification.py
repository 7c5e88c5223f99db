"""Verification must catch a planted fault, and must not take rounding for one."""

from dataclasses import replace

import keras
import numpy as np
import pytest
import torch
from keras import layers as L
from keras import ops as K

import convtwin
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.backends.torch.write.writer import TorchWriter
from convtwin.layouts.graph import ops
from support.keras_parity import assert_close, first, noise, sequential

# What is wrong with the op that the writer is shown, and the layer to blame.
FAULTS = {
    "conv": (ops.Conv, {"padding": ((1, 0), (1, 0))}),
    "norm": (ops.BatchNorm, {"epsilon": 1e-5}),
    "activation": (ops.Elementwise, {"function": "gelu_tanh"}),
    "pool": (ops.Pool, {"count_padding": True}),
}


def plant(monkeypatch, writer, kind, **changes):
    right = writer.handlers[kind]
    monkeypatch.setitem(
        writer.handlers, kind, lambda w, op, *xs: right(w, replace(op, **changes), *xs)
    )


@pytest.mark.parametrize("layer", FAULTS)
def test_fault_is_caught_behind_a_zero_head_with_a_zero_example(monkeypatch, layer):
    model = sequential(
        (8, 8, 3),
        L.Conv2D(4, 3, 2, "same", name="conv"),
        L.BatchNormalization(name="norm"),
        L.Activation("gelu", name="activation"),
        L.AvgPool2D(3, 1, "same", name="pool"),
        L.Flatten(),
        L.Dense(2, "softmax", name="head"),
    )
    head = model.get_layer("head")
    head.kernel.assign(K.zeros_like(head.kernel))
    kind, changes = FAULTS[layer]
    plant(monkeypatch, TorchWriter, kind, **changes)
    with pytest.raises(convtwin.MismatchError, match=f"At {layer} "):
        convtwin.to_torch(model, np.zeros((1, 8, 8, 3)))
    convtwin.to_torch(model, verify=False)


def test_fault_in_a_keras_port_is_caught(monkeypatch):
    module = torch.nn.Sequential(torch.nn.BatchNorm2d(3), torch.nn.Conv2d(3, 2, 1))
    torch.nn.init.zeros_(module[1].weight)
    plant(monkeypatch, KerasWriter, ops.BatchNorm, epsilon=1e-3)
    with pytest.raises(convtwin.MismatchError, match=r"At 0 \(BatchNorm2d"):
        convtwin.to_keras(module, torch.zeros(1, 3, 4, 4))


def test_fault_that_shows_at_odd_sizes_only_is_caught(monkeypatch):
    model = sequential((None, None, 3), L.Conv2D(4, 1, 2), L.AvgPool2D(2, 2, "same", name="pool"))
    plant(monkeypatch, TorchWriter, ops.Pool, count_padding=True)
    with pytest.raises(convtwin.MismatchError, match="At pool "):
        convtwin.to_torch(model, noise(1, 8, 8, 3))


def test_fault_is_caught_where_noise_around_zero_would_give_nan(monkeypatch):
    model = keras.Sequential([keras.Input((6,)), L.Lambda(K.log), L.Softmax(name="softmax")])
    plant(monkeypatch, TorchWriter, ops.Along, function="log_softmax")
    with pytest.raises(convtwin.MismatchError, match="At softmax "):
        convtwin.to_torch(model)


@pytest.mark.parametrize(
    ("shape", "make", "scale", "shift"),
    [
        ((384, 384, 4), lambda: [L.GroupNormalization(1)], 1, 30),
        ((9, 9, 4), lambda: [L.LayerNormalization(epsilon=1e-12)], 1e-2, 10),
        ((5, 5, 64), lambda: [L.Flatten(), L.Dense(50, "softmax")], 255, 0),
        ((1, 1, 2000), lambda: [L.Conv2D(500, 1, activation="sigmoid")], 300, 0),
        ((300, 300, 2), lambda: [L.GlobalAvgPool2D()], 1, 0),
        ((200, 3), lambda: [L.SimpleRNN(32), L.Dense(2)], 1, 0),
        ((16,), lambda: [L.Dense(16, K.sin), L.Rescaling(9)] * 20, 1, 0),
    ],
    ids=[
        "large-group-norm",
        "cancellation",
        "steep-softmax",
        "steep-gate",
        "long-sum",
        "long-rnn",
        "chaotic",
    ],
)
def test_rounding_raises_no_alarm(shape, make, scale, shift):
    example = scale * noise(1, *shape) + shift
    model = sequential(shape, *make())
    given = first(example) if example.ndim == 4 else torch.tensor(example)
    assert convtwin.to_torch(model, example)(given).isfinite().all()


def test_fresh_weights_that_hide_the_input_raise_no_alarm():
    steps = [L.Conv2D(4, 3, padding="same", activation="silu") for _ in range(30)]
    model, images = keras.Sequential([keras.Input((6, 6, 4)), *steps]), noise(2, 6, 6, 4)
    assert_close(convtwin.to_torch(model)(first(images)).movedim(1, -1), model(images))
