"""`fuse=True` folds what is exact to fold, and nothing else."""

import keras
import numpy as np
import pytest
import torch
import torchvision
from keras import layers
from torch import nn

import convtwin
from convtwin.backends.keras.write import tuning
from support.torch_models import Net
from support.twin_checks import assert_same_output, functional, noise, randomised

X = noise(4, 4, 9, 10)


def kinds(model):
    parts = model.operations if isinstance(model, keras.Model) else model.modules()
    return [type(part).__name__ for part in parts]


@pytest.mark.parametrize("name", ["resnet18", "mobilenet_v3_small"])
def test_zoo_models_lose_their_norms_both_ways(name):
    x = noise(2, 3, 64, 64)
    module = randomised(torchvision.models.get_model(name, num_classes=10), x)
    in_torch = convtwin.to_torch(convtwin.to_keras(module, x, verify=False), fuse=True)
    for port in (convtwin.to_keras(module, x, fuse=True), in_torch):
        assert not [kind for kind in kinds(port) if "Norm" in kind or "Dropout" in kind]
        assert_same_output(module, port, noise(3, 3, 64, 64, seed=1))
    kernel = next(in_torch.parameters())
    assert kernel.is_contiguous(memory_format=torch.channels_last)
    assert not kernel.is_contiguous()


@pytest.mark.parametrize(
    ("steps", "norms_left"),
    [
        (lambda: (nn.Conv2d(4, 6, 3, groups=2, bias=False), nn.BatchNorm2d(6)), 0),
        (lambda: (nn.ConvTranspose2d(4, 6, 3, 2, groups=2), nn.BatchNorm2d(6)), 0),
        (lambda: (nn.BatchNorm2d(4), nn.Conv2d(4, 6, 3, groups=2)), 0),
        (lambda: (nn.Flatten(), nn.BatchNorm1d(360), nn.Linear(360, 5), nn.BatchNorm1d(5)), 0),
        (lambda: (nn.BatchNorm2d(4), nn.Conv2d(4, 6, 3, padding=1)), 1),
        (lambda: (nn.BatchNorm2d(4), nn.ConvTranspose2d(4, 6, 3, 2)), 1),
        (lambda: (nn.Conv2d(4, 6, 3), nn.ReLU(), nn.BatchNorm2d(6)), 1),
        (lambda: (shared := nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), shared), 1),
        (lambda: (nn.Conv2d(4, 4, 1), Net(lambda m, x: x + m.norm(x), norm=nn.BatchNorm2d(4))), 1),
    ],
)
def test_a_norm_folds_only_where_that_is_exact(steps, norms_left):
    module = randomised(nn.Sequential(*steps()), X)
    port = convtwin.to_keras(module, X, fuse=True)
    assert kinds(port).count("BatchNormalization") == norms_left
    assert_same_output(module, port, noise(3, 4, 9, 10, seed=1))


def test_preprocessing_folds_into_the_first_layer():
    steps = (
        layers.Rescaling(1 / 255, -0.5),
        layers.Normalization(mean=[1, 2, 3, 4], variance=[2] * 4),
    )
    model = randomised(functional((4, 9, 10), *steps, layers.Conv2D(3, 3), layers.Rescaling(2.0)))
    port = convtwin.to_torch(model, fuse=True)
    assert [name for name, _ in port.named_buffers()] == []
    assert_same_output(model, port, 100 * X)


def test_each_activation_that_works_in_place():
    names = "relu relu6 silu mish elu hard_swish hard_sigmoid leaky_relu"
    steps = [layers.Conv2D(4, 1, activation=name) for name in names.split()]
    model = randomised(functional((4, 9, 10), lambda x: layers.concatenate([s(x) for s in steps])))
    assert_same_output(model, convtwin.to_torch(model, fuse=True), X)


def test_working_in_place_spares_inputs_and_outputs(tmp_path):
    x = keras.Input((9, 10, 4))
    y = layers.Conv2D(4, 1)(layers.ReLU()(x))
    model = randomised(keras.Model(x, [y, layers.ReLU()(y + x)]))
    namespace = {"__file__": convtwin.write_source(model, tmp_path, fuse=True)}
    exec(namespace["__file__"].read_text(), namespace)
    given = torch.from_numpy(X.copy())
    outputs = namespace["load"]()(given)
    np.testing.assert_array_equal(given, X)
    for actual, expected in zip(outputs, model(np.moveaxis(X, 1, -1)), strict=True):
        assert actual.is_contiguous()
        np.testing.assert_allclose(actual.detach().movedim(1, -1), expected, atol=1e-5)


@pytest.mark.parametrize("dynamic", [False, True])
def test_keras_gets_the_forms_that_onednn_fuses(dynamic, monkeypatch):
    monkeypatch.setattr(tuning, "uses_onednn", lambda: True)

    def forward(m, x):
        x = torch.cat([x, nn.functional.silu(m.conv(x))], 1)
        return m.out(nn.functional.gelu(m.dense(m.norm(x).relu().permute(0, 2, 3, 1))))

    parts = {"conv": nn.Conv2d(4, 2, 1), "dense": nn.Linear(6, 5), "out": nn.Linear(5, 3)}
    module = randomised(Net(forward, norm=nn.BatchNorm2d(6), **parts), X)
    port = convtwin.to_keras(module, X, fuse=True, dynamic=dynamic)
    assert {"DepthwiseConv2D", "Multiply"} <= set(kinds(port))
    assert len(port.get_layer("dense").output.shape) == (4 if dynamic else 2)
    expected = module(torch.from_numpy(X)).detach()
    np.testing.assert_allclose(port(np.moveaxis(X, 1, -1)), expected, atol=1e-5)


def test_without_onednn_the_sixth_of_a_hard_swish_folds(monkeypatch):
    monkeypatch.setattr(tuning, "uses_onednn", lambda: False)
    steps = nn.Conv2d(4, 5, 1), nn.Hardswish(), nn.Conv2d(5, 3, 3, padding=1)
    module = randomised(nn.Sequential(*steps), X)
    port = convtwin.to_keras(module, X, fuse=True)
    assert "ReLU" in kinds(port) and kinds(port).count("Multiply") == 1
    assert_same_output(module, port, 3 * X)
