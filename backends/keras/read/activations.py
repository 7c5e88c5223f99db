"""Keras's activation functions, by name."""

from typing import Any

import keras

from convtwin.backends.keras.arrays import to_numpy
from convtwin.backends.keras.old_activations import is_hard_sigmoid_keras2
from convtwin.backends.keras.read.registry import Context
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.core import Unsupported, Value

_SAME_NAME = """
    relu relu6 sigmoid tanh silu mish gelu selu softplus softsign log_sigmoid hard_sigmoid
    tanh_shrink hard_sigmoid_keras2
"""
# The graph's function, then the parameters that Keras defaults to.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    **{name: (name,) for name in _SAME_NAME.split()},
    "linear": ("identity",),
    "exponential": ("exp",),
    "hard_silu": ("hard_swish",),
    "leaky_relu": ("leaky_relu", 0.2),
    "elu": ("elu", 1.0),
    "celu": ("celu", 1.0),
    "hard_tanh": ("clip", -1.0, 1.0),
    "hard_shrink": ("hard_shrink", 0.5),
    "soft_shrink": ("soft_shrink", 0.5),
}


def _known_name(function: Any) -> str | None:
    """Those of `tf.nn` have the same names and defaults."""
    if is_hard_sigmoid_keras2(function):
        return "hard_sigmoid_keras2"
    name = getattr(function, "__name__", "")
    if getattr(function, "__module__", "").startswith("tensorflow."):
        return name.removesuffix("_v2").replace("swish", "silu")
    return name if function is getattr(keras.activations, name, "") else None


def has_own_activation(layer: Any) -> bool:
    """Whether it ends in a function or layer that is known only by its code."""
    function = getattr(layer, "activation", None)
    known = {*_FUNCTIONS, "softmax", "log_softmax", "glu"}
    return callable(function) and not hasattr(layer, "cell") and _known_name(function) not in known


def plain_function(function: Any) -> str:
    """The graph's name for an activation without parameters."""
    name, *parameters = _FUNCTIONS.get(_known_name(function) or "", ("", None))
    if parameters:
        label = getattr(function, "__name__", type(function).__name__)
        raise Unsupported(f"is not supported with the activation {label}")
    return str(name)


def activate(b: Context, function: Any, x: Value) -> Value:
    name = "linear" if function is None else _known_name(function)
    if name == "linear":
        return x
    if x.origin is None:
        # Judged only through a saturating function, a long sum's rounding would look like a fault.
        b.observe(x, lambda: to_numpy(b.before_activation()))
    if name in ("softmax", "log_softmax"):
        return b.add(ops.Along(name, x.rank - 1), x)  # type: ignore[arg-type]
    if name == "glu":
        return algebra.gated(b, x, -1)
    kind, *parameters = _FUNCTIONS[name or ""]
    return b.apply(kind, x, parameters=tuple(parameters))
