"""Everything that reaches into Keras's private attributes."""

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import keras
from keras.src.backend.common import global_state
from keras.src.backend.common.masking import get_keras_mask
from keras.src.models.functional import Functional

from convtwin.layouts.graph.core import Unsupported

__all__ = ["Functional"]

CONTROL_FLOW = "has control flow on its input's values. Compute both sides and use keras.ops.where"


def node_of(tensor: Any) -> Any:
    """The call that made a symbolic tensor."""
    operation, position, _ = tensor._keras_history
    return operation._inbound_nodes[position]


def nodes_behind(outputs: Any, is_known: Callable[[Any], bool]) -> Iterator[Any]:
    """The calls that lead to these symbolic tensors, a branch at a time, without recursion.

    The caller makes each call's outputs known before it asks for the next.
    """
    stack = [x for x in reversed(keras.tree.flatten(outputs)) if isinstance(x, keras.KerasTensor)]
    while stack:
        # These hand on a branch's own tensor, known or not, and write themselves into its history.
        maker = getattr(stack[-1], "_keras_history", [None])[0]
        if type(maker).__name__ in ("Cond", "Switch"):
            raise Unsupported(CONTROL_FLOW)
        if is_known(stack[-1]):
            stack.pop()
            continue
        node = node_of(stack[-1])
        if node.is_input:
            raise ValueError(f"The input {stack[-1].name!r} is not one of the model's inputs.")
        if missing := [x for x in node.input_tensors if not is_known(x)]:
            stack.extend(reversed(missing))
        else:
            yield node


def calls_of(functional: Any) -> Iterator[tuple[Any, list[int]]]:
    """Each call in a model, and the ids of the symbolic tensors that it is the last to need."""
    known, nodes = set(map(id, functional.inputs)), []
    for node in nodes_behind(functional.outputs, lambda symbol: id(symbol) in known):
        known.update(map(id, node.outputs))
        nodes.append(node)
    last_user = {id(symbol): node for node in nodes for symbol in node.input_tensors}
    last_user.update(dict.fromkeys(map(id, functional.outputs)))
    for node in nodes:
        yield node, [key for key in set(map(id, node.input_tensors)) if last_user[key] is node]


def functional_of(model: Any) -> Any:
    """The graph of a built Sequential or functional model, or None."""
    if isinstance(model, keras.Sequential):
        return model._functional
    return model if isinstance(model, Functional) else None


def input_structure(functional: Any) -> Any:
    return functional._inputs_struct


def output_structure(functional: Any) -> Any:
    return functional._outputs_struct


def as_instance_of(kind: Any, layer: Any, **changes: Any) -> Any:
    """A layer of this class that has the other's settings and its very variables."""
    twin = object.__new__(kind)
    signature = inspect.signature(twin.call)
    vars(twin).update(
        vars(layer),
        _call_signature=signature,
        _call_has_training_arg="training" in signature.parameters,
        _call_has_mask_arg="mask" in signature.parameters,
        _call_has_context_arg={a: a in signature.parameters for a in layer._call_has_context_arg},
        **changes,
    )
    return twin


def takes_training(operation: Any) -> bool:
    return bool(getattr(operation, "_call_has_training_arg", False))


def takes_mask(operation: Any) -> bool:
    return any(
        name.endswith("mask") for name in getattr(operation, "call_signature_parameters", ())
    )


def has_mask(tensor: Any) -> bool:
    return get_keras_mask(tensor) is not None


def all_layers(layer: Any) -> list[Any]:
    return list(layer._flatten_layers())


def parameter_ids(model: Any) -> set[int]:
    """Of the variables that train when nothing is frozen."""
    return {id(v) for layer in all_layers(model) for v in layer._trainable_variables}


def attributes(layer: Any) -> dict[str, Any]:
    """On the torch backend, sublayers are kept apart from the rest."""
    return vars(layer) | vars(layer).get("_modules", {})


@functools.cache
def bookkeeping() -> set[str]:
    """The attributes in which Keras itself keeps track of a layer's parts."""
    graph = {"_operations", "_operations_by_depth", "_functional"}
    tensorflow = {
        "_self_unconditional_checkpoint_dependencies",
        "_self_unconditional_dependency_names",
    }
    return {*vars(keras.Layer(name="plain")), *graph, *tensorflow}


def attention_parts(layer: Any) -> tuple[list[Any], float, Any, bool]:
    """The query, key, value and output projections, the dropout rate, the attended axes, and
    whether it has neither a gate nor a sliding window.
    """
    projections = [layer._query_dense, layer._key_dense, layer._value_dense, layer._output_dense]
    extras = ("_use_gate", "use_gate", "_sliding_window", "sliding_window")
    is_plain = not any(getattr(layer, name, None) for name in extras)
    axes = getattr(layer, "_attention_axes", None)
    return projections, layer._dropout_layer.rate, axes, is_plain


@contextmanager
def calls_forgotten(model: Any) -> Iterator[None]:
    """Symbolic calls leave records on each layer, which would alter how the model is saved."""
    records = [
        r for layer in all_layers(model) for r in (layer._inbound_nodes, layer._outbound_nodes)
    ]
    lengths = list(map(len, records))
    try:
        yield
    finally:
        for record, length in zip(records, lengths, strict=True):
            if len(record) > length:
                del record[length:]


def built_with(
    build: Callable[[], Any], values: Callable[[Any], dict[int, Callable[[str], Any]]]
) -> Any:
    """The model, whose variables start from `values(model)[id(variable)](dtype)`, not at random."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            model = build()
        pending = global_state.get_global_attribute("uninitialized_variables") or []
    finally:
        global_state.set_global_attribute("uninitialized_variables", [])
    known, parameters = values(model), parameter_ids(model)
    for variable in pending:
        if read := known.get(id(variable)):
            variable._initializer = lambda _, dtype, read=read: read(dtype)
        if variable._value is None:
            # TensorFlow never takes a gradient for a variable that was made frozen.
            trainable, variable._trainable = variable.trainable, id(variable) in parameters
            variable._deferred_initialize()
            variable.trainable = trainable
    return model
