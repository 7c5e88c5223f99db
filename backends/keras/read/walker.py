"""Run a model call by call, and turn each call into graph nodes."""

import itertools
import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import keras

from convtwin.backends.keras import private
from convtwin.backends.keras.read.registry import Context, reader_for, stock_class
from convtwin.backends.keras.read.symbols import Held, Symbols, map_structure, stand_in
from convtwin.backends.rewrites import implementing_class, rewrite_for
from convtwin.layouts.graph import ops
from convtwin.layouts.graph.core import Frame, Site, Unsupported, Value


class ModelFailed(Exception):
    """The model itself raised, at this site."""


class _Scope(keras.StatelessScope):
    """Discards every update, and notes which trainable variables are read."""

    def __init__(self) -> None:
        super().__init__()
        self.read: list[Any] = []

    def get_current_value(self, variable: Any) -> Any:
        if variable.trainable:
            self.read.append(variable)
        return super().get_current_value(variable)


class Walker:
    def __init__(self, keep_tensors: bool) -> None:
        self.b = Context(keep_tensors)
        self.scope = _Scope()
        self._calls = itertools.count()

    def hold(self, value: Value, tensor: Any) -> Held:
        self.b.observe(value, lambda: keras.ops.convert_to_numpy(tensor))
        return Held(value, tensor)

    def call(self, operation: Any, args: Any, kwargs: Any, name: str | None = None) -> Any:
        """Call a layer or operation on `Held` tensors. The root is called with the name ""."""
        b, kwargs = self.b, dict(kwargs)
        outer = b.site, b.training
        if (training := kwargs.pop("training", None)) is not None:
            b.training = bool(training)
        if isinstance(operation, keras.Layer) and name != "":
            path = (*(b.site.scope[-1].path if b.site.scope else ()), name or operation.name)
            plain = type(operation) in (keras.Sequential, private.Functional)
            frame = Frame(path, type(operation).__name__, next(self._calls), plain)
            b.site = Site((*b.site.scope, frame))
        result = self._dispatch(operation, args, kwargs)
        b.site, b.training = outer
        return result

    def _dispatch(self, operation: Any, args: Any, kwargs: Any) -> Any:
        rewrite = rewrite_for(operation, "call")
        implementation = implementing_class(operation, "call")
        if not rewrite and implementation in (keras.Sequential, private.Functional):
            return self._walk_model(operation, args[0] if args else kwargs["inputs"])
        real = self._run(operation, args, kwargs)
        tensors = [x for x in keras.tree.flatten(real) if x is not None]
        try:
            if any(map(private.has_mask, tensors)):
                raise Unsupported("passes a mask to later layers, which PyTorch layers do not")
            values = self._read(operation, rewrite, args, kwargs, tensors)
            if [value.shape for value in values] != [tuple(x.shape) for x in tensors]:
                raise Unsupported("is not supported with these arguments")
        except Unsupported as why:
            operands = [x.value for x in keras.tree.flatten((args, kwargs)) if isinstance(x, Held)]
            operands += map(self.b.weight, getattr(operation, "weights", []))
            results = [(tuple(x.shape), keras.backend.standardize_dtype(x.dtype)) for x in tensors]
            values = list(
                self.b.add_node(ops.Opaque(_label(operation), str(why)), operands, results)
            )
        held = iter(map(self.hold, values, tensors))
        return keras.tree.map_structure(lambda x: None if x is None else next(held), real)

    def _walk_model(self, model: Any, inputs: Any) -> Any:
        if isinstance(model, keras.Sequential):
            for layer in model.layers:
                inputs = self.call(layer, (inputs,), {})
            return inputs
        if isinstance(inputs, dict) and not isinstance(private.input_structure(model), dict):
            inputs = [inputs[tensor.name] for tensor in model.inputs]
        symbols = Symbols(self.call, self.b.weight)
        for symbol, held in zip(model.inputs, keras.tree.flatten(inputs), strict=True):
            symbols.bind(symbol, held)
        outputs = symbols.resolve(private.output_structure(model))
        return outputs[0] if isinstance(outputs, tuple | list) and len(outputs) == 1 else outputs

    def _run(self, operation: Any, args: Any, kwargs: Any) -> Any:
        args, kwargs = map_structure(
            lambda x: x.tensor if isinstance(x, Held) else x, (args, kwargs)
        )
        if private.takes_training(operation):
            kwargs = {**kwargs, "training": bool(self.b.training)}
        try:
            return operation(*args, **kwargs)
        except Exception as error:
            raise ModelFailed(self.b.site) from error

    def _read(
        self, operation: Any, rewrite: Any, args: Any, kwargs: Any, tensors: Any
    ) -> list[Value]:
        reason = "is not supported"
        if not rewrite and (reader := reader_for(operation)):
            self.b.shapes = [tuple(x.shape) for x in tensors]
            given, options = map_structure(lambda x: self._operand(operation, x), (args, kwargs))
            options = {key: option for key, option in options.items() if option is not None}
            try:
                return list(keras.tree.flatten(reader(self.b, operation, *given, **options)))
            except Unsupported as why:
                reason = str(why)
            except TypeError as error:
                reason = f"is not supported with these arguments ({error})"
        if not isinstance(operation, keras.Layer):
            raise Unsupported(reason)
        try:
            return self._inline(operation, rewrite, args, kwargs)
        except Unsupported:
            if stock_class(operation) in (None, keras.layers.Lambda) or rewrite:
                raise
            raise Unsupported(reason) from None

    def _operand(self, operation: Any, given: Any) -> Any:
        if not isinstance(given, Held):
            return self.b.operand(given)
        # Under a mixed policy the port computes in the dtype of the weights.
        casts = getattr(operation, "autocast", False) and given.value.is_float
        return self.b.cast(given.value, operation.variable_dtype) if casts else given.value

    def _inline(
        self, layer: Any, rewrite: Callable[..., Any] | None, args: Any, kwargs: Any
    ) -> list[Value]:
        """Read a layer by calling its own code on symbolic tensors."""
        symbols = Symbols(self.call, self.b.weight)
        function = rewrite or _REWRITES.get(stock_class(layer)) or type(layer).call
        if private.takes_training(layer) and function is type(layer).call:
            kwargs = {**kwargs, "training": self.b.training}
        if not isinstance(layer, keras.layers.Lambda) and stock_class(layer) is None:
            self.b.site = replace(self.b.site, line=_first_line(function))
        site, start = self.b.site, len(self.b.nodes)
        args, kwargs = symbols.symbolic((args, kwargs))
        eagerly_read: list[Any] = []
        try:
            with symbols.watching(self.scope.read, eagerly_read):
                result = function(stand_in(layer, symbols), *args, **kwargs)
            outputs = keras.tree.flatten(symbols.resolve(result))
        except ModelFailed:
            raise
        except Exception as error:
            self.b.site = replace(site, line=_failing_line(error) or site.line)
            cause = str(error).strip().splitlines()[0].split(". ")[0] if str(error) else ""
            raise Unsupported(
                f"is not built on keras.ops alone ({type(error).__name__}: {cause})"
            ) from error
        if eagerly_read:
            raise Unsupported(
                f"uses the trainable {eagerly_read[0].path} outside of the graph, so the port "
                "would freeze it. Hold it as an attribute of the layer"
            )
        unread = any(isinstance(node.op, ops.Opaque) for node in self.b.nodes[start:])
        if unread and stock_class(layer) not in (None, keras.layers.Lambda, *_REWRITES):
            raise Unsupported("is not supported")
        return [
            x.value if isinstance(x, Held) else self.b.operand(x) for x in outputs if x is not None
        ]


def _time_distributed(layer: Any, inputs: Any, mask: Any = None) -> Any:
    outputs = layer.layer(keras.ops.reshape(inputs, (-1, *inputs.shape[2:])))
    return keras.ops.reshape(outputs, (*inputs.shape[:2], *outputs.shape[1:]))


def _wrapped(layer: Any, inputs: Any) -> Any:
    return layer.layer(inputs)


_REWRITES: dict[Any, Callable[..., Any]] = {
    keras.layers.TimeDistributed: _time_distributed,
    keras.layers.SpectralNormalization: _wrapped,  # it rescales the stored kernel in training
}


def _label(operation: Any) -> str:
    name = type(operation).__name__
    return name if isinstance(operation, keras.Layer) else f"The operation {name}"


def _first_line(function: Any) -> str:
    code = getattr(function, "__code__", None)
    return f"{code.co_filename.rpartition('/')[2]}:{code.co_firstlineno}" if code else ""


def _failing_line(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [f for f in frames if "/keras/" not in f.filename and "/tensorflow/" not in f.filename]
    return f"{own[-1].filename.rpartition('/')[2]}:{own[-1].lineno}" if own else ""
