"""Training goes on in the other framework as it would have in the first."""

import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from keras import layers
from torch import nn, optim

import convtwin
from support.torch_models import Net
from support.twin_checks import functional, last, noise, randomised

SHAPE = (2, 6, 7)
X = noise(100, 16, *SHAPE)
Y = np.tanh(X[:, :, 0, :3, 2] + X[:, :, 1, 3:, 4])


def in_torch():
    steps = (
        nn.Conv2d(2, 4, 3),
        nn.Tanh(),
        nn.Flatten(),
        nn.Linear(80, 8),
        nn.Tanh(),
        nn.Linear(8, 3),
    )
    return randomised(nn.Sequential(*steps), X[0])


def in_keras():
    steps = layers.Conv2D(4, 3, activation="tanh"), layers.Flatten(), layers.Dense(8, "tanh")
    return randomised(functional(SHAPE, *steps, layers.Dense(3)))


def train(model, optimizer, steps):
    """The losses, without any penalty."""

    @tf.function
    def keras_step(x, y):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean((model(x, training=True) - y) ** 2)
            total = loss + sum(model.losses)
        optimizer.apply(tape.gradient(total, model.trainable_weights), model.trainable_weights)
        return loss

    def torch_step(x, y):
        optimizer.zero_grad()
        loss = ((model.train()(torch.from_numpy(x)) - torch.from_numpy(y)) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    if isinstance(model, keras.Model):
        return np.array([keras_step(last(X[i]), Y[i]) for i in steps])
    return np.array([torch_step(X[i], Y[i]) for i in steps])


def drift(source, optimizer, target, forget=False):
    example = last(X[0]) if isinstance(source, keras.Model) else X[0]
    fresh = convtwin.transfer_optimizer(optimizer, source, target, example) if forget else None
    train(source, optimizer, range(50))
    convtwin.transfer(source, target, example)
    moved = fresh or convtwin.transfer_optimizer(optimizer, source, target, example)
    expected = train(source, optimizer, range(50, 100))
    return np.abs(train(target, moved, range(50, 100)) / expected - 1).max()


def two_groups(model):
    matrices = [p for p in model.parameters() if p.ndim > 1]
    return [
        {"params": matrices},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0},
    ]


def without_bias_decay(optimizer):
    optimizer.exclude_from_weight_decay(var_names=["bias"])
    return optimizer


FROM_TORCH = {
    "momentum": lambda m: optim.SGD(m.parameters(), 0.02, 0.9),
    "nesterov": lambda m: optim.SGD(m.parameters(), 0.02, 0.9, nesterov=True),
    "adam": lambda m: optim.Adam(m.parameters(), 0.003),
    "amsgrad": lambda m: optim.Adam(m.parameters(), 0.003, (0.8, 0.99), amsgrad=True),
    "adamw": lambda m: optim.AdamW(two_groups(m), 0.003, weight_decay=0.3),
    "rmsprop": lambda m: optim.RMSprop(m.parameters(), 0.001),
    "centered": lambda m: optim.RMSprop(m.parameters(), 0.0003, momentum=0.8, centered=True),
}
FROM_KERAS = {
    "momentum": lambda: keras.optimizers.SGD(0.02, 0.9),
    "nesterov": lambda: keras.optimizers.SGD(0.02, 0.9, nesterov=True),
    "adam": lambda: keras.optimizers.Adam(0.003),
    "amsgrad": lambda: keras.optimizers.Adam(0.003, 0.8, 0.99, amsgrad=True),
    "adamw": lambda: without_bias_decay(keras.optimizers.AdamW(0.003, 0.3)),
    "rmsprop": lambda: keras.optimizers.RMSprop(),
    "centered": lambda: keras.optimizers.RMSprop(momentum=0.8, centered=True),
}


@pytest.mark.parametrize("name", FROM_TORCH)
@pytest.mark.parametrize("forget", [False, True])
def test_from_pytorch(name, forget):
    source = in_torch()
    assert (drift(source, FROM_TORCH[name](source), in_keras(), forget) > 1e-3) == forget


@pytest.mark.parametrize("name", FROM_KERAS)
@pytest.mark.parametrize("forget", [False, True])
def test_from_keras(name, forget):
    assert (drift(in_keras(), FROM_KERAS[name](), in_torch(), forget) > 1e-3) == forget


def test_coupled_decay_is_refused_with_code_that_makes_it_exact():
    source, target = in_torch(), in_keras()
    optimizer = optim.SGD(two_groups(source), 0.02, 0.9, weight_decay=0.05)
    with pytest.raises(convtwin.OptimizerError, match="regularizer") as raised:
        convtwin.transfer_optimizer(optimizer, source, target, X[0])
    exec(str(raised.value).split("try again:\n")[1].strip(), {"target": target, "keras": keras})
    assert drift(source, optimizer, target) < 1e-3
    assert drift(target, keras.optimizers.Adam(), in_torch()) < 1e-3


def test_decay_in_plain_sgd_needs_no_regularizer():
    source = in_torch()
    assert drift(source, optim.SGD(source.parameters(), 0.05, weight_decay=0.1), in_keras()) < 1e-3


def recurrent(cell, keras_cell):
    module = Net(
        lambda m, x: m.out(m.rnn(m.norm(m.conv(x)).flatten(2).mT)[0][:, -1]),
        conv=nn.Conv2d(2, 4, 3, bias=False),
        norm=nn.BatchNorm2d(4),
        rnn=cell(4, 5, batch_first=True),
        out=nn.Linear(5, 3),
    )
    norm = layers.BatchNormalization(epsilon=1e-5)
    model = functional(
        SHAPE, layers.Conv2D(4, 3), norm, layers.Reshape((20, 4)), keras_cell(5), layers.Dense(3)
    )
    return randomised(module, X[0]), randomised(model)


def test_recurrent_slots_follow_their_gates():
    module, model = recurrent(nn.GRU, layers.GRU)
    assert drift(module, optim.SGD(module.parameters(), 0.02, 0.9), model) < 1e-3
    module, model = recurrent(nn.LSTM, layers.LSTM)
    assert drift(model, keras.optimizers.SGD(0.02, 0.9), module) < 1e-3
    with pytest.raises(convtwin.OptimizerError, match="bias_hh"):
        convtwin.transfer_optimizer(optim.Adam(module.parameters()), module, model, X[0])


def test_the_result_works_in_fit():
    source = in_torch()
    optimizer = optim.AdamW(source.parameters())
    train(source, optimizer, range(3))
    target = convtwin.to_keras(source, X[0])
    target.compile(convtwin.transfer_optimizer(optimizer, source, target, X[0]), "mse")
    target.fit(last(X[0]), Y[0], verbose=0)
    assert type(target.optimizer) is keras.optimizers.AdamW
    assert int(target.optimizer.iterations) == 4


def scheduled(model):
    optimizer = optim.SGD(model.parameters(), 0.1)
    optim.lr_scheduler.StepLR(optimizer, 10)
    return optimizer


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda m: optim.Adagrad(m.parameters()), "Adagrad"),
        (
            lambda m: optim.SGD(
                [{"params": m[0].parameters(), "lr": 1}, {"params": m[3:].parameters()}]
            ),
            "differ in lr",
        ),
        (lambda m: optim.SGD(m[5].parameters()), "trainable = False"),
        (lambda m: optim.SGD(in_torch().parameters()), "not the source's"),
        (scheduled, "learning_rate="),
    ],
)
def test_refusals_from_pytorch(make, words):
    source = in_torch()
    with pytest.raises(convtwin.OptimizerError, match=words):
        convtwin.transfer_optimizer(make(source), source, in_keras(), X[0])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"clipnorm": 1.0}, "clip_grad_norm_"),
        ({"momentum": 0.9, "weight_decay": 0.1}, "weight_decay"),
        ({"learning_rate": keras.optimizers.schedules.CosineDecay(0.1, 10)}, "lr_scheduler"),
    ],
)
def test_refusals_from_keras(options, words):
    with pytest.raises(convtwin.OptimizerError, match=words):
        convtwin.transfer_optimizer(keras.optimizers.SGD(**options), in_keras(), in_torch())


def test_a_schedule_can_be_given_anew():
    source, schedule = in_torch(), keras.optimizers.schedules.ExponentialDecay(0.1, 10, 0.1)
    moved = convtwin.transfer_optimizer(
        scheduled(source), source, in_keras(), X[0], learning_rate=schedule
    )
    moved.iterations.assign(10)
    assert float(moved.learning_rate) == pytest.approx(0.01)
