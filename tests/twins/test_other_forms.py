"""Right twins of which one has a stock layer, and the other a formula, a loop or no weights."""

import keras
import pytest
import torch
from keras import layers, ops
from torch import nn
from torchvision.ops import FrozenBatchNorm2d

import convtwin
from support.torch_models import Net
from support.twin_checks import (
    assert_same_output,
    causes,
    functional,
    noise,
    randomised,
    same_bits,
    weights_of,
)

SHAPE = (3, 4, 5)
X = noise(4, *SHAPE)


def frozen():
    norm = FrozenBatchNorm2d(4)
    for buffer in norm.buffers():
        buffer.uniform_(0.5, 1.5)
    return nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.ReLU())


class NormByHand(keras.Layer):
    def build(self, shape):
        self.held = [self.add_weight(shape=shape[-1:], initializer="ones") for _ in range(4)]

    def call(self, x):
        variance, beta, mean, gamma = self.held
        return beta + gamma * (x - mean) / ops.sqrt(variance + 1e-5)


@pytest.mark.parametrize("norm", [lambda: layers.BatchNormalization(epsilon=1e-5), NormByHand])
def test_a_frozen_batch_norm_goes_there_and_back_with_its_statistics(norm):
    source, back = frozen(), frozen()
    model = functional(SHAPE, layers.Conv2D(4, 3), norm(), layers.ReLU())
    assert convtwin.transfer(source, model, X).left == ([], [])
    assert_same_output(source, model, X)
    convtwin.transfer(model, back)
    assert same_bits(weights_of(source), weights_of(back))


def test_a_frozen_batch_norms_epsilon_is_named():
    source, target = frozen(), frozen()
    convtwin.transfer(source, target, X)
    assert same_bits(weights_of(source), weights_of(target))
    target[1].eps = 1e-3
    (finding,) = convtwin.compare(source, target, X).findings
    assert (finding.cause, finding.values) == ("norm-epsilon", ("epsilon 1e-05", "epsilon 0.001"))


def rows(x):
    return x.mean(3).transpose(1, 2)


def stacked_cells(m, x):
    lower, upper, outputs = None, None, []
    for step in rows(x).unbind(1):
        lower = m.lower(step, lower)
        upper = m.upper(lower[0], upper)
        outputs.append(upper)
    return torch.stack(outputs, 1)


def test_cells_in_a_loop_pair_with_layers():
    def looped():
        return Net(stacked_cells, lower=nn.LSTMCell(3, 5), upper=nn.GRUCell(5, 2))

    source, back = looped(), looped()
    stack = layers.LSTM(5, return_sequences=True), layers.GRU(2, return_sequences=True)
    model = functional(SHAPE, lambda x: ops.mean(x, 2), *stack)
    assert convtwin.transfer(source, model, X).left == ([], [])
    assert_same_output(source, model, X)
    convtwin.transfer(model, back)
    assert_same_output(source, back, X)


def test_two_loops_pair_with_a_bidirectional_layer():
    def forward(m, x):
        steps, ahead, back = rows(x).unbind(1), None, None
        for early, late in zip(steps, reversed(steps), strict=True):
            ahead, back = m.ahead(early, ahead), m.back(late, back)
        return torch.cat([ahead, back], 1)

    module = Net(forward, back=nn.GRUCell(3, 2), ahead=nn.GRUCell(3, 2))
    model = functional(SHAPE, lambda x: ops.mean(x, 2), layers.Bidirectional(layers.GRU(2)))
    convtwin.transfer(module, model, X)
    assert_same_output(module, model, X)


def test_one_direction_against_two_is_another_structure():
    def recurrent(**options):
        return Net(lambda m, x: m.gru(rows(x))[0], gru=nn.GRU(3, 2, batch_first=True, **options))

    assert causes(convtwin.compare(recurrent(), recurrent(bidirectional=True), X)) == ["structure"]


def test_a_loop_that_feeds_its_output_back_is_no_layer():
    def forward(m, x):
        state = None
        for step in rows(x).unbind(1):
            state = m.cell(step if state is None else step + state, state)
        return state

    model = functional(SHAPE, lambda x: ops.mean(x, 2), layers.GRU(3))
    with pytest.raises(convtwin.MismatchError):
        convtwin.transfer(Net(forward, cell=nn.GRUCell(3, 3)), model, X)


def test_a_norm_without_weights_pairs_with_one_whose_weights_are_neutral():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4))
    norm = layers.GroupNormalization(-1, epsilon=1e-5)
    model = randomised(functional(SHAPE, layers.Conv2D(4, 3), norm), X)
    with pytest.raises(convtwin.MismatchError, match="lacks a scale"):
        convtwin.transfer(model, module)
    convtwin.transfer(module, model, X)
    assert_same_output(module, model, X)
    assert convtwin.transfer(model, module).ok
