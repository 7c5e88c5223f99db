"""Between tensors and NumPy arrays, bfloat16 included."""

import ml_dtypes
import numpy as np
import torch

from convtwin.layouts.tiling import transposed_copy


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """Shares memory with a tensor on the CPU."""
    plain = tensor.detach().cpu().resolve_conj().resolve_neg()
    plain = plain.dequantize() if plain.is_quantized else plain.to_dense()
    if plain.dtype == torch.bfloat16:
        return to_numpy(plain.view(torch.int16)).view(ml_dtypes.bfloat16)
    # Not `Tensor.numpy`, after which the tensor's storage can never be resized.
    return np.from_dlpack(plain)


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A contiguous copy."""
    copy = transposed_copy(np.asarray(array), range(np.ndim(array)))
    if copy.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(copy.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(copy)
