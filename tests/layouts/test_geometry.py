from itertools import product

import keras
import numpy as np
import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.nn import functional

from convtwin import layouts
from convtwin.layouts import LayoutError, Window

small = st.integers(1, 4)


@pytest.mark.parametrize("ceil", [False, True])
def test_output_size_is_torchs_and_fails_where_torch_does(ceil):
    for size, kernel, stride, dilation in product(range(1, 12), range(1, 6), range(1, 5), (1, 2)):
        for padding in range(kernel // 2 + 1):
            x, window = torch.zeros(1, 1, size, 1), (kernel, stride, padding, dilation)
            pairs = zip(window, (1, 1, 0, 1), strict=True)
            try:
                expected = functional.max_pool2d(x, *pairs, ceil_mode=ceil).shape[2]
            except RuntimeError:
                with pytest.raises(LayoutError, match="does not fit"):
                    layouts.output_size(size, *window, ceil=ceil)
            else:
                assert layouts.output_size(size, *window, ceil=ceil) == expected


@given(st.integers(20, 50), small, small, small, st.integers(0, 3), st.integers(0, 3))
def test_ceil_padding_gives_ceil_modes_count(size, kernel, stride, dilation, before, after):
    span = layouts.extent(kernel, dilation)
    assume(after < span)
    count = -(-(size + before + after - span) // stride) + 1
    count -= (count - 1) * stride >= size + before
    extra = layouts.ceil_padding(kernel, stride, (before, after), dilation)
    assert layouts.output_size(size, kernel, stride, (before, after + extra), dilation) == count


@given(st.integers(1, 30), small, small, small)
def test_same_divides_or_multiplies_the_size_by_the_stride(size, kernel, stride, dilation):
    assert layouts.output_size(size, kernel, stride, "same", dilation) == -(-size // stride)
    assert layouts.transposed_output_size(size, kernel, stride, "same", dilation) == size * stride


@given(st.integers(1, 9), small, small)
def test_same_padding_is_where_keras_puts_it(size, kernel, stride):
    x = np.arange(1, size + 1, dtype="float32")
    first_tap = np.eye(kernel, 1, dtype="float32")[..., None]
    seen = np.ravel(keras.ops.conv(x[None, :, None], first_tap, stride, "same").numpy())
    padded = np.pad(x, layouts.same_padding(size, kernel, stride))
    assert seen.tolist() == padded[::stride][: len(seen)].tolist()


@given(st.lists(st.builds(Window, small, st.integers(1, 2), st.integers(0, 2), small), max_size=3))
def test_receptive_field_is_the_span_of_the_gradient(layers):
    y = x = torch.zeros(1, 1, 400, requires_grad=True)
    for kernel, *settings in layers:
        y = functional.conv1d(y, torch.ones(1, 1, kernel), None, *settings)
    y[0, 0, 20].backward()
    seen = x.grad.ravel().nonzero()
    size, jump, offset = layouts.receptive_field(layers)
    assert (seen.min(), seen.max()) == (offset + 20 * jump, offset + 20 * jump + size - 1)


def test_receptive_field_follows_the_size_through_strided_same():
    layers = [Window(3, 2, "same")] * 2
    assert layouts.receptive_field(layers, size=10) == (7, 4, -2)
    assert layouts.receptive_field(layers, size=7) == (7, 4, -1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: layouts.output_size(4, 3, dilation=2), "5 cells .* input of 4"),
        (lambda: layouts.output_size(4, 3, stride=0), "stride must be at least 1"),
        (lambda: layouts.output_size(4, 3, padding="SAME"), "Unknown padding 'SAME'"),
        (lambda: layouts.transposed_output_size(1, 2, padding=1), "leaves nothing"),
        (lambda: layouts.adaptive_windows(4, 0), "output must be at least 1"),
        (lambda: layouts.receptive_field([Window(3, 2, "same")]), "pass its `size`"),
    ],
)
def test_impossible_windows_are_explained(call, message):
    with pytest.raises(LayoutError, match=message):
        call()
