"""What `compare` finds, and what it must not."""

import copy

import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn
from torchvision.ops import Permute

import convtwin
from support.torch_models import Net
from support.twin_checks import causes, functional, last, noise, randomised

SHAPE = (3, 12, 12)
X = noise(2, *SHAPE)


def copy_weights(module, model):
    """As a porting script would, for convolutions, dense layers and norms in one order."""
    arrays = [t.numpy() for t in module.state_dict().values() if t.ndim]
    model.set_weights([a.transpose(2, 3, 1, 0) if a.ndim == 4 else a.T for a in arrays])
    return model


def test_independent_faults_are_all_found_once():
    steps = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.LeakyReLU(), nn.AvgPool2d(3, 1, 1)
    module = randomised(nn.Sequential(*steps, nn.Flatten(), nn.Linear(144, 5)), X)
    model = functional(
        SHAPE,
        *(layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.LeakyReLU()),
        *(layers.AveragePooling2D(3, 1, "same"), layers.Flatten(), layers.Dense(5, "softmax")),
    )
    expected = [
        "padding",
        "norm-epsilon",
        "activation",
        "pool-divisor",
        "flatten-order",
        "extra-softmax",
    ]
    report = convtwin.compare(module, copy_weights(module, model), X)
    assert causes(report) == expected
    assert [finding.a for finding in report.findings] == ["0", "1", "2", "3", "5", "5"]
    assert causes(convtwin.compare(model, module)) == expected


def test_a_fault_shows_in_the_accumulated_error_but_not_on_the_same_input():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3)), X)
    model = copy_weights(module, functional(SHAPE, layers.Conv2D(4, 3), layers.Conv2D(4, 3)))
    model.layers[1].kernel.assign(model.layers[1].kernel[::-1, ::-1])
    first, second = convtwin.compare(module, model, X).layers
    assert (first.ok, second.ok) == (False, True)
    assert first.same_input_error > 0.1
    assert second.error > 0.1
    assert second.same_input_error < 1e-5


def test_a_wrong_stride_is_not_echoed_by_the_dense_layer():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.Flatten(), nn.Linear(100, 5)), X)
    model = functional(SHAPE, layers.Conv2D(4, 3), layers.Flatten(), layers.Dense(5))
    model.layers[1].set_weights(
        [module[0].weight.detach().permute(2, 3, 1, 0).numpy(), module[0].bias.detach().numpy()]
    )
    assert causes(convtwin.compare(module, model, X)) == ["stride"]


def test_rounding_is_no_finding_in_a_deep_network():
    steps = [
        step
        for _ in range(100)
        for step in (nn.Conv2d(3, 3, 3, padding=1), nn.GroupNorm(1, 3), nn.Tanh())
    ]
    module = randomised(nn.Sequential(*steps), X)
    report = convtwin.compare(module, convtwin.to_keras(module, X), X)
    assert report.ok
    assert max(row.same_input_error for row in report.layers) < 2e-5


def test_nan_is_reported_where_it_starts():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Conv2d(4, 2, 1)), X)
    model = convtwin.to_keras(module, X)
    module[1].running_var[0] = -1
    for report in convtwin.compare(module, model, X), convtwin.compare(model, module):
        assert {"1"} == {
            finding.a if report.frameworks[0] == "PyTorch" else finding.b
            for finding in report.findings
        }
        assert "NaN starts here" in report.findings[0].detail


def test_agreeing_at_this_size_only_gets_a_note():
    x = noise(2, 3, 7, 7)
    module = randomised(nn.Conv2d(3, 4, 3, 2, 1), x)
    report = convtwin.compare(
        module, copy_weights(module, functional((3, 7, 7), layers.Conv2D(4, 3, 2, "same"))), x
    )
    assert report.ok
    assert "this input size only" in report.notes[0]


def test_differences_that_cancel_are_no_finding():
    module = randomised(nn.Conv2d(3, 4, 3), X)
    model = functional(SHAPE, layers.Rescaling(0.5), lambda x: x[..., ::-1], layers.Conv2D(4, 3))
    kernel, bias = copy_weights(module, model).get_weights()
    model.set_weights([2 * kernel[:, :, ::-1], bias])
    assert convtwin.compare(module, model, X).ok


class Sorted(keras.Layer):
    def call(self, x):
        return keras.ops.sort(x, axis=-1)


def test_unknown_layers_are_named_and_the_rest_is_compared():
    def build(descending):
        middle = Net(lambda _, x: torch.sort(x, 1, descending)[0])
        return randomised(
            nn.Sequential(nn.Conv2d(3, 4, 3), middle, nn.Conv2d(4, 2, 1), nn.ReLU()), X
        )

    model = functional(SHAPE, layers.Conv2D(4, 3), Sorted(), layers.Conv2D(2, 1), layers.ELU())
    report = convtwin.compare(build(False), copy_weights(build(False), model), X)
    assert causes(report) == ["activation"]
    assert any("torch.sort" in note for note in report.notes)
    report = convtwin.compare(model, build(True), last(X))
    assert causes(report) == ["structure", "activation"]
    assert report.findings[0].b == "1"


def test_unrelated_models_are_compared_as_far_as_they_can_be():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 5), nn.Flatten(), nn.Linear(256, 5)), X)
    model = functional(SHAPE, layers.Conv2D(7, 3), layers.GlobalMaxPooling2D(), layers.Dense(2))
    assert set(causes(convtwin.compare(module, model, X))) == {"structure"}


def test_an_untrained_twin_has_one_finding_a_layer():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), X)
    model = functional(SHAPE, layers.Conv2D(4, 3), layers.BatchNormalization(epsilon=1e-5))
    assert causes(convtwin.compare(module, model, X)) == ["weights-differ"] * 2


def test_evidence_is_that_of_the_step_at_fault():
    steps = nn.Conv2d(3, 4, 3, 2, 1), nn.BatchNorm2d(4), nn.ReLU(), nn.Conv2d(4, 2, 3)
    module = randomised(nn.Sequential(*steps), X)
    twin = layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(epsilon=1e-5), layers.ELU()
    model = copy_weights(module, functional(SHAPE, *twin, layers.Conv2D(2, 3)))
    report = convtwin.compare(module, model, X)
    assert [row.same_input_error > 1e-5 for row in report.layers] == [True, False, True, False]
    assert [row.ok for row in report.layers] == [False, True, False, True]
    first, second = report.findings[1].maps
    assert first.shape == (6, 6)
    assert first.min() == 0 > second.min()


def test_a_zero_example_hides_nothing():
    module = randomised(nn.Conv2d(3, 4, 3, bias=False), X)
    model = functional(SHAPE, layers.Conv2D(4, 3, use_bias=False))
    assert causes(convtwin.compare(module, model, np.zeros_like(X))) == ["weights-differ"]


def test_layers_with_the_same_options_and_weights_have_no_error_of_their_own():
    def forward(m, x):
        return m.dense((m.conv(x) + x).relu().flatten(1))

    module = Net(forward, conv=nn.Conv2d(3, 3, 1), dense=nn.Linear(432, 2500))
    model = convtwin.to_keras(module, X, verify=False)
    assert {row.same_input_error for row in convtwin.compare(module, model, X).layers} == {0}
    module.dense.weight.data[-1] += 1
    assert causes(convtwin.compare(module, model, X)) == ["weights-differ"]


@pytest.mark.parametrize(
    ("spoil", "expected"),
    [
        (lambda k: k.flip(1, 2, 3), ["kernel-flipped", "channel-order"]),
        (lambda k: k.flip(1).mT, ["kernel-axes", "channel-order"]),
        (lambda k: k * 1.0001, ["weights-differ"]),
    ],
)
def test_each_mishap_of_a_kernel_is_named(spoil, expected):
    module = nn.Conv2d(3, 4, 3)
    twin = copy.deepcopy(module)
    twin.weight.data = spoil(module.weight.data)
    assert causes(convtwin.compare(module, twin, X)) == expected


@pytest.mark.parametrize("norm", [nn.GroupNorm(2, 4), nn.InstanceNorm2d(4), nn.Identity()])
@pytest.mark.parametrize("dense", [False, True])
def test_another_kind_of_norm_is_one_finding(norm, dense):
    def with_norm(norm):
        return nn.Sequential(conv, norm, nn.ReLU(), tail)

    to_last, to_first = Permute([0, 2, 3, 1]), Permute([0, 3, 1, 2])
    conv = nn.Conv2d(3, 4, 3)
    tail = nn.Sequential(to_last, nn.Linear(4, 2), to_first) if dense else nn.Conv2d(4, 2, 3)
    other = with_norm(nn.Sequential(to_last, nn.LayerNorm(4), to_first))
    (finding,) = convtwin.compare(with_norm(norm), other, X).findings
    assert (finding.cause, finding.b) == ("structure", "1.1")
