"""Labelled images for the twins, as NumPy arrays that serve both frameworks."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage, special

from convtwin.models.datasets import MNIST


class Score(NamedTuple):
    """The mean loss and the accuracy on `size` images."""

    loss: float
    accuracy: float
    size: int


@dataclass(frozen=True)
class Images:
    """Images in Keras's layout, with the class of each."""

    nhwc: NDArray[np.float32]
    labels: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: slice | NDArray[np.integer]) -> Images:
        return Images(self.nhwc[chosen], self.labels[chosen])

    @property
    def nchw(self) -> NDArray[np.float32]:
        """The same images in PyTorch's layout."""
        return self.nhwc.transpose(0, 3, 1, 2).copy()

    def accuracy(self, logits: ArrayLike) -> float:
        """The share of images whose largest logit is that of their class."""
        return float(np.mean(np.argmax(logits, axis=1) == self.labels))

    def loss(self, logits: ArrayLike) -> float:
        """The mean cross-entropy."""
        log_probabilities = special.log_softmax(np.asarray(logits, np.float64), axis=1)
        return -float(log_probabilities[np.arange(len(self)), self.labels].mean())

    def score(self, logits: ArrayLike) -> Score:
        return Score(self.loss(logits), self.accuracy(logits), len(self))


def small_digits(seed: int = 0) -> tuple[Images, Images]:
    """scikit-learn's 1,797 handwritten digits in MNIST's form: a training and a held-out set."""
    from sklearn.datasets import load_digits  # late: it takes a second
    from sklearn.model_selection import train_test_split

    digits = load_digits()
    # MNIST centres a digit of 20x20 in a frame of 28x28. These are 8x8, with 0 to 16 for ink.
    enlarged = ndimage.zoom(digits.images / 16, (1, 20 / 8, 20 / 8), order=1)
    framed = np.pad(enlarged, ((0, 0), (4, 4), (4, 4)))
    images = Images(MNIST.normalise(framed[..., np.newaxis]), digits.target.astype(np.int64))
    train, held_out = train_test_split(
        np.arange(len(images)), test_size=0.2, stratify=images.labels, random_state=seed
    )
    return images[train], images[held_out]
