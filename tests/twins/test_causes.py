"""For each cause: a right twin gives no finding, and a wrong one gives that cause alone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from keras import layers, ops
from torch import nn

import convtwin
from convtwin.layouts import weights
from support.torch_models import Net
from support.twin_checks import causes, functional, last, noise, randomised


def conv(filters=4, size=3, **options):
    return layers.Conv2D(filters, size, **{"name": "conv", **options})


def tail():
    return layers.Conv2D(2, 1, name="tail")


def with_tail(*steps, channels=4):
    return nn.Sequential(nn.Conv2d(3, 4, 3), *steps, nn.Conv2d(channels, 2, 1))


def between(*steps):
    return [conv(), *steps, tail()]


@dataclass
class Case:
    cause: str
    layer: str  # of the Keras twin
    module: Any
    steps: Any  # of the Keras twin, right or wrong
    spoil: Any = None  # changes the first weight of `layer`, or all if it takes `rest`
    shape: tuple = (3, 10, 12)


def branches(right):
    def join(x):
        parts = [conv(3, 1, name="narrow")(x), conv(5, 1, name="wide")(x)]
        return layers.Concatenate(name="join")(parts if right else parts[::-1])

    return [join, tail()]


def residual(right):
    def block(x):
        y = layers.Conv2D(4, 3, padding="same", name="inner")(x)
        return layers.Add()([x, y]) if right else y

    return between(block)


def shuffled(right):
    order = weights.pixel_shuffle_order(8, 2) if right else np.arange(8)
    take = [lambda x: ops.take(x, order, axis=-1)] * right
    return [conv(8), *take, lambda x: ops.depth_to_space(x, 2), tail()]


def padded_pool(right):
    widths = ((0, 0), (1, 1), (1, 1), (0, 0))
    pad = lambda x: ops.pad(x, widths, constant_values=-np.inf if right else 0)  # noqa: E731
    return between(pad, layers.MaxPooling2D(3, 2, name="pool"))


CASES = {
    "flatten": Case(
        "flatten-order",
        "dense",
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3), nn.Flatten(), nn.Dropout(), nn.Linear(320, 5)),
        lambda _: [conv(), layers.Flatten(), layers.Dense(5, name="dense")],
        lambda kernel: weights.dense_after_flatten_to_torch(kernel, (4, 8, 10)).T,
    ),
    "norm after flatten": Case(
        "flatten-order",
        "norm",
        lambda: nn.Sequential(nn.Flatten(), nn.BatchNorm1d(360), nn.Linear(360, 5)),
        lambda _: [
            layers.Flatten(),
            layers.BatchNormalization(epsilon=1e-5, name="norm"),
            layers.Dense(5, name="d"),
        ],
        lambda gamma: gamma.reshape(120, 3).T.ravel(),
    ),
    "kernel reshaped": Case(
        "kernel-axes",
        "conv",
        with_tail,
        lambda _: between(),
        lambda kernel: weights.conv_to_torch(kernel).reshape(kernel.shape),
    ),
    "kernel.T": Case(
        "kernel-axes", "conv", with_tail, lambda _: between(), lambda k: k.swapaxes(0, 1)
    ),
    "square matrix not transposed": Case(
        "kernel-axes",
        "dense",
        lambda: nn.Sequential(
            nn.Conv2d(3, 4, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 4)
        ),
        lambda _: [conv(), layers.GlobalAveragePooling2D(), layers.Dense(4, name="dense")],
        lambda kernel: kernel.T,
    ),
    "flipped": Case(
        "kernel-flipped", "conv", with_tail, lambda _: between(), lambda k: k[::-1, ::-1]
    ),
    "bgr kernel": Case(
        "channel-order", "conv", with_tail, lambda _: between(), lambda k: k[:, :, ::-1]
    ),
    "bgr input": Case(
        "channel-order",
        "",
        with_tail,
        lambda right: [lambda x: x if right else x[..., ::-1], *between()],
    ),
    "rescaling": Case(
        "input-scale",
        "scale",
        with_tail,
        lambda right: [layers.Rescaling(1 if right else 1 / 255, name="scale"), *between()],
    ),
    "normalisation": Case(
        "input-scale",
        "",
        lambda: Net(
            lambda m, x: m.body((x - m.mean) / 2),
            body=with_tail(),
            mean=torch.tensor([1.0, 2, 3]).view(3, 1, 1),
        ),
        lambda right: (
            [layers.Normalization(mean=[1, 2, 3], variance=[4, 4, 4])] * right + between()
        ),
    ),
    "same with stride": Case(
        "padding",
        "conv",
        lambda: nn.Conv2d(3, 4, 3, 2, 1),
        lambda right: (
            [layers.ZeroPadding2D(1), conv(strides=2)]
            if right
            else [conv(strides=2, padding="same")]
        ),
    ),
    "reflect": Case(
        "padding",
        "conv",
        lambda: nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        lambda right: [
            lambda x: ops.pad(
                x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect" if right else "constant"
            ),
            conv(),
        ],
    ),
    "transposed": Case(
        "padding",
        "up",
        lambda: nn.ConvTranspose2d(3, 4, 3, 2, 1, 1),
        lambda right: [
            layers.Conv2DTranspose(4, 3, 2, "valid" if right else "same", name="up"),
            layers.Cropping2D(((int(right), 0), (int(right), 0))),
        ],
    ),
    "ceil mode": Case(
        "padding",
        "pool",
        lambda: with_tail(nn.MaxPool2d(3, 2, ceil_mode=True)),
        lambda right: between(layers.MaxPooling2D(3, 2, "same" if right else "valid", name="pool")),
    ),
    "stride": Case(
        "stride",
        "conv",
        lambda: nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.ReLU(), nn.Conv2d(4, 2, 1)),
        lambda right: [conv(strides=1 + right, activation="relu"), tail()],
    ),
    "dilation": Case(
        "stride",
        "conv",
        lambda: nn.Conv2d(3, 4, 3, padding=2, dilation=2),
        lambda right: [conv(padding="same", dilation_rate=1 + right)],
    ),
    "zero in a max pool": Case(
        "pool-pad-value", "pool", lambda: with_tail(nn.MaxPool2d(3, 2, 1)), padded_pool
    ),
    "average": Case(
        "pool-divisor",
        "pool",
        lambda: with_tail(nn.AvgPool2d(3, 1, 1)),
        lambda right: between(
            layers.ZeroPadding2D(int(right)),
            layers.AveragePooling2D(3, 1, "valid" if right else "same", name="pool"),
        ),
    ),
    "batch norm epsilon": Case(
        "norm-epsilon",
        "norm",
        lambda: with_tail(nn.BatchNorm2d(4)),
        lambda right: between(
            layers.BatchNormalization(epsilon=1e-5 if right else 1e-3, name="norm")
        ),
    ),
    "group norm epsilon": Case(
        "norm-epsilon",
        "norm",
        lambda: with_tail(nn.InstanceNorm2d(4)),
        lambda right: between(
            layers.GroupNormalization(
                4, epsilon=1e-5 if right else 1e-3, center=False, scale=False, name="norm"
            )
        ),
    ),
    "bias": Case(
        "missing-bias",
        "conv",
        lambda: with_tail(nn.BatchNorm2d(4)),
        lambda right: [
            conv(use_bias=right),
            layers.BatchNormalization(epsilon=1e-5, name="n"),
            tail(),
        ],
    ),
    "gelu": Case(
        "activation",
        "",
        lambda: with_tail(nn.GELU()),
        lambda right: between(lambda x: ops.gelu(x, not right)),
    ),
    "slope": Case(
        "activation",
        "leaky",
        lambda: with_tail(nn.LeakyReLU()),
        lambda right: between(layers.LeakyReLU(0.01 if right else 0.3, name="leaky")),
    ),
    "no relu": Case(
        "activation",
        "conv",
        lambda: with_tail(nn.ReLU()),
        lambda right: [conv(activation="relu" if right else None), tail()],
    ),
    "a bound that this input does not reach": Case(
        "activation",
        "relu",
        lambda: with_tail(nn.Hardtanh(0, 30)),
        lambda right: between(layers.ReLU(30 if right else None, name="relu")),
    ),
    "swish written out": Case(
        "activation",
        "act",
        lambda: with_tail(Net(lambda _, x: x * torch.sigmoid(x))),
        lambda right: between(layers.Activation("silu" if right else "hard_swish", name="act")),
    ),
    "softmax": Case(
        "extra-softmax",
        "dense",
        lambda: nn.Sequential(nn.Flatten(), nn.Linear(360, 5)),
        lambda right: [
            layers.Flatten(),
            layers.Dense(5, None if right else "softmax", name="dense"),
        ],
    ),
    "softmax axis": Case(
        "wrong-axis",
        "softmax",
        lambda: with_tail(nn.Softmax(1)),
        lambda right: between(layers.Softmax(-1 if right else 1, name="softmax")),
    ),
    "norm axis": Case(
        "wrong-axis",
        "norm",
        lambda: with_tail(nn.BatchNorm2d(4), nn.ReLU()),
        lambda right: between(
            layers.BatchNormalization(-1 if right else 1, epsilon=1e-5, name="norm"), layers.ReLU()
        ),
        shape=(3, 6, 6),
    ),
    "resize": Case(
        "resize",
        "up",
        lambda: with_tail(nn.Upsample(scale_factor=2, mode="bilinear")),
        lambda right: between(
            layers.UpSampling2D(interpolation="bilinear" if right else "nearest", name="up")
        ),
    ),
    "pixel shuffle": Case(
        "shuffle-order",
        "",
        lambda: nn.Sequential(nn.Conv2d(3, 8, 3), nn.PixelShuffle(2), nn.Conv2d(2, 2, 1)),
        shuffled,
    ),
    "concat": Case(
        "concat-order",
        "join",
        lambda: Net(
            lambda m, x: m.tail(torch.cat([m.a(x), m.b(x)], 1)),
            a=nn.Conv2d(3, 3, 1),
            b=nn.Conv2d(3, 5, 1),
            tail=nn.Conv2d(8, 2, 1),
        ),
        branches,
    ),
    "gru": Case(
        "gate-order",
        "gru",
        lambda: Net(
            lambda m, x: m.gru(m.conv(x).mT)[0][:, -1],
            conv=nn.Conv1d(3, 4, 3),
            gru=nn.GRU(4, 5, batch_first=True),
        ),
        lambda _: [layers.Conv1D(4, 3, name="conv"), layers.GRU(5, name="gru")],
        lambda kernel: weights.swap_gru_gates(kernel, -1),
        shape=(3, 9),
    ),
    "dropout on": Case(
        "training-mode",
        "drop",
        lambda: with_tail(nn.Dropout()),
        lambda right: between(
            lambda x: layers.Dropout(0.5, name="drop")(x, training=None if right else True)
        ),
    ),
    "batch statistics": Case(
        "training-mode",
        "norm",
        lambda: with_tail(nn.BatchNorm2d(4)),
        lambda right: between(
            lambda x: layers.BatchNormalization(epsilon=1e-5, name="norm")(
                x, training=None if right else True
            )
        ),
    ),
    "weights": Case("weights-differ", "conv", with_tail, lambda _: between(), lambda k: 1.01 * k),
    "no skip": Case(
        "structure",
        "",
        lambda: with_tail(Net(lambda m, x: x + m.inner(x), inner=nn.Conv2d(4, 4, 3, padding=1))),
        residual,
    ),
    "extra layer": Case(
        "structure",
        "extra",
        lambda: with_tail(nn.ReLU()),
        lambda right: between(layers.ReLU(), *[layers.Conv2D(4, 1, name="extra")] * (not right)),
    ),
    "other pool": Case(
        "structure",
        "pool",
        lambda: with_tail(nn.MaxPool2d(2)),
        lambda right: between(
            (layers.MaxPooling2D if right else layers.AveragePooling2D)(2, name="pool")
        ),
    ),
}


def twins(case):
    x = noise(2, *case.shape)
    module = randomised(case.module(), x)
    right, wrong = (functional(case.shape, *case.steps(flag)) for flag in (True, False))
    convtwin.transfer(module, right, x)
    known = {layer.name: layer.get_weights() for layer in right.layers}
    for layer in wrong.layers:
        if layer.weights and layer.name in known:
            first, *rest = known[layer.name][: len(layer.weights)]
            spoilt = case.spoil and layer.name == case.layer
            layer.set_weights([case.spoil(first) if spoilt else first, *rest])
    return module, right, wrong, x


@pytest.mark.parametrize("name", CASES)
def test_cause_is_named_in_both_orders(name):
    case = CASES[name]
    module, right, wrong, x = twins(case)

    assert causes(convtwin.compare(module, right, x)) == []
    assert causes(convtwin.compare(right, module, last(x))) == []

    forward, backward = convtwin.compare(module, wrong, x), convtwin.compare(wrong, module, last(x))
    assert causes(forward) == causes(backward) == [case.cause]
    if case.layer:
        assert forward.findings[0].b == backward.findings[0].a == case.layer
    assert forward.findings[0].fix.startswith("Fix")


def test_every_cause_has_a_case():
    in_training = {"norm-momentum", "dropout", "trainable"}
    assert {case.cause for case in CASES.values()} | in_training == set(map(str, convtwin.Cause))


def test_padding_finding_gives_both_values_and_both_fixes():
    module, _, wrong, x = twins(CASES["same with stride"])
    (finding,) = convtwin.compare(module, wrong, x).findings
    assert finding.values == ("padding (1, 1)", "padding (0, 1) (same)")
    assert "layers.ZeroPadding2D(1)(x)" in finding.fix
    assert "F.pad(x, (0, 1, 0, 1))" in finding.fix


@pytest.mark.parametrize("name", ["gelu", "slope", "resize", "pixel shuffle"])
def test_pasting_the_pytorch_fix_mends_the_twin(name):
    module, _, wrong, x = twins(CASES[name])
    (finding,) = convtwin.compare(module, wrong, x).findings
    code = finding.fix.split("Fix in PyTorch: x = ")[1]
    module[1] = Net(lambda _, x: eval(code, {"F": F, "torch": torch, "np": np, "x": x}))
    assert causes(convtwin.compare(module, wrong, x)) == []
