"""With a free image size, code that takes another path at a far size is seen."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import assert_same_output, noise

X = noise(2, 3, 32, 32)


@pytest.mark.parametrize(
    "test",
    [
        lambda x: x.shape[2] > 300,
        lambda x: x.size(-1) >= 1024,
        lambda x: min(x.shape[2:]) < 16,
        lambda x: x.size(2) * x.size(3) > 200_000,
        lambda x: x.shape[3] // 8 > 40,
        lambda x: 300 / max(x.shape[2:]) < 1,
        lambda x: 300 - x.shape[2] < 0,
        lambda x: 300 > x.shape[2] > 200,
        lambda x: x.flatten(2).mT.shape[1] > 90_000,
        lambda x: x.shape[2] > x.shape[3],
        lambda x: x.shape[3] / x.shape[2] > 3,
        lambda x: math.ceil(x.shape[2] / 8) > 40,
    ],
)
def test_a_branch_on_the_size_is_refused(test):
    module = Net(lambda _, x: F.avg_pool2d(x, 2) if test(x) else x.relu())
    with pytest.raises(convtwin.UnsupportedError, match="takes different paths"):
        convtwin.to_keras(module, X, dynamic=True)
    assert_same_output(module, convtwin.to_keras(module, X), X)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + x.view(min(len(x), 4), -1, *x.shape[1:]).var(0, correction=0).mean(),
        lambda x: x / min(len(x), 16),
        lambda x: torch.cat([F.batch_norm(t, None, None, training=True) for t in x.split(8)]),
    ],
)
def test_groups_of_samples_are_refused_where_a_larger_batch_would_differ(function):
    with pytest.raises(convtwin.ConvtwinError):
        convtwin.to_keras(Net(lambda _, x: function(x)), X)


def test_a_bound_on_the_channels_brings_no_large_image():
    seen = []

    def forward(_, x):
        seen.append(x.shape[2] * x.shape[3])
        assert x.shape[1] <= 96
        return x.tanh()

    convtwin.to_keras(Net(forward), X, dynamic=True)
    assert max(seen) < 200**2


def test_a_guard_is_no_branch():
    def forward(_, x):
        assert 16 <= x.shape[2] <= 500
        return x.tanh()

    module = Net(forward)
    assert_same_output(module, convtwin.to_keras(module, X, dynamic=True), noise(2, 3, 50, 70))


def test_an_axis_that_the_model_needs_fixed_stays_fixed():
    def forward(m, x):
        columns = m.conv(F.max_pool2d(x, 2)).squeeze(2).permute(2, 0, 1)
        return m.dense(m.lstm(columns)[0]).transpose(0, 1)

    parts = {"conv": nn.Conv2d(3, 4, (16, 2)), "lstm": nn.LSTM(4, 5), "dense": nn.Linear(5, 6)}
    module = Net(forward, **parts)
    port = convtwin.to_keras(module, X, dynamic=True, channel_axes={"output": None})
    assert port.input_shape == (None, 32, None, 3)
    assert_same_output(module, port, noise(3, 3, 32, 75))
