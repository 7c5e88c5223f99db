"""One face for a twin in either framework. Each imports its framework only when it is built."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import convtwin
from convtwin.models.choices import Framework
from convtwin.models.data import Images, Score
from convtwin.models.recipe import Recipe
from convtwin.training.settings import Settings


@dataclass(frozen=True, eq=False)
class Twin:
    framework: Framework
    model: Any
    train_steps: Callable[[Images, Recipe], Iterator[Score]]
    predict: Callable[[Images], NDArray[np.float32]]
    save: Callable[[Path], None]

    @property
    def title(self) -> str:
        return {"torch": "PyTorch", "keras": "Keras"}[self.framework]


def build_twins(settings: Settings) -> list[Twin]:
    """Seed each framework and build its twin. All start from the first one's weights."""
    builders = {"torch": _torch_twin, "keras": _keras_twin}
    first, *others = (builders[framework](settings) for framework in settings.frameworks)
    for other in others:
        convtwin.transfer(first.model, other.model)
    return [first, *others]


def _torch_twin(settings: Settings) -> Twin:
    import torch

    from convtwin.models import torch_twins
    from convtwin.models.torch_training import predict, train_steps

    torch.manual_seed(settings.seed)
    model = torch_twins.CLASSIFIERS[settings.name]()

    def save(path: Path) -> None:
        torch.save(model.state_dict(), path)

    return Twin("torch", model, partial(train_steps, model), partial(predict, model), save)


def _keras_twin(settings: Settings) -> Twin:
    import keras

    from convtwin.models import keras_twins
    from convtwin.models.keras_training import predict, train_steps

    keras.utils.set_random_seed(settings.seed)
    model = keras_twins.CLASSIFIERS[settings.name]()
    return Twin("keras", model, partial(train_steps, model), partial(predict, model), model.save)
