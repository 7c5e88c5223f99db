"""Tell code that loads its weights from code that draws them, by building the model twice."""

import random
import sys
import zlib
from collections.abc import Callable
from typing import Any

from convtwin.capture.frameworks import is_keras


def has_weights_yet(model: Any) -> bool:
    """A subclassed Keras model, or a lazy module, has none until its first call."""
    if is_keras(model):
        return bool(model.built)
    return not any(map(sys.modules["torch"].nn.parameter.is_lazy, model.parameters()))


def is_untrained(model: Any, build: Callable[[], Any]) -> bool:
    """Whether any weight of `model`, which `build` has just made, may be a random draw."""
    if not has_weights_yet(model):
        return True
    draws = _draws()
    again = build()
    # Code that sets a seed repeats its random weights, and the draws after them.
    seeded = any(x == y for x, y in zip(draws, _draws(), strict=False))
    return seeded or _checksums(model) != _checksums(again)


def _draws() -> list[float]:
    torch = sys.modules.get("torch")
    return [random.random(), *([torch.rand((), dtype=torch.float64).item()] if torch else [])]


def _checksums(model: Any) -> list[int]:
    if is_keras(model):
        return [zlib.crc32(array.tobytes()) for array in model.get_weights()]
    from convtwin.backends.torch.arrays import to_numpy

    return [zlib.crc32(to_numpy(parameter).tobytes()) for parameter in model.parameters()]
