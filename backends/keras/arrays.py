"""Between Keras's tensors and NumPy arrays, with few copies."""

from typing import Any

import keras
import numpy as np

from convtwin.layouts.tiling import contiguous

_PART_BYTES = 2**25  # from this size on, freed memory goes back to the system


def to_numpy(tensor: Any) -> np.ndarray:
    """A read-only view of a TensorFlow tensor on the CPU; otherwise a copy.

    A view of a variable keeps its numbers when the variable is assigned to.
    """
    tensor = tensor.value if isinstance(tensor, keras.Variable) else tensor
    tensor = tensor.value() if hasattr(tensor, "read_value") else tensor
    if type(tensor).__name__ == "EagerTensor" and tensor.ndim:
        return np.asarray(tensor)
    return keras.ops.convert_to_numpy(tensor)


def to_tensor(array: np.ndarray, dtype: Any = None) -> Any:
    """TensorFlow copies an array twice on the way in, so a large one goes in parts."""
    count = min(len(array), array.nbytes // _PART_BYTES) if array.ndim else 0
    if count < 3:
        return keras.ops.convert_to_tensor(contiguous(array), dtype)
    parts = [to_tensor(part, dtype) for part in np.array_split(array, count)]
    del array  # often a rearranged copy that nothing else holds
    return keras.ops.concatenate(parts)
