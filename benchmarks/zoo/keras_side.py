"""Randomise, run and inspect a Keras model."""

import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from benchmarks.zoo.judging import norm_gain, random_weight

_TRANSPOSES = {"Permute", "Transpose", "Moveaxis", "Swapaxes"}


def randomise(model: Any, example: Any = None, seed: int = 0) -> Any:
    """Redraw every weight and, given an example, fit BatchNorm statistics to it."""
    random = np.random.default_rng(seed)
    layers = model._flatten_layers()
    depthwise = {
        id(layer.weights[0])
        for layer in layers
        if type(layer).__name__.startswith(("Depthwise", "Separable"))
    }
    for weight in model.weights:
        if "float" in weight.dtype:
            shape = tuple(weight.shape)
            inputs = shape[:-2] if id(weight) in depthwise else shape[:-1]
            fan_in = math.prod(inputs) if "kernel" in weight.name else 0
            is_gain = not any(word in weight.name for word in ("bias", "beta", "mean", "embed"))
            weight.assign(random_weight(shape, fan_in, is_gain, random))
    for layer in layers:
        if isinstance(layer, keras.layers.Normalization):
            layer.finalize_state()
    norms = [layer for layer in layers if isinstance(layer, keras.layers.BatchNormalization)]
    if norms and example is not None:
        _calibrate(model, norms, example)
    return model


def _calibrate(model: Any, norms: list[Any], example: Any) -> None:
    def calibrating(norm: Any) -> Any:
        def call(inputs: Any, **_: Any) -> Any:
            x = np.moveaxis(keras.ops.convert_to_numpy(inputs), norm.axis, -1)
            x = x.reshape(-1, x.shape[-1]).astype("float32")
            norm.moving_mean.assign(x.mean(0))
            # The floor keeps a channel that is nearly constant here from blowing up elsewhere.
            norm.moving_variance.assign(x.var(0) + 0.1 * np.square(x).mean() + 1e-3)
            return keras.layers.BatchNormalization.call(norm, inputs, training=False)

        return call

    for norm in norms:
        if norm.scale:
            norm.gamma.assign(norm.gamma * norm_gain(len(norms)))
        vars(norm)["call"] = calibrating(norm)
    model(example)
    for norm in norms:
        del vars(norm)["call"]


def _operations(model: Any) -> Iterator[Any]:
    for operation in getattr(model, "operations", None) or model.layers:
        yield from _operations(operation) if isinstance(operation, keras.Model) else [operation]


class KerasSide:
    def __init__(self, model: Any) -> None:
        self.model = model

    def run(self, images: np.ndarray) -> np.ndarray:
        return keras.ops.convert_to_numpy(keras.tree.flatten(self.model(images))[0])

    def trainable_count(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.model.trainable_weights)

    def transposes(self) -> int:
        return sum(type(part).__name__ in _TRANSPOSES for part in _operations(self.model))

    def foreign_layers(self) -> set[str]:
        kinds = {type(part) for part in (self.model, *_operations(self.model))}
        return {
            kind.__name__
            for kind in kinds
            if kind is keras.layers.Lambda or not kind.__module__.startswith("keras.")
        }
