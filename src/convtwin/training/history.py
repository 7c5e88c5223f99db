"""Train a twin epoch by epoch, and keep the scores."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from convtwin.models.data import Images, Score
from convtwin.models.recipe import Recipe
from convtwin.progress import track
from convtwin.training.twins import Twin


@dataclass(frozen=True)
class Epoch:
    batches: list[Score]
    test: Score
    predicted: NDArray[np.int64]  # the class of each test image
    seconds: float  # of training alone

    @property
    def train(self) -> Score:
        return mean_score(self.batches)

    def __str__(self) -> str:
        return (
            f"loss {self.train.loss:.3f}, accuracy {self.train.accuracy:.2%},"
            f" test accuracy {self.test.accuracy:.2%} ({self.seconds:.1f} s)"
        )


def mean_score(scores: Sequence[Score]) -> Score:
    """The score of several batches together."""
    losses, accuracies, sizes = zip(*scores, strict=True)
    loss, accuracy = np.average([losses, accuracies], axis=1, weights=sizes).tolist()
    return Score(loss, accuracy, sum(sizes))


def train_epochs(twin: Twin, train: Images, test: Images, recipe: Recipe) -> Iterator[Epoch]:
    """The test images are scored after each epoch for the record. Nothing depends on it."""
    steps = twin.train_steps(train, recipe)
    count = recipe.steps(train) // recipe.epochs
    for number in range(1, recipe.epochs + 1):
        start = time.perf_counter()
        # The last epoch takes all that is left, so that the loop ends and tidies up.
        batches = islice(steps, count if number < recipe.epochs else None)
        scores = list(track(batches, f"{twin.title}, epoch {number} of {recipe.epochs}", count))
        seconds = time.perf_counter() - start
        logits = twin.predict(test)
        yield Epoch(scores, test.score(logits), logits.argmax(axis=1), seconds)
