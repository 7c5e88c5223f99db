"""Symbolic tensors that stand for real ones, so that a layer's own code shows what it does."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
import numpy as np
from keras.tree import flatten, map_structure

from convtwin.backends.keras import private
from convtwin.backends.keras.read.registry import Context
from convtwin.layouts.graph.core import Value


class ModelFailed(Exception):
    """The model itself raised, at this site."""


class Held:
    """A real tensor and its value in the graph."""

    def __init__(self, value: Value, tensor: Any) -> None:
        self.value = value
        self.tensor = tensor


def is_tensor(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | keras.Variable) or bool(keras.ops.is_tensor(leaf))


class Symbols:
    def __init__(self, call: Callable[..., Any], b: Context) -> None:
        self._call = call
        self.b = b
        # The symbol is kept beside what it stands for, so that its id stays its own.
        self._known: dict[int, tuple[Any, Held]] = {}
        self._log: list[Any] = []

    def bind(self, symbol: Any, held: Held) -> None:
        self._known[id(symbol)] = symbol, held

    def symbolic(self, tree: Any) -> Any:
        """The tree with a symbol for each held tensor."""

        def convert(leaf: Any) -> Any:
            if not isinstance(leaf, Held):
                return leaf
            symbol = keras.KerasTensor(leaf.value.shape, leaf.value.dtype)
            self.bind(symbol, leaf)
            return symbol

        return map_structure(convert, tree)

    def resolve(self, tree: Any) -> Any:
        """Make the calls behind the tree's symbols, and return the held tensors."""
        for node in private.nodes_behind(tree, lambda symbol: id(symbol) in self._known):
            self._make(node)
        return self._held(tree)

    def run(self, functional: Any) -> Any:
        """Like `resolve` on a model's outputs, but it lets go of each tensor after its last use."""
        for node, spent in private.calls_of(functional):
            self._make(node)
            for key in spent:
                del self._known[key]
        return self._held(private.output_structure(functional))

    def _make(self, node: Any) -> None:
        arguments = self._held((node.arguments.args, node.arguments.kwargs))
        for symbol, held in zip(
            node.outputs, flatten(self._call(node.operation, *arguments)), strict=True
        ):
            self.bind(symbol, held)

    def _held(self, tree: Any) -> Any:
        return map_structure(
            lambda x: self._known[id(x)][1] if isinstance(x, keras.KerasTensor) else x, tree
        )

    def call_layer(self, layer: Any, name: str, args: Any, kwargs: Any) -> Any:
        """A sublayer is read even on constant inputs, as an embedding of positions has."""

        def held(leaf: Any) -> Any:
            return Held(self.b.operand(leaf), leaf) if is_tensor(leaf) else leaf

        before = len(self._log)
        result = self._call(layer, *map_structure(held, self.resolve((args, kwargs))), name)
        del self._log[before:]
        return self.symbolic(result)

    @contextmanager
    def watching(self, log: list[Any]) -> Iterator[list[Any]]:
        """Collects what the layer's own code, not its sublayers, adds to `log`."""
        self._log, before = log, len(log)
        found: list[Any] = []
        yield found
        found += log[before:]
        del log[before:]
