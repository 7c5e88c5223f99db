import numpy as np
import pytest
import torch
from scipy import signal
from sklearn.datasets import load_sample_image

from convtwin.backends import reference
from convtwin.models.keras_twins import edge_filter
from convtwin.models.torch_twins import EdgeFilter

KERNELS = {
    "vertical": [[1, 0, -1], [1, 0, -1], [1, 0, -1]],
    "horizontal": [[1, 1, 1], [0, 0, 0], [-1, -1, -1]],
    "both": [[2, 1, 0], [1, 0, -1], [0, -1, -2]],
}


@pytest.fixture(scope="module")
def image():
    """Whole grey levels, so that every sum is exact in float32 in whatever order it is taken."""
    return load_sample_image("china.jpg")[100:250, 100:250].mean(axis=2).round().astype(np.float32)


def with_a_loop(image, direction):
    edges = np.zeros((148, 148))
    for row in range(148):
        for column in range(148):
            edges[row, column] = (
                image[row : row + 3, column : column + 3] * KERNELS[direction]
            ).sum()
    return edges


def with_scipy(image, direction):
    kernel = np.array(KERNELS[direction], dtype=image.dtype)
    return signal.correlate(image, kernel, mode="valid", method="direct")


def with_the_reference(image, direction):
    return reference.correlate(image[None, None], [[KERNELS[direction]]])[0, 0]


def with_torch(image, direction):
    return EdgeFilter(direction)(torch.from_numpy(image)[None, None]).numpy()[0, 0]


def with_keras(image, direction):
    return edge_filter(direction)(image[None, :, :, None]).numpy()[0, :, :, 0]


@pytest.mark.parametrize("direction", KERNELS)
@pytest.mark.parametrize("find_edges", [with_scipy, with_the_reference, with_torch, with_keras])
def test_the_map_is_exactly_that_of_a_plain_loop(image, find_edges, direction):
    expected = with_a_loop(image, direction)
    assert expected.any()
    np.testing.assert_array_equal(find_edges(image, direction), expected)


def test_the_filters_are_fixed():
    assert [p.requires_grad for p in EdgeFilter().parameters()] == [False]
    assert [w.trainable for w in edge_filter().weights] == [False]
