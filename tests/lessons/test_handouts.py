"""Lessons from Python, and the feature maps of a model of the user's own."""

from html import escape

import keras
import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

import convtwin
from convtwin.lessons import feature_maps, learn
from convtwin.lessons.blocks import Figure


def test_a_lesson_shows_itself_in_a_notebook_and_saves_its_text(tmp_path):
    Image.new("RGB", (9, 5), "red").save(tmp_path / "red.png")
    handout = convtwin.lessons.learn("filters", tmp_path / "red.png")
    assert f'srcdoc="{escape(handout.to_html())}"' in handout._repr_html_()
    handout.save(tmp_path / "filters.txt")
    text = (tmp_path / "filters.txt").read_text(encoding="utf-8")
    assert text.startswith("Filters, channels and ReLU\n===") and "CC BY" not in text


@pytest.mark.parametrize(
    ("name", "image", "message"),
    [("cnn-vs-mlp", "x.png", "takes no picture"), ("filters", np.zeros((4, 4)), "fromarray")],
)
def test_a_picture_that_cannot_be_used_is_refused(name, image, message):
    with pytest.raises(convtwin.ConvtwinError, match=message):
        learn(name, image)


def drawn(model, example):
    figures = [block for block in feature_maps(model, example).blocks if isinstance(block, Figure)]
    return [{int(p.title.split()[1]): p.values for p in figure.panels} for figure in figures]


@pytest.mark.parametrize("activation", [None, "relu"])
def test_twins_draw_the_maps_that_their_layers_compute(activation):
    torch.manual_seed(0)
    conv, x = nn.Conv2d(3, 6, 3, bias=False), torch.randn(2, 3, 8, 10)
    module = nn.Sequential(conv, nn.ReLU() if activation else nn.Identity(), nn.MaxPool2d(2))
    layer = keras.layers.Conv2D(6, 3, activation=activation, use_bias=False)
    twin = keras.Sequential([keras.Input((8, 10, 3)), layer, keras.layers.MaxPooling2D()])
    twin.set_weights([conv.weight.detach().permute(2, 3, 1, 0).numpy()])

    for figures in drawn(module, x), drawn(twin, x.permute(0, 2, 3, 1).numpy()):
        for maps, expected in zip(figures, (conv(x)[0], module(x)[0]), strict=True):
            assert list(maps) == expected.std((1, 2)).topk(4).indices.tolist()
            for channel, values in maps.items():
                np.testing.assert_allclose(values, expected[channel].detach(), atol=1e-5)
    assert module.training


def test_an_image_needs_no_batch_axis():
    layer, image = nn.Conv2d(3, 2, 3), torch.rand(3, 8, 8)
    assert (
        feature_maps(layer, image)._repr_html_() == feature_maps(layer, image[None])._repr_html_()
    )


def test_a_model_without_feature_maps_is_refused():
    with pytest.raises(convtwin.ConvtwinError, match="no 2-D convolution or pool"):
        feature_maps(nn.Linear(3, 2), torch.ones(1, 3))
