import keras
import numpy as np
import pytest
import tensorflow as tf
import torch
from agreement import assert_agrees, in_keras, in_torch, normal, quick, ranks, sizes
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from convtwin.backends import reference
from convtwin.backends.reference.evaluate import evaluate
from convtwin.layouts.graph import ops


@st.composite
def pools(draw):
    rank = draw(ranks)
    kernel, stride = draw(sizes(rank, 1, 4)), draw(sizes(rank, 1, 3))
    padding = tuple(draw(st.integers(0, size // 2)) for size in kernel)
    return normal(2, 2, *draw(sizes(rank, 7, 10))), kernel, stride, padding


def run(op, x):
    (y,) = evaluate(op, [np.moveaxis(x, 1, -1) if op.channels_last else x], ())
    return np.moveaxis(y, -1, 1) if op.channels_last else y


@quick
@given(pools(), st.integers(1, 2), st.booleans())
def test_torch_max_and_min_pool(case, dilation, ceil):
    x, kernel, stride, padding = case
    options = {"stride": stride, "padding": padding, "dilation": dilation}
    pool = getattr(torch.nn, f"MaxPool{len(kernel)}d")(kernel, ceil_mode=ceil, **options)
    assert_agrees(reference.max_pool(x, kernel, ceil=ceil, **options), in_torch(pool, x))
    assert_agrees(reference.min_pool(x, kernel, ceil=ceil, **options), -in_torch(pool, -x))


@quick
@given(pools(), st.booleans(), st.booleans())
def test_torch_average_pool(case, ceil, counted):
    x, kernel, stride, padding = case
    pool = getattr(torch.nn, f"AvgPool{len(kernel)}d")(kernel, stride, padding, ceil, counted)
    pairs = tuple(zip(padding, padding, strict=True))
    op = ops.Pool("average", kernel, stride, (1,) * len(kernel), pairs, ceil, counted)
    assert_agrees(run(op, x), in_torch(pool, x))


@quick
@given(pools(), st.sampled_from(["max", "average"]), st.booleans())
def test_keras_pool(case, kind, same):
    x, kernel, stride, _ = case
    pool = getattr(keras.ops, f"{kind}_pool")
    expected = in_keras(
        pool, x, pool_size=kernel, strides=stride, padding="same" if same else "valid"
    )
    padding = "same" if same else ((0, 0),) * len(kernel)
    op = ops.Pool(kind, kernel, stride, (1,) * len(kernel), padding, channels_last=True)
    assert_agrees(run(op, x), expected)


@quick
@given(st.data(), ranks, st.sampled_from([("max", "max"), ("average", "avg")]))
def test_torch_adaptive_pool(data, rank, names):
    x, size = normal(2, 2, *data.draw(sizes(rank, 1, 9))), data.draw(sizes(rank, 1, 6))
    pool = getattr(functional, f"adaptive_{names[1]}_pool{rank}d")
    assert_agrees(run(ops.AdaptivePool(names[0], size), x), in_torch(pool, x, output_size=size))


@pytest.mark.parametrize("kind", ["max", "average"])
def test_keras_adaptive_pool(kind):
    x, layer = (
        normal(2, 3, 10, 7),
        getattr(keras.layers, f"Adaptive{kind.title()}Pooling2D")((4, 3)),
    )
    assert_agrees(run(ops.AdaptivePool(kind, (4, 3), channels_last=True), x), in_keras(layer, x))


@quick
@given(st.data(), ranks, st.booleans())
def test_torch_linear_resize(data, rank, corners):
    x, size = normal(2, 2, *data.draw(sizes(rank, 1, 7))), data.draw(sizes(rank, 1, 9))
    mode = ["linear", "bilinear", "trilinear"][rank - 1]
    expected = in_torch(functional.interpolate, x, size=size, mode=mode, align_corners=corners)
    assert_agrees(run(ops.Resize("linear", size, align_corners=corners), x), expected)


@pytest.mark.parametrize("space", [(7,), (5, 7), (5, 58), (5, 59), (3, 5, 7)])
@pytest.mark.parametrize("scale", [0.7, 1.01, 1.5, 2.01])
def test_torch_nearest_by_scale_on_both_sides_of_its_shortcut(space, scale):
    x = normal(2, 2, *space).astype("float32")
    expected = in_torch(functional.interpolate, x, scale_factor=scale)
    np.testing.assert_array_equal(reference.resize(x, method="nearest", scale=scale), expected)


@pytest.mark.parametrize("antialias", [False, True])
def test_keras_cubic_resize(antialias):
    x, options = normal(2, 3, 9, 5), {"size": (4, 11), "antialias": antialias}
    expected = in_keras(keras.ops.image.resize, x, interpolation="bicubic", **options)
    assert_agrees(run(ops.Resize("keras_cubic", channels_last=True, **options), x), expected)


@pytest.mark.parametrize("factor", [1, 2, 3])
def test_pixel_shuffle_in_both_channel_orders(factor):
    x = normal(2, 2 * factor**2, 3, 4)
    for blocks_first, y in (
        (False, in_torch(torch.pixel_shuffle, x, upscale_factor=factor)),
        (True, in_keras(tf.nn.depth_to_space, x, block_size=factor) if factor > 1 else x),
    ):
        np.testing.assert_array_equal(run(ops.PixelShuffle(factor, False, blocks_first), x), y)
        np.testing.assert_array_equal(run(ops.PixelShuffle(factor, True, blocks_first), y), x)
