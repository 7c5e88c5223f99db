"""Twins that share layers, or that spell a layer differently and have a fault beside it."""

import keras
import pytest
import torch
import torch.nn.functional as F
from keras import layers, ops
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval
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

SHAPE = (3, 8, 7)
X = noise(4, *SHAPE)


def refused_for(source, target, example=X):
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(source, target, example)
    return causes(raised.value.report)


@pytest.mark.parametrize("sharing", ["module", "memory", "keras"])
def test_a_layer_that_the_source_shares_is_never_written(sharing):
    a, b, c, d = (nn.Conv2d(3, 3, 3) for _ in range(4))
    d.load_state_dict(a.state_dict(), assign=True)
    source, target = nn.Sequential(a, b), nn.Sequential(c, a if sharing == "module" else d)
    if sharing == "keras":
        a, b, c = (layers.Conv2D(3, 3) for _ in range(3))
        source, target = functional(SHAPE, a, b), functional(SHAPE, c, a)
    before = weights_of(source)
    assert refused_for(source, target, None if sharing == "keras" else X) == ["weights-differ"]
    assert same_bits(before, weights_of(source))


def test_twins_may_share_a_backbone():
    def forward(m, x):
        return m.head(m.lstm(x.mean(3))[0])

    lstm = nn.LSTM(8, 4, batch_first=True)
    source, target = (Net(forward, lstm=lstm, head=nn.Linear(4, 2)) for _ in range(2))
    before = weights_of(source)
    convtwin.transfer(source, target, X)
    assert same_bits(before, weights_of(source))
    assert_same_output(source, target, X)


def test_a_faint_layer_scale_does_not_hide_the_activation_before_it():
    def block(activation):
        scale = nn.Parameter(torch.full((3, 1, 1), 1e-6))
        conv = nn.Conv2d(3, 3, 1)
        return Net(lambda m, x: x + m.scale * activation(m.conv(x)), conv=conv, scale=scale)

    assert refused_for(block(F.gelu), block(F.relu)) == ["activation"]


def test_a_faint_head_with_a_large_bias_does_not_hide_the_activation_before_it():
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.GELU(), nn.Conv2d(4, 2, 1))
    nn.init.normal_(module[2].weight, std=1e-3)
    nn.init.constant_(module[2].bias, -4.6)
    steps = layers.Conv2D(4, 1), lambda x: ops.gelu(x, approximate=True), layers.Conv2D(2, 1)
    assert refused_for(module, functional(SHAPE, *steps)) == ["activation"]


def test_a_bound_that_the_example_does_not_reach_is_compared():
    module = Net(lambda m, x: torch.minimum(m.conv(x), torch.tensor(6.0)), conv=nn.Conv2d(3, 2, 1))
    model = functional(SHAPE, layers.Conv2D(2, 1), lambda x: ops.minimum(x, 8.0))
    assert refused_for(module, model) == ["activation"]


@pytest.mark.parametrize(("rate", "expected"), [(0.5, []), (0.1, ["dropout"])])
def test_dropout_that_both_keep_on_must_have_one_rate(rate, expected):
    model = functional(SHAPE, lambda x: layers.Dropout(rate)(x, training=True))
    assert causes(convtwin.compare(Net(lambda m, x: F.dropout(x, 0.5)), model, X)) == expected


@pytest.mark.parametrize("fault", ["activation", "padding"])
def test_a_fault_beside_a_folded_norm_does_not_blame_the_folding(fault):
    steps = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4)
    module = randomised(nn.Sequential(*steps), X).eval()
    first, second = fuse_conv_bn_eval(*module[:2]), fuse_conv_bn_eval(*module[3:])
    first.padding = (1, 1) if fault == "padding" else (0, 0)
    folded = nn.Sequential(first, nn.ELU() if fault == "activation" else nn.ReLU(), second)
    assert causes(convtwin.compare(module, folded, X)) == [fault]
    assert causes(convtwin.compare(folded, module, X)) == [fault]


def test_a_missing_frozen_norm_is_no_activation():
    norm = FrozenBatchNorm2d(4)
    norm.running_var.uniform_(2, 3)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), norm, nn.ReLU())
    assert refused_for(module, functional(SHAPE, layers.Conv2D(4, 3), layers.ReLU())) == [
        "structure"
    ]


@pytest.mark.parametrize("option", [{"stride": 2}, {"padding": 1}])
def test_a_dense_layer_lacks_a_pointwise_convolutions_option(option):
    steps = nn.Conv2d(3, 4, 3), nn.Conv2d(4, 2, 1, **option), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model = functional(SHAPE, layers.Conv2D(4, 3), layers.Dense(2), layers.GlobalAveragePooling2D())
    assert refused_for(nn.Sequential(*steps), model) == list(option)


def test_a_sequence_in_reverse_is_no_order_of_channels():
    module = Net(lambda m, x: m.gru(x)[0], gru=nn.GRU(3, 2, batch_first=True))
    layer = layers.GRU(2, return_sequences=True, go_backwards=True)
    model = keras.Sequential([keras.Input((5, 3)), layer])
    assert refused_for(module, model, noise(2, 5, 3)) == ["structure"]


class InstanceNormByHand(keras.Layer):
    def __init__(self, epsilon):
        super().__init__()
        self.epsilon = epsilon

    def build(self, shape):
        self.scale, self.offset = (self.add_weight(shape=shape[-1:]) for _ in range(2))

    def call(self, x):
        mean, variance = ops.mean(x, (1, 2), keepdims=True), ops.var(x, (1, 2), keepdims=True)
        return self.scale * (x - mean) * ops.rsqrt(variance + self.epsilon) + self.offset


def test_an_instance_norm_without_weights_pairs_with_a_formula_that_has_them():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4))
    right, wrong = (
        functional(SHAPE, layers.Conv2D(4, 3), InstanceNormByHand(x)) for x in (1e-5, 1e-3)
    )
    assert convtwin.transfer(module, right, X).left == ([], [])
    assert_same_output(module, right, X)
    assert convtwin.transfer(right, module).ok
    assert refused_for(module, wrong) == ["norm-epsilon"]


def test_a_formula_that_is_a_batch_norm_for_positive_weights_only_is_not_read_as_one():
    def forward(m, x):
        weights = m.norm.weight.abs(), m.norm.bias, m.norm.running_mean, m.norm.running_var
        gamma, beta, mean, variance = (weight.view(-1, 1, 1) for weight in weights)
        return (m.conv(x) - mean) / (variance + 1e-5).sqrt() * gamma + beta

    module = Net(forward, conv=nn.Conv2d(3, 4, 3), norm=nn.BatchNorm2d(4))
    model = functional(SHAPE, layers.Conv2D(4, 3), layers.BatchNormalization(epsilon=1e-5))
    nn.init.constant_(module.norm.weight, -2)
    with pytest.raises(convtwin.MismatchError, match="PyTorch has Multiply with weights"):
        convtwin.transfer(module, model, X)
