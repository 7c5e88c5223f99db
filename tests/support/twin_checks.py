"""Judge twins by running them, without convtwin."""

import keras
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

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


class UNet(nn.Module):
    def __init__(self):
        super().__init__()

        def double(inputs, outputs):
            steps = []
            for channels in (inputs, outputs):
                steps += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False)]
                steps += [nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
            return nn.Sequential(*steps)

        self.head = nn.Conv2d(4, 2, 1)
        self.ups = nn.ModuleList(nn.ConvTranspose2d(2 * n, n, 2, 2) for n in (8, 4))
        self.decoders = nn.ModuleList(double(2 * n, n) for n in (8, 4))
        self.encoders = nn.ModuleList([double(3, 4), double(4, 8)])
        self.bottom = double(8, 16)

    def forward(self, x):
        skips = []
        for encoder in self.encoders:
            skips.append(encoder(x))
            x = F.max_pool2d(skips[-1], 2)
        x = self.bottom(x)
        for up, decoder in zip(self.ups, self.decoders, strict=True):
            x = decoder(torch.cat([skips.pop(), up(x)], 1))
        return self.head(x)
