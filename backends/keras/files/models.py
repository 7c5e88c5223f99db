"""Build the model that a Keras file describes, and give a model a file's weights."""

import copy
import math
import random
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import keras

from convtwin.backends.keras.files import (
    bytecode,
    old_layers,
    old_values,
    private,
    screening,
    weights_by_order,
    weights_by_path,
)
from convtwin.backends.keras.files.containers import Saved
from convtwin.backends.keras.files.old_graphs import Rebuilder
from convtwin.backends.saved import (
    MAX_ACTIVATION_VALUES,
    MAX_MODEL_VALUES,
    LoadError,
    check_size,
    explained,
)


@contextmanager
def _unobtrusive() -> Iterator[None]:
    """New layers draw their seeds from Python's generator, and warn of how they were written."""
    state = random.getstate()
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        random.setstate(state)


@_unobtrusive()
def rebuild(saved: Saved, trust: bool) -> Any:
    """No memory is taken for weights until their sizes are known to be sane, and to fit."""
    if saved.config is None:
        _check_holds_weights(saved)
        raise LoadError(
            "it holds weights but no architecture.",
            "Pass the model, convtwin.load(path, into=model), or load its JSON with weights=path.",
        )
    with explained("its architecture is not valid"):
        model, variables = private.without_values(_builder(saved, trust))
        _check_sizes(model, variables)
    assign = _plan(model, saved) if saved.weights else None
    filled = set(map(id, model.weights if assign else ()))
    with explained("its weights cannot be made"):
        for variable in variables:
            private.initialize(variable, blank=id(variable) in filled)
        if assign:
            assign()
    return model


@_unobtrusive()
def fill(model: Any, saved: Saved, skip: Sequence[str]) -> Any:
    if not saved.weights:
        raise LoadError("it is an architecture, and holds no weights.")
    if not model.built:
        raise LoadError("the model is not built. Call it once first, so that it has weights.")
    assign = _plan(model, saved, skip)
    before = [variable.numpy() for variable in model.weights]
    try:
        with explained("its weights cannot be read, and the model is unchanged"):
            assign()
    except BaseException:
        model.set_weights(before)
        raise
    return model


def _check_holds_weights(saved: Saved) -> None:
    if not any(
        weights_by_order.is_listed(x) or weights_by_path.is_placed(x) for x in saved.weights
    ):
        raise LoadError("it is an HDF5 file, but holds no Keras model or weights.")


def _plan(model: Any, saved: Saved, skip: Sequence[str] = ()) -> Callable[[], None]:
    if weights_by_order.is_listed(saved.weights[0]):
        return weights_by_order.plan(model, saved.weights[0], skip)
    if model.weights:
        _check_holds_weights(saved)
    return weights_by_path.plan(model, saved.weights, saved.assets, skip)


def _builder(saved: Saved, trust: bool) -> Callable[[], Any]:
    config = saved.config
    version = saved.version or ("3" if "module" in config else "2")
    if version.startswith(("0.", "1.")):
        raise LoadError(f"it is from Keras {version}. Open and save it in Keras 2 first.")
    is_current = not version.startswith("2")
    entries = list(screening.entries(config))
    screening.check_graph_size(config)
    for entry in entries:
        entry.pop("compile_config", None)
        if is_current and entry.get("module") == "keras.layers":
            entry["config"] = old_layers.upgraded(entry["class_name"], entry["config"])
    for entry in [] if trust else screening.entries(config):
        screening.check_runs_no_code(entry)
        if is_current:
            screening.check_is_modelling(entry)
    functions = bytecode.extract_functions(config) if trust else {}

    def build() -> Any:
        with private.also_registered(functions):
            if is_current and "module" in config:
                return private.deserialize(copy.deepcopy(config), safe=not trust)
            return Rebuilder(version).make(old_values.decoded(config))

    return build


def _check_sizes(model: Any, variables: list[Any]) -> None:
    if not isinstance(model, keras.Model):
        raise LoadError(f"it describes a {type(model).__name__}, not a model.")
    for variable in variables:
        check_size(variable.path, variable.shape)
    total = sum(math.prod(variable.shape) for variable in variables)
    check_size("its weights", [total], MAX_MODEL_VALUES)
    for layer in private.sublayers(model):
        for tensor in private.symbolic_outputs(layer):
            check_size(f"the output of {layer.name}", tensor.shape, MAX_ACTIVATION_VALUES)
