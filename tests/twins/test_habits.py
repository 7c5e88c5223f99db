"""Right twins that differ in habit: each framework's own way to write the same thing."""

import keras
import numpy as np
import pytest
import torch
from keras import layers, ops
from torch import nn

import convtwin
from support.torch_models import Net, parameter
from support.twin_checks import assert_same_output, causes, functional, last, noise, randomised

SHAPE = (3, 6, 7)
X = noise(4, *SHAPE)


def attention(m, x, root=2):
    tokens = m.conv(x).flatten(2).transpose(1, 2)
    q, k, v = m.qkv(tokens).reshape(len(x), 20, 3, 2, 4).permute(2, 0, 3, 1, 4)
    mixed = (q @ k.transpose(-1, -2) / root).softmax(-1) @ v
    return m.out(mixed.transpose(1, 2).flatten(2))


def channel_norm(m, x):
    x = m.conv(x)
    x = x - x.mean(1, keepdim=True)
    x = x / (x.pow(2).mean(1, keepdim=True) + 1e-3).sqrt()
    return m.scale[:, None, None] * x + m.shift[:, None, None]


def response_norm(m, x):
    """As in ConvNeXt V2."""
    x = m.conv(x)
    return m.gamma[:, None, None] * (x * x.mean((2, 3), keepdim=True)) + m.beta[:, None, None] + x


class ByHand(keras.Layer):
    def __init__(self, formula):
        super().__init__()
        self.formula = formula
        self.gamma, self.beta = (self.add_weight((4,)) for _ in range(2))

    def call(self, x):
        return self.formula(x, self.gamma, self.beta)


def regrouped(x, gamma, beta):
    return x + beta + gamma * x * ops.mean(x, (1, 2), keepdims=True)


def instance_norm(x, gamma, beta, epsilon=1e-5):
    mean, variance = ops.moments(x, [1, 2], keepdims=True)
    return gamma * (x - mean) * ops.rsqrt(variance + epsilon) + beta


def with_response_norm():
    return Net(response_norm, conv=nn.Conv2d(3, 4, 3), gamma=parameter(4), beta=parameter(4))


def positive_norm():
    module = randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), X)
    module[1].weight.data.abs_()
    return module


# The module, the Keras steps, and a word of the note.
HABITS = {
    "a slope for each cell": lambda: (
        randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.PReLU(4)), X),
        [layers.Conv2D(4, 3), layers.PReLU()],
        "slopes",
    ),
    "a norm without scale or shift": lambda: (
        positive_norm(),
        [layers.Conv2D(4, 3, use_bias=False), layers.BatchNormalization(scale=False, center=False)],
        "statistics",
    ),
    "one bias in a separable convolution": lambda: (
        nn.Sequential(nn.Conv2d(3, 6, 3, groups=3), nn.Conv2d(6, 4, 1)),
        [layers.SeparableConv2D(4, 3, depth_multiplier=2)],
        "absorbed",
    ),
    "a convolution for a dense layer": lambda: (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.ReLU(), nn.Flatten(), nn.Linear(80, 5)),
        [layers.Conv2D(4, 3, activation="relu"), layers.Conv2D(5, (4, 5)), layers.Flatten()],
        "",
    ),
    "one layer for query, key and value": lambda: (
        Net(attention, conv=nn.Conv2d(3, 8, 3), qkv=nn.Linear(8, 24), out=nn.Linear(8, 8)),
        [
            layers.Conv2D(8, 3),
            layers.Reshape((20, 8)),
            lambda x: layers.MultiHeadAttention(2, 4)(x, x),
        ],
        "",
    ),
    "a norm written out": lambda: (
        randomised(
            Net(channel_norm, conv=nn.Conv2d(3, 4, 3), scale=parameter(4), shift=parameter(4)), X
        ),
        [layers.Conv2D(4, 3), layers.LayerNormalization()],
        "",
    ),
    "arithmetic in other groups": lambda: (
        randomised(with_response_norm(), X),
        [layers.Conv2D(4, 3), ByHand(regrouped)],
        "",
    ),
    "an instance norm written out": lambda: (
        randomised(nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, affine=True)), X),
        [layers.Conv2D(4, 3), ByHand(instance_norm)],
        "",
    ),
    "a convolution for each group": lambda: (
        nn.Conv2d(3, 6, 3, groups=3),
        [lambda x: layers.concatenate([layers.Conv2D(2, 3)(y) for y in ops.split(x, 3, -1)])],
        "",
    ),
    "a convolution for the gate": lambda: (
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.GLU(1)),
        [lambda x: layers.Conv2D(2, 3, activation="sigmoid")(x) * layers.Conv2D(2, 3)(x)],
        "",
    ),
    "a bias that only the target has": lambda: (
        nn.Conv2d(3, 4, 3, bias=False),
        [layers.Conv2D(4, 3)],
        "only the target has",
    ),
    "a decoder": lambda: (
        nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(3, 24),
            nn.Unflatten(1, (4, 2, 3)),
            nn.ConvTranspose2d(4, 2, 2, 2),
        ),
        [
            layers.GlobalAveragePooling2D(),
            layers.Dense(24),
            layers.Reshape((2, 3, 4)),
            layers.Conv2DTranspose(2, 2, 2),
        ],
        "reordered",
    ),
}


@pytest.mark.parametrize("habit", HABITS)
def test_twins_transfer_there_and_back(habit):
    module, steps, word = HABITS[habit]()
    model = functional(SHAPE, *steps)
    report = convtwin.transfer(module, model, X)
    assert word in " ".join(report.notes)
    assert report.left == ([], [])
    assert_same_output(module, model, X)
    fresh = HABITS[habit]()[0]
    convtwin.transfer(model, fresh)
    assert_same_output(module, fresh, X)


def test_a_factor_of_zero_neither_hides_a_fault_nor_makes_one_of_a_regrouping():
    module = with_response_norm()
    module.gamma.data.zero_()
    convtwin.transfer(module, functional(SHAPE, layers.Conv2D(4, 3), ByHand(regrouped)), X)
    wrong = ByHand(lambda x, gamma, beta: x + beta + gamma * x * x)
    with pytest.raises(convtwin.MismatchError):
        convtwin.transfer(module, functional(SHAPE, layers.Conv2D(4, 3), wrong), X)


def test_the_epsilon_of_a_written_out_norm_is_named():
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.InstanceNorm2d(4, 1e-2, affine=True))
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(module, functional(SHAPE, layers.Conv2D(4, 3), ByHand(instance_norm)), X)
    assert causes(raised.value.report) == ["norm-epsilon"]


def test_a_division_by_a_norm_needs_its_epsilon():
    guarded = Net(lambda m, x: nn.functional.normalize(x))
    bare = Net(lambda m, x: x / x.norm(dim=1, keepdim=True))
    assert causes(convtwin.compare(guarded, bare, X)) == ["norm-epsilon"]
    assert convtwin.compare(guarded, functional(SHAPE, layers.UnitNormalization()), X).ok


def test_another_scale_of_attention_is_one_finding_with_both_numbers():
    module, steps, _ = HABITS["one layer for query, key and value"]()
    module = Net(lambda m, x: attention(m, x, 8), **dict(module.named_children()))
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(module, functional(SHAPE, *steps), X)
    assert [finding.values for finding in raised.value.report.findings] == [("x / 8.0", "x * 0.5")]


def test_a_fused_port_agrees_with_its_source():
    def normed(*sizes):
        return nn.Sequential(nn.Conv2d(*sizes), nn.BatchNorm2d(sizes[1]))

    def forward(m, x):
        x = m.stem(x)
        return m.shortcut(x) + m.strided(m.alike(x).relu())

    parts = {
        "shortcut": normed(4, 4, 1, 2),
        "alike": normed(4, 4, 1),
        "strided": normed(4, 4, 1, 2),
    }
    module = randomised(Net(forward, stem=normed(3, 4, 3), **parts), X)
    port = convtwin.to_keras(module, X, fuse=True)
    assert convtwin.compare(module, port, X).ok
    module.stem[1].running_mean += 0.1
    assert not convtwin.compare(module, port, X).ok


def test_an_output_in_the_other_frameworks_layout_is_noted():
    model = functional(SHAPE, layers.Conv2D(2, 1), layers.Permute((3, 1, 2)))
    assert "one layout" in " ".join(convtwin.transfer(nn.Conv2d(3, 2, 1), model, X).notes)


def test_a_dense_layer_runs_along_a_signal():
    module, dense, signals = nn.Conv1d(4, 2, 1), layers.Dense(2), noise(2, 4, 6)
    convtwin.transfer(module, dense, signals)
    expected = module(torch.from_numpy(signals)).detach().numpy()
    np.testing.assert_allclose(dense(last(signals)), last(expected), atol=1e-5)


def test_a_grid_of_tokens_keeps_its_axes_on_both_sides():
    module, model = nn.Linear(7, 2), keras.Sequential([keras.Input(SHAPE), layers.Dense(2)])
    convtwin.transfer(module, model, X)
    np.testing.assert_allclose(model(X), module(torch.from_numpy(X)).detach(), atol=1e-5)


def test_a_table_of_position_biases_goes_into_the_models_port():
    def with_table():
        module = Net(lambda m, x: x + m.table[m.index], table=nn.Parameter(torch.randn(4)))
        module.register_buffer("index", torch.arange(7) % 4)
        return module

    module, port = with_table(), convtwin.to_keras(with_table(), X)
    convtwin.transfer(module, port, X)
    assert_same_output(module, port, X)


def test_assert_equivalent_can_check_training():
    module, model = nn.BatchNorm2d(3), functional(SHAPE, layers.BatchNormalization(epsilon=1e-5))
    convtwin.testing.assert_equivalent(module, model, X)
    with pytest.raises(AssertionError, match="norm-momentum"):
        convtwin.testing.assert_equivalent(module, model, X, training=True)


def test_each_frame_of_a_clip_is_flattened_in_its_own_order():
    def forward(m, x):
        return m.gru(m.conv(x.flatten(0, 1)).view(len(x), 3, -1))[0][:, -1]

    module = Net(forward, conv=nn.Conv2d(2, 2, 3), gru=nn.GRU(12, 3, batch_first=True))
    frames = map(layers.TimeDistributed, (layers.Conv2D(2, 3), layers.Flatten()))
    model = keras.Sequential([keras.Input((3, 4, 5, 2)), *frames, layers.GRU(3)])
    clips = noise(2, 3, 2, 4, 5)
    convtwin.transfer(module, model, clips)
    expected = module(torch.from_numpy(clips)).detach()
    np.testing.assert_allclose(model(np.moveaxis(clips, 2, -1)), expected, atol=1e-5)


def test_inputs_and_outputs_in_another_order_pair_by_shape():
    module = Net(
        lambda m, x, v: (m.conv(x).mean((2, 3)), m.dense(v)),
        conv=nn.Conv2d(3, 2, 3),
        dense=nn.Linear(5, 4),
    )
    image, vector = keras.Input((6, 7, 3)), keras.Input((5,))
    outputs = [layers.Dense(4)(vector), ops.mean(layers.Conv2D(2, 3)(image), (1, 2))]
    model, v = keras.Model([vector, image], outputs), noise(4, 5)
    notes = " ".join(convtwin.transfer(module, model, (X, v)).notes)
    assert "inputs in another order" in notes and "outputs in another order" in notes
    expected = module(*map(torch.from_numpy, (X, v)))
    for actual, wanted in zip(model([v, last(X)])[::-1], expected, strict=True):
        np.testing.assert_allclose(actual, wanted.detach(), atol=1e-5)
    assert convtwin.compare(model, module).ok


def test_heads_of_one_shape_pair_by_place_and_say_so():
    def heads(forward):
        return Net(forward, mu=nn.Conv2d(3, 2, 1), spread=nn.Conv2d(3, 2, 1))

    first = heads(lambda m, x: (m.mu(x), m.spread(x)))
    second = heads(lambda m, x: (m.spread(x), m.mu(x)))
    assert "against their names" in " ".join(convtwin.transfer(first, second, X).notes)
    second.load_state_dict(first.state_dict())
    report = convtwin.compare(first, second, X)
    assert causes(report) == ["structure"] * 2
    assert "outputs in the same order" in report.findings[0].fix


def test_shared_weights_are_copied_apart_but_not_together():
    module = Net(lambda m, x: m.conv(m.conv(x).relu()), conv=nn.Conv2d(3, 3, 1))
    model = functional(SHAPE, layers.Conv2D(3, 1, activation="relu"), layers.Conv2D(3, 1))
    with pytest.raises(convtwin.MismatchError, match="shares them"):
        convtwin.transfer(model, module)
    assert "copies" in " ".join(convtwin.transfer(module, model, X).notes)


def test_a_custom_layers_unnamed_weight_is_not_listed_as_left():
    class Scale(keras.Layer):
        def build(self, shape):
            self.factor = self.add_weight(shape=shape[-1:])

        def call(self, x):
            return x * self.factor

    module = Net(lambda m, x: x * m.factor[:, None, None], factor=nn.Parameter(torch.rand(3)))
    assert convtwin.transfer(module, functional(SHAPE, Scale()), X).left == ([], [])


def test_pairs_must_be_a_dict_of_names():
    with pytest.raises(convtwin.ConvtwinError, match="dict of layer names"):
        convtwin.transfer(nn.Conv2d(3, 2, 1), nn.Conv2d(3, 2, 1), X, pairs=[("a", "b")])


def test_a_target_for_signals_is_built_channels_last():
    module, model = nn.Conv1d(4, 2, 3), keras.Sequential([layers.Conv1D(2, 3)])
    signals = noise(2, 4, 6)
    convtwin.transfer(module, model, signals)
    expected = module(torch.from_numpy(signals)).detach().numpy()
    np.testing.assert_allclose(model(last(signals)), last(expected), atol=1e-5)


def test_a_target_that_cannot_be_built_is_explained():
    with pytest.raises(convtwin.ConvtwinError, match="not built"):
        convtwin.transfer(nn.Linear(4, 2), keras.Sequential([layers.Conv2D(2, 3)]), noise(2, 4))


def test_grey_images_without_a_channel_axis():
    model = keras.Sequential([keras.Input((6, 7)), layers.Reshape((6, 7, 1)), layers.Conv2D(2, 3)])
    module = nn.Conv2d(1, 2, 3)
    convtwin.transfer(model, module)
    expected = module(torch.from_numpy(X[:, :1])).detach().numpy()
    np.testing.assert_allclose(model(X[:, 0]), last(expected), atol=1e-5)
