"""Clocks, models and tables for the benchmark's parts."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np
import torch
import torchvision

from benchmarks.zoo import keras_side, torch_side


def images(batch: int, size: int = 224) -> np.ndarray:
    """Channels last."""
    return np.random.default_rng(batch).standard_normal((batch, size, size, 3), np.float32)


def torch_model(name: str, size: int = 224) -> Any:
    example = torch_side.channels_first(images(2, size))
    return torch_side.randomise(torchvision.models.get_model(name), example)


def keras_model(name: str) -> Any:
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    return keras_side.randomise(model, images(2))


def best_times(runs: Sequence[Callable[[], Any]], repeats: int) -> list[float]:
    """The runs take turns, so that a slow moment of the machine hits all alike."""
    best = [math.inf] * len(runs)
    for _ in range(repeats):
        for position, run in enumerate(runs):
            start = time.perf_counter()
            with torch.no_grad():
                run()
            best[position] = min(best[position], time.perf_counter() - start)
    return best


def check(actual: Any, expected: Any) -> None:
    expected = np.asarray(expected)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-3 * np.abs(expected).max())


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    def line(cells: Iterable[Any]) -> None:
        texts = (
            f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in cells
        )
        print("|", " | ".join(texts), "|", flush=True)

    print(f"\n### {title}\n")
    line(header)
    print("|---" * len(header) + "|")
    for row in rows:
        line(row)
