"""What the options of a run come to."""

from collections.abc import Sequence
from dataclasses import dataclass

from convtwin.models.choices import BATCH_SIZE, EPOCHS, ROTATION, Architecture, DataName, Framework
from convtwin.models.datasets import CIFAR10, MNIST, DataSet
from convtwin.models.recipe import Recipe


@dataclass(frozen=True)
class Settings:
    data: DataName
    frameworks: Sequence[Framework]
    architecture: Architecture = "cnn"
    epochs: int | None = None
    batch_size: int = BATCH_SIZE
    seed: int = 0
    augment: bool = False

    @property
    def data_set(self) -> DataSet:
        return {"mnist": MNIST, "cifar10": CIFAR10}[self.data]

    @property
    def name(self) -> str:
        return f"{self.data}_{self.architecture}"

    @property
    def title(self) -> str:
        return f"{self.data_set.name} {self.architecture.upper()}"

    @property
    def recipe(self) -> Recipe:
        return Recipe(
            self.epochs or EPOCHS[self.data],
            self.batch_size,
            self.seed,
            rotation=ROTATION if self.augment else 0,
            flip=self.augment and self.data_set.mirrors,
        )
