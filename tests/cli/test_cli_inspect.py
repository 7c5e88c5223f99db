import keras
import numpy as np
import pytest
import torch
import torch.nn.functional as F
import torchvision
from keras import layers
from torch import nn

from convtwin.inspecting.survey import survey
from support.command_line import run

X = np.zeros((1, 4, 16, 16), np.float32)


class Forward(nn.Module):
    def __init__(self, function, *modules):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(modules)

    def forward(self, x):
        return self.function(x, *self.parts)


def conv(kernel, **options):
    return nn.Conv2d(4, 4, kernel, **options)


def seen_by_gradient(module, size=64):
    """The extent of the input cells that reach a central output cell."""
    for parameter in module.parameters():
        nn.init.ones_(parameter)
    x = torch.ones(1, 4, size, size, requires_grad=True)
    y = module(x)
    y[0, :, y.shape[2] // 2, y.shape[3] // 2].sum().backward()
    cells = x.grad[0].sum(0).nonzero()
    height, width = (cells.amax(0) - cells.amin(0) + 1).tolist()
    return str(height) if height == width else f"{height}x{width}"


@pytest.mark.parametrize(
    "module",
    [
        nn.Sequential(conv(3, stride=2), nn.AvgPool2d(2), conv((5, 1), dilation=2)),
        Forward(lambda x, a, b: a(x) + b(x), conv((1, 7), padding=(0, 3)), conv(3, padding=1)),
        Forward(lambda x, a: a(F.pad(x, (2, 0, 2, 0))) + a(F.pad(x, (0, 2, 0, 2))), conv(3)),
        Forward(lambda x, a, b: b(a(x[:, :, ::2]).transpose(2, 3)), conv((3, 1)), conv((5, 1))),
        Forward(lambda x, a: a(x.unflatten(1, (2, 2)).transpose(1, 2).flatten(1, 2)), conv(3)),
        nn.Sequential(conv(2, stride=2), nn.ConvTranspose2d(4, 4, 4, 2, 1)),
        nn.Sequential(nn.PixelUnshuffle(2), nn.Conv2d(16, 4, 3)),
    ],
)
def test_receptive_field_is_what_gradients_reach(module):
    assert survey(module, np.zeros((1, 4, 64, 64))).rows[-1].field == seen_by_gradient(module)


def test_resnet18():
    model = torchvision.models.resnet18()
    found = survey(model, np.zeros((1, 3, 64, 96)))
    rows = {row.name: row for row in found.rows}
    last = rows["layer4.1.conv2"]
    assert (last.torch_shape, last.keras_shape, last.field) == ((512, 2, 3), (2, 3, 512), "435")
    assert rows["fc"].field == "all"
    assert sum(row.parameters for row in found.rows) == found.parameters == 11_689_512
    # A ReLU comes before its pool, and its flatten has nothing to reorder.
    assert {p.title for p in found.pitfalls} == {"Same with stride", "Epsilon", "Momentum"}


@pytest.mark.parametrize(
    ("module", "titles"),
    [
        (conv(3, padding=1), set()),
        (nn.Flatten(), {"Flatten order"}),
        (Forward(lambda x, a: a(x).permute(0, 2, 3, 1).flatten(1), conv(1)), set()),
        (conv(3, stride=2, padding=1), {"Same with stride"}),
        (conv(3, groups=4), {"Depthwise kernel"}),
        (nn.GroupNorm(2, 4), {"Epsilon"}),
        (nn.GroupNorm(2, 4, eps=1e-3), set()),
        (nn.MaxPool2d(3, 1, 1), {"Padded max pool"}),
        (nn.AvgPool2d(3, 1, 1), {"Padded average pool"}),
        (nn.MaxPool2d(3, 2, ceil_mode=True), {"Ceil mode"}),
        (nn.AdaptiveAvgPool2d(5), {"Adaptive pool"}),
        (nn.ConvTranspose2d(4, 4, 3, 2, 1), {"Transposed convolution"}),
        (nn.Upsample(size=9), {"Resize"}),
        (nn.PixelShuffle(2), {"Pixel shuffle"}),
        (nn.PReLU(4), {"Activation"}),
        (nn.Softmax(1), {"Softmax", "Axis"}),
        (Forward(lambda x, gru: gru(x.mean(1))[0], nn.GRU(16, 3, batch_first=True)), {"GRU gates"}),
    ],
)
def test_pitfalls(module, titles):
    assert {pitfall.title for pitfall in survey(module, X).pitfalls} == titles


def test_attention_heads_are_no_feature_map():
    attention = nn.MultiheadAttention(4, 2, batch_first=True)

    def forward(x, patches, attention):
        tokens = patches(x).flatten(2).transpose(1, 2)
        heads = tokens.unflatten(2, (2, 2)).transpose(1, 2).relu().transpose(1, 2).flatten(2)
        return attention(heads, heads, heads)[0]

    _, patches, *rest = survey(Forward(forward, conv(4, stride=4), attention), X).rows
    assert (patches.field, rest[-1].field) == ("4", "all")
    assert all(row.torch_shape == row.keras_shape for row in rest)


def test_a_keras_model():
    stack = [layers.Conv2D(4, 3, 2, "same"), layers.BatchNormalization(), layers.Flatten()]
    model = keras.Sequential([keras.Input((8, 6, 3)), *stack, layers.Dense(2, "softmax")])
    found = survey(model)
    assert (found.rows[1].torch_shape, found.rows[1].keras_shape) == ((4, 4, 3), (4, 3, 4))
    assert [row.parameters for row in found.rows[1:]] == [x.count_params() for x in model.layers]
    titles = ["Same with stride", "Epsilon", "Momentum", "Flatten order", "Softmax"]
    assert [pitfall.title for pitfall in found.pitfalls] == titles


def test_names_stay_text_and_unsupported_steps_are_listed(here):
    (here / "odd.py").write_text(
        "import torch\n"
        "class Odd(torch.nn.Sequential):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.add_module('[red]\\x1b[2J', torch.nn.Conv2d(3, 512, 1))\n"
        "        self.add_module('long_' * 30, torch.nn.BatchNorm2d(512))\n"
        "    def forward(self, x):\n"
        "        return torch.lgamma(super().forward(x))\n"
    )
    printed = run("inspect odd.py:Odd -i 3x16x16").stdout
    assert r"[red]\x1b[2J" in printed
    assert "Unsupported in the model (odd.py:8)" in printed
    assert max(map(len, printed.splitlines())) <= 80
