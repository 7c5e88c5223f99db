"""Two feature maps and their difference, as images to embed in a page."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

type Colours = tuple[tuple[int, int, int], ...]

VALUES: Colours = ((16, 20, 56), (36, 84, 140), (40, 156, 148), (156, 212, 112), (252, 244, 176))
SIGNED: Colours = ((28, 84, 168), (132, 176, 220), (244, 244, 244), (240, 152, 112), (180, 32, 40))
_NOT_FINITE = (255, 0, 255)
_LEVELS = 255  # odd, so that zero has its own; the palette's last entry is for NaN


@dataclass(frozen=True)
class Picture:
    uri: str
    shape: tuple[int, int]
    colours: Colours
    low: float
    high: float
    not_finite: int


def pictures(maps: tuple[np.ndarray, np.ndarray] | None) -> list[Picture]:
    """Both maps on one scale, then the second less the first if their shapes are alike."""
    if maps is None or not all(x.size for x in maps):
        return []
    a, b = (np.atleast_2d(np.asarray(x, np.float64)) for x in maps)
    cells = _finite(np.concatenate([a.ravel(), b.ravel()]))
    found = [_picture(x, VALUES, cells.min(), cells.max()) for x in (a, b)]
    if a.shape == b.shape:
        with np.errstate(invalid="ignore"):
            difference = b - a
        reach = np.abs(_finite(difference)).max()
        found.append(_picture(difference, SIGNED, 0 - reach, reach))
    return found


def _finite(array: np.ndarray) -> np.ndarray:
    cells = array[np.isfinite(array)]
    return cells if cells.size else np.zeros(1)


def _picture(array: np.ndarray, colours: Colours, low: float, high: float) -> Picture:
    image = heat_map(array, colours, low, high)
    not_finite = int((~np.isfinite(array)).sum())
    return Picture(data_uri(image), (image.height, image.width), colours, low, high, not_finite)


def heat_map(array: np.ndarray, colours: Colours, low: float, high: float) -> Image.Image:
    """A pixel for each cell. Values beyond the scale take the colour of its end."""
    fraction = (array - low) / (high - low) if high > low else np.full(array.shape, 0.5)
    levels = np.where(np.isfinite(array), fraction.clip(0, 1) * (_LEVELS - 1), _LEVELS)
    image = Image.fromarray(levels.round().astype("B"))
    image.putpalette(_palette(colours))
    return image


def data_uri(image: Image.Image) -> str:
    file = io.BytesIO()
    image.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _palette(colours: Colours) -> bytes:
    stops = np.linspace(0, _LEVELS - 1, len(colours))
    bands = [np.interp(range(_LEVELS), stops, band) for band in np.transpose(colours)]
    return np.vstack([np.transpose(bands), _NOT_FINITE]).round().astype("B").tobytes()
