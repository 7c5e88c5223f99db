"""`compare(training=True)`, and the gradients of ports."""

import copy

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
import torchvision
from keras import layers
from torch import nn

import convtwin
from support.twin_checks import (
    UNet,
    causes,
    functional,
    last,
    noise,
    randomised,
    same_bits,
    weights_of,
)

SHAPE = (3, 8, 9)
X = noise(4, *SHAPE)


def twins(momentum=0.9, epsilon=1e-5, dropout=None, frozen=(), step=lambda x: x):
    steps = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout2d(0.2), nn.Conv2d(4, 4, 1)
    module = randomised(nn.Sequential(*steps, nn.Flatten(), nn.Linear(168, 5)), X)
    model = functional(
        SHAPE,
        layers.Conv2D(4, 3, name="conv"),
        layers.BatchNormalization(momentum=momentum, epsilon=epsilon, name="norm"),
        layers.ReLU(),
        dropout or layers.SpatialDropout2D(0.2),
        *(layers.Conv2D(4, 1, name="mix"), step, layers.Flatten(), layers.Dense(5)),
    )
    convtwin.transfer(module, model, X)
    for name in frozen:
        model.get_layer(name).trainable = False
    return module, model


def test_right_twins_agree_and_stay_as_they_were():
    module, model = twins()
    before = weights_of(module), weights_of(model), torch.get_rng_state()
    report = convtwin.compare(module, model, X, training=True)
    assert report.ok
    kinds = {row.kind for row in report.training}
    assert {"Output", "Gradient of matrix", "Gradient of input", "Running variance"} <= kinds
    # The gradient of a bias before a BatchNorm is zero, and what is left of it is all rounding.
    assert {(row.a, row.kind) for row in report.training if row.error > 1e-5} <= {
        ("0", "Gradient of bias")
    }
    assert any("biased" in note and "%" in note for note in report.notes)
    assert same_bits(before[0], weights_of(module))
    assert same_bits(before[1], weights_of(model))
    assert torch.equal(before[2], torch.get_rng_state())
    assert not module.training
    assert all(parameter.grad is None for parameter in module.parameters())


@pytest.mark.parametrize(
    ("options", "cause", "layer"),
    [
        ({"momentum": 0.1}, "norm-momentum", "norm"),
        ({"epsilon": 1e-3}, "norm-epsilon", "norm"),
        ({"dropout": lambda x: layers.SpatialDropout2D(0.5, name="drop")(x)}, "dropout", "drop"),
        ({"dropout": lambda x: layers.Dropout(0.2, name="drop")(x)}, "dropout", "drop"),
        ({"dropout": lambda x: x}, "dropout", "the model"),
        ({"frozen": ["conv"]}, "trainable", "conv"),
        ({"frozen": ["norm"]}, "trainable", "norm"),
        ({"step": keras.ops.stop_gradient}, "structure", "mix"),
    ],
)
def test_a_fault_shows_in_training_only(options, cause, layer):
    module, model = twins(**options)
    assert convtwin.compare(module, model, X).ok
    forward = convtwin.compare(module, model, X, training=True)
    backward = convtwin.compare(model, module, training=True)
    assert causes(forward) == causes(backward) == [cause]
    assert forward.findings[0].b == backward.findings[0].a == layer


def test_a_norm_kept_in_eval_mode_is_frozen():
    module, model = twins()
    module.train()[1].eval()
    report = convtwin.compare(module, model, X, training=True)
    assert causes(report) == ["trainable"]
    assert any("gradients first part" in note for note in report.notes)


def without_dropout(module):
    for layer in module.modules():
        if isinstance(layer, nn.Dropout | torchvision.ops.StochasticDepth):
            layer.p = 0.0
    return module


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small", "convnext_tiny", "u-net"])
def test_gradients_of_ports_agree_to_rounding(name):
    x = noise(4, 3, 64, 64)
    module = UNet() if name == "u-net" else torchvision.models.get_model(name, num_classes=10)
    module = randomised(module, x)
    report = convtwin.compare(module, convtwin.to_keras(module, x), x, training=True)
    assert report.ok
    assert (
        sum(row.kind.startswith("Gradient") for row in report.training)
        == len(list(module.parameters())) + 1
    )

    # Judged apart from `compare`: each weight's gradient against the source's in float64.
    module, exact = without_dropout(module), copy.deepcopy(module).double()
    port = convtwin.to_keras(module, x)
    direction = noise(*module(torch.from_numpy(x)).shape, seed=1)
    for model in (module, without_dropout(exact)):
        dtype = next(model.parameters()).dtype
        (
            model.train()(torch.from_numpy(x).to(dtype)) * torch.from_numpy(direction)
        ).sum().backward()
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum(port(last(x), training=True) * last(direction))
    found = tape.gradient(loss, port.trainable_weights)

    # A port of the gradients, held as weights, has them in the port's own order and layout.
    def as_port(model):
        holder = copy.deepcopy(module).eval()
        for parameter, own in zip(holder.parameters(), model.parameters(), strict=True):
            parameter.data = own.grad.float()
        return flat(convtwin.to_keras(holder, x, verify=False).trainable_weights)

    def flat(tensors):
        return np.concatenate([np.ravel(tf.convert_to_tensor(tensor)) for tensor in tensors])

    expected = as_port(exact)
    ours, theirs = (
        np.linalg.norm(g - expected) / np.linalg.norm(expected)
        for g in (flat(found), as_port(module))
    )
    assert ours < max(10 * theirs, 1e-4)
