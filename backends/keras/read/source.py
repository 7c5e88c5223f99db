"""A Keras model and its example, ready to be traced."""

import inspect
import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras import private
from convtwin.backends.keras.arrays import to_numpy
from convtwin.backends.keras.eager import full_precision
from convtwin.backends.keras.messages import summary_of
from convtwin.backends.keras.read.symbols import Held, ModelFailed
from convtwin.backends.keras.read.walker import Walker, has_only_stock_layers
from convtwin.layouts.errors import ConvtwinError, ExampleError, UnsupportedError
from convtwin.layouts.graph import trees
from convtwin.layouts.graph.core import Problem, Site, Unsupported, Value
from convtwin.layouts.graph.trace import Keep, Trace

# For a model that leaves its image size open, the first of these that it runs on.
_TRIAL_SIZES = (64, 96, 128, 224, 256, 320)


class KerasSource:
    framework = "Keras"

    def __init__(self, model: Any, example: Any) -> None:
        """`example` holds NumPy arrays, or is None to make one from the model's inputs."""
        if not model.built:
            raise ConvtwinError(f"{model.name} has no weights yet. Call it once, and load them.")
        self.model = model
        self.may_see_sizes = not has_only_stock_layers(model)
        graph = private.functional_of(model)
        stated = graph and private.input_structure(graph)
        if isinstance(stated, list | tuple) and len(stated) == 1:
            stated = stated[0]
        if stated is None and example is None:
            raise ExampleError(f"{model.name} does not state its input shape, so pass an example.")
        if stated is not None and any(x.dtype == "string" for x in graph.inputs):
            raise ConvtwinError(f"{model.name} takes strings. Port the part after the text layers.")
        self._tree, found = trees.numbered(
            example if stated is None else stated, lambda leaf: hasattr(leaf, "shape")
        )
        if stated is None:
            self._names = [_input_name(path, "", len(found)) for path in found]
            self.example = [_in_dtype(array, model.variable_dtype) for array in found.values()]
            self.open_axes: list[tuple[int, ...]] = [()] * len(found)
            return
        symbols = list(found.values())
        self._names = [_input_name(path, x.name, len(found)) for path, x in found.items()]
        self.open_axes = [tuple(i for i, n in enumerate(x.shape) if i and not n) for x in symbols]
        self.example = self._made_up(symbols) if example is None else self._fitted(example, symbols)

    def _fitted(self, example: Any, symbols: list[Any]) -> list[np.ndarray]:
        arrays = trees.leaves(example)
        if isinstance(example, dict) and set(example) == {symbol.name for symbol in symbols}:
            arrays = [example[symbol.name] for symbol in symbols]
        stated = [tuple(symbol.shape) for symbol in symbols]
        if len(arrays) != len(symbols) or not all(map(_fits, arrays, stated, strict=True)):
            given = ", ".join(str(np.shape(array)) for array in arrays)
            raise ExampleError(
                f"{self.model.name} takes {', '.join(map(str, stated))}, but the example is "
                f"{given}. Give it in the model's own layout, with a batch axis."
            )
        return [array.astype(x.dtype) for array, x in zip(arrays, symbols, strict=True)]

    def _made_up(self, symbols: list[Any]) -> list[np.ndarray]:
        def zeros(size: int) -> list[np.ndarray]:
            return [np.zeros((1, *(n or size for n in x.shape[1:])), x.dtype) for x in symbols]

        # A volume of 64 cells a side would make each later trace slow.
        small = (32,) if max(map(len, self.open_axes)) > 2 else ()
        for size in (*small, *_TRIAL_SIZES) if any(self.open_axes) else ():
            try:
                self.trace(zeros(size))
            except ExampleError:
                continue
            return zeros(size)
        return zeros(_TRIAL_SIZES[0])

    def arguments(self, tensors: Sequence[Any]) -> tuple[Any, Any]:
        """The model's positional and keyword arguments, from a tensor for each input."""
        return _spread(self.model, trees.map_leaves(tensors.__getitem__, self._tree))

    def size_thresholds(self, inputs: Sequence[np.ndarray]) -> set[float]:
        """A Keras shape holds plain numbers, which cannot be watched."""
        return set()

    @full_precision()
    def trace(
        self, inputs: Sequence[np.ndarray], keep_tensors: Keep = False, follow_buffers: bool = False
    ) -> Trace:
        walker = Walker(self.model, keep_tensors)
        values = [Value(array.shape, array.dtype.name) for array in inputs]
        held = list(map(walker.hold, values, map(keras.ops.convert_to_tensor, inputs), strict=True))
        args, kwargs = self.arguments(held)
        try:
            with private.calls_forgotten(self.model), _random_state_kept(), walker.scope:
                result = walker.call(self.model, args, kwargs, name="")
        except Unsupported as why:
            raise UnsupportedError(self.model.name, [Problem(Site(), "It", str(why))]) from why
        except ModelFailed as failure:
            shapes = ", ".join(f"{array.dtype} {array.shape}" for array in inputs)
            error = failure.__cause__ or failure
            raise ExampleError(
                f"{self.model.name} does not run on an input of {shapes}: {failure} raised "
                f"{summary_of(error)}"
            ) from error
        return walker.b.finish(
            self.model.name,
            list(zip(self._names, values, inputs, strict=True)),
            self._tree,
            result,
            lambda leaf: isinstance(leaf, Held),
            lambda leaf: (leaf.value, to_numpy(leaf.tensor)),
            channels_last=True,
        )


def _spread(model: Any, given: Any) -> tuple[Any, Any]:
    """The example as arguments: a custom `call` may take its tensors one by one."""
    parameters = inspect.signature(model.call).parameters
    required = [name for name, p in parameters.items() if p.default is p.empty]
    if len(set(required) - {"args", "kwargs", "training", "mask"}) < 2:
        return (given,), {}
    if isinstance(given, dict):
        return (), given
    return (given if isinstance(given, tuple | list) else (given,)), {}


@contextmanager
def _random_state_kept() -> Iterator[None]:
    """Keras draws seeds from `random`, and a custom layer may draw from NumPy."""
    states = random.getstate(), np.random.get_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


def _input_name(path: trees.Path, name: str, count: int) -> str:
    if path and isinstance(path[-1], str):
        return path[-1]
    if not name or name.startswith(("keras_tensor", "input_layer")):
        return "x" if count == 1 else "_".join(map(str, ("x", *path)))
    return name


def _fits(array: np.ndarray, stated: tuple[int | None, ...]) -> bool:
    sizes = zip(np.shape(array)[1:], stated[1:], strict=False)
    return np.ndim(array) == len(stated) and all(want in (None, size) for size, want in sizes)


def _in_dtype(array: np.ndarray, dtype: str) -> np.ndarray:
    return array.astype(dtype) if "float" in array.dtype.name else array
