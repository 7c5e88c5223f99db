"""Training in neither framework's terms: one step's results, and an optimizer's state.

Variables are the framework's own objects, keyed by `id` because tensors compare cell by cell.
"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from convtwin.layouts.errors import ConvtwinError

# Layers that act only in training and are known by name, since several libraries define them.
STOCHASTIC_DEPTH = ("StochasticDepth", "DropPath")


class OptimizerError(ConvtwinError):
    """An optimizer that the other framework cannot continue. The message says what to do."""


@dataclass(frozen=True)
class TrainingStep:
    """A forward and a backward pass in training mode, without dropout."""

    outputs: list[np.ndarray]
    input_gradients: list[np.ndarray | None]
    gradients: dict[int, np.ndarray]  # of the trainable variables; zeros where none arrives
    statistics: dict[int, np.ndarray]  # of the other variables, afterwards


@dataclass(frozen=True)
class Rule:
    """An update rule, with PyTorch's names and meanings."""

    kind: Literal["SGD", "Adam", "RMSprop"]
    learning_rate: float
    options: dict[str, Any]
    steps: int = 0
    epsilon_under_root: bool = False  # as in Keras's RMSprop, whose epsilon is `eps` squared


@dataclass
class Tracked:
    """What an optimizer holds for one variable. Slots have PyTorch's names and scales."""

    variable: Any
    name: str
    slots: dict[str, np.ndarray] = field(default_factory=dict)
    coupled_decay: float = 0.0  # added to the gradient
    decoupled_decay: float = 0.0  # taken from the weight


def without_memory(rule: Rule) -> bool:
    """Plain SGD, in which the two kinds of weight decay are the same."""
    return rule.kind == "SGD" and not rule.options["momentum"]


def listing(tracked: list[Tracked]) -> str:
    names = [entry.name for entry in tracked]
    return ", ".join(map(repr, names[:4])) + (f" and {len(names) - 4} more" if names[4:] else "")
