"""Keep a run's tensors without copying them, unless one is about to be overwritten."""

from collections import defaultdict

import numpy as np
import torch

from convtwin.backends.torch.arrays import to_numpy
from convtwin.layouts.graph.core import Value
from convtwin.layouts.graph.trace import Recorder


class Keeper:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._keys: dict[int, list[int]] = defaultdict(list)  # by the address of their storage

    def keep(self, tensor: torch.Tensor, value: Value) -> None:
        def view() -> np.ndarray:
            assert value.origin
            self._keys[address(tensor)].append(value.origin.key)
            return to_numpy(tensor)

        self._recorder.observe(value, view)

    def before_write(self, tensor: torch.Tensor) -> None:
        kept = self._recorder.tensors
        for key in kept.keys() & self._keys.pop(address(tensor), ()):
            kept[key] = kept[key].copy("K")


def address(tensor: torch.Tensor) -> int:
    """Of the storage that the tensor shares with its views, or 0 if it has none."""
    is_dense = tensor.layout == torch.strided and tensor.numel() > 0
    return tensor.untyped_storage().data_ptr() if is_dense else 0
