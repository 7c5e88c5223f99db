"""Keep a block that is written in both frameworks in step.

pytest examples/test_cross_framework.py
"""

import keras
import pytest
import torch
from keras import layers
from torch import nn

import convtwin
from convtwin import reference
from convtwin.testing import assert_equivalent, assert_matches_reference


def torch_block():
    return nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.GELU(), nn.AvgPool2d(2)).eval()


def keras_block(size):
    conv = layers.Conv2D(4, 3, padding="same", activation="gelu")
    return keras.Sequential([keras.Input((*size, 3)), conv, layers.AveragePooling2D(2)])


def blur(images):
    """The mean of each 2x2 window, channels last."""
    rows = images[:, 1:] + images[:, :-1]
    return (rows[:, :, 1:] + rows[:, :, :-1]) / 4


@pytest.mark.parametrize("size", [(8, 8), (7, 10)])
def test_the_twins_agree(size):
    source, target, example = torch_block(), keras_block(size), torch.randn(1, 3, *size)
    convtwin.transfer(source, target, example)
    assert_equivalent(source, target, example)


def test_the_block_matches_the_reference():
    assert_matches_reference(torch_block(), torch.randn(1, 3, 7, 10))


def test_blur_is_an_average_pool():
    images = keras.random.normal((1, 7, 10, 3))
    assert_matches_reference(
        blur, images, reference=lambda x: reference.average_pool(x, 2, stride=1)
    )
