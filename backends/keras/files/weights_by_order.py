"""Weights in the older HDF5 layout: a list of layers, each with a list of arrays."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import h5py
import keras
import numpy as np

from convtwin.backends.keras.files import private
from convtwin.backends.keras.files.containers import read, text
from convtwin.backends.keras.files.old_graphs import saved_layers
from convtwin.backends.saved import Shape, check_fit, check_skip, is_skipped

_OWN = "top_level_model_weights"


class Array(NamedTuple):
    name: str
    data: h5py.Dataset


def is_listed(root: h5py.Group) -> bool:
    return "layer_names" in root.attrs or "layer_names0" in root.attrs


def plan(model: Any, root: h5py.Group, skip: Sequence[str]) -> Callable[[], None]:
    """Check that the weights fit, and return the function that assigns them."""
    groups = {name: _arrays(root[name]) for name in _listed(root, "layer_names")}
    groups = {name: arrays for name, arrays in groups.items() if arrays}
    layers = {name: layer for name, layer in saved_layers(model).items() if layer.weights}
    pairs: list[tuple[str, list[Any], list[Any]]] = []
    for name, saved_name in _kept_partners(list(layers), list(groups), skip):
        arrays = groups.get(saved_name, [])
        variables = _in_saved_order(layers[name], arrays) if name in layers else []
        pairs.append((name or saved_name, variables, arrays))
    own = _arrays(root[_OWN]) if _OWN in root else []
    pairs.append((model.name, private.own_variables(model), own))

    wanted: dict[str, Shape] = {}
    given: dict[str, Shape] = {}
    for name, variables, arrays in pairs:
        for position, (variable, array) in enumerate(itertools.zip_longest(variables, arrays)):
            part = _leaf(array.name) if variable is None else variable.name
            label = f"{name}/{part}" + (f" #{position}" if f"{name}/{part}" in wanted else "")
            wanted |= {} if variable is None else {label: tuple(variable.shape)}
            given |= {} if array is None else {label: array.data.shape}
    check_fit(wanted, given)
    is_theano = text(root.attrs.get("backend", "")) == "theano"

    def assign() -> None:
        for _, variables, arrays in pairs:
            for variable, array in zip(variables, arrays, strict=True):
                values = read(array.data)
                if is_theano and "kernel" in variable.name:  # Theano convolves, others correlate.
                    values = np.flip(values, tuple(range(values.ndim - 2)))
                variable.assign(values)
        for layer in private.sublayers(model):
            if isinstance(layer, keras.layers.Normalization):
                layer.finalize_state()

    return assign


def _listed(group: h5py.Group, key: str) -> list[str]:
    """A list that outgrew one attribute continues in numbered ones."""
    numbered = itertools.takewhile(
        group.attrs.__contains__, (f"{key}{n}" for n in itertools.count())
    )
    return [text(name) for part in (key, *numbered) for name in group.attrs.get(part, [])]


def _arrays(group: h5py.Group) -> list[Array]:
    """Without the state of random generators, which some versions kept among the weights."""
    names = _listed(group, "weight_names")
    return [Array(name, group[name]) for name in names if _leaf(name) != "StateVar"]


def _leaf(path: str) -> str:
    return path.rpartition("/")[2].removesuffix(":0")


def _kept_partners(
    names: list[str], saved: list[str], skip: Sequence[str]
) -> list[tuple[str, str]]:
    check_skip(skip, [*names, *saved])
    kept, rest = ([name for name in side if not is_skipped(name, skip)] for side in (names, saved))
    if set(kept) <= set(saved):
        return _partners(kept, rest)
    return [pair for pair in _partners(names, saved) if not is_skipped(pair[0] or pair[1], skip)]


def _partners(names: list[str], saved: list[str]) -> list[tuple[str, str]]:
    """By name where that can work, else by position: automatic names vary from run to run."""
    if set(names) <= set(saved) or set(saved) <= set(names):
        return [(name if name in names else "", name) for name in dict.fromkeys(names + saved)]
    return list(itertools.zip_longest(names, saved, fillvalue=""))


def _in_saved_order(layer: Any, arrays: list[Array]) -> list[Any]:
    """A nested model's frozen weights were saved last, and the file does not say which were."""
    shapes = [array.data.shape for array in arrays]
    as_frozen_now = layer.trainable_weights + layer.non_trainable_weights
    names = [array.name for array in arrays]
    orders = (_by_name(layer, names), as_frozen_now, _by_owner(layer, names))
    return next((o for o in orders if [tuple(v.shape) for v in o] == shapes), as_frozen_now)


def _parts(layer: Any) -> Iterator[tuple[str, Any]]:
    """The weighted layers of a model and of those nested in it, by saved name."""
    inner = layer.layer if isinstance(layer, keras.layers.TimeDistributed) else layer
    for name, part in saved_layers(inner).items() if isinstance(inner, keras.Model) else ():
        yield from list(_parts(part)) or [(name, part)] * bool(part.weights)


def _by_name(layer: Any, names: list[str]) -> list[Any]:
    queues = {name: iter(part.weights) for name, part in _parts(layer)}
    owners = [
        max((n for n in queues if f"/{n}/" in f"/{path}"), key=len, default="") for path in names
    ]
    return _dealt(queues, owners, layer)


def _by_owner(layer: Any, names: list[str]) -> list[Any]:
    """For a model that was all frozen or all trainable, whatever its layers were called."""
    owners = [name.rpartition("/")[0] for name in names]
    held = filter(None, map(private.own_variables, private.sublayers(layer)))
    return _dealt(dict(zip(dict.fromkeys(owners), map(iter, held), strict=False)), owners, layer)


def _dealt(queues: dict[str, Iterator[Any]], owners: list[str], layer: Any) -> list[Any]:
    """The next variable of each owner in turn, or nothing unless that uses them all."""
    dealt = [v for owner in owners for v in itertools.islice(queues.get(owner, ()), 1)]
    return dealt if len(dealt) == len(layer.weights) else []
