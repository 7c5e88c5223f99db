"""What the verbs need from a framework."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from convtwin.layouts.graph.core import Value
from convtwin.layouts.graph.trace import Keep, Trace

# Sees each value that a port computes, and may return the array to go on with in its place.
type Tap = Callable[[Value, np.ndarray], np.ndarray | None]


class Source(Protocol):
    """A model to read, with its example as a flat list of arrays."""

    framework: str
    example: list[np.ndarray]
    open_axes: list[tuple[int, ...]]  # beside the batch, what the model itself leaves free
    may_see_sizes: bool  # whether any of its code could act on a size, the batch's included

    def trace(
        self, inputs: Sequence[np.ndarray], keep_tensors: Keep = False, follow_buffers: bool = False
    ) -> Trace:
        """Run once, changing nothing. Raises `ExampleError` if the model rejects the inputs.

        PyTorch's arithmetic on buffers alone becomes a constant, unless `follow_buffers`.
        """

    def size_thresholds(self, inputs: Sequence[np.ndarray]) -> set[float]:
        """By how much to scale the image so that a comparison of sizes in its code turns."""


class Written(Protocol):
    """A port: its source text, and the model that the text builds."""

    model: Any
    notes: tuple[str, ...]  # what it leaves out of its source's training

    @property
    def source(self) -> str: ...

    def run(self, inputs: Sequence[np.ndarray], tap: Tap | None = None) -> list[np.ndarray]: ...

    def save_weights(self, folder: Path) -> None: ...
