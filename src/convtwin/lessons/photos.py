"""The picture that a lesson works on: one of scikit-learn's two photographs, or the user's."""

from dataclasses import dataclass

import torch
from PIL import Image, ImageOps
from sklearn.datasets import load_sample_image

from convtwin.files.images import pixels
from convtwin.layouts import convert

# Each sample's square that holds its subject, and the Flickr account that scikit-learn cites.
_SAMPLES = {
    "china": ((20, 20, 400, 400), "danielbuechele"),
    "flower": ((130, 45, 490, 405), "vultilion"),
}


@dataclass(frozen=True)
class Photo:
    """Gives its central square at any size, as an NCHW batch of one with values from 0 to 1."""

    image: Image.Image

    def colour(self, size: int) -> torch.Tensor:
        return self._batch(3, size)

    def grey(self, size: int) -> torch.Tensor:
        return self._batch(1, size)

    def _batch(self, channels: int, size: int) -> torch.Tensor:
        square = ImageOps.fit(self.image, (min(self.image.size),) * 2, Image.Resampling.NEAREST)
        return torch.from_numpy(
            convert(pixels(square, channels, (size, size))[None], "NHWC", "NCHW")
        )


def sample(name: str) -> tuple[Photo, str]:
    """A photograph and its credit."""
    square, author = _SAMPLES[name]
    image = Image.fromarray(load_sample_image(f"{name}.jpg")).crop(square)
    credit = (
        f"Photograph: {name}.jpg from scikit-learn, cropped and resized. "
        f"Source: flickr.com/photos/{author}. Attribution: danielbuechele, CC BY 2.0."
    )
    return Photo(image), credit
