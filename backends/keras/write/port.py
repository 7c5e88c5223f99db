"""A Keras port: the written source, run to give the model."""

import operator
import random
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import keras
import numpy as np

from convtwin.backends.codegen.definitions import TAP
from convtwin.backends.codegen.syntax import Member
from convtwin.backends.keras import private
from convtwin.backends.keras.arrays import to_numpy, to_tensor
from convtwin.backends.keras.eager import full_precision, without_compiling
from convtwin.backends.keras.messages import summary_of
from convtwin.backends.keras.write.source import WEIGHTS_FILE, KerasSourceFile
from convtwin.backends.keras.write.writer import KerasWriter
from convtwin.backends.protocols import Tap
from convtwin.layouts.errors import UnsupportedError
from convtwin.layouts.graph import ops, trees
from convtwin.layouts.graph.core import Graph, Problem, Site, Value


class KerasPort:
    def __init__(self, graph: Graph) -> None:
        writer = KerasWriter(graph)
        flat = writer.write()
        self._graph, self.notes = graph, graph.notes
        self._file = KerasSourceFile(graph, flat)
        self._members = {m for statement in flat.body for m in statement.find(Member) if m.weights}
        self._values: dict[int, Value | None] = {}
        self._sites: dict[int, Site] = {}
        self._symbols: list[Any] = []  # held, so that their ids stay their own
        pending = deque(flat.body)

        def tap(result: Any) -> Any:
            symbols, statement = keras.tree.flatten(result), pending.popleft()
            for symbol, target in zip(symbols, statement.targets, strict=True):
                self._values[id(symbol)] = target.value
                self._sites[id(symbol)] = Site(statement.scope)
            self._symbols += symbols
            return result

        namespace: dict[str, Any] = {TAP: tap, "__file__": "model.py"}
        exec(compile(self._file.text(taps=True), "model.py", "exec"), namespace)
        with _default_settings():
            try:
                self.model = private.built_with(namespace["build"], self._initial_values)
            except Exception as error:
                raise self._refusal(Site(pending[0].scope if pending else ()), error) from error

    def _refusal(self, site: Site, error: Exception) -> UnsupportedError:
        why = f"is more than Keras can do ({summary_of(error)})"
        return UnsupportedError(self._graph.name, [Problem(site, "This step", why)])

    @cached_property
    def source(self) -> str:
        return self._file.text()

    def _initial_values(self, model: Any) -> dict[int, Any]:
        layers = {layer.name: layer for layer in model.layers}
        return {
            id(operator.attrgetter(slot)(layers[member.full_name])): (
                lambda dtype, weight=weight: to_tensor(weight.read(), dtype)
            )
            for member in self._members
            for slot, weight in member.weights.items()
        }

    @full_precision()
    def run(self, inputs: Sequence[np.ndarray], tap: Tap | None = None) -> list[np.ndarray]:
        tensors = list(map(to_tensor, inputs))
        grouped = (
            n.output for n in self._graph.nodes if isinstance(n.op, ops.Conv) and n.op.groups > 1
        )
        with keras.StatelessScope(), without_compiling(grouped):
            outputs = self._run_tapped(tensors, tap) if tap else self._call(tensors)
        return list(map(to_numpy, trees.leaves(outputs)))

    def _call(self, inputs: list[Any]) -> Any:
        if isinstance(tree := self._graph.input_tree, dict):
            given = trees.map_leaves(inputs.__getitem__, tree)
        else:
            given = inputs if inputs[1:] else inputs[0]
        try:
            return self.model(given)
        except Exception as error:
            self._run_tapped(inputs, lambda value, array: None)  # to name the layer
            raise self._refusal(Site(), error) from error

    def _run_tapped(self, inputs: list[Any], tap: Tap) -> Any:
        structure = private.output_structure(self.model)
        known = dict(
            zip(map(id, trees.leaves(private.input_structure(self.model))), inputs, strict=True)
        )
        for node, spent in private.calls_of(self.model):
            args, kwargs = node.arguments.fill_in(known)
            try:
                results = keras.tree.flatten(node.operation(*args, **kwargs))
            except Exception as error:  # each backend has error classes of its own
                raise self._refusal(self._sites.get(id(node.outputs[0]), Site()), error) from error
            for symbol, tensor in zip(node.outputs, results, strict=True):
                if value := self._values.get(id(symbol)):
                    forced = tap(value, to_numpy(tensor))
                    if forced is not None:
                        tensor = to_tensor(forced, tensor.dtype)
                known[id(symbol)] = tensor
            for key in spent:
                del known[key]
        return keras.tree.map_structure(lambda symbol: known[id(symbol)], structure)

    def save_weights(self, folder: Path) -> None:
        self.model.save_weights(folder / WEIGHTS_FILE)


@contextmanager
def _default_settings() -> Iterator[None]:
    """The source leaves Keras's defaults out, and Keras draws its seeds from `random`."""
    config = keras.config
    with ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        for read, write, default in (
            (config.image_data_format, config.set_image_data_format, "channels_last"),
            (config.floatx, config.set_floatx, "float32"),
            (config.dtype_policy, config.set_dtype_policy, "float32"),
        ):
            if getattr(read(), "name", read()) != default:
                stack.callback(write, read())
                write(default)
        yield
