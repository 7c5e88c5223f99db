"""What a custom layer does in training alone."""

from typing import Any

import keras
import numpy as np

from convtwin.backends.keras.read.registry import Context
from convtwin.backends.keras.read.symbols import Held
from convtwin.layouts.graph import algebra

_SAMPLES = 8192


class Unset:
    """The `training` flag of a layer that follows its caller. It notes whether it is looked at."""

    was_asked = False

    def __bool__(self) -> bool:
        self.was_asked = True
        return False


def is_fixed(flag: Any) -> bool:
    return flag is not None and not isinstance(flag, Unset)


def with_its_dropout(b: Context, layer: Any, args: Any, outputs: list[Any]) -> list[Any]:
    """The outputs of a layer that asks whether it is training, as a hand-written DropPath does."""
    given = [x.value for x in args if isinstance(x, Held)]
    does_nothing = len(given) == 1 and given == [getattr(x, "value", x) for x in outputs]
    if does_nothing and (found := _as_dropout(layer, given[0].rank)):
        rate, shared = found
        return [algebra.dropout(b, given[0], rate, shared=shared)]
    name = type(layer).__name__
    b.notes.append(f"What {name}'s own code does only in training is left out.")
    return outputs


def _as_dropout(layer: Any, rank: int) -> tuple[float, tuple[int, ...]] | None:
    """The rate and the axes that share a draw, if it zeroes cells and scales up the rest."""
    x = np.random.default_rng(0).uniform(1, 2, (_SAMPLES, *[2] * (rank - 1))).astype("float32")
    try:
        y = layer(keras.ops.convert_to_tensor(x), training=True)
        factors = keras.ops.convert_to_numpy(y).astype("float64") / x
    except Exception:  # it is the user's code, on an input that it was not made for
        return None
    kept = factors != 0
    if factors.shape != x.shape or not kept.any():
        return None
    scale = factors[kept].mean()
    rate = round(float(1 - 1 / scale), 5)
    if not np.allclose(factors[kept], scale, rtol=1e-2) or abs(1 - kept.mean() - rate) > 0.03:
        return None
    shared = [axis for axis in range(1, rank) if np.all(kept == kept.take([0], axis))]
    return max(rate, 0.0), tuple(shared)
