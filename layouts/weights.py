"""How each kind of weight is laid out in PyTorch and in Keras, and the moves between them.

Every rule takes NumPy arrays or either framework's tensors and variables, and returns a
contiguous copy of the same kind. No kernel is flipped: both frameworks correlate.
A feature map's `shape` is always given as in PyTorch, without the batch: (C, *space).
"""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from convtwin.layouts import tensors
from convtwin.layouts.arrays import convert
from convtwin.layouts.errors import LayoutError
from convtwin.layouts.tensors import Tensor

_SPACE_BY_RANK = {3: "L", 4: "HW", 5: "DHW"}
_KERAS_NORM_NAMES = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}


def kernel_order_to_torch(rank: int) -> tuple[int, ...]:
    """The transposition that `conv_to_torch` and `transposed_to_torch` apply."""
    return (rank - 1, rank - 2, *range(rank - 2))


def conv_to_keras(weight: Tensor) -> Tensor:
    """(O, I/groups, *k) to (*k, I/groups, O).

    >>> conv_to_keras(np.zeros((64, 3, 7, 5))).shape
    (7, 5, 3, 64)
    """
    return _move_kernel(weight, "OI{}", "{}IO")


def conv_to_torch(kernel: Tensor) -> Tensor:
    """(*k, I/groups, O) to (O, I/groups, *k)."""
    return _move_kernel(kernel, "{}IO", "OI{}")


def depthwise_to_keras(weight: Tensor, channels: int) -> Tensor:
    """(C * multiplier, 1, *k) to (*k, C, multiplier), where C is the input's `channels`."""
    kernel = conv_to_keras(weight)
    *space, inputs, outputs = kernel.shape
    if inputs != 1 or channels < 1 or outputs % channels:
        raise _misfit(weight, f"a depthwise weight ({channels} * multiplier, 1, *kernel)")
    return tensors.reshape(kernel, (*space, channels, outputs // channels))


def depthwise_to_torch(kernel: Tensor) -> Tensor:
    """(*k, C, multiplier) to (C * multiplier, 1, *k)."""
    weight = _move_kernel(kernel, "{}IO", "IO{}")
    channels, multiplier, *space = weight.shape
    return tensors.reshape(weight, (channels * multiplier, 1, *space))


def transposed_to_keras(weight: Tensor) -> Tensor:
    """(I, O, *k) to (*k, O, I). Keras has no groups here: split the weight's first axis."""
    return _move_kernel(weight, "IO{}", "{}OI")


def transposed_to_torch(kernel: Tensor) -> Tensor:
    """(*k, O, I) to (I, O, *k)."""
    return _move_kernel(kernel, "{}OI", "IO{}")


def dense_to_keras(weight: Tensor) -> Tensor:
    """(O, I) to (I, O). This also serves the matrices of recurrent layers."""
    return convert(weight, "OI", "IO")


def dense_to_torch(kernel: Tensor) -> Tensor:
    """(I, O) to (O, I)."""
    return convert(kernel, "IO", "OI")


def flatten_order(shape: Sequence[int]) -> NDArray[np.int64]:
    """The index with which `torch_features[..., order]` are Keras's flattened features.

    >>> flatten_order((2, 1, 3))
    array([0, 3, 1, 4, 2, 5])
    """
    channels, cells = _channels_and_cells(shape)
    return np.arange(channels * cells).reshape(channels, cells).T.ravel()


def dense_after_flatten_to_keras(weight: Tensor, shape: Sequence[int]) -> Tensor:
    """(O, C*H*W) to (H*W*C, O), for a layer that reads a flattened map of `shape` (C, H, W)."""
    channels, cells = _channels_and_cells(shape)
    if tensors.shape_of(weight)[1:] != (channels * cells,):
        raise _misfit(weight, f"a weight (O, {channels * cells}) for a map of {tuple(shape)}")
    kernel = conv_to_keras(tensors.reshape(weight, (-1, channels, cells)))
    return tensors.reshape(kernel, (cells * channels, -1))


def dense_after_flatten_to_torch(kernel: Tensor, shape: Sequence[int]) -> Tensor:
    """(H*W*C, O) to (O, C*H*W), for a layer that reads a flattened map of `shape` (C, H, W)."""
    channels, cells = _channels_and_cells(shape)
    if tensors.shape_of(kernel)[:-1] != (cells * channels,):
        raise _misfit(kernel, f"a kernel ({cells * channels}, O) for a map of {tuple(shape)}")
    weight = conv_to_torch(tensors.reshape(kernel, (cells, channels, -1)))
    return tensors.reshape(weight, (-1, channels * cells))


def norm_to_keras(
    state: Mapping[str, Tensor], *, fill: bool = False, feature_map: bool = True
) -> dict[str, Tensor]:
    """A norm's `state_dict`, under Keras's names and in the order of its `set_weights`.

    Weights of several axes, as in LayerNorm((C, H, W)), move their channels last, unless they do
    not cover a `feature_map`. `fill` supplies ones for a missing scale and zeros for a shift.

    >>> list(norm_to_keras({"running_mean": np.zeros(3), "running_var": np.ones(3)}, fill=True))
    ['gamma', 'beta', 'moving_mean', 'moving_variance']
    """
    weights = {name: value for name, value in state.items() if name != "num_batches_tracked"}
    return {
        name: _rotate_axes(value, 1 if feature_map else 0)
        for name, value in _rename_norm(weights, _KERAS_NORM_NAMES, fill).items()
    }


def norm_to_torch(
    weights: Mapping[str, Tensor], *, fill: bool = False, feature_map: bool = True
) -> dict[str, Tensor]:
    """The inverse of `norm_to_keras`, on `{w.name: w for w in layer.weights}`."""
    # RMSNormalization calls its gamma "scale".
    weights = {"gamma" if name == "scale" else name: value for name, value in weights.items()}
    names = {keras: torch for torch, keras in _KERAS_NORM_NAMES.items()}
    return {
        name: _rotate_axes(value, -1 if feature_map else 0)
        for name, value in _rename_norm(weights, names, fill).items()
    }


def swap_momentum(momentum: float) -> float:
    """BatchNorm's momentum in the other framework: torch's is the new batch's share.

    >>> swap_momentum(0.1), swap_momentum(0.99)
    (0.9, 0.01)
    """
    return round(1 - momentum, 15)


def prelu_to_keras(slope: Tensor, spatial_rank: int) -> Tensor:
    """(C,) to (1, ..., 1, C), for a Keras PReLU that shares its spatial axes."""
    if len(tensors.shape_of(slope)) != 1:
        raise _misfit(slope, "slopes (C,) or (1,)")
    return tensors.reshape(tensors.transpose(slope, [0]), (1,) * spatial_rank + (-1,))


def prelu_to_torch(alpha: Tensor) -> Tensor:
    """(1, ..., 1, C) to (C,). torch has no slope per cell."""
    if any(size != 1 for size in tensors.shape_of(alpha)[:-1]):
        raise _misfit(alpha, "slopes (1, ..., 1, C), shared over all spatial axes")
    return tensors.transpose(tensors.reshape(alpha, (-1,)), [0])


def swap_gru_gates(array: Tensor, axis: int) -> Tensor:
    """torch's gates (r, z, n) to Keras's (z, r, n) along `axis`, or back.

    >>> swap_gru_gates(np.arange(6), 0)
    array([2, 3, 0, 1, 4, 5])
    """
    rank = len(tensors.shape_of(array))
    if not -rank <= axis < rank or array.shape[axis] % 3:
        raise _misfit(array, f"three gates of equal size along axis {axis}")
    order = np.arange(array.shape[axis]).reshape(3, -1)[[1, 0, 2]]
    return tensors.take(array, order.ravel().tolist(), axis % rank)


def pixel_shuffle_order(channels: int, factor: int) -> NDArray[np.int64]:
    """The index P with which `depth_to_space(x[..., P])` is torch's pixel shuffle.

    `channels` is the deep side's count. After `space_to_depth`, take `argsort(P)`.

    >>> pixel_shuffle_order(8, 2)
    array([0, 4, 1, 5, 2, 6, 3, 7])
    """
    if factor < 1 or channels % factor**2:
        raise LayoutError(f"{channels} channels do not fill blocks of {factor} x {factor}.")
    return flatten_order((channels // factor**2, factor, factor))


def _move_kernel(kernel: Tensor, source: str, target: str) -> Tensor:
    space = _SPACE_BY_RANK.get(len(tensors.shape_of(kernel)))
    if space is None:
        raise _misfit(kernel, "a kernel " + " or ".join(map(source.format, ("L", "HW", "DHW"))))
    return convert(kernel, source.format(space), target.format(space))


def _channels_and_cells(shape: Sequence[int]) -> tuple[int, int]:
    if not shape or not all(size and size > 0 for size in shape):
        raise LayoutError(f"Expected a feature map's shape (C, *space), got {tuple(shape)}.")
    return shape[0], prod(shape[1:])


def _rename_norm(
    weights: Mapping[str, Tensor], names: Mapping[str, str], fill: bool
) -> dict[str, Tensor]:
    if unknown := sorted(set(weights) - set(names)):
        raise LayoutError(f"Expected a norm's weights among {list(names)}, got {unknown}.")
    if fill and weights:
        scale, shift, *_ = names
        like = next(iter(weights.values()))
        neutral = {scale: tensors.filled_like(like, 1), shift: tensors.filled_like(like, 0)}
        weights = {**neutral, **weights}
    return {new: weights[old] for old, new in names.items() if old in weights}


def _rotate_axes(weight: Tensor, start: int) -> Tensor:
    axes = list(range(len(tensors.shape_of(weight))))
    return tensors.transpose(weight, axes[start:] + axes[:start])


def _misfit(weight: Tensor, expected: str) -> LayoutError:
    return LayoutError(f"Expected {expected}, got shape {tensors.shape_of(weight)}.")
