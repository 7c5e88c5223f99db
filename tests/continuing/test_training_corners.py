"""Training options that one framework lacks, and optimizers used in less common ways."""

import copy

import keras
import pytest
import torch
from keras import layers
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import causes, functional, noise

SHAPE = (3, 4, 4)
X = noise(4, *SHAPE)


def test_a_cumulative_average_is_another_momentum():
    module = nn.Sequential(nn.BatchNorm2d(3, momentum=None))
    model = functional(SHAPE, layers.BatchNormalization(momentum=0.9, epsilon=1e-5))
    (finding,) = convtwin.compare(module, model, X, training=True).findings
    assert (finding.cause, finding.a) == ("norm-momentum", "0")


def test_recurrent_dropout_is_named():
    module = Net(lambda m, x: m.gru(x)[0], gru=nn.GRU(4, 3, batch_first=True))
    gru = layers.GRU(3, return_sequences=True, recurrent_dropout=0.2)
    model = keras.Sequential([keras.Input((2, 4)), gru])
    convtwin.transfer(model, module)
    assert causes(convtwin.compare(model, module, training=True)) == ["dropout"]


def test_rmsprop_steps_alike_with_a_closure():
    model, plain = functional(SHAPE, layers.Conv2D(2, 1)), nn.Conv2d(3, 2, 1)
    closed = copy.deepcopy(plain)

    def backward(module):
        (1e-5 * module(torch.from_numpy(X)).sum()).backward()

    first, second = (
        convtwin.transfer_optimizer(keras.optimizers.RMSprop(), model, module)
        for module in (plain, closed)
    )
    backward(plain)
    first.step()
    second.step(lambda: backward(closed))
    assert torch.equal(plain.weight, closed.weight)


def test_a_schedule_of_the_wrong_framework_is_refused():
    model, module = functional(SHAPE, layers.Conv2D(2, 1)), nn.Conv2d(3, 2, 1)
    schedule = keras.optimizers.schedules.CosineDecay(0.1, 10)
    with pytest.raises(convtwin.ConvtwinError, match="lr_scheduler"):
        convtwin.transfer_optimizer(keras.optimizers.SGD(), model, module, learning_rate=schedule)
    optimizer = torch.optim.SGD(module.parameters())
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
    with pytest.raises(convtwin.ConvtwinError, match="schedules"):
        convtwin.transfer_optimizer(optimizer, module, model, X, learning_rate=scheduler)


def test_a_scale_that_only_one_side_has_is_named():
    module = nn.Sequential(nn.BatchNorm2d(3))
    model = functional(SHAPE, layers.BatchNormalization(momentum=0.9, epsilon=1e-5, scale=False))
    assert convtwin.compare(module, model, X).ok
    assert causes(convtwin.compare(module, model, X, training=True)) == ["trainable"]
