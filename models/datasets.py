"""What is known of each data set before any file is read."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from convtwin.layouts.errors import ConvtwinError


class DataError(ConvtwinError, ValueError):
    """The images are missing, damaged, or not those of the data set."""


@dataclass(frozen=True)
class DataSet:
    """The form of the images. The twins expect them normalised, and do not do it themselves."""

    name: str
    shape: tuple[int, int, int]  # height, width, channels
    classes: tuple[str, ...]
    mean: tuple[float, ...]
    deviation: tuple[float, ...]
    mirrors: bool  # whether a mirror image keeps its class

    def normalise(self, pixels: ArrayLike) -> NDArray[np.float32]:
        """From channels-last pixels between 0 and 1 to what the twins take."""
        images: NDArray[np.float32] = np.subtract(pixels, self.mean, dtype=np.float32, order="C")
        images /= np.asarray(self.deviation, np.float32)
        return images

    def pixels(self, images: ArrayLike) -> NDArray[np.float32]:
        """From normalised images back to pixels between 0 and 1."""
        return (np.multiply(images, self.deviation) + self.mean).clip(0, 1).astype(np.float32)


MNIST = DataSet(
    name="MNIST",
    shape=(28, 28, 1),
    classes=tuple("0123456789"),
    mean=(0.1307,),
    deviation=(0.3081,),
    mirrors=False,
)
CIFAR10 = DataSet(
    name="CIFAR-10",
    shape=(32, 32, 3),
    classes=("plane", "car", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"),
    mean=(0.4914, 0.4822, 0.4465),
    deviation=(0.2470, 0.2435, 0.2616),
    mirrors=True,
)
