"""Run a model call by call, and turn each call into graph nodes."""

import itertools
from typing import Any

import keras
from keras.tree import flatten, map_structure

from convtwin.backends.keras import private
from convtwin.backends.keras.arrays import to_numpy
from convtwin.backends.keras.eager import without_compiling
from convtwin.backends.keras.read import training
from convtwin.backends.keras.read.activations import has_own_activation
from convtwin.backends.keras.read.inlining import Scope, inline
from convtwin.backends.keras.read.registry import (
    Context,
    Restated,
    reader_for,
    stock_class,
    stock_name,
)
from convtwin.backends.keras.read.symbols import Held, ModelFailed, Symbols, is_tensor
from convtwin.backends.rewrites import implementing_class, rewrite_for
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Frame, Site, Unsupported, Value
from convtwin.layouts.graph.trace import Keep

_MODELS = (keras.Sequential, private.Functional)


class Walker:
    def __init__(self, model: Any, keep_tensors: Keep) -> None:
        self.b = Context(keep_tensors)
        self.b.parameters = private.parameter_ids(model)
        self.scope = Scope()
        self._calls = itertools.count()

    def hold(self, value: Value, tensor: Any) -> Held:
        self.b.observe(value, lambda: to_numpy(tensor))
        return Held(value, tensor)

    def call(self, operation: Any, args: Any, kwargs: Any, name: str | None = None) -> Any:
        """Call a layer or operation on `Held` tensors. With the name "" it gets no frame."""
        b, kwargs = self.b, dict(kwargs)
        outer = b.site, b.training
        if training.is_fixed(flag := kwargs.pop("training", None)):
            b.training = bool(flag)
        if isinstance(operation, keras.Layer) and name != "":
            path = (*(b.site.scope[-1].path if b.site.scope else ()), name or operation.name)
            frame = Frame(path, type(operation).__name__, next(self._calls))
            b.site = Site((*b.site.scope, frame))
        try:
            if implementing_class(operation, "call") in _MODELS and not _rewrite(operation):
                return self._walk_model(operation, args[0] if args else kwargs["inputs"])
            return self._record(operation, args, kwargs)
        finally:
            b.site, b.training = outer

    def _walk_model(self, model: Any, inputs: Any) -> Any:
        if private.functional_of(model) is None:  # a Sequential that Keras could make no graph of
            for layer in model.layers:
                inputs = self.call(layer, (inputs,), {})
            return inputs
        model = private.functional_of(model)
        stated = private.input_structure(model)
        if isinstance(inputs, dict):
            keys = sorted(stated) if isinstance(stated, dict) else [x.name for x in model.inputs]
            inputs = [inputs[key] for key in keys]
        symbols = Symbols(self.call, self.b)
        for symbol, held in zip(model.inputs, flatten(inputs), strict=True):
            symbols.bind(symbol, symbols.resolve(_as_stated(symbols.symbolic(held), symbol)))
        outputs = symbols.run(model)
        return outputs[0] if isinstance(outputs, tuple | list) and len(outputs) == 1 else outputs

    def _record(self, operation: Any, args: Any, kwargs: Any) -> Any:
        real = self._run(operation, args, kwargs)
        tensors, start = list(filter(is_tensor, flatten(real))), len(self.b.nodes)
        try:
            results = self._read(operation, args, kwargs, tensors)
            values = [x.value if isinstance(x, Held) else x for x in results]
            if [value.shape for value in values] != [tuple(x.shape) for x in tensors]:
                raise Unsupported("gives other shapes than its operations show")
        except Unsupported as why:
            results = values = self._opaque(operation, str(why), (args, kwargs), tensors)
        if any(isinstance(n.op, ops.Dropout) and n.op.forced for n in self.b.nodes[start:]):
            # Its parts ran again with other random numbers, and theirs are the recorded ones.
            tensors = [getattr(x, "tensor", y) for x, y in zip(results, tensors, strict=True)]
        held = map(
            self.hold, map(self._in_dtype, values, tensors, strict=True), tensors, strict=True
        )
        return map_structure(lambda x: next(held) if is_tensor(x) else x, real)

    def _run(self, operation: Any, args: Any, kwargs: Any) -> Any:
        is_grouped = stock_name(operation) == "Conv" and getattr(operation, "groups", 1) > 1
        is_plain = is_grouped and operation.compute_dtype == "float32"
        grouped = [x.value for x in args if is_plain and isinstance(x, Held)]
        args, kwargs = map_structure(_tensor, (args, kwargs))
        if isinstance(operation, keras.Layer):
            kwargs = {**kwargs, "training": bool(self.b.training)}
        try:
            with without_compiling(grouped):
                return operation(*args, **kwargs)
        except Exception as error:
            raise ModelFailed(self.b.site) from error

    def _read(self, operation: Any, args: Any, kwargs: Any, tensors: list[Any]) -> list[Any]:
        """The call's results, as values or as held tensors."""
        _check_masks(operation, args, kwargs, tensors)
        if getattr(operation, "quantization_mode", None):
            raise Unsupported("is quantized. Port the model from before quantize()")
        args, kwargs = map_structure(lambda x: self._autocast(operation, x), (args, kwargs))
        reader = reader_for(operation)
        restated = reader.function if isinstance(reader, Restated) else None
        if function := _rewrite(operation) or restated:
            return inline(self, operation, function, args, kwargs)
        if stock_class(operation) in (None, keras.layers.Lambda, keras.layers.Pipeline):
            return inline(self, operation, None, args, kwargs)
        if reader and has_own_activation(operation):
            return inline(self, operation, _then_activate, args, kwargs)
        refusal = Unsupported("is not supported")
        try:
            if reader:
                return self._apply(reader, operation, args, kwargs, tensors)
        except Unsupported as why:
            refusal = why
        return self._read_stock_code(operation, args, kwargs, refusal)

    def _apply(self, reader: Any, operation: Any, args: Any, kwargs: Any, tensors: Any) -> Any:
        b = self.b
        b.shapes = [tuple(x.shape) for x in tensors]
        b.before_activation = lambda: self._run(_without_activation(operation), args, kwargs)
        values, named = map_structure(
            lambda x: x.value if isinstance(x, Held) else b.operand(x), (args, kwargs)
        )
        options = {key: option for key, option in named.items() if option is not None}
        try:
            return flatten(reader(b, operation, *values, **options))
        except (TypeError, ValueError, AttributeError, LookupError) as error:
            raise Unsupported(f"is not supported with these arguments ({error})") from error

    def _read_stock_code(self, layer: Any, args: Any, kwargs: Any, refusal: Unsupported) -> Any:
        """Some stock layers are written in `keras.ops`. For the rest, the first reason stands."""
        site, start = self.b.site, len(self.b.nodes)
        try:
            results = inline(self, layer, None, args, kwargs)
        except Unsupported:
            results = None
        self.b.site = site
        if results is None or any(isinstance(n.op, ops.Opaque) for n in self.b.nodes[start:]):
            raise refusal
        return results

    def _opaque(self, operation: Any, why: str, arguments: Any, tensors: Any) -> list[Value]:
        operands = [x.value for x in flatten(arguments) if isinstance(x, Held)]
        operands += map(self.b.weight, getattr(operation, "weights", []))
        name = type(operation).__name__
        label = name if isinstance(operation, keras.Layer) else f"The operation {name}"
        makers = [n.site for n in self.b.nodes if n.site.scope and n.output in operands]
        if makers and not self.b.site.scope:  # between layers, where it has no name to go by
            self.b.site = Site(line=f"after {makers[0].name}")
        results = [(tuple(x.shape), _dtype(x)) for x in tensors]
        return list(self.b.add_node(ops.Opaque(label, why), operands, results))

    def _autocast(self, layer: Any, given: Any) -> Any:
        """Under a mixed policy the port computes in the dtype of the weights."""
        # A norm casts in its own code.
        casts = getattr(layer, "autocast", False) or stock_name(layer).endswith("Normalization")
        is_float = isinstance(given, Held) and given.value.is_float
        if not (casts and is_float and "float" in layer.variable_dtype):
            return given
        value = self.b.cast(given.value, layer.variable_dtype)
        return Held(value, keras.ops.cast(given.tensor, layer.compute_dtype))

    def _in_dtype(self, value: Value, tensor: Any) -> Value:
        """Keras promotes by its own rules. Integer widths and mixed precision need no cast."""
        dtype = _dtype(tensor)
        mixed = value.dtype == "float32" and dtype.endswith("float16")
        integers = "int" in dtype and "int" in value.dtype
        return value if mixed or integers else self.b.cast(value, dtype)


def has_only_stock_layers(model: Any) -> bool:
    """None of the user's code or operations runs in it, and it leaves its batch size open."""
    graph = private.functional_of(model)
    if _rewrite(model) or not isinstance(model, keras.Layer):
        return False
    if implementing_class(model, "call") in _MODELS and graph:
        is_open = all(x.shape[:1] == (None,) for x in graph.inputs)
        return is_open and all(map(has_only_stock_layers, graph.operations))
    return stock_class(model) not in (None, keras.layers.Lambda) and not (
        has_own_activation(model) or private.all_layers(model)[1:]
    )


def _check_masks(operation: Any, args: Any, kwargs: Any, results: list[Any]) -> None:
    """Keras hands masks from layer to layer unseen. A masked softmax leaves one that few read."""
    given = [x.tensor for x in flatten((args, kwargs)) if isinstance(x, Held)]
    if any(map(private.has_mask, given)):
        if private.takes_mask(operation):
            raise Unsupported("takes a mask from an earlier layer, which PyTorch layers do not")
    elif kwargs.get("mask") is None and any(map(private.has_mask, results)):
        raise Unsupported("passes a mask to later layers, which PyTorch layers do not")


def _as_stated(x: Any, stated: Any) -> Any:
    """A model adapts the dtype of its input, and a last axis of size 1."""
    if len(x.shape) != len(stated.shape):
        longer = len(x.shape) > len(stated.shape)
        x = keras.ops.squeeze(x, -1) if longer else keras.ops.expand_dims(x, -1)
    return x if x.dtype == stated.dtype else keras.ops.cast(x, stated.dtype)


def _without_activation(layer: Any) -> Any:
    return private.as_instance_of(type(layer), layer, activation=keras.activations.linear)


def _then_activate(copy: Any, x: Any) -> Any:
    """The layer as its reader knows it, and then the activation's own code."""
    return copy.activation(copy._call_in_place(_without_activation(copy._stands_for), x))


def _rewrite(operation: Any) -> Any:
    return rewrite_for(operation, "call")


def _tensor(leaf: Any) -> Any:
    return leaf.tensor if isinstance(leaf, Held) else leaf


def _dtype(tensor: Any) -> str:
    return str(keras.backend.standardize_dtype(tensor.dtype))
