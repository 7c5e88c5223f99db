"""Resizing an identity image shows the matrix that a framework applies."""

from itertools import product

import keras
import numpy as np
import pytest
import torch
from torch.nn import functional

from convtwin.layouts import LayoutError
from convtwin.layouts.resampling import indices, matrix

SIZES = [*product([1, 2, 3, 5, 8, 14, 33], [1, 2, 3, 4, 7, 8, 16, 46]), (26, 22), (50, 7)]
SCALES = [0.4, 0.7, 1.0, 1.05, 1.5, 2.0, 2.05, 3.3]
TORCH_MODES = [
    ("nearest", "nearest", {}),
    ("nearest-exact", "nearest_exact", {}),
    ("lanczos", "lanczos3", {"antialias": True}),
    *(
        (mode, mode.removeprefix("bi"), {"align_corners": corners, "antialias": antialias})
        for mode, corners, antialias in product(["bilinear", "bicubic"], *[[False, True]] * 2)
    ),
]
KERAS_METHODS = {
    "nearest": "nearest_exact",
    "bilinear": "linear",
    "bicubic": "keras_cubic",
    "lanczos3": "lanczos3",
    "lanczos5": "lanczos5",
    "area": "area",
}


def assert_equal_in_float32(actual, expected):
    # The frameworks round each position, so the error grows with the size.
    tolerance = 4 * np.finfo("float32").eps * max(len(expected), 2)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize(("mode", "method", "options"), TORCH_MODES)
def test_torch_by_size(mode, method, options):
    for size, output in SIZES:
        y = functional.interpolate(
            torch.eye(size)[:, None, None], (1, output), mode=mode, **options
        )
        assert_equal_in_float32(matrix(size, output, method, **options), y[:, 0, 0].numpy())


@pytest.mark.parametrize(("mode", "method", "options"), TORCH_MODES)
def test_torch_by_scale(mode, method, options):
    for size, scale in product([3, 5, 7, 14], SCALES):
        x = torch.eye(size)[:, None, None]
        y = functional.interpolate(x, scale_factor=(2, scale), mode=mode, **options)[:, 0, 0]
        assert_equal_in_float32(matrix(size, y.shape[1], method, scale=scale, **options), y.numpy())


@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("interpolation", "method"), KERAS_METHODS.items())
def test_keras(interpolation, method, antialias):
    for size, output in SIZES:
        x = np.eye(size, dtype="float32")[:, None, :, None]
        y = keras.ops.image.resize(x, (1, output), interpolation, antialias).numpy()[:, 0, :, 0]
        assert_equal_in_float32(matrix(size, output, method, antialias=antialias), y)


@pytest.mark.parametrize("method", ["nearest", "nearest_exact"])
def test_nearest_picks_torchs_cell_at_every_size(method):
    for size, output in product(range(1, 65), repeat=2):
        x = torch.arange(float(size))[None, None, None]
        y = functional.interpolate(x, (1, output), mode=method.replace("_", "-"))
        assert indices(size, output, method).tolist() == y.ravel().tolist()


@pytest.mark.parametrize(("size", "output"), [(2, 41), (2, 47), (4, 82), (14, 46), (224, 299)])
def test_a_centre_on_a_border_goes_where_keras_puts_it(size, output):
    x = np.arange(size, dtype="float32")[None, :, None]
    y = keras.ops.image.resize(x, (1, output), "nearest").numpy()
    assert indices(size, output, "nearest_exact").tolist() == y.ravel().tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: matrix(2, 4, "bilinear"), "Unknown resize method 'bilinear'"),
        (lambda: matrix(2, 0, "linear"), "2 cells to 0"),
        (lambda: matrix(2, 4, "linear", scale=0), "must be positive"),
        (lambda: matrix(2, 4, "nearest", align_corners=True), "align_corners"),
        (lambda: indices(2, 4, "linear"), "use `matrix`"),
    ],
)
def test_errors(call, message):
    with pytest.raises(LayoutError, match=message):
        call()
