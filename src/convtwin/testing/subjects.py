"""Make a layer or a plain function readable as a model."""

import random
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from convtwin.capture.frameworks import is_keras, is_torch
from convtwin.layouts.graph import trees


def as_model(subject: Any, example: Any) -> Any:
    """A function is PyTorch's if the example is a torch tensor, and otherwise Keras's."""
    if is_keras(subject) and not subject.built:
        state = random.getstate()
        subject(example)
        random.setstate(state)
    if is_keras(subject) or is_torch(subject) or isinstance(subject, type) or not callable(subject):
        return subject
    tensors = [leaf for leaf in trees.leaves(example) if hasattr(leaf, "dtype")]
    floats = [tensor for tensor in tensors if "float" in str(tensor.dtype)]
    if "torch" in sys.modules and any(map(sys.modules["torch"].is_tensor, tensors)):
        return _torch_module(subject, floats)
    return _keras_layer(subject, floats, spread=isinstance(example, tuple))


def name_of(subject: Any) -> str:
    return getattr(subject, "__name__", type(subject).__name__)


def _torch_module(function: Callable[..., Any], floats: list[Any]) -> Any:
    import torch

    class Function(torch.nn.Module):
        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    module = Function()
    # A module runs in the dtype and on the device of its state.
    for number, tensor in enumerate(floats):
        module.register_buffer(f"like_{number}", torch.as_tensor(tensor).new_empty(0))
    return module


def _keras_layer(function: Callable[..., Any], floats: list[Any], spread: bool) -> Any:
    import keras

    class Function(keras.Layer):
        def call(self, inputs: Any) -> Any:
            if isinstance(inputs, dict):
                return function(**inputs)
            return function(*inputs) if spread else function(inputs)

    # NumPy's default is float64, which nobody means for a Keras function.
    stated = [x.dtype for x in floats if not (isinstance(x, np.ndarray) and x.dtype == np.float64)]
    layer = Function(dtype=keras.backend.standardize_dtype(stated[0]) if stated else None)
    layer.built = True
    return layer
