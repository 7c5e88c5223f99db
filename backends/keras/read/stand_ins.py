"""A copy of a layer whose variables are symbols and whose sublayers report their calls."""

import functools
import types
from typing import Any

import keras

from convtwin.backends.keras import private
from convtwin.backends.keras.read.registry import stock_class
from convtwin.backends.keras.read.symbols import Held, Symbols

_PARTS = keras.Variable | keras.Layer | keras.Metric


def stand_in(layer: Any, symbols: Symbols) -> Any:
    """With it, even arithmetic on variables alone is seen, and so is `super().call`."""
    if not isinstance(layer, keras.Layer):
        return layer
    kind: Any = type(layer)
    parent = stock_class(layer, ignoring="call")
    if parent and parent.call not in (kind.call, keras.Layer.call, keras.Model.call):
        kind = _intercepting(kind, parent)
    copy: Any = object.__new__(kind)

    def replaced(name: str, item: Any) -> Any:
        if isinstance(item, types.MethodType) and item.__self__ is layer:
            return types.MethodType(item.__func__, copy)
        kept = name in private.bookkeeping()
        return item if kept else _replaced(item, name.lstrip("_"), symbols)

    def call_in_place(other: Any, /, *args: Any, **kwargs: Any) -> Any:
        return symbols.call_layer(other, "", args, kwargs)

    def add_loss(loss: Any) -> None:
        symbols.b.notes.append(f"The loss that {type(layer).__name__} adds is left out.")

    vars(copy).update({name: replaced(name, x) for name, x in private.attributes(layer).items()})
    vars(copy).update(_stands_for=layer, _call_in_place=call_in_place, add_loss=add_loss)
    return copy


@functools.cache
def _intercepting(kind: type, parent: type) -> type:
    """`kind`, with a class between it and its stock parent that reports calls of the parent."""

    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        return self._call_in_place(
            private.as_instance_of(parent, self._stands_for), *args, **kwargs
        )

    return type(kind.__name__, (kind, type(parent.__name__, (parent,), {"call": call})), {})


class _Sublayer:
    def __init__(self, layer: Any, name: str, symbols: Symbols) -> None:
        self._parts = layer, name, symbols

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """For `isinstance`."""
        return type(self._parts[0])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        layer, name, symbols = self._parts
        return symbols.call_layer(layer, name, args, kwargs)

    call = __call__

    def __getattr__(self, attribute: str) -> Any:
        layer, name, symbols = self._parts
        return _replaced(getattr(layer, attribute), f"{name}_{attribute}", symbols)


class _IdleMetric:
    def update_state(self, *args: Any, **kwargs: Any) -> None:
        """A metric has no part in the output."""

    __call__ = update_state


def _replaced(attribute: Any, name: str, symbols: Symbols) -> Any:
    if isinstance(attribute, keras.Variable):
        return symbols.symbolic(Held(symbols.b.weight(attribute, name), attribute))
    if isinstance(attribute, keras.Layer):
        return _Sublayer(attribute, name, symbols)
    if isinstance(attribute, keras.Metric):
        return _IdleMetric()
    if not isinstance(attribute, list | tuple | dict) or not any(
        isinstance(leaf, _PARTS) for leaf in keras.tree.flatten(attribute)
    ):
        return attribute
    if isinstance(attribute, dict):
        return {key: _replaced(item, f"{name}_{key}", symbols) for key, item in attribute.items()}
    return [_replaced(item, f"{name}_{i}", symbols) for i, item in enumerate(attribute)]
