"""A refusal names the layer, the cause and the fix, and `register` is that fix."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers as L
from keras import ops

import convtwin
from convtwin.backends import rewrites
from support.keras_parity import assert_close, noise, sequential

STEPS = (5, 4)


class Raw(L.Layer):
    def build(self, shape):
        self.gain = self.add_weight(shape[-1:], name="gain")

    def call(self, x):
        return tf.math.atan2(x, 1.0) * self.gain


class Counter(L.Layer):
    def build(self, shape):
        self.count = self.add_weight((), trainable=False)

    def call(self, x):
        self.count.assign_add(1.0)
        return x


def code(function):
    return L.Lambda(function, output_shape=STEPS, name="culprit")


def quantized():
    layer = L.Dense(3, name="culprit")
    layer.build(STEPS)
    layer.quantize("int8")
    return layer


REFUSED = {
    "calls tf.atan2": lambda: Raw(name="culprit"),
    "control flow on its input's values": lambda: code(lambda x: x if ops.mean(x) > 0 else -x),
    "control flow": lambda: code(lambda x: ops.cond(ops.mean(x) > 0, lambda: x, lambda: -x)),
    "has control flow": lambda: code(
        lambda x: ops.cond(ops.mean(y := x * x) > -1, lambda: y, lambda: x)
    ),
    "is control flow": lambda: code(lambda x: ops.fori_loop(0, 2, lambda _, y: y * y, x)),
    "out to NumPy": lambda: code(lambda x: ops.convert_to_tensor(np.tanh(x.numpy()))),
    "bare None": lambda: code(lambda x: x[None][0]),
    "Python list": lambda: code(lambda x: x - [1.0, 2.0, 3.0, 4.0]),
    "operation Sort is not supported": lambda: code(ops.sort),
    "changed between runs": lambda: code(lambda x: x + keras.random.normal(ops.shape(x))),
    "updates a variable": lambda: Counter(name="culprit"),
    "passes a mask": lambda: L.Masking(name="culprit"),
    "is quantized": quantized,
    "with the activation elu": lambda: L.LSTM(2, "elu", name="culprit"),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_refusal_names_the_layer_the_cause_and_the_fix(cause):
    with pytest.raises(convtwin.UnsupportedError, match=rf"(?s){cause}.*in culprit.*Fix: "):
        convtwin.to_torch(keras.Sequential([keras.Input(STEPS), REFUSED[cause]()]))


def test_every_problem_is_listed_with_its_line():
    model = sequential(STEPS, Raw(name="one"), L.Dense(4), Raw(name="two"), code(ops.sort))
    with pytest.raises(convtwin.UnsupportedError) as caught:
        convtwin.to_torch(model)
    assert [problem.site.name for problem in caught.value.problems] == ["one", "two", "culprit"]
    assert f"one (Raw, test_keras_refusals.py:{Raw.call.__code__.co_firstlineno + 1})" in str(
        caught.value
    )


def test_operation_between_layers_is_found_by_the_layer_before_it():
    x = keras.Input(STEPS)
    with pytest.raises(convtwin.UnsupportedError, match=r"(?s)operation Sort.*after scores"):
        convtwin.to_torch(keras.Model(x, ops.sort(L.Dense(3, name="scores")(x))))


def test_step_that_pytorch_cannot_run_is_named():
    model = sequential((4, 4, 4, 2), L.AveragePooling3D(2, dtype="bfloat16", name="culprit"))
    with pytest.raises(convtwin.UnsupportedError, match=r"(?s)PyTorch rejects.*in culprit"):
        convtwin.to_torch(model)


@pytest.mark.parametrize(
    ("model", "example", "message"),
    [
        (lambda: keras.Sequential([L.Dense(2)]), noise(1, 3), "no weights yet"),
        (lambda: sequential((6, 6, 3), L.Conv2D(2, 3)), noise(1, 3, 6, 6), "own layout"),
        (lambda: sequential((None, 3), L.Conv1D(2, 3)), noise(1, 1, 3), "does not run"),
        (lambda: sequential((3,), L.Dense(2)), np.full((1, 3), np.nan), "NaN"),
        (lambda: torch.nn.ReLU(), noise(1, 3), "use to_keras"),
        (lambda: "model.keras", None, "Expected a torch.nn.Module or a Keras 3 model"),
    ],
)
def test_wrong_arguments_are_explained(model, example, message):
    with pytest.raises(convtwin.ConvtwinError, match=message):
        convtwin.to_torch(model(), example)


@pytest.fixture
def register():
    yield convtwin.register(Raw)
    del rewrites.REWRITES[Raw]


def test_registered_layer_is_ported_and_stays_trainable(register):
    register(lambda layer, x: ops.arctan(x) * layer.gain)
    model, x = sequential(STEPS, Raw()), noise(3, *STEPS)
    port = convtwin.to_torch(model)
    assert_close(port(torch.tensor(x)), model(x))
    assert [weight.requires_grad for weight in port.parameters()] == [True]


def test_wrong_rewrite_is_caught_at_its_layer(register):
    register(lambda layer, x: ops.leaky_relu(x, 0.01) * layer.gain)
    with pytest.raises(convtwin.MismatchError, match="culprit") as caught:
        convtwin.to_torch(sequential(STEPS, Raw(name="culprit"), L.Dense(2)))
    assert [finding.a for finding in caught.value.report.findings] == ["culprit"]
