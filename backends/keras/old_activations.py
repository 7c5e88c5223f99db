"""Activations whose name means something else in Keras 3."""

from typing import Any

from keras import layers

_LINE = {"scale": 0.2, "offset": 0.5}
_CLIP = {"max_value": 1.0, "negative_slope": 0.0, "threshold": 0.0}


def hard_sigmoid_keras2(dtype: Any = None) -> Any:
    """Keras 3's has the slope 1/6. Stock layers, unlike a function, reopen without convtwin."""
    steps = [layers.Rescaling(**_LINE, dtype=dtype), layers.ReLU(**_CLIP, dtype=dtype)]
    return layers.Pipeline(steps)


def is_hard_sigmoid_keras2(activation: Any) -> bool:
    steps = activation.layers if type(activation) is layers.Pipeline else []
    return [type(step) for step in steps] == [layers.Rescaling, layers.ReLU] and all(
        repr(getattr(step, option)) == repr(value)  # a scale may be an array
        for step, options in zip(steps, (_LINE, _CLIP), strict=True)
        for option, value in options.items()
    )
