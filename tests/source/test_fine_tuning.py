"""A port freezes, unfreezes and trains as its source would."""

import random

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from keras import layers
from torch import nn

import convtwin
from support.torch_models import Net
from support.twin_checks import assert_same_output, functional, last, noise, same_bits, weights_of

X = noise(4, 3, 8, 8)


def moved_by_training(model):
    for layer in model.layers:
        layer.trainable = True
    before = model.get_weights()
    model.compile("sgd", "mse")
    model.train_on_batch(last(X), noise(*model(last(X)).shape))
    after = zip(model.weights, before, strict=True)
    return {weight.path for weight, old in after if not np.array_equal(weight, old)}


def test_layers_that_were_frozen_train_once_unfrozen():
    module = nn.Sequential(nn.Conv2d(3, 4, 4, 4), nn.Flatten(), nn.Linear(16, 2))
    port = convtwin.to_keras(module.requires_grad_(False), X)
    assert not port.trainable_weights
    assert len(moved_by_training(port)) == 4


def test_constants_stay_when_a_reloaded_port_is_unfrozen(tmp_path):
    def forward(m, x):
        return F.interpolate(m.conv(x) * m.table, (13, 13), mode="bilinear", align_corners=True)

    module = Net(forward, conv=nn.Conv2d(3, 4, 1), table=torch.rand(1, 4, 8, 8))
    convtwin.to_keras(module, X).save(tmp_path / "port.keras")
    port = keras.saving.load_model(tmp_path / "port.keras")
    assert [name for name, _ in convtwin.to_torch(port).named_parameters()] == [
        "conv.weight",
        "conv.bias",
    ]
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        assert moved_by_training(port) == {"conv/kernel", "conv/bias"}


@pytest.mark.parametrize("dynamic", [False, True])
def test_fixed_kernels_stay_when_a_port_is_unfrozen(dynamic):
    def forward(m, x):
        x = F.conv2d(m.conv(x), m.blur, stride=2, groups=4)
        return F.linear(F.conv_transpose2d(x, m.spread, stride=2).mean((2, 3)), m.basis)

    fixed = {"blur": (4, 1, 3, 3), "spread": (4, 5, 2, 2), "basis": (2, 5)}
    buffers = {name: nn.Buffer(torch.rand(shape)) for name, shape in fixed.items()}
    module = Net(forward, conv=nn.Conv2d(3, 4, 1), **buffers)
    port = convtwin.to_keras(module, X, dynamic=dynamic)
    back = convtwin.to_torch(port)
    assert [name for name, _ in back.named_parameters()] == ["conv.weight", "conv.bias"]
    assert convtwin.compare(module, port, X, training=True).ok
    assert convtwin.transfer(module, port, X).ok
    assert convtwin.transfer(port, module, last(X)).ok
    with pytest.warns(UserWarning, match="Gradients do not exist"):
        assert moved_by_training(port) == {"conv/kernel", "conv/bias"}


def test_a_frozen_custom_weight_is_a_parameter_and_a_fixed_one_is_not():
    class Scale(layers.Layer):
        def build(self, shape):
            self.gamma = self.add_weight(shape[-1:], name="gamma")
            self.mask = self.add_weight(shape[-1:], name="mask", trainable=False)

        def call(self, x):
            return x * self.gamma + self.mask

    model = functional(X.shape[1:], Scale(name="scale"))
    model.trainable = False
    port = convtwin.to_torch(model)
    assert [(name, p.requires_grad) for name, p in port.named_parameters()] == [
        ("scale_gamma", False)
    ]


class ByModule(nn.Dropout):
    def forward(self, x):
        return super().forward(x) if self.training else x


class ByFunction(nn.Module):
    def forward(self, x):
        if not self.training:
            return x
        return F.dropout(x, 0.5)


class InAttention(nn.Module):
    def forward(self, x):
        return F.scaled_dot_product_attention(x, x, x, dropout_p=0.5 if self.training else 0.0)


class Decorated(nn.Module):
    @torch.autocast("cpu", enabled=False)
    def forward(self, x):
        drops = self.training and x.ndim > 1
        return F.dropout(x, 0.5) if drops else x


@pytest.mark.parametrize("kind", [ByModule, ByFunction, InAttention, Decorated])
def test_dropout_in_a_training_branch_is_kept(kind, caplog):
    module = nn.Sequential(nn.Conv2d(3, 3, 1), kind())
    port = convtwin.to_keras(module, X)
    assert [layer.rate for layer in port.layers if isinstance(layer, layers.Dropout)] == [0.5]
    np.testing.assert_array_equal(port(last(X)), port(last(X)))
    assert not caplog.text


@pytest.mark.parametrize("uses", [1, 2])
def test_a_mask_drawn_from_ones_is_kept(uses):
    def forward(m, x):
        mask = m.drop(torch.ones_like(x[:, :1]))
        return x * mask if uses == 1 else x * mask + x.abs() * mask

    port = convtwin.to_keras(Net(forward, drop=nn.Dropout(0.5)), X)
    kept = np.asarray(port(np.ones_like(last(X)), training=True)) != 0
    assert 0.3 < kept.mean() < 0.7
    assert (kept == kept[..., :1]).all()
    assert (kept != kept[:1]).any()


def test_other_training_code_is_named_and_changes_nothing(caplog):
    class Noisy(nn.Module):
        steps = 0

        def forward(self, x):
            if self.training:
                self.steps += 1
                return x + torch.randn_like(x)
            return x * 2

    module = Noisy()
    np.testing.assert_array_equal(convtwin.to_keras(module, X)(last(X)), 2 * last(X))
    assert "What Noisy's own code does only in training is left out" in caplog.text
    assert module.steps == 0


def test_the_port_never_follows_a_training_branch(caplog):
    class Capped(nn.Module):
        def forward(self, x):
            cap = 6.0
            if self.training:
                x, cap = F.dropout(x), 20.0
            return torch.minimum(x, torch.tensor(cap))

    class SkipsAtTimes(nn.Module):
        def forward(self, x):
            if self.training:
                x = F.dropout(x)
                if random.random() < 0.3:
                    return x
            return x + 1

    assert np.max(convtwin.to_keras(Capped(), X)(100 * last(X))) == 6
    assert "Capped's own code" in caplog.text
    for _ in range(12):
        np.testing.assert_array_equal(convtwin.to_keras(SkipsAtTimes(), X)(last(X)), last(X) + 1)


def test_training_code_does_not_reach_the_source():
    class Distilled(nn.Module):
        def __init__(self):
            super().__init__()
            self.student, self.teacher, self.seen = nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), set()

        def forward(self, x):
            if self.training:
                self.seen.add(len(x))
                self.teacher.requires_grad_(False)
                torch._foreach_mul_(list(self.teacher.parameters()), 0.9)
            return self.student(x) + self.teacher(x)

    module = Distilled()
    before = weights_of(module)
    assert_same_output(module, convtwin.to_keras(module, X), X)
    assert same_bits(weights_of(module), before)
    assert all(p.requires_grad for p in module.parameters()) and not module.seen


def test_activations_work_in_place_only_where_training_allows_it():
    def steps(x):
        shared = layers.Conv2D(3, 1)(layers.ReLU(name="on_input")(x))
        y = layers.ReLU(name="alone")(layers.Conv2D(3, 1)(shared))
        y = layers.LeakyReLU(0.1, name="on_shared")(shared) + y
        return keras.ops.leaky_relu(layers.Conv2D(3, 1)(y), -0.5)

    port = convtwin.to_torch(functional(X.shape[1:], steps)).train()
    assert [name for name, m in port.named_modules() if getattr(m, "inplace", False)] == ["alone"]
    port(torch.from_numpy(X)).sum().backward()
    assert all(weight.grad.any() for weight in port.parameters())
