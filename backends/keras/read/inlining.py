"""Read a layer by calling its own code, or a restatement of it, on symbolic tensors."""

import traceback
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

import keras
from keras.tree import flatten

from convtwin.backends.keras import private
from convtwin.backends.keras.messages import summary_of
from convtwin.backends.keras.read import training
from convtwin.backends.keras.read.registry import Context
from convtwin.backends.keras.read.stand_ins import stand_in
from convtwin.backends.keras.read.symbols import Held, ModelFailed, Symbols, is_tensor
from convtwin.backends.keras.read.tf_calls import tensorflow_restated
from convtwin.layouts.graph.core import Unsupported

_LIBRARIES = {"keras", "tensorflow", "numpy", "optree", "torch", "jax"}
# What Keras's own error says, and what that means here.
_CAUSES = {
    "as a boolean": private.CONTROL_FLOW,
    "TensorFlow function": "calls TensorFlow directly. Write that line with keras.ops",
    "actual numerical value": "takes its values out to NumPy or Python. Use keras.ops",
    "attribute 'numpy'": "takes its values out to NumPy or Python. Use keras.ops",
    "Invalid dtype: list": "has a Python list as an operand. Wrap it in np.array",
    "Unsupported key type": "indexes by a bare None or an array. Use ops.expand_dims or ops.take",
    "attribute 'assign": "updates a variable as it runs. Pass that state in and out instead",
}


class Scope(keras.StatelessScope):
    """Discards every update, and notes which trainable variables are read."""

    def __init__(self) -> None:
        super().__init__()
        self.read: list[Any] = []

    def get_current_value(self, variable: Any) -> Any:
        if variable.trainable:
            self.read.append(variable)
        return super().get_current_value(variable)


class Caller(Protocol):
    b: Context
    scope: Scope

    def call(self, operation: Any, args: Any, kwargs: Any, name: str | None = None) -> Any: ...


def inline(
    walker: Caller, layer: Any, restated: Callable[..., Any] | None, args: Any, kwargs: Any
) -> list[Any]:
    """The results, each a held tensor or, where it is a constant, a value."""
    b, symbols = walker.b, Symbols(walker.call, walker.b)
    function = restated or type(layer).call
    flag = training.Unset() if b.training is None else b.training
    if not restated and private.takes_training(layer):
        kwargs = {**kwargs, "training": flag}
    b.site = site = replace(b.site, line=_first_line(function) or b.site.line)
    symbolic_args, symbolic_kwargs = symbols.symbolic((args, kwargs))
    try:
        with symbols.watching(walker.scope.read) as eagerly_read, tensorflow_restated():
            result = function(stand_in(layer, symbols), *symbolic_args, **symbolic_kwargs)
        outputs = flatten(symbols.resolve(result))
    except Unsupported as why:
        b.site = replace(b.site, line=_failing_line(why) or b.site.line)
        raise
    except Exception as error:
        b.site = replace(site, line=_failing_line(error) or site.line)
        raise Unsupported(_cause(error)) from error
    if eagerly_read:
        raise Unsupported(
            f"uses the trainable {eagerly_read[0].path} outside of the graph, so the port "
            "would freeze it. Hold it as an attribute of the layer"
        )
    outputs = [x if isinstance(x, Held) else b.operand(x) for x in outputs if _is_result(x)]
    if isinstance(flag, training.Unset) and flag.was_asked:
        return training.with_its_dropout(b, layer, args, outputs)
    return outputs


def _is_result(leaf: Any) -> bool:
    return isinstance(leaf, Held) or is_tensor(leaf)


def _cause(error: BaseException) -> str:
    if isinstance(error, ModelFailed):
        error = error.__cause__ or error
    frames = traceback.extract_tb(error.__traceback__)
    if any(frame.name == "while_loop" for frame in frames):
        return private.CONTROL_FLOW
    unknown = f"is not built on keras.ops alone ({summary_of(error).split('. ')[0]})"
    return next((cause for sign, cause in _CAUSES.items() if sign in str(error)), unknown)


def _users_line(file: str, line: int | None) -> str:
    path = Path(file)
    in_library = "site-packages" in path.parts and _LIBRARIES.intersection(path.parts)
    is_ours = path.is_relative_to(Path(__file__).parents[1])
    return "" if in_library or is_ours else f"{path.name}:{line}"


def _first_line(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return _users_line(code.co_filename, code.co_firstlineno) if code else ""


def _failing_line(error: Exception) -> str:
    frames = reversed(traceback.extract_tb(error.__traceback__))
    return next(filter(None, (_users_line(frame.filename, frame.lineno) for frame in frames)), "")
