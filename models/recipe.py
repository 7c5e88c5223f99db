"""The batches and learning rates of a run, in NumPy, so that both frameworks get the same."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from convtwin.models.choices import BATCH_SIZE
from convtwin.models.data import Images

_WARM_UP = 0.2  # the share of the steps in which the rate rises


@dataclass(frozen=True)
class Recipe:
    """Adam on one cycle: the rate rises in a line to its peak, and falls in a line to zero."""

    epochs: int
    batch_size: int = BATCH_SIZE
    seed: int = 0  # of the order and the augmentation; weights and dropout are the framework's
    peak_rate: float = 3e-3
    label_smoothing: float = 0.1  # steers the steps; the scores give plain cross-entropy
    rotation: float = 0.0  # the largest angle either way, in degrees
    flip: bool = False  # left to right, for half of the images

    def steps(self, data: Images) -> int:
        """The number of batches in all epochs together."""
        return self.epochs * math.ceil(len(data) / self.batch_size)

    def schedule(self, data: Images) -> Iterator[tuple[Images, float]]:
        """Each step's batch and learning rate."""
        steps = self.steps(data)
        # Taken at the middle of each step, so that none is spent at a rate of zero.
        rates = np.interp((np.arange(steps) + 0.5) / steps, [0, _WARM_UP, 1], [0, 1, 0])
        return zip(self._batches(data), (self.peak_rate * rates).tolist(), strict=True)

    def _batches(self, data: Images) -> Iterator[Images]:
        random = np.random.default_rng(self.seed)
        for _ in range(self.epochs):
            order = random.permutation(len(data))
            for start in range(0, len(data), self.batch_size):
                batch = data[order[start : start + self.batch_size]]  # a copy, free to change
                self._augment(batch, random)
                yield batch

    def _augment(self, batch: Images, random: np.random.Generator) -> None:
        if self.flip:
            chosen = random.random(len(batch)) < 0.5
            batch.nhwc[chosen] = batch.nhwc[chosen, :, ::-1]
        if self.rotation:
            for image in batch.nhwc:
                angle = random.uniform(-self.rotation, self.rotation)
                # The edge fills the corners: after normalisation, zero is not the background.
                image[:] = ndimage.rotate(image, angle, reshape=False, order=1, mode="nearest")
