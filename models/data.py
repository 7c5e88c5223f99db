"""Labelled images for the twins, as NumPy arrays that serve both frameworks."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

MNIST_MEAN = 0.1307
MNIST_DEVIATION = 0.3081


@dataclass(frozen=True)
class Images:
    """Images in Keras's layout, with the class of each."""

    nhwc: NDArray[np.float32]
    labels: NDArray[np.int64]

    @property
    def nchw(self) -> NDArray[np.float32]:
        """The same images in PyTorch's layout."""
        return self.nhwc.transpose(0, 3, 1, 2).copy()

    def accuracy(self, logits: ArrayLike) -> float:
        """The share of images whose largest logit is that of their class."""
        return float(np.mean(np.argmax(logits, axis=1) == self.labels))


def small_digits(seed: int = 0) -> tuple[Images, Images]:
    """scikit-learn's 1,797 handwritten digits in MNIST's form: a training and a held-out set."""
    digits = load_digits()
    # MNIST centres a digit of 20x20 in a frame of 28x28. These are 8x8, with 0 to 16 for ink.
    enlarged = ndimage.zoom(digits.images / 16, (1, 20 / 8, 20 / 8), order=1)
    framed = np.pad(enlarged, ((0, 0), (4, 4), (4, 4)))
    images = ((framed - MNIST_MEAN) / MNIST_DEVIATION).astype(np.float32)[..., np.newaxis]
    labels = digits.target.astype(np.int64)
    train, held_out = train_test_split(
        np.arange(len(labels)), test_size=0.2, stratify=labels, random_state=seed
    )
    return Images(images[train], labels[train]), Images(images[held_out], labels[held_out])
