"""Each framework's code for training, imported only when a model of that framework needs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from convtwin.backends.training import Rule, Tracked, TrainingStep


class TrainingBackend(NamedTuple):
    step: Callable[..., TrainingStep]
    read_optimizer: Callable[..., tuple[Rule, list[Tracked]]]
    write_optimizer: Callable[..., Any]


def training_backend(keras: bool) -> TrainingBackend:
    if keras:
        from convtwin.backends.keras import gradients as in_keras
        from convtwin.backends.keras import optimizers as of_keras

        return TrainingBackend(in_keras.training_step, of_keras.read, of_keras.write)
    from convtwin.backends.torch import gradients, optimizers

    return TrainingBackend(gradients.training_step, optimizers.read, optimizers.write)
