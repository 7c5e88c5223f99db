"""Tell which framework a model or tensor belongs to, without importing one that is not in use."""

import gc
import sys
import threading
from typing import Any

import numpy as np

from convtwin.backends.protocols import Source
from convtwin.layouts.errors import ConvtwinError, ExampleError
from convtwin.layouts.graph import trees


class _OneAtATime:
    """Reading sets a module's flags for a moment, and building a port swaps the random state.

    It also holds off the cycle collector: with both frameworks loaded, one pass takes as long as
    porting a small model.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._was_collecting: list[bool] = []

    def __enter__(self) -> None:
        self._lock.acquire()
        self._was_collecting.append(gc.isenabled())
        gc.disable()

    def __exit__(self, *_: object) -> None:
        if self._was_collecting.pop():
            gc.enable()
        self._lock.release()


ONE_AT_A_TIME = _OneAtATime()


def is_keras(model: Any) -> bool:
    return "keras" in sys.modules and isinstance(model, sys.modules["keras"].Layer)


def is_torch(model: Any) -> bool:
    # On Keras's torch backend a layer is a module too.
    found = "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)
    return found and not is_keras(model)


def source_of(model: Any, example: Any) -> Source:
    arrays = trees.map_leaves(_as_array, example)
    if is_keras(model):
        from convtwin.backends.keras.read import KerasSource

        source: Source = KerasSource(model, arrays)
    elif is_torch(model):
        from convtwin.backends.torch.read import TorchSource

        source = TorchSource(model, arrays)
    else:
        raise ConvtwinError(_not_a_model(model))
    if not source.example:
        raise ExampleError(
            f"The example holds no array or tensor: {example!r:.80}. "
            "For a shape, pass an array of that shape, such as np.zeros((1, 3, 224, 224))."
        )
    for array in source.example:
        if not array.size:
            raise ExampleError(f"The example is empty: its shape is {array.shape}.")
        if not np.isfinite(array).all():
            raise ExampleError("The example holds NaN or infinity, which no check can compare.")
    return source


def _as_array(leaf: Any) -> Any:
    if "torch" in sys.modules and sys.modules["torch"].is_tensor(leaf):
        from convtwin.backends.torch.arrays import to_numpy

        return to_numpy(leaf)
    return np.asarray(leaf) if hasattr(leaf, "__array__") and np.ndim(leaf) else leaf


def _not_a_model(model: Any) -> str:
    kind = type(model)
    hints = {
        isinstance(model, type): "It is a class: make an instance.",
        isinstance(model, dict): "A state_dict has no architecture: load it into its module.",
        kind.__module__.startswith("tf_keras"): "It is Keras 2: save it, and open it in Keras 3.",
    }
    expected = f"Expected a torch.nn.Module or a Keras 3 model, got {kind.__name__}."
    return f"{expected} {hints.get(True, '')}".strip()
