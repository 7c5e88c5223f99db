"""Symbolic tensors that stand for real ones, so that a layer's own code shows what it does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras import private
from convtwin.layouts.graph.core import Value, constant


class Held:
    """A real tensor and its value in the graph."""

    def __init__(self, value: Value, tensor: Any) -> None:
        self.value = value
        self.tensor = tensor


def map_structure(function: Callable[[Any], Any], tree: Any) -> Any:
    return keras.tree.map_structure(function, tree)


class Symbols:
    def __init__(self, call: Callable[..., Any], weight: Callable[[Any], Value]) -> None:
        self._call = call
        self._weight = weight
        # The symbol is kept beside what it stands for, so that its id stays its own.
        self._known: dict[int, tuple[Any, Held]] = {}
        self._log: list[Any] = []

    def bind(self, symbol: Any, held: Held) -> None:
        self._known[id(symbol)] = symbol, held

    def symbolic(self, tree: Any) -> Any:
        """The tree with a symbol for each held tensor and each variable."""

        def convert(leaf: Any) -> Any:
            if isinstance(leaf, keras.Variable):
                leaf = Held(self._weight(leaf), leaf)
            if not isinstance(leaf, Held):
                return leaf
            symbol = keras.KerasTensor(leaf.value.shape, leaf.value.dtype)
            self.bind(symbol, leaf)
            return symbol

        return map_structure(convert, tree)

    def resolve(self, tree: Any) -> Any:
        """Make the calls behind the tree's symbols, and return the held tensors."""

        def convert(leaf: Any) -> Any:
            return self._known[id(leaf)][1] if isinstance(leaf, keras.KerasTensor) else leaf

        for node in private.nodes_behind(tree, lambda symbol: id(symbol) in self._known):
            arguments = map_structure(convert, (node.arguments.args, node.arguments.kwargs))
            result = keras.tree.flatten(self._call(node.operation, *arguments))
            for symbol, held in zip(node.outputs, result, strict=True):
                self.bind(symbol, held)
        return map_structure(convert, tree)

    def call_layer(self, layer: Any, name: str, args: Any, kwargs: Any) -> Any:
        """A sublayer is read even on constant inputs, as an embedding of positions has."""

        def held(leaf: Any) -> Any:
            if isinstance(leaf, np.ndarray) or keras.ops.is_tensor(leaf):
                return Held(constant(keras.ops.convert_to_numpy(leaf)), leaf)
            return leaf

        before = len(self._log)
        result = self._call(layer, *map_structure(held, self.resolve((args, kwargs))), name)
        del self._log[before:]
        return self.symbolic(result)

    @contextmanager
    def watching(self, log: list[Any], found: list[Any]) -> Iterator[None]:
        """Move into `found` what the layer's own code, not its sublayers, adds to `log`."""
        self._log, before = log, len(log)
        yield
        found += log[before:]
        del log[before:]


class _Sublayer:
    def __init__(self, layer: Any, name: str, symbols: Symbols) -> None:
        self._parts = layer, name, symbols

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer, name, symbols = self._parts
        return symbols.call_layer(layer, name, args, kwargs)

    def __getattr__(self, attribute: str) -> Any:
        layer, name, symbols = self._parts
        return _replaced(getattr(layer, attribute), f"{name}_{attribute}", symbols)


def _replaced(attribute: Any, name: str, symbols: Symbols) -> Any:
    if isinstance(attribute, keras.Variable):
        return symbols.symbolic(attribute)
    if isinstance(attribute, keras.Layer):
        return _Sublayer(attribute, name, symbols)
    if not isinstance(attribute, list | tuple | dict) or not any(
        isinstance(leaf, keras.Variable | keras.Layer) for leaf in keras.tree.flatten(attribute)
    ):
        return attribute
    if isinstance(attribute, dict):
        return {key: _replaced(item, f"{name}_{key}", symbols) for key, item in attribute.items()}
    return [_replaced(item, f"{name}_{i}", symbols) for i, item in enumerate(attribute)]


def stand_in(layer: Any, symbols: Symbols) -> Any:
    """A copy of the layer whose variables are symbols: arithmetic on them alone is then seen."""
    copy = object.__new__(type(layer))
    bookkeeping = private.bookkeeping()
    vars(copy).update(
        (name, item if name in bookkeeping else _replaced(item, name.lstrip("_"), symbols))
        for name, item in vars(layer).items()
    )
    return copy
