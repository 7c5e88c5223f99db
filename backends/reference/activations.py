"""Activation functions. Defaults are PyTorch's."""

import numpy as np
import scipy
from numpy.typing import ArrayLike

from convtwin.backends.reference.arrays import Floats, floats

_SELU_ALPHA = 1.6732632423543772
_SELU_SCALE = 1.0507009873554805


def relu(x: ArrayLike) -> Floats:
    return np.maximum(floats(x), 0)


def relu6(x: ArrayLike) -> Floats:
    return np.clip(floats(x), 0, 6)


def leaky_relu(x: ArrayLike, slope: ArrayLike = 0.01) -> Floats:
    """With an array of slopes that broadcasts against `x`, this is PReLU."""
    x = floats(x)
    return np.where(x < 0, x * floats(slope), x)


def threshold(x: ArrayLike, threshold: float, value: float) -> Floats:
    x = floats(x)
    return np.where(x <= threshold, value, x)


def elu(x: ArrayLike, alpha: float = 1.0) -> Floats:
    return relu(x) + alpha * np.expm1(np.minimum(floats(x), 0))


def celu(x: ArrayLike, alpha: float = 1.0) -> Floats:
    return relu(x) + alpha * np.expm1(np.minimum(floats(x), 0) / alpha)


def selu(x: ArrayLike) -> Floats:
    return _SELU_SCALE * elu(x, _SELU_ALPHA)


def sigmoid(x: ArrayLike) -> Floats:
    return scipy.special.expit(floats(x))


def log_sigmoid(x: ArrayLike) -> Floats:
    return -softplus(-floats(x))


def hard_sigmoid(x: ArrayLike, slope: float = 1 / 6) -> Floats:
    """Keras 2 had a slope of 0.2."""
    return np.clip(slope * floats(x) + 0.5, 0, 1)


def tanh(x: ArrayLike) -> Floats:
    return np.tanh(floats(x))


def softplus(x: ArrayLike) -> Floats:
    return np.logaddexp(floats(x), 0)


def softsign(x: ArrayLike) -> Floats:
    return floats(x) / (1 + np.abs(floats(x)))


def silu(x: ArrayLike) -> Floats:
    return floats(x) * sigmoid(x)


def hard_swish(x: ArrayLike) -> Floats:
    return floats(x) * hard_sigmoid(x)


def mish(x: ArrayLike) -> Floats:
    return floats(x) * tanh(softplus(x))


def gelu(x: ArrayLike) -> Floats:
    return floats(x) * scipy.special.ndtr(floats(x))


def gelu_tanh(x: ArrayLike) -> Floats:
    x = floats(x)
    return x * (1 + tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2


def hard_shrink(x: ArrayLike, threshold: float = 0.5) -> Floats:
    x = floats(x)
    return np.where(np.abs(x) <= threshold, 0, x)


def soft_shrink(x: ArrayLike, threshold: float = 0.5) -> Floats:
    return floats(x) - np.clip(floats(x), -threshold, threshold)


def tanh_shrink(x: ArrayLike) -> Floats:
    return floats(x) - tanh(x)


def softmax(x: ArrayLike, axis: int = -1) -> Floats:
    return scipy.special.softmax(floats(x), axis)


def log_softmax(x: ArrayLike, axis: int = -1) -> Floats:
    return scipy.special.log_softmax(floats(x), axis)
