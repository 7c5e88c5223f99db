"""Each pitfall's damage, against values worked out with NumPy and SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, special

from convtwin.lessons import catalogue
from convtwin.lessons.blocks import Measure
from convtwin.lessons.photos import sample

CAUSES = {
    "layouts": [["wrong-axis"], [], ["wrong-axis"], []],
    "kernel-axes": [["kernel-axes"], []],
    "flatten-order": [["flatten-order"], []],
    "same-padding": [["padding"], []],
    "batch-norm": [["norm-epsilon"], [], ["norm-momentum"]],
    "pooling-edges": [["pool-pad-value"], [], ["pool-divisor"], []],
    "transposed-conv": [["padding"], []],
    "resize-shuffle": [["resize"], [], ["shuffle-order"], []],
    "input-pixels": [["channel-order"], ["input-scale"], []],
    "training-mode": [["training-mode"], [], ["weights-differ"] * 2],
    "activations": [["activation"], [], ["extra-softmax"], []],
    "wiring": [
        ["missing-bias", "concat-order"],
        ["weights-differ", "structure"],
        [],
        ["gate-order"],
        [],
    ],
    "lockstep": [["norm-epsilon", "norm-momentum"], [], ["trainable", "dropout"]],
}
BLUR = np.outer([1, 2, 1], [1, 2, 1]) / 16


def picture(name, size, kind="grey"):
    photo, _ = sample(catalogue.find(name).photo)
    return getattr(photo, kind)(size).numpy().squeeze().astype(float)


def assert_outputs(lesson, number, original, wrong):
    assert_allclose(lesson.panels("PyTorch")[number], original, atol=1e-5)
    assert_allclose(lesson.panels("Wrong port")[number], wrong, atol=1e-5)


@pytest.mark.parametrize("name", CAUSES)
def test_the_wrong_code_is_wrong_for_the_stated_cause_and_the_right_code_is_right(taught, name):
    assert taught[name].causes == CAUSES[name]
    errors = [measure for measure in taught[name].of(Measure) if "Accuracy" not in measure.label]
    assert min(error.value for error in errors if error.tone == "wrong") > 0.05
    assert max(error.value for error in errors if error.tone == "right") < 1e-5


def test_a_reshape_keeps_the_order_in_memory_and_an_axis_must_move(taught):
    lesson, x = taught["layouts"], picture("layouts", 192, "colour")
    assert_array_equal(lesson.panels("Reshaped to NCHW"), lesson.panels("NHWC"))
    assert_array_equal(lesson.panels("Transposed to NCHW")[0][0, :4], [11, 12, 13, 14])
    scrambled = x.transpose(1, 2, 0).reshape(3, 96, 2, 96, 2).mean((2, 4))
    assert_allclose(lesson.panels("Wrong port")[0], scrambled, atol=1e-6)
    x = picture("layouts", 96, "colour") * 5
    assert_allclose(lesson.panels("PyTorch")[0], special.softmax(x, 0), atol=1e-6)
    assert_allclose(lesson.panels("Wrong port")[1], special.softmax(x, 1), atol=1e-6)


def test_a_transposed_kernel_finds_the_other_edges(taught):
    lesson, x = taught["kernel-axes"], picture("kernel-axes", 96, "colour").sum(0)
    kernel = np.array([[1, 0, -1]] * 3)
    assert_array_equal(lesson.panels("After .T")[0], kernel.T)
    assert_allclose(lesson.panels("PyTorch")[1], signal.correlate(x, kernel, "valid"), atol=1e-5)
    assert_allclose(
        lesson.panels("Wrong port")[0], signal.correlate(x, kernel.T, "valid"), atol=1e-5
    )


def test_the_flatten_order_costs_the_accuracy(taught):
    lesson = taught["flatten-order"]
    assert lesson.panels("PyTorch's flatten")[0].tolist() == [[11, 12, 13, 14, 21, 22, 23, 24]]
    assert lesson.panels("Keras's flatten")[0].tolist() == [[11, 21, 12, 22, 13, 23, 14, 24]]
    original, wrong, right = lesson.measures("Accuracy")
    assert wrong < 0.3 and right == original > 0.95


def test_same_padding_is_one_pixel_off_on_even_sizes_only(taught):
    lesson = taught["same-padding"]
    blurred = signal.correlate(picture("same-padding", 64), BLUR, "same")
    assert_outputs(lesson, 0, blurred[::2, ::2], blurred[1::2, 1::2])
    for size, padding, error in lesson.rows("Keras pads"):
        assert padding == (size % 2, 1)
        assert float(error) < 1e-6 if size % 2 else float(error) > 0.05


def test_epsilon_and_momentum_follow_their_formulas(taught):
    lesson, x = taught["batch-norm"], picture("batch-norm", 96)
    assert_outputs(lesson, 0, *((x / 10 - 0.05) / np.sqrt(0.0005 + e) for e in (1e-5, 1e-3)))
    batch_means = x.mean() + np.tile([-0.3, 0.3], 20)
    slow, fast = (signal.lfilter([new], [1, new - 1], batch_means)[-1] for new in (0.1, 0.9))
    assert lesson.rows("Step")[-1][2:] == pytest.approx([slow, fast, slow], abs=1e-5)


def test_pools_differ_only_at_the_edges(taught):
    lesson, x = taught["pooling-edges"], picture("pooling-edges", 32)
    original, wrong = lesson.panels("PyTorch")[0], lesson.panels("Wrong port")[0]
    assert original.max() < 0 and not wrong[0].any() and not wrong[:, 0].any()
    assert_array_equal(original[1:, 1:], wrong[1:, 1:])
    sums, counts = (signal.correlate(y, np.ones((3, 3)), "same") for y in (x, np.ones_like(x)))
    assert_outputs(lesson, 1, sums / 9, sums / counts)


def test_transposed_convolutions_crop_opposite_ends(taught):
    spread = np.zeros((35, 35))
    spread[::2, ::2] = picture("transposed-conv", 18)
    full = signal.convolve(spread, 4 * BLUR)
    assert_outputs(taught["transposed-conv"], 0, full[1:, 1:], full[:-1, :-1])


def test_nearest_takes_other_pixels_and_the_shuffle_other_channels(taught):
    lesson, x = taught["resize-shuffle"], picture("resize-shuffle", 96, "colour")
    assert_outputs(lesson, 0, x[:, ::4, ::4], x[:, 2::4, 2::4])
    x = picture("resize-shuffle", 36, "colour")
    packed = x.reshape(3, 18, 2, 18, 2).transpose(0, 2, 4, 1, 3)
    misread = packed.reshape(2, 2, 3, 18, 18).transpose(2, 3, 0, 4, 1).reshape(x.shape)
    assert_outputs(lesson, 1, x, misread)


def test_bgr_swaps_red_for_blue_and_rescaling_divides(taught):
    red, green, blue = picture("input-pixels", 96, "colour")
    redness = red - green / 4 - 0.75 * blue
    assert_outputs(taught["input-pixels"], 0, redness, blue - green / 4 - 0.75 * red)
    assert_outputs(taught["input-pixels"], 1, redness, redness / 255)


def test_forced_dropout_drops_its_share_and_scales_the_rest(taught):
    x = picture("training-mode", 36, "colour")
    (wrong,) = taught["training-mode"].panels("Wrong port")
    assert np.mean(wrong[x > 0] == 0) == pytest.approx(0.3, abs=0.03)
    assert_allclose(wrong[wrong > 0], x[wrong > 0] / 0.7, atol=1e-6)


def test_slopes_differ_and_a_softmax_keeps_the_winner(taught):
    lesson, x = taught["activations"], picture("activations", 96) * 2 - 1
    assert_outputs(lesson, 0, np.maximum(x, 0.01 * x), np.maximum(x, 0.3 * x))
    logits = lesson.panels("PyTorch")[1]
    assert_allclose(lesson.panels("Wrong port")[1], special.softmax(logits), atol=1e-6)


def test_twins_start_together_and_only_the_matched_ones_stay_so(taught):
    apart, together = taught["lockstep"].panels("Loss at each step")
    assert_array_equal(apart["PyTorch"], together["PyTorch"])
    assert_allclose(together["Keras"], together["PyTorch"], atol=1e-5)
    assert apart["Keras"][0] == pytest.approx(apart["PyTorch"][0], abs=1e-2)
    assert apart["Keras"][-1] < apart["PyTorch"][-1] - 0.3 < apart["PyTorch"][0] - 0.6
