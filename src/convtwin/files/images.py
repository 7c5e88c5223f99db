"""Any picture that Pillow opens, as the array that a person would say it shows."""

import warnings
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from convtwin.layouts.errors import ExampleError

_MODES = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
CHANNEL_COUNTS = tuple(_MODES)


def open_image(path: Path) -> Image.Image:
    """Decoded, and turned as its EXIF tag says."""
    try:
        # Pillow warns of odd metadata, which changes no pixel.
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            return ImageOps.exif_transpose(image)
    except UnidentifiedImageError:
        reason = "it is not an image of a known format" if path.stat().st_size else "it is empty"
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or str(error).rstrip(".")
    raise ExampleError(f"Cannot read {path}: {reason}.")


def pixels(
    image: Image.Image, channels: int = 3, size: tuple[int, int] | None = None
) -> np.ndarray:
    """Float32 in 0..1, as (height, width, channels), stretched to `size` = (height, width).

    With one channel or three, what is transparent is white.
    """
    if image.mode == "F" or image.mode.startswith("I"):
        planes = _deep_grey(image, channels)
    else:
        image = image.convert("RGBA")
        if channels % 2:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
        planes = [np.asarray(band) / 255 for band in image.convert(_MODES[channels]).split()]
    bands = [Image.fromarray(plane.astype(np.float32)) for plane in planes]
    if size:
        bands = [band.resize(size[::-1], Image.Resampling.BILINEAR) for band in bands]
    return np.stack([np.asarray(band) for band in bands], axis=-1)


def _deep_grey(image: Image.Image, channels: int) -> list[np.ndarray]:
    """Pillow's own conversion would cut these off at 255."""
    grey = np.nan_to_num(np.asarray(image, np.float32))
    grey = grey / max(1 if image.mode == "F" else 2**16 - 1, float(grey.max()))
    return [grey] * (1 if channels < 3 else 3) + [np.ones_like(grey)] * (1 - channels % 2)
