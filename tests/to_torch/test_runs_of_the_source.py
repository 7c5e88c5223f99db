"""A model of stock layers is run once. Any other is run at two batch sizes."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import convtwin
from convtwin.backends.keras.arrays import to_numpy, to_tensor
from convtwin.backends.keras.read import KerasSource
from support.twin_checks import assert_same_output, functional, last, noise


@pytest.mark.parametrize(
    ("step", "batches"),
    [
        (lambda: layers.Flatten(), [2]),
        (lambda: lambda x: layers.Concatenate(axis=0)([x, x]), [2, 1]),
        (lambda: lambda x: ops.reshape(x, (-1, 2 * 2 * 2)), [2, 1]),
        (lambda: layers.Lambda(lambda x: x * x), [2, 1]),
        (lambda: keras.Sequential([layers.Dense(2, lambda x: x * x)]), [2, 1]),
    ],
)
def test_the_example_is_always_run(step, batches, monkeypatch):
    model, example = functional((2, 4, 4), layers.Conv2D(2, 3), step()), last(noise(3, 2, 4, 4))
    seen, trace = [], KerasSource.trace
    monkeypatch.setattr(KerasSource, "trace", lambda s, x, *a: seen.append(x[0]) or trace(s, x, *a))
    port = convtwin.to_torch(model, example)
    assert list(map(len, seen)) == batches
    np.testing.assert_array_equal(seen[-1][0], example[0])
    assert_same_output(model, port, noise(5, 2, 4, 4, seed=1))


def test_a_large_array_arrives_whole(monkeypatch):
    monkeypatch.setattr("convtwin.backends.keras.arrays._PART_BYTES", 100)
    array = noise(7, 5, 11).transpose(2, 0, 1)
    np.testing.assert_array_equal(to_numpy(to_tensor(array, "float32")), array)


def test_a_view_of_a_variable_outlives_its_updates():
    variable = keras.Variable(np.ones(1000, "float32"))
    view = to_numpy(variable)
    variable.assign_add(np.ones(1000, "float32"))
    assert view.max() == 1
