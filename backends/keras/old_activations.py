"""Activations whose name means something else in Keras 3."""

from typing import Any

import keras


def hard_sigmoid_keras2(x: Any) -> Any:
    """Keras 3's `hard_sigmoid` has the slope 1/6."""
    return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)


keras.saving.register_keras_serializable("convtwin")(hard_sigmoid_keras2)
