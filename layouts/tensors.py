"""The few moves that layouts need, on NumPy arrays and on either framework's tensors.

A framework is touched only if the user has imported it. Every result is contiguous, owns its
memory, and keeps the dtype, device and gradients of the input.
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from convtwin.layouts.errors import LayoutError
from convtwin.layouts.tiling import transposed_copy

# The frameworks' types cannot be named without importing them.
Tensor = Any
type Shape = tuple[int | None, ...]


def shape_of(x: Tensor) -> Shape:
    """The shape as a plain tuple. Open sizes of a symbolic tensor are None."""
    if not (isinstance(x, np.ndarray) or _is_torch(x) or _is_tensorflow(x) or _is_keras(x)):
        raise LayoutError(
            "Expected a NumPy array, or a torch, TensorFlow or Keras tensor, "
            f"not {type(x).__name__}."
        )
    return tuple(x.shape)


def transpose(x: Tensor, order: Sequence[int]) -> Tensor:
    if isinstance(x, np.ndarray):
        # A subclass, such as a masked array, knows best how to copy itself.
        plain = type(x) is np.ndarray
        return transposed_copy(x, order) if plain else x.transpose(order).copy()
    if _is_torch(x):
        return x.permute(tuple(order)).clone(memory_format=sys.modules["torch"].contiguous_format)
    return _operations(x).transpose(x, list(order))


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    """The one move that may return a view."""
    if isinstance(x, np.ndarray) or _is_torch(x):
        return x.reshape(tuple(shape))
    return _operations(x).reshape(x, tuple(shape))


def take(x: Tensor, indices: Sequence[int], axis: int) -> Tensor:
    if isinstance(x, np.ndarray):
        return x.take(indices, axis)
    if _is_torch(x):
        return x.index_select(axis, sys.modules["torch"].tensor(indices, device=x.device))
    gather = _operations(x).gather if _is_tensorflow(x) else _operations(x).take
    return gather(x, np.array(indices), axis=axis)


def filled_like(x: Tensor, value: int) -> Tensor:
    operations = np if isinstance(x, np.ndarray) else _operations(x)
    return operations.zeros_like(x) + value


def _operations(x: Tensor) -> Any:
    if _is_torch(x):
        return sys.modules["torch"]
    return sys.modules["tensorflow"] if _is_tensorflow(x) else sys.modules["keras"].ops


def _is_torch(x: Tensor) -> bool:
    return _is_instance(x, "torch", "Tensor")


def _is_tensorflow(x: Tensor) -> bool:
    return _is_instance(x, "tensorflow", "Tensor", "Variable")


def _is_keras(x: Tensor) -> bool:
    return _is_instance(x, "keras", "KerasTensor", "Variable")


def _is_instance(x: Tensor, framework: str, *types: str) -> bool:
    module = sys.modules.get(framework)
    return module is not None and isinstance(x, tuple(getattr(module, name) for name in types))
