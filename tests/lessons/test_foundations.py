"""Each lesson's claims, against values worked out by hand or with NumPy."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal


def test_frameworks_correlate_and_learning_finds_the_flipped_kernel(taught):
    lesson = taught["convolution"]
    (values,), (kernel,) = lesson.panels("Values")[0], lesson.panels("Kernel")[0]
    rows = [row[1:] for row in lesson.rows("Window")]
    assert (len(values), len(kernel), len(rows[0])) == (9, 4, 6)
    assert rows[:2] == [np.convolve(values, kernel, "valid").tolist()] * 2
    assert rows[2:] == [np.correlate(values, kernel, "valid").tolist()] * 4
    assert rows[0] != rows[2]
    assert_array_equal(lesson.panels("Learnt")[0], [kernel[::-1]])
    assert_allclose(lesson.panels("Wrong port")[0], -lesson.panels("PyTorch")[0], atol=1e-5)
    assert lesson.causes == [["kernel-flipped"], []]


def test_a_filter_is_a_dot_product_and_channels_add_up(taught):
    lesson = taught["filters"]
    assert_array_equal(lesson.panels("Feature map")[0], [[-27, -27, 0, 27, 27]] * 3)
    grey, rgb = lesson.panels("Input")
    kernels = [lesson.panels(n)[0] for n in ("Vertical edges", "Horizontal edges", "Gaussian")]
    for number, kernel in enumerate(kernels):
        expected = (sliding_window_view(grey, (3, 3)) * kernel).sum((2, 3))
        assert_allclose(lesson.panels("Before ReLU")[number], expected, atol=1e-5)
        assert_allclose(lesson.panels("After ReLU")[number], expected.clip(0), atol=1e-5)
        summed = (sliding_window_view(rgb, (3, 3), (1, 2)) * kernel).sum((0, 3, 4))
        assert_allclose(lesson.panels(f"Channel {number}")[0], summed, atol=1e-5)
    assert max(lesson.measures("Largest gap")) < 1e-5


def test_sizes_and_how_often_each_cell_is_read(taught):
    lesson = taught["stride-padding"]
    assert [row[3:] for row in lesson.rows("Formula")] == [[n] * 4 for n in (3, 5, 7, 2, 3, 4)]
    along_one_axis = {
        "Valid": [1, 2, 3, 2, 1],
        "Same": [2, 3, 3, 3, 2],
        "Full": [3] * 5,
        "Stride 2, size 5": [1, 1, 2, 1, 1],
        "Stride 2, size 6": [1, 1, 2, 1, 1, 0],
        "Dilation 2, size 5": [1, 0, 1, 0, 1],
    }
    for title, counts in along_one_axis.items():
        assert_array_equal(lesson.panels(title)[0], np.outer(counts, counts))
    assert lesson.causes == [["stride"], []]


def test_pools_have_no_parameters_keep_channels_and_lose_position(taught):
    lesson = taught["pooling"]
    blocks = lesson.panels("Input")[1].reshape(3, 24, 4, 24, 4)
    for title, reduce in {"Max": np.max, "Min": np.min, "Average": np.mean}.items():
        assert_allclose(lesson.panels(title)[1], reduce(blocks, (2, 4)), atol=1e-6)
    pool, conv = [0, (3, 24, 24)], [8 * 3 * 4 * 4 + 8, (8, 24, 24)]
    assert [row[1:] for row in lesson.rows("Parameters")] == [pool, pool, conv] * 2
    dot, near, far = (lesson.panels(t) for t in ("A dot", "Moved in its block", "Moved out of it"))
    assert (dot[0] != near[0]).any() and (dot[1] == near[1]).all() and (dot[1] != far[1]).any()


def test_shapes_and_parameters_agree_in_both_layouts(taught):
    lesson = taught["shapes"]
    shapes = lesson.rows("PyTorch, CxHxW")
    assert shapes[4] == ["pool", "64x8x8", "8x8x64"]
    for _, first, last in shapes:
        channels, *space = first.split("x")
        assert last.split("x") == [*space, channels]
    counts = [32 * (27 + 1), 64 * (288 + 1), 512 * (4096 + 1), 10 * (512 + 1)]
    assert [row[2:] for row in lesson.rows("Weights + biases")] == [[n, n] for n in counts]
    assert lesson.measures("Inputs") + lesson.measures("in all") == [4096, sum(counts)]


def test_the_receptive_field_is_measured_as_computed(taught):
    lesson = taught["feature-maps"]
    assert [row[-2:] for row in lesson.rows("Measured")] == [[n, n] for n in (3, 4, 8, 10)]
    red, _, blue = lesson.panels("pool2")[0]
    assert (red != blue).sum() == 10 * 10
    assert np.argmax(lesson.rows("Class")[0][1:]) == 3


def test_a_shift_hurts_both_networks_and_the_mlp_first(taught):
    lesson = taught["cnn-vs-mlp"]
    assert [row[1] for row in lesson.rows("Parameters")] == [421_834, 785 * 512 + 513 * 10]
    cnn, mlp = ([int(cell[:-1]) for cell in row[1:]] for row in lesson.rows("Pixels"))
    assert min(cnn[0], mlp[0]) >= 95
    assert cnn[2] > mlp[2] + 5
    assert max(cnn[4], mlp[4]) < 60
    assert lesson.measures("shift of 2") == pytest.approx([cnn[2] / 100, mlp[2] / 100], abs=0.005)
