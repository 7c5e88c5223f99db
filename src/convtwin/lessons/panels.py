"""The parts of a figure: pictures, heat maps, small grids of numbers, and curves."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from convtwin.reports.pictures import SIGNED, Colours, heat_map

GREY: Colours = ((0, 0, 0), (255, 255, 255))


class Scale(NamedTuple):
    colours: Colours
    low: float
    high: float


@dataclass(frozen=True)
class Picture:
    """One channel on a scale or, without a scale, three channels from 0 to 1 as RGB."""

    title: str
    values: np.ndarray
    scale: Scale | None = None

    @property
    def image(self) -> Image.Image:
        if self.scale:
            return heat_map(self.values, *self.scale).convert("RGB")
        pixels = self.values.transpose(1, 2, 0).clip(0, 1) * 255
        return Image.fromarray(pixels.round().astype("B"))


@dataclass(frozen=True)
class Numbers:
    """A matrix written out. `marks` highlights each cell, from 0 to 1."""

    title: str
    values: np.ndarray
    marks: np.ndarray

    @property
    def rows(self) -> list[list[tuple[str, float]]]:
        return [
            [(f"{value + 0:.3g}", float(mark)) for value, mark in zip(*row, strict=True)]
            for row in zip(self.values, self.marks, strict=True)
        ]


@dataclass(frozen=True)
class Curves:
    """One or two named series, with a value for each step, on one scale."""

    title: str
    values: Mapping[str, np.ndarray]

    @property
    def ends(self) -> tuple[float, float]:
        every = np.concatenate(list(self.values.values()))
        return every.min(), every.max()

    @property
    def depths(self) -> dict[str, np.ndarray]:
        """Each value's place, from 0 at the top of the chart to 1 at its foot."""
        return {name: np.interp(line, self.ends, (1, 0)) for name, line in self.values.items()}


Panel = Picture | Numbers | Curves


def colour(title: str, channels: Any) -> Picture:
    """An RGB picture, channels first."""
    return Picture(title, _array(channels))


def heat(title: str, cells: Any, like: Any = None) -> Picture:
    """A map on a scale that holds `like`, or itself: grey, or blue to red if it has negatives."""
    reach = _array(cells if like is None else like)
    if reach.min() < 0:
        return signed(title, cells, reach)
    return Picture(title, _array(cells), Scale(GREY, 0, float(reach.max()) or 1))


def signed(title: str, cells: Any, like: Any = None) -> Picture:
    """A map that is blue below zero, white at zero and red above."""
    top = float(np.abs(_array(cells if like is None else like)).max()) or 1
    return Picture(title, _array(cells), Scale(SIGNED, -top, top))


def numbers(title: str, cells: Any, marks: Any = 0) -> Numbers:
    values = np.atleast_2d(_array(cells))
    return Numbers(title, values, np.broadcast_to(_array(marks), values.shape))


def mosaic(maps: Any, columns: int) -> np.ndarray:
    """Maps that are not negative, tiled with a white line between them, each scaled to its peak."""
    tiles = _array(maps)
    peaks = tiles.max((1, 2), keepdims=True)
    framed = np.pad(tiles / np.where(peaks, peaks, 1), ((0, 0), (0, 1), (0, 1)), constant_values=1)
    grid = framed.reshape(-1, columns, *framed.shape[1:]).swapaxes(1, 2)
    return grid.reshape(-1, columns * framed.shape[2])[:-1, :-1]


def _array(cells: Any) -> np.ndarray:
    # NumPy cannot ask a torch tensor for a dtype, nor read one that has a gradient.
    return np.array(cells.tolist() if hasattr(cells, "tolist") else cells, float)
