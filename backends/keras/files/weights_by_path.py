"""Weights in the layout of `.keras` and `.weights.h5`: by attribute and class, not by name."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import keras

from convtwin.backends.keras.files import private
from convtwin.backends.keras.files.containers import read
from convtwin.backends.keras.files.old_graphs import saved_layers
from convtwin.backends.saved import check_fit, check_skip, is_skipped

type Place = tuple[str, ...]

_TRAINING_STATE = re.compile(r"optimizer|metric|tracker|loss|seed_generator")
# What Keras 2.12 and 2.13 found a model's layers under.
_LAYER_LISTS = ("_layer_checkpoint_dependencies", "_self_tracked_trackables")


def is_placed(root: h5py.Group) -> bool:
    # The visit ends at the first result that is not None.
    return bool(root.visititems(_located))


def plan(
    model: Any, roots: list[h5py.Group], assets: Path | None, skip: Sequence[str]
) -> Callable[[], None]:
    """Check that the weights fit, and return the function that assigns them."""
    found = _stores(roots)
    everywhere = dict(_layers(model, (), set()))
    layers = _renumbered({place: x for place, x in everywhere.items() if _state(x)})
    own_parts = {part for place in layers for part in place}
    stores = _renumbered(
        {
            place: store
            for place, store in found.items()
            if not any(_TRAINING_STATE.search(p) and p.lstrip("_") not in own_parts for p in place)
        }
    )

    for place in _skipped(skip, model, layers, stores):
        layers.pop(place, None)
        stores.pop(place, None)

    def label(place: Place, key: str) -> str:
        variable: Any = _state(layers[place]).get(key) if place in layers else None
        where = "/".join((*place, key))
        return (
            f"{layers[place].name}/{variable.name} ({where})" if _is_variable(variable) else where
        )

    check_fit(
        {
            label(p, k): tuple(getattr(v, "shape", ()))
            for p, x in layers.items()
            for k, v in _state(x).items()
        },
        {label(p, k): v.shape for p, store in stores.items() for k, v in store.items()},
    )

    def assign() -> None:
        for place, layer in layers.items():
            layer.load_own_variables({key: read(data) for key, data in stores[place].items()})
        for place, layer in everywhere.items():
            if assets and hasattr(layer, "load_assets") and assets.joinpath(*place).is_dir():
                layer.load_assets(str(assets.joinpath(*place)))

    return assign


def _skipped(
    skip: Sequence[str], model: Any, layers: dict[Place, Any], stores: dict[Place, Any]
) -> list[Place]:
    """The file holds no names, so a layer that the model lacks goes by its place."""
    weighted = [layer for layer in private.sublayers(model)[1:] if layer.weights]
    check_skip(skip, [*(layer.name for layer in weighted), *map("/".join, stores)])
    inside = [part for x in weighted if is_skipped(x.name, skip) for part in private.sublayers(x)]
    return [
        place
        for place in (*layers, *stores)
        if layers.get(place) in inside or is_skipped("/".join(place), skip)
    ]


def _is_variable(item: Any) -> bool:
    return isinstance(item, keras.Variable)


def _state(layer: Any) -> dict[str, Any]:
    store: dict[str, Any] = {}
    layer.save_own_variables(store)
    return store


def _stores(roots: list[h5py.Group]) -> dict[Place, dict[str, h5py.Dataset]]:
    stores: dict[Place, dict[str, h5py.Dataset]] = {}

    def note(name: str, item: Any) -> None:
        if found := _located(name, item):
            place, key = found
            stores.setdefault(place, {})[key] = item

    for root in roots:
        root.visititems(note)
    return stores


def _located(name: str, item: Any) -> tuple[Place, str] | None:
    """If the item is a variable, its layer's place and its key there."""
    *place, key = re.split(r"[/\\]", name)  # Keras 2 on Windows joined these with backslashes
    if not isinstance(item, h5py.Dataset) or place[-1:] != ["vars"]:
        return None
    return tuple("layers" if part in _LAYER_LISTS else part for part in place[:-1]), key


def _layers(item: Any, place: Place, seen: set[int]) -> Iterator[tuple[Place, Any]]:
    """Each layer, at the place where Keras would save it."""
    if isinstance(item, keras.Layer):
        if id(item) in seen:
            return
        seen.add(id(item))
        yield place, item
        for name, child in private.attributes_to_save(item):
            if name == "layers" and isinstance(item, keras.Model):
                child = list(saved_layers(item).values())
            yield from _layers(child, (*place, name), seen)
    elif isinstance(item, list | tuple | dict):
        counts: Counter[str] = Counter()
        for child in item.values() if isinstance(item, dict) else item:
            if isinstance(child, keras.Layer | list | tuple | dict):
                is_layer = isinstance(child, keras.Layer)
                name = private.to_snake_case(type(child).__name__) if is_layer else "container"
                numbered = f"{name}_{counts[name]}" if counts[name] else name
                counts[name] += 1
                yield from _layers(child, (*place, numbered), seen)


def _renumbered(items: dict[Place, Any]) -> dict[Place, Any]:
    """With the layers of each class counted without gaps, since versions differ in what they skip.

    They differ too in whether a part goes by its private name.
    """
    numbers: dict[Place, set[int]] = {}
    for place in items:
        for depth, kind, number in _counted(place):
            numbers.setdefault((*place[:depth], kind), set()).add(number)
    ranks = {key: {n: rank for rank, n in enumerate(sorted(ns))} for key, ns in numbers.items()}
    renumbered = {}
    for place, item in items.items():
        parts = [part.lstrip("_") for part in place]
        for depth, kind, number in _counted(place):
            rank = ranks[(*place[:depth], kind)][number]
            parts[depth] = f"{kind}_{rank}" if rank else kind
        renumbered[tuple(parts)] = item
    return renumbered if len(renumbered) == len(items) else items


def _counted(place: Place) -> Iterator[tuple[int, str, int]]:
    for depth in range(1, len(place)):
        if place[depth - 1] == "layers":
            kind, _, number = place[depth].rpartition("_")
            yield (depth, kind, int(number)) if number.isdecimal() else (depth, place[depth], 0)
