"""Rebuild a model from a Keras 2 file, or from any `.h5` file, by replaying its calls."""

import graphlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import keras

from convtwin.backends.keras import tf_functions
from convtwin.backends.keras.files import old_layers, private, tf_nodes
from convtwin.backends.keras.files.old_layers import Config, is_current, valid_name
from convtwin.backends.saved import LoadError, explained

_CONSTANT = "_CONSTANT_VALUE"
_FUNCTION_LAYERS = ("TFOpLambda", "SlicingOpLambda")
_SAVED_LAYERS: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


def saved_layers(model: Any) -> dict[str, Any]:
    """A model's layers by the names, and in the order, that its weights were saved with.

    One saved operation may become several, which changes the order of `model.layers`.
    """
    return _SAVED_LAYERS.get(model) or {layer.name: layer for layer in model.layers}


class Output(NamedTuple):
    """A tensor in the saved graph."""

    layer: str
    call: int
    position: int


class Rebuilder:
    def __init__(self, version: str) -> None:
        self.major = int(version.partition(".")[0])
        self._is_standalone = bool(re.fullmatch(r"2\.[0-3]\.\d+", version))
        self._shared: dict[Any, Any] = {}

    def make(self, entry: Config) -> Any:
        """A layer, a model, or a function of symbolic tensors."""
        # Keras marks a layer that belongs to several of the nested models.
        if (identity := entry.get("shared_object_id")) in self._shared:
            return self._shared[identity]
        with explained(f"{_label(entry)} cannot be rebuilt"):
            made = self._make(entry)
        if identity is not None:
            self._shared[identity] = made
        return made

    def _make(self, entry: Config) -> Any:
        kind, config = entry["class_name"], entry["config"]
        if kind == "Sequential":
            return self._sequential({"layers": config} if isinstance(config, list) else config)
        if "input_layers" in config and not old_layers.registered(entry):
            return self._functional(config)
        if kind in _FUNCTION_LAYERS:
            return tf_functions.named(config["function"])
        if kind in ("AddLoss", "AddMetric"):  # They lead to no output.
            return lambda inputs: inputs
        if kind == "TensorFlowOpLayer":
            return tf_nodes.function_of(config)
        enlarge = self._is_standalone and old_layers.corner_aligned(entry)
        return enlarge or old_layers.make_layer(entry, self.major, self.make)

    def _sequential(self, config: Config) -> Any:
        steps = [self.make(entry) for entry in config["layers"]]
        names = [
            _name(entry) or step.name for entry, step in zip(config["layers"], steps, strict=True)
        ]
        layers = dict(zip(names, steps, strict=True))
        if not isinstance(steps[0], keras.layers.InputLayer):
            first = config["layers"][0]["config"]
            if isinstance(first, dict) and first.get("batch_input_shape"):
                steps.insert(0, old_layers.input_layer(first, f"{names[0]}_input"))
            elif shape := config.get("build_input_shape"):
                steps.insert(0, old_layers.input_layer({"batch_shape": shape}, f"{names[0]}_input"))
        if all(isinstance(step, keras.Layer) for step in steps):
            return _finished(
                keras.Sequential(steps, name=valid_name(config.get("name"))), config, layers
            )
        x, namer = steps[0].output, _Namer(layers)
        for name, step in zip(names[-len(steps) + 1 :], steps[1:], strict=True):
            x = namer.named(step(x), name)
        return _finished(
            keras.Model(steps[0].output, x, name=valid_name(config.get("name"))), config, layers
        )

    def _functional(self, config: Config) -> Any:
        entries = {entry["name"]: entry for entry in config["layers"]}
        steps = {name: self.make(entry) for name, entry in entries.items()}
        calls = {
            (name, count): _arguments(node, entry["class_name"] in _FUNCTION_LAYERS, steps[name])
            for name, entry in entries.items()
            for count, node in enumerate(entry["inbound_nodes"])
        }
        ends = [_with_outputs(config[side]) for side in ("input_layers", "output_layers")]
        # Keras 3 counts a nested graph's calls from 1 here, and from 0 in arguments.
        if any(is_current(node) for entry in entries.values() for node in entry["inbound_nodes"]):
            ends = _replace(ends, lambda x: x._replace(call=x.call - _is_graph(entries[x.layer])))
        calls, ends = _counted_from_zero([calls, ends])
        results = {
            (name, 0): [step.output]
            for name, step in steps.items()
            if isinstance(step, keras.layers.InputLayer)
        }

        def tensor(output: Output) -> Any:
            if (output.layer, output.call) not in results:
                raise LoadError(f"its graph uses {output.layer!r}, which it never computes.")
            return results[output.layer, output.call][output.position]

        needs = {call: [x[:2] for x in _outputs(given)] for call, given in calls.items()}
        namer = _Namer(steps)
        for call in filter(calls.__contains__, graphlib.TopologicalSorter(needs).static_order()):
            name = call[0]
            with explained(f"{_label(entries[name])} cannot be called as it was saved"):
                args, kwargs = _replace(calls[call], tensor)
                made = namer.named(steps[name](*args, **kwargs), name)
                results[call] = keras.tree.flatten(made)
        inputs, outputs = (_single(side) for side in _replace(ends, tensor))
        return _finished(
            keras.Model(inputs, outputs, name=valid_name(config.get("name"))), config, steps
        )


class _Namer:
    """Names new operations after the saved layer, since Keras's own names may be taken."""

    def __init__(self, steps: dict[str, Any]) -> None:
        layers = [step for step in steps.values() if isinstance(step, keras.Operation)]
        self._seen = set(map(id, layers))
        self._taken = {layer.name for layer in layers}

    def named(self, result: Any, name: str) -> Any:
        for operation in private.new_operations(result, self._seen):
            operation.name = valid_name(name)
            while operation.name in self._taken:
                operation.name += "_part"
            self._taken.add(operation.name)
        return result


def _finished(model: Any, config: Config, steps: dict[str, Any]) -> Any:
    # True would thaw the layers that were frozen one by one.
    if config.get("trainable") is False:
        model.trainable = False
    _SAVED_LAYERS[model] = {name: x for name, x in steps.items() if isinstance(x, keras.Layer)}
    return model


def _name(entry: Config) -> Any:
    config = entry.get("config")
    return entry.get("name") or (config.get("name") if isinstance(config, dict) else None)


def _label(entry: Config) -> str:
    return f"{_name(entry) or 'the model'!r:.80} ({entry.get('class_name')!s:.80})"


def _is_graph(entry: Config) -> bool:
    return "input_layers" in entry["config"]


def _single(items: Any) -> Any:
    return items[0] if isinstance(items, list) and len(items) == 1 else items


def _arguments(node: Any, keeps_structure: bool, step: Any) -> tuple[list[Any], Config]:
    if is_current(node):
        return _with_outputs(node["args"]), _with_outputs(node["kwargs"])
    # Keras 2 attaches the keyword arguments to each tensor of the first argument.
    kwargs: Config = {}
    first = _with_outputs(node, kwargs)
    # It also moves a recurrent layer's initial state into the first argument.
    if isinstance(step, keras.layers.RNN | keras.layers.Bidirectional) and len(first) > 1:
        return first[:1], _with_outputs(kwargs) | {"initial_state": first[1:]}
    return [first if keeps_structure else _single(first)], _with_outputs(kwargs)


def _with_outputs(item: Any, kwargs: Config | None = None) -> Any:
    """With an `Output` for each mention of a tensor."""
    match item:
        case [str(layer), int(call), value, *rest] if layer == _CONSTANT or type(value) is int:
            if kwargs is not None and rest:
                kwargs.update(rest[0] or {})
            return value if layer == _CONSTANT else Output(layer, call, value)
        case {"class_name": "__keras_tensor__", "config": tensor}:
            return Output(*tensor["keras_history"])
        case list() | tuple():
            return type(item)(_with_outputs(x, kwargs) for x in item)
        case dict():
            return {key: _with_outputs(x, kwargs) for key, x in item.items()}
    return item


def _replace(item: Any, function: Callable[[Output], Any]) -> Any:
    if isinstance(item, Output):
        return function(item)
    if isinstance(item, list | tuple):
        return type(item)(_replace(x, function) for x in item)
    return {k: _replace(x, function) for k, x in item.items()} if isinstance(item, dict) else item


def _outputs(item: Any) -> list[Output]:
    found: list[Output] = []
    _replace(item, found.append)
    return found


def _counted_from_zero(graph: Any) -> Any:
    """Keras 2 counts the calls of most nested models from 1. Every call that it saves is used."""
    first: dict[str, int] = {}
    for output in _outputs(graph):
        first[output.layer] = min(output.call, first.get(output.layer, 1))
    return _replace(graph, lambda x: x._replace(call=x.call - first[x.layer]))
