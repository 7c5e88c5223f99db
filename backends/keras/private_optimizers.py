"""Everything that reaches into the private attributes of Keras's optimizers."""

from collections.abc import Iterator
from typing import Any

# The list in which Keras holds each of PyTorch's slots.
_SLOTS = {
    "SGD": {"momentum_buffer": "momentums"},
    "Adam": {
        "exp_avg": "_momentums",
        "exp_avg_sq": "_velocities",
        "max_exp_avg_sq": "_velocity_hats",
    },
    "RMSprop": {
        "square_avg": "_velocities",
        "momentum_buffer": "_momentums",
        "grad_avg": "_average_gradients",
    },
}


def slots(optimizer: Any, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Each variable of a built optimizer, with its slots by PyTorch's names."""
    lists = {name: getattr(optimizer, held, None) for name, held in _SLOTS[kind].items()}
    for position, variable in enumerate(optimizer._trainable_variables):
        yield variable, {name: held[position] for name, held in lists.items() if held}


def decays(optimizer: Any, variable: Any) -> bool:
    return bool(optimizer._use_weight_decay(variable))


def built_copy(optimizer: Any, variables: list[Any]) -> Any:
    copy = type(optimizer).from_config(optimizer.get_config())
    for name, exclusion in vars(optimizer).items():
        if name.startswith("_exclude_from_weight_decay"):
            setattr(copy, name, exclusion)
    copy.build(variables)
    return copy
