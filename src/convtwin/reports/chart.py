"""The geometry of the error chart, in percent of the plot, so that it fits any width."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from convtwin.reports.model import Layer

_USUAL_DECADES = (-8, 0)  # from float32 rounding to an error as large as the values
_LOWEST_DECADE = -18
_TICKS = 5


@dataclass(frozen=True)
class Chart:
    ticks: list[tuple[float, str]]
    accumulated: str  # an SVG path, broken where nothing was measured
    same_input: str  # an SVG path of dots
    faults: list[tuple[float, Layer]]


def chart(layers: Sequence[Layer]) -> Chart:
    """A log scale has no place for zero or infinity, so each gets a line just beyond it."""
    errors = [e for x in layers for e in (x.error, x.same_input_error) if e is not None]
    decades = [*_USUAL_DECADES, *(math.log10(e) for e in errors if 0 < e < math.inf)]
    low, high = max(math.floor(min(decades)), _LOWEST_DECADE), math.ceil(max(decades))
    step = math.ceil((high - low) / _TICKS)
    low, high = low // step * step, -(-high // step) * step
    has_zero, has_infinity = 0 in errors, not all(map(math.isfinite, errors))
    bottom, top = low - step * has_zero, high + step * has_infinity

    def height(decade: float) -> float:
        return round(100 * (top - decade) / (top - bottom), 2)

    def y(error: float) -> float:
        if not math.isfinite(error):
            return height(top)
        return height(max(math.log10(error), low) if error else bottom)

    places = [(round(100 * (n + 0.5) / len(layers), 3), x) for n, x in enumerate(layers)]
    line, joined = [], False
    for x, layer in places:
        if layer.error is not None:
            line.append(f"{'L' if joined else 'M'}{x} {y(layer.error)}h0")
        joined = layer.error is not None
    dots = [f"M{x} {y(e)}h0" for x, layer in places if (e := layer.same_input_error) is not None]
    ticks = [(height(d), f"1e{d}" if d else "1") for d in range(low, high + 1, step)]
    ticks += [(height(bottom), "0")] * has_zero + [(height(top), "inf")] * has_infinity
    return Chart(ticks, "".join(line), "".join(dots), [p for p in places if not p[1].ok])
