import keras
import numpy as np
import pytest
from agreement import assert_agrees, in_keras, in_torch, normal, quick, ranks, sizes
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from convtwin import layouts
from convtwin.backends import reference
from convtwin.backends.reference.evaluate import evaluate
from convtwin.layouts.graph import ops


@st.composite
def cases(draw, max_groups=3, max_stride=3, max_dilation=2):
    """An input, a kernel that fits it, a bias and the options."""
    rank, groups = draw(ranks), draw(st.integers(1, max_groups))
    inputs, outputs = draw(sizes(2, 1, 3))
    kernel = normal(outputs * groups, inputs, *draw(sizes(rank, 1, 4 if rank < 3 else 2)))
    stride, dilation = draw(sizes(rank, 1, max_stride)), draw(sizes(rank, 1, max_dilation))
    space = np.add(
        [*map(layouts.extent, kernel.shape[2:], dilation, strict=True)], draw(sizes(rank, 0, 4))
    )
    options = {"stride": stride, "dilation": dilation, "groups": groups}
    return normal(2, inputs * groups, *space, seed=1), kernel, normal(len(kernel)), options


def torch_function(name, x):
    return getattr(functional, f"{name}{x.ndim - 2}d")


@quick
@given(cases(), st.data())
def test_torch_correlates(case, data):
    x, kernel, bias, options = case
    options["padding"] = data.draw(sizes(x.ndim - 2, 0, 2))
    expected = in_torch(torch_function("conv", x), x, kernel, bias, **options)
    assert_agrees(reference.correlate(x, kernel, bias, **options), expected)


@quick
@given(cases(1, max_stride=1) | cases(1, max_dilation=1), st.sampled_from(["valid", "same"]))
def test_keras_correlates(case, padding):
    x, kernel, _, options = case
    settings = {"strides": options["stride"], "dilation_rate": options["dilation"]}
    expected = in_keras(
        keras.ops.conv, x, layouts.conv_to_keras(kernel), padding=padding, **settings
    )
    assert_agrees(reference.correlate(x, kernel, padding=padding, **options), expected)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_neither_framework_convolves(rank):
    x, kernel = normal(2, 4, *[5] * rank), normal(6, 2, *[3] * rank)
    flipped = np.flip(kernel, tuple(range(2, kernel.ndim)))
    for y in (
        in_torch(torch_function("conv", x), x, kernel, groups=2),
        in_keras(keras.ops.conv, x, layouts.conv_to_keras(kernel)),
    ):
        assert_agrees(reference.correlate(x, kernel, groups=2), y)
        assert_agrees(reference.convolve(x, flipped, groups=2), y)
        assert np.abs(reference.convolve(x, kernel, groups=2) - y).max() > 1


@quick
@given(cases(), st.sampled_from(["valid", "same", "full", 1, "uneven"]))
def test_matrix_products_give_what_scipy_gives(case, padding):
    *arrays, options = case
    options["padding"] = [(2, 1)] * len(options["stride"]) if padding == "uneven" else padding
    for function in (reference.correlate, reference.convolve):
        assert_agrees(function(*arrays, engine="matmul", **options), function(*arrays, **options))


def test_full_convolution_is_numpys():
    x, kernel = normal(7), normal(4)
    y = reference.convolve(x[None, None], kernel[None, None], padding="full")
    assert_agrees(y[0, 0], np.convolve(x, kernel))


def test_narrow_integers_do_not_wrap_round():
    assert reference.correlate(np.uint8([[[200, 200]]]), np.uint8([[[1, 1]]])).item() == 400


@quick
@given(cases(), st.data())
def test_torch_transposed(case, data):
    x, kernel, _, options = case
    x, bias = normal(2, len(kernel), *x.shape[2:]), normal(x.shape[1])
    before = tuple(data.draw(st.integers(0, (size - 1) // 2)) for size in x.shape[2:])
    extra = tuple(data.draw(st.integers(0, stride - 1)) for stride in options["stride"])
    spelling = {"padding": before, "output_padding": extra, **options}
    expected = in_torch(torch_function("conv_transpose", x), x, kernel, bias, **spelling)
    assert_agrees(reference.conv_transpose(x, kernel, bias, **spelling), expected)
    crop = tuple((cells, cells - more) for cells, more in zip(before, extra, strict=True))
    (y,) = evaluate(ops.ConvTranspose(crop=crop, **options), [x, kernel, bias], expected.shape)
    assert_agrees(y, expected)


@quick
@given(cases(max_groups=1, max_dilation=1), st.sampled_from(["valid", "same"]))
def test_keras_transposed(case, padding):
    x, kernel, _, options = case
    kernel = kernel.swapaxes(0, 1)
    expected = in_keras(
        keras.ops.conv_transpose,
        x,
        layouts.transposed_to_keras(kernel),
        strides=options["stride"],
        padding=padding,
        output_padding=0 if padding == "valid" else None,
    )
    assert_agrees(reference.conv_transpose(x, kernel, padding=padding, **options), expected)


@pytest.mark.parametrize(
    ("kernel", "options", "message"),
    [
        ((1, 2, 5, 5), {}, "5 cells .* input of 4"),
        ((1, 3, 1, 1), {}, r"\(1, 3, 1, 1\).*\(1, 2, 4, 4\)"),
        ((3, 1, 1, 1), {"groups": 2}, "groups=2"),
        ((1, 2, 1, 1), {"stride": (1, 1, 1)}, "one value or 2"),
        ((1, 2, 1, 1), {"bias": [1, 2]}, r"\(2,\) does not fit"),
        ((1, 2, 1, 1), {"engine": "fft"}, "Unknown engine"),
    ],
)
def test_misfits_are_explained(kernel, options, message):
    with pytest.raises(layouts.LayoutError, match=message):
        reference.correlate(np.zeros((1, 2, 4, 4)), np.zeros(kernel), **options)
