"""Find where a module's code compares an image size with a number, as in `if height > 512`."""

import operator
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode


class Thresholds(TorchFunctionMode):
    """Inside it, the spatial sizes of tensors note what they are compared with."""

    def __init__(self) -> None:
        super().__init__()
        self.ratios: set[float] = set()  # each bound, over the size that met it

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Size):
            return torch.Size([*result[:2], *(_Size(n, self.ratios) for n in result[2:])])
        if func is torch.Tensor.size:
            axis = args[1] if args[1:] else kwargs["dim"]
            return _Size(result, self.ratios) if axis % args[0].ndim > 1 else result
        return result


def _computing(operation: Callable[[Any, Any], Any]) -> Any:
    def compute(self: "_Size", other: Any) -> Any:
        result = operation(int(self), int(other) if isinstance(other, _Size) else other)
        return _Size(result, self.ratios) if type(result) is int else result

    return compute


def _comparing(operation: Callable[[Any, Any], Any]) -> Any:
    def compare(self: "_Size", bound: Any) -> Any:
        if type(bound) in (int, float) and bound > 1 and int(self) > 0:
            self.ratios.add(bound / int(self))
        return operation(int(self), int(bound) if isinstance(bound, _Size) else bound)

    return compare


class _Size(int):
    ratios: set[float]

    def __new__(cls, number: int, ratios: set[float] | None = None) -> "_Size":
        size = super().__new__(cls, number)
        size.ratios = set() if ratios is None else ratios
        return size

    __add__ = __radd__ = _computing(operator.add)
    __mul__ = __rmul__ = _computing(operator.mul)
    __sub__, __floordiv__ = _computing(operator.sub), _computing(operator.floordiv)
    __lt__, __le__ = _comparing(operator.lt), _comparing(operator.le)
    __gt__, __ge__ = _comparing(operator.gt), _comparing(operator.ge)
