"""Run either framework on channels-first arrays, and compare it with the reference."""

import numpy as np
import torch
from hypothesis import settings
from hypothesis import strategies as st

quick = settings(max_examples=40, derandomize=True, deadline=None, database=None)
ranks = st.integers(1, 3)


def sizes(rank, low, high):
    return st.tuples(*[st.integers(low, high)] * rank)


def normal(*shape, seed=0):
    """Values that float32 holds exactly, so that both sides see the same input."""
    generator = np.random.default_rng([seed, *shape])
    return generator.standard_normal(shape, dtype="float32").astype("float64")


def in_torch(function, *arrays, **options):
    return function(*map(torch.tensor, arrays), **options).detach().numpy()


def in_keras(function, x, *weights, **options):
    arrays = [array.astype("float32") for array in (np.moveaxis(x, 1, -1), *weights)]
    return np.moveaxis(function(*arrays, **options).numpy(), -1, 1)


def built(layer, shape, *weights):
    """The Keras layer with these weights, for a channels-first input `shape`."""
    layer.build((shape[0], *shape[2:], shape[1]))
    layer.set_weights(list(weights))
    return layer


def assert_agrees(reference, other):
    """Equal within the rounding of the precision that `other` was computed in."""
    assert reference.dtype == "float64"
    assert reference.shape == other.shape
    tolerance = 1e-12 if other.dtype == "float64" else 1e-5
    scale = np.abs(other[np.isfinite(other)]).max(initial=1)
    np.testing.assert_allclose(reference, other, rtol=0, atol=tolerance * scale)
