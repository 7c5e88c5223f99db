import keras
import numpy as np
import pytest
import torch
from keras import layers
from torch import nn
from torch.nn import functional as F

import convtwin
from convtwin import reference
from convtwin.testing import assert_equivalent, assert_matches_reference

RANDOM = np.random.default_rng(0)
NCHW = RANDOM.normal(size=(2, 3, 7, 6)).astype("float32")
NHWC = np.moveaxis(NCHW, 1, -1)
KERNEL = RANDOM.normal(size=(4, 3, 2, 2)).astype("float32")


def test_assert_equivalent_fails_with_the_diagnosis():
    def twin(activation):
        return keras.Sequential([keras.Input((7, 6, 3)), layers.Activation(activation)])

    assert assert_equivalent(nn.ReLU(), twin("relu"), NCHW).ok
    with pytest.raises(AssertionError, match="differ: activation") as caught:
        assert_equivalent(nn.ReLU(), twin("elu"), NCHW)
    assert str(caught.value) == str(caught.value.report)
    assert isinstance(caught.value, convtwin.ConvtwinError)
    assert len(caught.traceback.filter(caught)) == 1


@pytest.mark.parametrize(
    ("make", "example"),
    [
        (lambda: nn.Conv2d(3, 4, 3, stride=2, padding=1), NCHW),
        (lambda: nn.Conv2d(3, 4, 3).bfloat16(), NCHW),
        (lambda: nn.GRU(6, 4, batch_first=True), NCHW[0]),
        (lambda: lambda x, y: F.gelu(x) * y, (torch.tensor(NCHW), torch.tensor(NCHW))),
        (lambda: layers.Conv2D(4, 3, strides=2, padding="same"), NHWC),
        (lambda: layers.Conv1D(4, 3), NHWC[0]),
        (lambda: lambda x: keras.ops.softmax(x, axis=1), NHWC),
    ],
)
def test_stock_layers_and_functions_need_only_an_example(make, example):
    subject = make()
    assert_matches_reference(subject, example)
    with pytest.raises(AssertionError, match=r"tolerance for \w+: 1\.0e-12"):
        assert_matches_reference(subject, example, tolerance=1e-12)


def test_lost_precision_fails():
    with pytest.raises(AssertionError, match="Worst at index"):
        assert_matches_reference(lambda x: (x + 1e5) - 1e5, torch.tensor(NCHW))


def torch_by_hand(x):
    return torch.einsum(
        "nchwij,ocij->nohw", x.unfold(2, 2, 1).unfold(3, 2, 1), torch.tensor(KERNEL)
    )


def keras_by_hand(x):
    shifted = {(i, j): x[:, i : 6 + i, j : 5 + j] for i in range(2) for j in range(2)}
    return sum(keras.ops.matmul(part, KERNEL[:, :, i, j].T) for (i, j), part in shifted.items())


@pytest.mark.parametrize(
    ("conv", "example"), [(torch_by_hand, torch.tensor(NCHW)), (keras_by_hand, NHWC)]
)
@pytest.mark.parametrize("scale", [0, 1e-6, 1, 1e6])
def test_a_convolution_by_hand_correlates_and_does_not_flip(conv, example, scale):
    x = example * scale
    assert_matches_reference(conv, x, reference=lambda x: reference.correlate(x, KERNEL))
    with pytest.raises(AssertionError, match=f"{conv.__name__} differs from the reference"):
        assert_matches_reference(conv, x, reference=lambda x: reference.convolve(x, KERNEL))


@pytest.mark.parametrize("fault", [0.01, float("nan")])
def test_the_worst_index_is_in_the_subjects_layout(fault):
    offset = np.zeros_like(NHWC)
    offset[1, 5, 4, 2] = fault
    with pytest.raises(AssertionError, match=r"\(1, 5, 4, 2\) of \(2, 7, 6, 3\)") as caught:
        assert_matches_reference(lambda x: x + offset, NHWC, reference=lambda x: x)
    assert "tolerance for float32: 2.0e-05" in str(caught.value)
    assert len(caught.traceback.filter(caught)) == 1


def test_three_axes_are_a_feature_map_only_when_something_says_so():
    def pooled(x):
        return reference.max_pool(x, 2)

    def function(x):
        return keras.ops.max_pool(x, 2)

    assert_matches_reference(layers.MaxPooling1D(2), NHWC[0], reference=pooled)
    assert_matches_reference(function, NHWC[0], reference=pooled, channels_last=True)
    with pytest.raises(AssertionError, match=r"Shape: \(7, 3, 3\), expected \(7, 6, 1\)"):
        assert_matches_reference(function, NHWC[0], reference=pooled)


def test_a_float64_function_is_held_to_float64s_tolerance():
    x = torch.tensor(NCHW).double()
    with pytest.raises(AssertionError, match="tolerance for float64"):
        assert_matches_reference(lambda x: x * (1 + 1e-5), x, reference=lambda x: x)


def test_a_missing_output_fails():
    with pytest.raises(AssertionError, match="outputs: 1, expected 2"):
        assert_matches_reference(nn.Identity(), NCHW, reference=lambda x: (x, x))


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: torch.sort(x).values, torch.tensor(NCHW)),
        (lambda x: torch.tensor(np.sort(x.numpy())), torch.tensor(NCHW)),
        (lambda x: keras.ops.convert_to_tensor(np.sort(np.asarray(x), 2)), NHWC),
    ],
)
def test_what_cannot_be_read_needs_a_reference(function, example):
    with pytest.raises(convtwin.ConvtwinError, match="Pass reference="):
        assert_matches_reference(function, example)
    assert_matches_reference(function, example, reference=np.sort)
