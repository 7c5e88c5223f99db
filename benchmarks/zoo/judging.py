"""Judge one port by its source's own output, using none of convtwin's checks."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

import convtwin

TOLERANCE = 1e-4
# How many times the effect of rounding the source's input a port's error may be.
NOISE_FACTOR = 20
# How many times the error the difference between two images' outputs must be.
SIGNAL_FACTOR = 50


@dataclass
class Result:
    status: str  # converted, refused, wrong, blind or crashed
    detail: str = ""
    size: str = ""
    parameters: int = 0
    error: float = 0.0
    seconds: float = 0.0
    transposes: int = 0


class Side(Protocol):
    """A model of either framework. Images and feature maps go in and out channels-last."""

    def run(self, images: np.ndarray) -> np.ndarray: ...

    def trainable_count(self) -> int: ...

    def transposes(self) -> int: ...

    def foreign_layers(self) -> set[str]: ...


def images(count: int, shape: tuple[int, ...], seed: int) -> np.ndarray:
    """Channels-last noise over each image's own colour and contrast, which survive pooling."""
    random = np.random.default_rng(seed)
    each = (count, *[1] * (len(shape) - 1), shape[-1])
    noise = random.standard_normal((count, *shape)) * random.uniform(0.5, 1.2, each)
    return (noise + random.normal(0, 0.5, each)).astype("float32")


def random_weight(shape: tuple[int, ...], fan_in: int, is_gain: bool, random: Any) -> np.ndarray:
    """Values that keep a signal's size, and that leave no layer the identity or zero."""
    uniform = random.random(shape, "float32") - np.float32(0.5)
    if fan_in:
        return np.asarray(uniform * np.float32((18 / fan_in) ** 0.5))
    return np.asarray(0.8 + 0.6 * uniform if is_gain else 0.1 + 0.6 * uniform)


def norm_gain(count: int) -> float:
    """Random networks with many norms are chaotic, unless each stays near its linear range."""
    return 0.5 if count > 60 else 1.0


def judge(source: Side, convert: Callable[[], Side], fresh: np.ndarray, parameters: int) -> Result:
    result = Result("converted", size="x".join(map(str, fresh.shape[1:-1])), parameters=parameters)
    start = time.process_time()
    try:
        port = convert()
    except convtwin.ConvtwinError as error:
        result.status, result.detail = "refused", str(error)
        return result
    result.seconds = time.process_time() - start
    expected, actual = source.run(fresh), port.run(fresh)
    result.error = _distance(actual, expected)
    result.transposes = port.transposes()
    lost = source.trainable_count() - port.trainable_count()
    signal = _distance(expected[0], expected[1])
    if not np.isfinite(expected).all():
        result.status, result.detail = "blind", "The source's output is not finite."
    elif not (result.error <= TOLERANCE or result.error <= _noise(source, fresh, expected)):
        result.status, result.detail = "wrong", "The outputs differ."
    elif lost > 0:
        result.status, result.detail = "wrong", f"{lost} trainable values were lost."
    elif foreign := port.foreign_layers():
        result.status, result.detail = "wrong", f"Not stock layers: {sorted(foreign)}."
    elif signal <= SIGNAL_FACTOR * result.error:
        result.status, result.detail = "blind", f"Two images differ by only {signal:.0e}."
    return result


def _noise(source: Side, fresh: np.ndarray, expected: np.ndarray) -> float:
    return NOISE_FACTOR * _distance(source.run(np.nextafter(fresh, np.inf)), expected)


def _distance(actual: np.ndarray, expected: np.ndarray) -> float:
    if actual.shape != expected.shape:
        return float("inf")
    return float(np.abs(actual - expected).max() / np.abs(expected).max())
