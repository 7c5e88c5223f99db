"""The tables of readers: from a stock layer or operation to the nodes that say the same."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras.arrays import to_numpy, to_tensor
from convtwin.layouts.graph.core import Unsupported, Value, Weight, constant
from convtwin.layouts.graph.trace import Recorder

_LAYERS: dict[str, Any] = {}
_OPERATIONS: dict[str, Any] = {}
# A subclass that redefines only these computes what its parent computes.
_HARMLESS = set(dir(keras.Model)) - {"call", "__call__"}


@dataclass(frozen=True)
class Restated:
    """In place of a reader: the same call in other `keras.ops`, like a user's rewrite."""

    function: Callable[..., Any]


class Context(Recorder):
    """The builder that readers get."""

    training: bool | None = None  # as fixed when the model was built; None follows the caller
    parameters: set[int]  # the ids of the variables that train when nothing is frozen
    shapes: list[tuple[int, ...]]  # of what the call returned
    before_activation: Callable[[], Any]  # runs the current layer without its activation

    def weight(self, variable: Any, attribute: str = "") -> Weight:
        """A variable without a name of its own takes that of the `attribute` that holds it."""
        if not isinstance(variable, keras.Variable):
            raise Unsupported("computes its weights, as LoRA does. Merge them first")

        def make() -> Weight:
            if variable.regularizer or variable.constraint:
                self.notes.append("Weight regularizers and constraints are left out.")
            return Weight(
                tuple(variable.shape),
                variable.dtype,
                read=lambda: to_numpy(variable),
                write=lambda array: variable.assign(to_tensor(array, variable.dtype)),
                name=re.sub(r"\bvariable(_\d+)?$", lambda m: attribute or m[0], variable.path),
                trainable=variable.trainable,
                is_parameter=id(variable) in self.parameters,
                variable=variable,
            )

        return self.once(id(variable), make)

    def optional(self, variable: Any) -> Weight | None:
        return None if variable is None else self.weight(variable)

    def operand(self, given: Any) -> Any:
        """A variable as a weight and an array as a constant. Anything else stays as it is."""
        if isinstance(given, keras.Variable):
            return self.weight(given)
        if isinstance(given, np.ndarray) or keras.ops.is_tensor(given):
            return constant(to_numpy(given))
        return given.item() if isinstance(given, np.generic) else given

    def number(self, given: Any) -> Any:
        """An option that may have been given as a constant tensor."""
        if isinstance(given, Weight) and given.is_constant:
            return given.read().tolist()
        if isinstance(given, Value):
            raise Unsupported("takes an option from a computed value")
        given = self.operand(given)
        if isinstance(given, tuple | list):
            return [self.number(part) for part in given]
        return self.number(given) if isinstance(given, Value) else given


def _registering[Reader: Callable[..., Any] | Restated](
    table: dict[str, Any], names: str
) -> Callable[[Reader], Reader]:
    def decorate(reader: Reader) -> Reader:
        for name in names.split():
            if table.setdefault(name, reader) is not reader:
                raise ValueError(f"{name} has two readers.")
        return reader

    return decorate


def reads_layer[Reader: Callable[..., Any] | Restated](names: str) -> Callable[[Reader], Reader]:
    """Names leave out the rank: `Conv` stands for Conv1D to Conv3D."""
    return _registering(_LAYERS, names)


def reads_op[Reader: Callable[..., Any] | Restated](names: str) -> Callable[[Reader], Reader]:
    return _registering(_OPERATIONS, names)


def stock_class(operation: Any, ignoring: str = "") -> Any:
    """The class of Keras's own that the operation behaves as, or None."""
    for kind in type(operation).__mro__:
        if kind.__module__.startswith("keras."):
            return kind
        changed = {name for name, item in vars(kind).items() if callable(item)} - _HARMLESS
        parents = [base for base in kind.__mro__ if base.__module__.startswith("keras.")]
        if "call" in changed - {ignoring} or any(
            hasattr(parent, name) for parent in parents for name in changed - {ignoring}
        ):
            return None
    return None


def stock_name(operation: Any) -> str:
    """Without the rank: `Conv` for Conv1D to Conv3D. Empty for a custom layer."""
    kind = stock_class(operation)
    return re.sub(r"[123]D", "", kind.__name__) if kind else ""


def reader_for(operation: Any) -> Any:
    table = _LAYERS if isinstance(operation, keras.Layer) else _OPERATIONS
    return table.get(stock_name(operation))
