"""The mistakes that people make when they port by hand, each done to one layer of a live port."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
import torch
from keras import layers
from torch import nn

type Change = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Fault:
    cause: str
    layer: str
    owner: Any
    attribute: str
    change: Any  # the attribute's new value or, for a weight, a function of its old one

    def plant(self, undo: ExitStack) -> None:
        old = getattr(self.owner, self.attribute)
        if isinstance(old, keras.Variable):
            undo.callback(old.assign, old.numpy())
            old.assign(self.change(old.numpy()))
        elif isinstance(old, torch.Tensor):
            undo.callback(setattr, old, "data", old.data)
            old.data = torch.from_numpy(self.change(old.detach().numpy()).copy())
        else:
            undo.callback(setattr, self.owner, self.attribute, old)
            setattr(self.owner, self.attribute, self.change)


def _retrained(array: np.ndarray) -> np.ndarray:
    return array * np.random.default_rng(0).uniform(0.9, 1.1, array.shape).astype(array.dtype)


def _in_keras(model: Any) -> Iterator[Fault]:
    first = next(layer for layer in model.layers if isinstance(layer, layers.Conv2D))
    for layer in model.layers:
        for cause, attribute, change in _keras_changes(layer, layer is first):
            yield Fault(cause, layer.name, layer, attribute, change)
        if isinstance(layer, layers.ZeroPadding2D) and min(map(min, layer.padding)):
            (user,) = (node.operation for node in layer._outbound_nodes[:1])
            shifted = tuple((before - 1, after + 1) for before, after in layer.padding)
            yield Fault("padding", user.name, layer, "padding", shifted)
    if isinstance(last := model.layers[-1], layers.Dense):
        yield Fault("extra-softmax", last.name, last, "activation", keras.activations.softmax)


def _keras_changes(layer: Any, is_first: bool) -> Iterator[tuple[str, str, Any]]:
    if isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D | layers.Dense):
        yield "weights-differ", "kernel", _retrained
        yield "kernel-axes", "kernel", lambda kernel: kernel.T.reshape(kernel.shape)
        if layer.bias is not None:
            yield "missing-bias", "bias", np.zeros_like
    if isinstance(layer, layers.Conv2D | layers.DepthwiseConv2D):
        yield "stride", "strides", (3 - min(layer.strides[0], 2),) * 2
        if max(layer.kernel_size) > 1:
            yield "kernel-flipped", "kernel", lambda kernel: kernel[::-1, ::-1]
    if is_first:
        yield "channel-order", "kernel", lambda kernel: kernel[:, :, ::-1]
    if isinstance(layer, layers.BatchNormalization | layers.LayerNormalization):
        yield "norm-epsilon", "epsilon", 1e-3 if layer.epsilon < 1e-4 else 1e-5
    if isinstance(layer, layers.ReLU):
        yield "activation", "negative_slope", 0.1
    if isinstance(layer, layers.Activation):
        yield "activation", "activation", keras.activations.relu
    if isinstance(layer, layers.Concatenate):
        yield "wrong-axis", "axis", 1


def _in_torch(module: nn.Module) -> Iterator[Fault]:
    first = next(layer for layer in module.modules() if isinstance(layer, nn.Conv2d))
    for name, layer in module.named_modules():
        for cause, attribute, change in _torch_changes(layer, layer is first):
            yield Fault(cause, name, layer, attribute, change)
        if isinstance(layer, nn.ReLU | nn.ReLU6 | nn.SiLU | nn.GELU | nn.Hardswish):
            owner, _, attribute = name.rpartition(".")
            other = nn.GELU("tanh") if isinstance(layer, nn.GELU) else nn.LeakyReLU()
            yield Fault("activation", name, module.get_submodule(owner), attribute, other.eval())


def _torch_changes(layer: nn.Module, is_first: bool) -> Iterator[tuple[str, str, Any]]:
    if isinstance(layer, nn.Conv2d | nn.Linear):
        yield "weights-differ", "weight", _retrained
        yield "kernel-axes", "weight", lambda weight: weight.T.reshape(weight.shape)
        if layer.bias is not None:
            yield "missing-bias", "bias", np.zeros_like
    if isinstance(layer, nn.Conv2d):
        yield "stride", "stride", (3 - min(layer.stride[0], 2),) * 2
        if max(layer.kernel_size) > 1:
            yield "kernel-flipped", "weight", lambda weight: weight[..., ::-1, ::-1]
        if layer.padding != (0, 0):
            yield "padding", "padding_mode", "replicate"
    if is_first:
        yield "channel-order", "weight", lambda weight: weight[:, ::-1]
    if isinstance(layer, nn.BatchNorm2d | nn.LayerNorm):
        yield "norm-epsilon", "eps", 1e-3 if layer.eps < 1e-4 else 1e-5
    if isinstance(layer, nn.AvgPool2d) and layer.padding:
        yield "pool-divisor", "count_include_pad", not layer.count_include_pad


def possible_faults(port: Any) -> dict[str, list[Fault]]:
    """By cause."""
    found: dict[str, list[Fault]] = {}
    for fault in _in_keras(port) if isinstance(port, keras.Model) else _in_torch(port):
        found.setdefault(fault.cause, []).append(fault)
    return found
