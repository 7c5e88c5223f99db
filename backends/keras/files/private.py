"""Everything that reading files takes from Keras's private modules and attributes."""

import functools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import keras
from keras.src import backend
from keras.src import ops as operation_modules
from keras.src.backend.common import KerasVariable, global_state, in_stateless_scope
from keras.src.legacy import backend as old_backend
from keras.src.legacy import layers as old_layers
from keras.src.saving import saving_lib
from keras.src.saving.serialization_lib import ObjectSharingScope, SafeModeScope
from keras.src.utils.naming import to_snake_case
from keras.src.utils.python_utils import func_load
from keras.src.utils.tracking import DotNotTrackScope

from convtwin.backends.saved import check_size

__all__ = ["func_load", "old_backend", "old_layers", "to_snake_case"]


def deserialize(config: Any, safe: bool) -> Any:
    with ObjectSharingScope(), SafeModeScope(safe):
        return keras.saving.deserialize_keras_object(config)


def also_registered(objects: dict[str, Any]) -> Any:
    """A scope of custom objects that keeps the caller's, where Keras's own would hide them."""
    outer = global_state.get_global_attribute("custom_objects_scope_dict") or {}
    return keras.saving.custom_object_scope(outer | objects)


def without_values(build: Callable[[], Any]) -> tuple[Any, list[Any]]:
    """What `build` returns, and its variables, which take no memory until they are initialized."""
    try:
        with (
            mock.patch.object(KerasVariable, "__init__", _variable_that_waits),
            mock.patch.object(keras.layers.RNN, "_create_state_variables", _states_that_wait),
            keras.StatelessScope(initialize_variables=False),
        ):
            return build(), global_state.get_global_attribute("uninitialized_variables") or []
    finally:
        global_state.set_global_attribute("uninitialized_variables", [])


_make_variable = KerasVariable.__init__


def _variable_that_waits(
    self: Any, initializer: Any, shape: Any = None, dtype: Any = None, *args: Any, **kwargs: Any
) -> None:
    """Keras can put off only a variable that has an initializer, so values are given one."""
    if in_stateless_scope() and not (callable(initializer) or isinstance(initializer, str)):
        values = keras.ops.convert_to_tensor(initializer, dtype)
        initializer, shape, dtype = lambda *_, **__: values, values.shape, dtype or values.dtype
    _make_variable(self, initializer, shape, dtype, *args, **kwargs)


def _states_that_wait(layer: Any, batch_size: int) -> None:
    """Keras would compute a stateful layer's first states at once, however large they are."""
    first = functools.partial(layer.get_initial_state, batch_size)
    shapes = backend.compute_output_spec(first)

    def variable(index: int, spec: Any) -> Any:
        def values(*_: Any, **__: Any) -> Any:
            return keras.ops.cast(keras.tree.flatten(first())[index], layer.variable_dtype)

        check_size(f"a state of {layer.name}", spec.shape)  # Keras is about to glance at it.
        return keras.Variable(values, spec.shape, layer.variable_dtype, False, name="rnn_state")

    with DotNotTrackScope(), backend.name_scope(layer.name, caller=layer):
        states = [variable(*item) for item in enumerate(keras.tree.flatten(shapes))]
        layer.states = keras.tree.pack_sequence_as(shapes, states)


def initialize(variable: Any, blank: bool) -> None:
    if variable._value is None:
        if blank:
            variable._initializer = keras.initializers.Zeros()
        variable._deferred_initialize()


_skipped_attributes = functools.cache(saving_lib.get_attr_skipset)


def attributes_to_save(layer: Any) -> list[tuple[str, Any]]:
    # Keras means to keep this set, but builds a new layer to find it for each one that it visits.
    with mock.patch.object(saving_lib, "get_attr_skipset", _skipped_attributes):
        return list(saving_lib._walk_saveable(layer))


def own_variables(layer: Any) -> list[Any]:
    return [*layer._trainable_variables, *layer._non_trainable_variables]


def sublayers(layer: Any) -> list[Any]:
    """The layer and all below it, each once, in the order in which they were added."""
    below = [x for child in layer._flatten_layers(False, False) for x in sublayers(child)]
    return list({id(x): x for x in [layer, *below]}.values())


def symbolic_outputs(layer: Any) -> Iterator[Any]:
    return (tensor for node in layer._inbound_nodes for tensor in node.output_tensors)


def new_operations(tensors: Any, seen: set[int]) -> Iterator[Any]:
    """The operations behind these tensors, latest first, as far back as those already seen."""
    for tensor in keras.tree.flatten(tensors):
        if isinstance(tensor, keras.KerasTensor):
            operation, position, _ = tensor._keras_history
            if id(operation) not in seen:
                seen.add(id(operation))
                yield operation
                yield from new_operations(operation._inbound_nodes[position].input_tensors, seen)


def operation_class(name: str) -> Any:
    homes = ("numpy", "nn", "core", "image", "math", "linalg")
    kinds = (getattr(getattr(operation_modules, home), name, None) for home in homes)
    return next((k for k in kinds if isinstance(k, type) and issubclass(k, keras.Operation)), None)
