"""Find where a module's code compares an image size with a number, as in `if height > 512`."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

_SCALES = 2 ** np.linspace(-8, 8, 513)  # of the image, with 1 in the middle


class Thresholds(TorchFunctionMode):
    """Inside it, the sizes of tensors note at which scales a comparison would turn."""

    def __init__(self) -> None:
        super().__init__()
        self.ratios: set[float] = set()

    def __torch_function__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        def watched(axis: int, size: int) -> int:
            return _Int.of(size, size * _SCALES, self.ratios) if axis else size

        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Size):
            return torch.Size([watched(*found) for found in enumerate(result)])
        if func is torch.Tensor.size:
            return watched((args[1] if args[1:] else kwargs["dim"]) % args[0].ndim, result)
        if func is torch.Tensor.numel:
            return watched(1, result)
        return result


def _following(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def in_order(own: Any, other: Any) -> Any:
        return operation(other, own) if reflected else operation(own, other)

    def apply(self: _Scaled, other: Any) -> Any:
        result = in_order(_plain(self), _plain(other))
        if type(result) not in (bool, int, float) or not isinstance(other, int | float):
            return result
        with np.errstate(all="ignore"):
            scaled = in_order(self.scaled, getattr(other, "scaled", other))
        if type(result) is not bool:
            return self.becoming(result, scaled)
        turned = _SCALES[scaled != result]
        self.ratios.update([*turned[turned < 1][-1:], *turned[turned > 1][:1]])
        return result

    return apply


def _unary(name: str, on_arrays: Callable[..., Any]) -> Any:
    def apply(self: _Scaled, *digits: int) -> Any:
        return self.becoming(getattr(_plain(self), name)(*digits), on_arrays(self.scaled, *digits))

    return apply


def _plain(number: Any) -> Any:
    return number.real if isinstance(number, _Int | _Float) else number


class _Scaled:
    """A number that knows what it would be at each scale."""

    scaled: np.ndarray
    ratios: set[float]

    @classmethod
    def of(cls: Any, number: float, scaled: np.ndarray, ratios: set[float]) -> Any:
        made = cls(number)
        made.scaled, made.ratios = scaled, ratios
        return made

    def becoming(self, number: float, scaled: np.ndarray) -> Any:
        return (_Int if type(number) is int else _Float).of(number, scaled, self.ratios)


for _name in ("add", "sub", "mul", "truediv", "floordiv", "pow"):
    setattr(_Scaled, f"__{_name}__", _following(getattr(operator, _name)))
    setattr(_Scaled, f"__r{_name}__", _following(getattr(operator, _name), reflected=True))
for _name in ("ceil", "floor", "round", "trunc", "abs", "neg"):
    setattr(_Scaled, f"__{_name}__", _unary(f"__{_name}__", getattr(np, _name, np.negative)))
for _name in ("lt", "le", "gt", "ge"):
    setattr(_Scaled, f"__{_name}__", _following(getattr(operator, _name)))


class _Int(_Scaled, int):
    pass


class _Float(_Scaled, float):
    pass
