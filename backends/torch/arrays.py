"""Between tensors and NumPy arrays, bfloat16 included."""

import ml_dtypes
import numpy as np
import torch

from convtwin.layouts.tiling import transposed_copy


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares memory with a tensor on the CPU."""
    if tensor.dtype == torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(ml_dtypes.bfloat16)
    return tensor.numpy(force=True)


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy."""
    copy = transposed_copy(np.asarray(array), range(np.ndim(array)))
    if copy.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy)
