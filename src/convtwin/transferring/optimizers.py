"""`transfer_optimizer`."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convtwin.backends.training import OptimizerError, Tracked
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras
from convtwin.layouts.errors import printable
from convtwin.layouts.graph.core import Weight
from convtwin.layouts.pairing.anchors import variables
from convtwin.transferring.verbs import check_pairing
from convtwin.twins.counterparts import (
    Counterparts,
    arranged,
    counterparts,
    is_cancelled,
    scatter,
    summands,
)
from convtwin.twins.feeding import both_sides
from convtwin.twins.pairs import Twins, paired
from convtwin.twins.training_backend import training_backend


def transfer_optimizer(
    optimizer: Any,
    source: Any,
    target: Any,
    example: Any = None,
    *,
    learning_rate: Any = None,
    pairs: Mapping[str, str] | None = None,
) -> Any:
    """An optimizer for `target` that goes on where the optimizer of `source` stands.

    It carries the hyperparameters, the step count and every slot of SGD, Adam, AdamW or RMSprop.
    `learning_rate` takes the place of a schedule, which cannot be carried. Neither model changes:
    move the weights with `transfer`, `to_keras` or `to_torch`.
    """
    rule, tracked = training_backend(is_keras(source)).read_optimizer(
        optimizer, source, learning_rate is not None
    )
    with ONE_AT_A_TIME:
        twins = paired(*both_sides(source, target, example), pairs, trust_values=True)
    check_pairing(twins)
    known = {id(entry.variable): entry for entry in tracked}
    for anchor in twins.pairing.only_a:
        if any(id(v.variable) in known for weight in anchor.weights for v in variables(weight)):
            raise OptimizerError(
                printable(
                    f"{anchor.name} has no partner in the target. Leave it out of the optimizer."
                )
            )
    moved: dict[int, Tracked] = {}
    for both in counterparts(twins):
        _move(both, twins, known, moved)
    if not moved:
        raise OptimizerError("The target trains none of the weights that the optimizer holds.")
    return training_backend(twins.b.is_keras).write_optimizer(
        rule, list(moved.values()), target, learning_rate
    )


def _move(
    both: Counterparts, twins: Twins, known: dict[int, Tracked], moved: dict[int, Tracked]
) -> None:
    def entries(weight: Weight) -> list[Tracked]:
        return [known[id(v.variable)] for v in variables(weight) if id(v.variable) in known]

    names = " and ".join(printable(layer.name) for layer in both.layers)
    trained = [weight for weight in (summands(both.a) if both.a else ()) if entries(weight)]
    if both.a is None or both.b is None:
        if is_cancelled(both, twins):
            # Its gradient is zero, so blank slots are its state.
            for variable in variables(both.b) if both.b and both.b.trainable else ():
                _track(variable, next(iter(known.values())), moved)
        elif trained or (both.b and both.b.trainable):
            raise OptimizerError(f"{names} do not hold their {both.role} alike. Build them alike.")
        return
    if len(trained) > len(summands(both.b)):
        raise OptimizerError(
            f"Of {names}, the first trains two biases where the second has one, so their sum moves "
            "twice as fast. Freeze each bias_hh with requires_grad_(False), and try again."
        )
    for old, new in zip(trained, summands(both.b), strict=False):
        if not new.trainable:
            raise OptimizerError(
                f"Of {names}, only the first is trainable. Freeze both, or neither."
            )
        first = entries(old)[0]
        for variable in variables(new):
            _track(variable, first, moved)
        for name in first.slots:
            scatter(new, arranged(old, partial(_slot, known, name)), partial(_slot, moved, name))


def _slot(entries: dict[int, Tracked], name: str, variable: Weight) -> np.ndarray:
    return entries[id(variable.variable)].slots[name]


def _track(variable: Weight, like: Tracked, moved: dict[int, Tracked]) -> None:
    slots = {name: np.zeros(variable.shape, x.dtype) for name, x in like.slots.items()}
    entry = replace(like, variable=variable.variable, name=variable.name, slots=slots)
    moved.setdefault(id(variable.variable), entry)
