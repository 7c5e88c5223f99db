"""Recurrent cells, with PyTorch's gate order and matrices (gates * H, features).

Each takes one step's input and a tuple of states, and returns the next states, h first.
"""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from convtwin.backends.reference.activations import sigmoid, tanh
from convtwin.backends.reference.arrays import Floats, floats
from convtwin.backends.reference.linear import dense

type Activation = Callable[[Floats], Floats]
type States = tuple[Floats, ...]


def simple_cell(
    x: ArrayLike,
    states: Sequence[ArrayLike],
    input_matrix: ArrayLike,
    state_matrix: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = tanh,
) -> States:
    """The one state is h."""
    (h,) = states
    return (activation(dense(x, input_matrix, bias) + dense(h, state_matrix)),)


def lstm_cell(
    x: ArrayLike,
    states: Sequence[ArrayLike],
    input_matrix: ArrayLike,
    state_matrix: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = tanh,
    gate_activation: Activation = sigmoid,
) -> States:
    """The states are (h, c) and the gates (i, f, g, o). `bias` is the sum of torch's two."""
    h, c = states
    i, f, g, o = np.split(dense(x, input_matrix, bias) + dense(h, state_matrix), 4, axis=-1)
    c = gate_activation(f) * floats(c) + gate_activation(i) * activation(g)
    return gate_activation(o) * activation(c), c


def gru_cell(
    x: ArrayLike,
    states: Sequence[ArrayLike],
    input_matrix: ArrayLike,
    state_matrix: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: Activation = tanh,
    gate_activation: Activation = sigmoid,
    reset_after: bool = True,
) -> States:
    """The gates are (r, z, n). With `reset_after`, `bias` has two rows: input's and state's."""
    (h,) = map(floats, states)
    input_bias, state_bias = floats(bias) if reset_after and bias is not None else (bias, None)
    input_r, input_z, input_n = np.split(dense(x, input_matrix, input_bias), 3, axis=-1)
    state_r, state_z, state_n = np.split(dense(h, state_matrix, state_bias), 3, axis=-1)
    r, z = gate_activation(input_r + state_r), gate_activation(input_z + state_z)
    kept = r * state_n if reset_after else dense(r * h, np.split(floats(state_matrix), 3)[2])
    return (z * h + (1 - z) * activation(input_n + kept),)


def unroll(
    cell: Callable[..., States],
    x: ArrayLike,
    states: Sequence[ArrayLike],
    *weights: ArrayLike,
    reverse: bool = False,
) -> tuple[Floats, States]:
    """Run a cell over (batch, time, features). Returns every step's h, and the last states.

    With `reverse` it runs from the end, and each h still stands at its input's time.
    """
    direction = -1 if reverse else 1
    current = tuple(map(floats, states))
    sequence = []
    for step in floats(x).swapaxes(0, 1)[::direction]:
        current = cell(step, current, *weights)
        sequence.append(current[0])
    return np.stack(sequence[::direction], axis=1), current
