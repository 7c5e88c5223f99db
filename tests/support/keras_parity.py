"""Judge a PyTorch port against its Keras model, using nothing of convtwin's own verifier."""

from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf
import torch

import convtwin
from benchmarks.zoo.keras_side import randomise

TOLERANCE = 2e-5


@dataclass
class Case:
    """A layer, a model or a function of tensors, with each input's shape less the batch.

    Inputs and outputs of rank 4 and 5 are expected channels-first, and those of rank 3 as they are.
    `moved` and `kept` name the exceptions: "in", "out" or both.
    """

    function: object
    shapes: tuple | list
    moved: str = ""
    kept: str = ""
    permutes: int | None = 0  # None where any number will do
    modules: tuple[str, ...] = ()  # kinds that the port must have
    other_sizes: tuple = ()  # more shapes to run at; the sizes that differ are left open

    def model(self):
        columns = zip(*map(_listed, (self.shapes, *self.other_sizes)), strict=True)
        stated = [[_common(sizes) for sizes in zip(*column, strict=True)] for column in columns]
        inputs = [keras.Input(shape) for shape in stated]
        model = keras.Model(_single(inputs), self.function(*inputs))
        return randomise(model, _single(self.inputs(4)))

    def inputs(self, batch, shapes=None):
        listed = _listed(shapes or self.shapes)
        return [noise(batch, *shape, seed=batch + i) for i, shape in enumerate(listed)]

    def in_torch(self, array, side):
        tensor = torch.tensor(np.asarray(array))
        is_map = side in self.moved if tensor.ndim == 3 else side not in self.kept
        return tensor.movedim(-1, 1) if tensor.ndim > 2 and is_map else tensor


def _listed(shapes):
    return shapes if isinstance(shapes, list) else [shapes]


def _single(items):
    return items if items[1:] else items[0]


def _common(sizes):
    return sizes[0] if len(set(sizes)) == 1 else None


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype("float32")


def first(images):
    return torch.tensor(images).movedim(-1, 1)


def sequential(shape, *layers, **options):
    model = keras.Sequential([keras.Input(shape), *layers], **options)
    return randomise(model, noise(4, *(size or 8 for size in shape)))


def assert_close(actual, expected, tolerance=TOLERANCE):
    actual, expected = (
        x.detach().double().numpy() if torch.is_tensor(x) else np.asarray(x).astype(np.float64)
        for x in (actual, expected)
    )
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    assert np.abs(actual - expected).max() <= tolerance * np.abs(expected).max()


def kinds(port):
    return [type(module).__name__ for module in port.modules()]


def assert_ports(case):
    """Port at batch 1; judge at batch 3, also through `torch.fx`, and by gradients."""
    model = case.model()
    port = convtwin.to_torch(model, _single(case.inputs(1)))
    traced = torch.fx.symbolic_trace(port)
    assert set(case.modules) <= set(kinds(port))
    assert case.permutes in (None, sum(node.target == "permute" for node in traced.graph.nodes))

    for shapes in (*case.other_sizes, case.shapes):
        inputs = case.inputs(3, shapes)
        with tf.GradientTape(persistent=True) as tape:
            expected = keras.tree.flatten(model(_single(inputs), training=False))
        for module in (traced, port):
            actual = keras.tree.flatten(module(*(case.in_torch(x, "in") for x in inputs)))
            for ours, theirs in zip(actual, expected, strict=True):
                assert_close(ours, case.in_torch(theirs, "out"))
                assert ours.is_floating_point() == theirs.dtype.is_floating
    _assert_trains_alike(case, model, port, tape, actual, expected)
    return port


def _assert_trains_alike(case, model, port, tape, actual, expected):
    """Whatever their arrangement, the weights have the same size, and so has their gradient."""
    # Keras has one bias where an LSTM or a simple RNN has two.
    doubled = {
        weight
        for module in port.modules()
        if isinstance(module, torch.nn.LSTM | torch.nn.RNN)
        for name, weight in module.named_parameters()
        if name.startswith("bias_hh")
    }
    weights = [w for w in port.parameters() if w.requires_grad and w not in doubled]
    assert sum(w.numel() for w in weights) == sum(np.prod(w.shape) for w in model.trainable_weights)
    if not weights:
        return
    directions = [noise(*y.shape, seed=7) for y in expected]
    ours = torch.autograd.grad(actual, weights, [case.in_torch(d, "out") for d in directions])
    theirs = tape.gradient(expected, model.trainable_weights, list(map(tf.constant, directions)))
    assert_close(
        np.sort(np.concatenate([gradient.ravel() for gradient in ours])),
        np.sort(np.concatenate([np.ravel(tf.convert_to_tensor(gradient)) for gradient in theirs])),
        5 * TOLERANCE,
    )
