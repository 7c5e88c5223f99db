"""Judge a Keras port against its PyTorch module, using nothing of convtwin's own verifier."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
import torch
from torch import nn

import convtwin
from benchmarks.zoo.torch_side import randomise
from support.torch_models import Net, noise

TOLERANCE = 2e-5


@dataclass
class Case:
    """A module, or a function of tensors, with each input's shape less the batch.

    Inputs and outputs of rank 4 and 5 are expected channels-last, and those of rank 3 as they are.
    `moved` and `kept` name the exceptions: "in", "out" or both.
    """

    model: object
    shapes: tuple
    moved: str = ""
    kept: str = ""
    transposes: int | None = 0  # None where any number will do
    layers: tuple[str, ...] = ()  # kinds that the port must have
    other_sizes: tuple = ()  # for a dynamic port, more shapes to run at

    def module(self):
        model = self.model
        module = model if isinstance(model, nn.Module) else Net(lambda _, *xs: model(*xs))
        return randomise(module, *self.inputs(4))

    def inputs(self, batch, shapes=None):
        shapes = shapes or self.shapes
        listed = shapes if isinstance(shapes, list) else [shapes]
        return tuple(noise(batch, *shape, seed=batch + i) for i, shape in enumerate(listed))

    def in_keras(self, tensor, side):
        is_map = side in self.moved if tensor.ndim == 3 else side not in self.kept
        return (tensor.movedim(1, -1) if tensor.ndim > 2 and is_map else tensor).numpy(force=True)


def assert_close(actual, expected, tolerance=TOLERANCE):
    actual, expected = (np.asarray(x).astype(np.float64) for x in (actual, expected))
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def kinds(model):
    return [type(operation).__name__ for operation in model.operations]


def count_transposes(model):
    return sum(kind in ("Transpose", "Permute") for kind in kinds(model))


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "port.keras"))
        return keras.saving.load_model(Path(folder, "port.keras"), safe_mode=True)


def assert_ports(case):
    """Port at batch 1; judge at batch 3, saved and reloaded, in graph mode, and by gradients."""
    module = case.module()
    port = convtwin.to_keras(module, case.inputs(1), dynamic=bool(case.other_sizes))
    assert all(type(step).__module__.startswith("keras.src.") for step in port.operations)
    assert "Lambda" not in kinds(port)
    assert set(case.layers) <= set(kinds(port))
    assert case.transposes in (None, count_transposes(port))

    port = reloaded(port)
    for shapes in (*case.other_sizes, case.shapes):
        inputs = case.inputs(3, shapes)
        given = [case.in_keras(x, "in") for x in inputs]
        given = given if given[1:] else given[0]
        expected = keras.tree.flatten(module(*(x.clone() for x in inputs)))
        actual = keras.tree.flatten(port.predict_on_batch(given))
        for ours, theirs in zip(actual, expected, strict=True):
            assert_close(ours, case.in_keras(theirs, "out"))
    _assert_trains_alike(case, module, port, given, expected)
    return port


def _assert_trains_alike(case, module, port, given, expected):
    """Whatever their arrangement, the weights have the same size, and so has their gradient."""
    learned = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
    # Keras holds the sum of an LSTM's or a simple RNN's two biases.
    summed = [
        f"{path}.{name}".strip(".")
        for path, part in module.named_modules()
        if isinstance(part, nn.LSTM | nn.RNN | nn.LSTMCell | nn.RNNCell)
        for name, _ in part.named_parameters()
        if name.startswith("bias_hh")
    ]
    weights = [weight for name, weight in learned.items() if name not in summed]
    assert sum(np.prod(w.shape) for w in port.trainable_weights) == sum(w.numel() for w in weights)
    if not weights:
        return
    directions = [noise(*y.shape, seed=7) for y in expected]
    loss = sum((y * d).sum() for y, d in zip(expected, directions, strict=True))
    theirs = torch.cat([gradient.ravel() for gradient in torch.autograd.grad(loss, weights)])
    with tf.GradientTape() as tape:
        outputs = zip(keras.tree.flatten(port(given)), directions, strict=True)
        loss = sum(tf.reduce_sum(y * case.in_keras(d, "out")) for y, d in outputs)
    gradients = tape.gradient(loss, port.trainable_weights)
    assert all(gradient is not None for gradient in gradients)
    ours = np.concatenate([np.ravel(tf.convert_to_tensor(gradient)) for gradient in gradients])
    assert_close(np.sort(ours), np.sort(theirs.numpy()), 5 * TOLERANCE)
