"""Twins written separately, each in its framework's idiom, transfer unaided."""

import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from keras import layers
from torch import nn

import convtwin
from convtwin.models import keras_twins, torch_twins
from support.torch_models import Net
from support.twin_checks import (
    UNet,
    assert_same_output,
    causes,
    functional,
    last,
    noise,
    randomised,
    same_bits,
    weights_of,
)


def keras_unet():
    def double(x, filters):
        for _ in range(2):
            x = layers.Conv2D(filters, 3, padding="same")(x)
            x = layers.Activation("relu")(layers.BatchNormalization()(x))
        return x

    def level(x, filters):
        skip = double(x, filters)
        if filters == 16:
            return skip
        x = level(layers.MaxPooling2D()(skip), 2 * filters)
        x = layers.Conv2DTranspose(filters, 2, strides=2, padding="same")(x)
        return double(layers.concatenate([skip, x]), filters)

    return functional((3, None, None), lambda x: level(x, 4), layers.Conv2D(2, 1))


def inception():
    def forward(m, x):
        pooled = m.d(F.max_pool2d(x, 3, 1, 1))
        deep, deeper = m.b2(m.b1(x).relu()), m.c2(m.c1(x).relu())
        return torch.cat([m.a(x), deep, deeper, pooled, m.e(x)], 1).relu()

    ones = {name: nn.Conv2d(3, 4, 1) for name in ("e", "d", "c1", "b1", "a")}
    return Net(forward, **ones, c2=nn.Conv2d(4, 4, 3, padding=1), b2=nn.Conv2d(4, 4, 3, padding=1))


def keras_inception():
    def conv(x, size):
        return layers.Conv2D(4, size, padding="same", activation="relu")(x)

    def block(x):
        pooled = conv(layers.MaxPooling2D(3, 1, "same")(x), 1)
        parts = [conv(x, 1), conv(conv(x, 1), 3), conv(conv(x, 1), 3), pooled, conv(x, 1)]
        return layers.Concatenate()(parts)

    return functional((3, 8, 9), block)


def recurrent_head(cell, **options):
    def forward(m, x):
        x = F.max_pool2d(m.conv(x).relu(), 2)
        _, state = m.rnn(x.permute(3, 0, 1, 2).flatten(2))
        state = state[0] if cell is nn.LSTM else state
        return m.out(torch.cat(list(state), 1))

    rnn = cell(16, 6, **options)
    return Net(
        forward, out=nn.Linear(6 * (1 + rnn.bidirectional), 3), rnn=rnn, conv=nn.Conv2d(1, 4, 3)
    )


def keras_recurrent_head(rnn):
    steps = [
        layers.Conv2D(4, 3, activation="relu"),
        layers.MaxPooling2D(),
        layers.Permute((2, 1, 3)),
    ]
    return functional((1, 10, 12), *steps, layers.Reshape((5, 16)), rnn, layers.Dense(3))


def autoencoder():
    return nn.Sequential(
        *(nn.Conv2d(1, 4, 4, 2, 1), nn.PReLU(4), nn.Flatten(), nn.Linear(96, 5), nn.Linear(5, 96)),
        *(nn.ReLU(), nn.Unflatten(1, (4, 4, 6)), nn.ConvTranspose2d(4, 1, 3, 2, 1, 1)),
    )


def keras_autoencoder():
    return functional(
        (1, 8, 12),
        *(layers.Conv2D(4, 4, 2, "same"), layers.PReLU(shared_axes=[1, 2]), layers.Flatten()),
        *(layers.Dense(5), layers.Dense(96, "relu"), layers.Reshape((4, 6, 4))),
        *(layers.Conv2DTranspose(1, 3, 2), layers.Cropping2D(((1, 0), (1, 0)))),
    )


def squeeze_excite():
    def forward(m, x):
        x = m.norm(m.point(m.depth(x)))
        return x * m.up(m.down(x.mean((2, 3), keepdim=True)).relu()).sigmoid()

    depth, point = nn.Conv2d(3, 6, 3, groups=3, bias=False), nn.Conv2d(6, 8, 1)
    return Net(
        forward,
        depth=depth,
        point=point,
        norm=nn.GroupNorm(2, 8),
        down=nn.Conv2d(8, 2, 1),
        up=nn.Conv2d(2, 8, 1),
    )


def keras_squeeze_excite():
    def gate(x):
        y = layers.Dense(2, "relu")(layers.GlobalAveragePooling2D()(x))
        return layers.Multiply()([x, layers.Reshape((1, 1, 8))(layers.Dense(8, "sigmoid")(y))])

    separable = layers.SeparableConv2D(8, 3, depth_multiplier=2)
    return functional((3, 7, 8), separable, layers.GroupNormalization(2, epsilon=1e-5), gate)


def transformer():
    def forward(m, x):
        x = m.patches(x).flatten(2).mT + m.position
        y = m.norm(x)
        return (x + m.attention(y, y, y)[0]).mean(1)

    return Net(
        forward,
        attention=nn.MultiheadAttention(8, 2, batch_first=True),
        norm=nn.LayerNorm(8),
        patches=nn.Conv2d(3, 8, 4, 4),
        position=nn.Parameter(torch.zeros(1, 6, 8)),
    )


class Positions(keras.Layer):
    def __init__(self):
        super().__init__()
        self.table = layers.Embedding(6, 8)

    def build(self, shape):
        self.table.build((6,))

    def call(self, x):
        return x + self.table(keras.ops.arange(6))


def keras_transformer():
    def block(x):
        y = layers.LayerNormalization(epsilon=1e-5)(x)
        return x + layers.MultiHeadAttention(2, 4)(y, y)

    steps = [layers.Conv2D(8, 4, 4), layers.Reshape((6, 8)), Positions(), block]
    return functional((3, 8, 12), *steps, layers.GlobalAveragePooling1D())


def weight_normed():
    return nn.Sequential(
        nn.utils.parametrizations.weight_norm(nn.Conv1d(2, 3, 3, padding=2)),
        Net(lambda _, x: x[..., :-2].mean(2)),
    )


def keras_causal():
    return functional(
        (2, 9), layers.Conv1D(3, 3, padding="causal"), layers.GlobalAveragePooling1D()
    )


TWINS = {
    "mnist": (torch_twins.MnistCNN, keras_twins.mnist_cnn, (1, 28, 28)),
    "cifar10": (torch_twins.Cifar10CNN, keras_twins.cifar10_cnn, (3, 32, 32)),
    "mlp": (torch_twins.MnistMLP, keras_twins.mnist_mlp, (1, 28, 28)),
    "edges": (torch_twins.EdgeFilter, keras_twins.edge_filter, (1, 9, 11)),
}
OTHERS = {
    "u-net": (UNet, keras_unet, (3, 16, 20)),
    "inception": (inception, keras_inception, (3, 8, 9)),
    "gru": (
        lambda: recurrent_head(nn.GRU),
        lambda: keras_recurrent_head(layers.GRU(6)),
        (1, 10, 12),
    ),
    "bidirectional lstm": (
        lambda: recurrent_head(nn.LSTM, bidirectional=True),
        lambda: keras_recurrent_head(layers.Bidirectional(layers.LSTM(6))),
        (1, 10, 12),
    ),
    "autoencoder": (autoencoder, keras_autoencoder, (1, 8, 12)),
    "squeeze-excite": (squeeze_excite, keras_squeeze_excite, (3, 7, 8)),
    "transformer": (transformer, keras_transformer, (3, 8, 12)),
    "weight norm": (weight_normed, keras_causal, (2, 9)),
}


@pytest.mark.parametrize("name", TWINS)
def test_there_and_back_returns_the_same_bits(name):
    in_torch, in_keras, shape = TWINS[name]
    x, fresh = noise(4, *shape), noise(3, *shape, seed=1)
    for first, second, example in ((in_torch, in_keras, x), (in_keras, in_torch, last(x))):
        source, middle, back = randomised(first(), x), second(), randomised(first(), x, seed=1)
        assert convtwin.transfer(source, middle, example).ok
        assert_same_output(source, middle, fresh)
        convtwin.transfer(middle, back, x if example is not x else last(x))
        assert same_bits(weights_of(source), weights_of(back))


@pytest.mark.parametrize("name", OTHERS)
def test_separately_written_twins_transfer_both_ways(name):
    in_torch, in_keras, shape = OTHERS[name]
    x, fresh = noise(4, *shape), noise(3, *shape, seed=1)
    for first, second, example in ((in_torch, in_keras, x), (in_keras, in_torch, last(x))):
        source, target = randomised(first(), x), second()
        report = convtwin.transfer(source, target, example)
        assert report.left == ([], [])
        assert_same_output(source, target, fresh)


@pytest.mark.parametrize("name", OTHERS)
def test_a_model_transfers_into_its_own_port(name):
    in_torch, _, shape = OTHERS[name]
    x = noise(4, *shape)
    port = convtwin.to_keras(randomised(in_torch(), x), x)
    source = randomised(in_torch(), x, seed=1)
    convtwin.transfer(source, port, x)
    assert_same_output(source, port, x)


def logits(application, size):
    return application(weights=None, input_shape=(size, size, 3), classifier_activation=None)


@pytest.mark.parametrize(
    ("name", "application", "size"),
    [("vgg16", keras.applications.VGG16, 224), ("densenet121", keras.applications.DenseNet121, 64)],
)
def test_zoo_models_transfer_both_ways(name, application, size):
    x = noise(2, 3, size, size)
    with torch.device("meta"):
        module = torchvision.models.get_model(name)
    module = randomised(module.to_empty(device="cpu"), x)
    model = logits(application, size)
    convtwin.transfer(module, model, x)
    assert_same_output(module, model, x)
    for parameter in module.parameters():
        nn.init.zeros_(parameter)
    convtwin.transfer(model, module)
    assert_same_output(model, module, x)


def test_resnet50_is_refused_for_the_strides_that_differ():
    x = noise(2, 3, 64, 64)
    module, model = (
        randomised(torchvision.models.resnet50(), x),
        logits(keras.applications.ResNet50, 64),
    )
    before = weights_of(model)
    with pytest.raises(convtwin.MismatchError) as raised:
        convtwin.transfer(module, model, x)
    report = raised.value.report
    assert causes(report) == ["stride"] * 6
    assert [(finding.a, finding.b) for finding in report.findings] == [
        (f"layer{stage}.0.conv{n}", f"conv{stage + 1}_block1_{n}_conv")
        for stage in (2, 3, 4)
        for n in (1, 2)
    ]
    assert same_bits(before, weights_of(model))


def test_channels_first_to_channels_last_within_keras():
    def build(data_format, shape):
        steps = [layers.Conv2D(4, 3, data_format=data_format), layers.Flatten(), layers.Dense(3)]
        return keras.Sequential([keras.Input(shape), *steps])

    source, target = (
        randomised(build("channels_first", (5, 5, 5))),
        build("channels_last", (5, 5, 5)),
    )
    convtwin.transfer(source, target)
    x = noise(3, 5, 5, 5)
    np.testing.assert_allclose(target(last(x)), source(x), atol=1e-5)
