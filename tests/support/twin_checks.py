"""Judge twins by running them, without convtwin."""

import keras
import numpy as np
import torch

from benchmarks.zoo import keras_side, torch_side


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def last(x):
    return np.moveaxis(x, 1, -1)


def randomised(model, example=None, seed=0):
    """`example` is channels-first."""
    if isinstance(model, keras.Layer):
        return keras_side.randomise(model, None if example is None else last(example), seed)
    return torch_side.randomise(model, torch.from_numpy(example), seed=seed)


def output(model, x):
    """Channels-first, in and out."""
    if isinstance(model, keras.Layer):
        y = keras.ops.convert_to_numpy(model(last(x)))
        return np.moveaxis(y, -1, 1) if y.ndim > 3 else y
    with torch.no_grad():
        return model.eval()(torch.from_numpy(x)).numpy()


def assert_same_output(a, b, x):
    expected = output(a, x)
    assert np.ptp(expected, axis=0).max() > 1e-3 * np.abs(expected).max()
    np.testing.assert_allclose(output(b, x), expected, rtol=0, atol=1e-4 * np.abs(expected).max())


def weights_of(model):
    if isinstance(model, keras.Layer):
        return model.get_weights()
    return [tensor.numpy().copy() for tensor in model.state_dict().values()]


def same_bits(first, second):
    return all(a.tobytes() == b.tobytes() for a, b in zip(first, second, strict=True))


def functional(shape, *steps):
    """A Keras model of layers and functions in a row. `shape` is channels-first."""
    x = inputs = keras.Input((*shape[1:], shape[0]))
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


def causes(report):
    return [str(finding.cause) for finding in report.findings]
