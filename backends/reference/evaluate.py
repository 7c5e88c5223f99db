"""Compute any operation of the graph in float64, as a referee between the two frameworks."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import ml_dtypes
import numpy as np
import scipy
from numpy.typing import NDArray

from convtwin.backends.reference import activations, norms, pooling, recurrent, resizing
from convtwin.backends.reference.convolution import conv_transpose, correlate
from convtwin.backends.reference.elementwise import ELEMENTWISE
from convtwin.backends.reference.linear import dense
from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import ops

type Array = NDArray[Any]

_ALONG: dict[str, Callable[..., Array]] = {
    "softmax": activations.softmax,
    "log_softmax": activations.log_softmax,
    "cumsum": np.cumsum,
}


def evaluate(op: ops.Op, inputs: Sequence[Array], shape: tuple[int, ...]) -> list[Array]:
    """The outputs of `op` at inference. `shape` is that of its first output.

    Floats of any width are computed in float64. Integers and booleans stay so.

    >>> evaluate(ops.Elementwise("leaky_relu", (0.5,)), [np.float32([-2, 2])], (2,))
    [array([-1.,  2.])]
    """
    x, *rest = inputs if isinstance(op, ops.Linear) else map(_widened, inputs)
    # NaN and infinity are results like any other, and the frameworks do not warn of them.
    with np.errstate(all="ignore"):
        if isinstance(op, ops.Linear):
            return [dense(x, *rest)]
        if isinstance(op, ops.Recurrent):
            return _recurrent(op, x, iter(rest))
        if not isinstance(op, ops.Spatial):
            return [_widened(_general(op, x, rest, shape))]
        axis = -1 if op.channels_last else 1
        y = np.moveaxis(_spatial(op, np.moveaxis(x, axis, 1), rest), 1, axis)
        return [y.astype(x.dtype, copy=False) if _only_selects(op) else y]


def _widened(x: Any) -> Array:
    array = np.asarray(x)
    return array if array.dtype.kind in "biu" else array.astype(np.float64, copy=False)


def _only_selects(op: ops.Spatial) -> bool:
    """Whether every output cell is an input cell, so that integers stay integers."""
    match op:
        case ops.Pool(kind="max") | ops.AdaptivePool(kind="max") | ops.PixelShuffle():
            return True
    return isinstance(op, ops.Resize) and op.method.startswith("nearest")


def _spatial(op: ops.Spatial, x: Array, weights: list[Array]) -> Array:
    match op:
        case ops.Conv():
            return correlate(
                x,
                *weights,
                stride=op.stride,
                padding=op.padding,
                dilation=op.dilation,
                groups=op.groups,
                engine="matmul",
            )
        case ops.ConvTranspose():
            return conv_transpose(
                x,
                *weights,
                stride=op.stride,
                padding=op.crop,
                dilation=op.dilation,
                groups=op.groups,
                engine="matmul",
            )
        case ops.Pool():
            average = partial(pooling.average_pool, count_padding=op.count_padding)
            pool = pooling.max_pool if op.kind == "max" else average
            return pool(
                x,
                op.kernel,
                stride=op.stride,
                padding=op.padding,
                dilation=op.dilation,
                ceil=op.ceil,
            )
        case ops.AdaptivePool(kind="max"):
            return pooling.adaptive_max_pool(x, op.size)
        case ops.AdaptivePool():
            return pooling.adaptive_average_pool(x, op.size)
        case ops.Resize():
            return resizing.resize(
                x,
                op.size,
                op.method,
                scale=op.scale,
                align_corners=op.align_corners,
                antialias=op.antialias,
            )
        case ops.PixelShuffle():
            shuffle = resizing.pixel_unshuffle if op.inverse else resizing.pixel_shuffle
            return shuffle(x, op.factor, blocks_first=op.blocks_first)
        case ops.GroupNorm():
            affine = _optional(weights, op.scale, op.shift)
            return norms.group_norm(x, *affine, groups=op.groups, epsilon=op.epsilon)
    raise _unknown(op)


def _general(op: ops.Op, x: Array, rest: list[Array], shape: tuple[int, ...]) -> Any:
    match op:
        case ops.BatchNorm():
            stored = op.tracked and (op.frozen or not op.forced)
            weights = _optional(rest, op.scale, op.shift, stored, stored)
            return norms.batch_norm(x, *weights, axis=op.axis, epsilon=op.epsilon)
        case ops.LayerNorm():
            norm = norms.rms_norm if op.rms else norms.layer_norm
            return norm(x, *_optional(rest, op.scale, op.shift), axes=op.axes, epsilon=op.epsilon)
        case ops.Elementwise():
            return _elementwise(op, [x, *rest])
        case ops.Cast():
            return _cast(x, op.dtype)
        case ops.Dropout():
            if op.forced and op.rate:
                raise ConvtwinError("Dropout that is forced on is random: it has no one result.")
            return x
        case ops.Along():
            return _ALONG[op.function](x, op.axis)
        case ops.Reduce():
            reduce = (
                scipy.special.logsumexp if op.function == "logsumexp" else getattr(np, op.function)
            )
            axis = op.axes[0] if op.function.startswith("arg") else op.axes
            return reduce(x, axis=axis, keepdims=op.keepdims)
        case ops.Einsum():
            return np.einsum(f"{','.join(op.terms)}->{op.result}", x, *rest, optimize=True)
        case ops.Pad(mode="constant"):
            return np.pad(x, op.widths, constant_values=op.value)
        case ops.Pad():
            return np.pad(x, op.widths, op.mode)
        case ops.Slice():
            return x[tuple(slice(*bounds) for bounds in op.bounds)]
        case ops.Take():
            return x.take(rest[0], op.axis)
        case ops.Roll():
            return np.roll(x, op.shifts, op.axes)
        case ops.Concat():
            return np.concatenate([x, *rest], op.axis)
        case ops.Transpose():
            return x.transpose(op.order)
        case ops.Reshape():
            return x.reshape(shape)
        case ops.Expand():
            return np.broadcast_to(x, shape).copy()
    raise _unknown(op)


def _elementwise(op: ops.Elementwise, operands: list[Array]) -> Any:
    function = ELEMENTWISE[op.function]
    y = function(*operands, *op.parameters)
    if y.dtype in (np.float16, np.float32):
        # NumPy takes the root or logarithm of a narrow integer in a narrow float.
        return function(*map(np.float64, operands), *op.parameters)
    return y.astype(operands[0].dtype, copy=False) if op.function in ("relu", "relu6") else y


def _cast(x: Array, dtype: str) -> Array:
    """A cast to a narrower float rounds, as it does in the model."""
    return x.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)


def _recurrent(op: ops.Recurrent, x: Array, inputs: Iterator[Array]) -> list[Array]:
    weights = [list(islice(inputs, op.weights)) for _ in range(op.directions)]
    sequences = []
    last_states: list[Array] = []
    for direction, own in enumerate(weights):
        zeros = np.zeros((len(x), own[1].shape[1]))
        states = list(islice(inputs, op.states)) if op.initial else [zeros] * op.states
        sequence, last = recurrent.unroll(_cell(op), x, states, *own, reverse=direction == 1)
        sequences.append(sequence)
        last_states.extend(last)
    return [np.concatenate(sequences, axis=-1), *last_states]


def _cell(op: ops.Recurrent) -> Callable[..., recurrent.States]:
    activation, gate = ELEMENTWISE[op.activation], ELEMENTWISE[op.gate_activation]
    if op.cell == "simple":
        return partial(recurrent.simple_cell, activation=activation)
    if op.cell == "lstm":
        return partial(recurrent.lstm_cell, activation=activation, gate_activation=gate)
    return partial(
        recurrent.gru_cell, activation=activation, gate_activation=gate, reset_after=op.reset_after
    )


def _optional(weights: Sequence[Array], *present: bool) -> list[Array | None]:
    remaining = iter(weights)
    return [next(remaining) if is_present else None for is_present in present]


def _unknown(op: ops.Op) -> ConvtwinError:
    return ConvtwinError(f"The reference cannot compute {op}.")
