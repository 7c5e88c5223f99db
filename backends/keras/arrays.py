"""Between Keras's tensors and NumPy arrays, with few copies."""

from typing import Any

import keras
import numpy as np

from convtwin.layouts.tiling import contiguous

_PART_BYTES = 2**24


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
    if array.nbytes < 4 * _PART_BYTES or keras.backend.backend() != "tensorflow":
        return keras.ops.convert_to_tensor(contiguous(array), dtype)
    import tensorflow as tf

    whole = tf.zeros(array.shape, dtype or array.dtype)
    count = min(len(array), array.nbytes // _PART_BYTES)
    for rows in np.array_split(np.arange(len(array), dtype="int32"), count):
        part = keras.ops.convert_to_tensor(contiguous(array[rows[0] : rows[-1] + 1]), dtype)
        whole = tf.raw_ops.InplaceUpdate(x=whole, i=rows, v=part)
    return whole
