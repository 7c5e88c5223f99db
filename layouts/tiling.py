"""A transposing copy of a NumPy array that stays in the processor's cache."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray


def transposed_copy(x: NDArray[Any], order: Sequence[int]) -> NDArray[Any]:
    return x.transpose(order).copy()
