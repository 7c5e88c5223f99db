"""Every elementwise function of the graph, by name. Parameters follow the operands."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy

from convtwin.backends.reference import activations

_ACTIVATIONS = """
    relu relu6 leaky_relu threshold elu celu selu sigmoid log_sigmoid hard_sigmoid tanh softplus
    softsign silu hard_swish mish gelu gelu_tanh hard_shrink soft_shrink tanh_shrink
"""
_NUMPY = """
    negative abs sign square sqrt exp expm1 log log1p sin cos atan floor ceil round clip
    add subtract multiply divide power maximum minimum floor_divide mod where
    equal not_equal less less_equal greater greater_equal logical_not logical_and logical_or
"""

ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(activations, name) for name in _ACTIVATIONS.split()},
    **{name: getattr(np, name) for name in _NUMPY.split()},
    "identity": np.asarray,
    "stop_gradient": np.asarray,
    "prelu": activations.leaky_relu,
    "hard_sigmoid_keras2": partial(activations.hard_sigmoid, slope=0.2),
    "erf": lambda x: scipy.special.erf(x),  # SciPy loads `special` on first use
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
