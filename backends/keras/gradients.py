"""One training step of a Keras model, which leaves no trace on it."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np

from convtwin.backends.keras import private
from convtwin.backends.keras.eager import full_precision
from convtwin.backends.keras.read import KerasSource
from convtwin.backends.training import STOCHASTIC_DEPTH, TrainingStep
from convtwin.layouts.errors import ConvtwinError
from convtwin.layouts.graph import trees

_RANDOM = re.compile(
    "|".join([".*Dropout", "Gaussian", "Rand", ".*Mix", ".*Cell$", *STOCHASTIC_DEPTH])
)


@contextmanager
def _without_dropout(model: Any) -> Iterator[None]:
    def at_inference(layer: Any) -> Any:
        return lambda *args, **kwargs: type(layer).call(
            layer, *args, **kwargs | {"training": False}
        )

    with ExitStack() as stack:
        for layer in private.all_layers(model):
            stock = type(layer).__module__.startswith("keras.")
            named = type(layer).__name__ in STOCHASTIC_DEPTH
            if (stock or named) and _RANDOM.match(type(layer).__name__):
                vars(layer)["call"] = at_inference(layer)
                stack.callback(vars(layer).pop, "call")
        yield


@full_precision()
def training_step(
    source: KerasSource, inputs: Sequence[np.ndarray], cotangents: Sequence[np.ndarray]
) -> TrainingStep:
    if keras.backend.backend() != "tensorflow":
        raise ConvtwinError("Gradients are compared on Keras's TensorFlow backend only.")
    import tensorflow as tf

    model, leaves = source.model, list(map(tf.constant, inputs))
    floats = [x for x in leaves if x.dtype.is_floating]
    args, kwargs = source.arguments(leaves)
    with _without_dropout(model), keras.StatelessScope() as scope, tf.GradientTape() as tape:
        tape.watch(floats)
        outputs = trees.leaves(model(*args, **kwargs, training=True))[: len(cotangents)]
        products = zip(outputs, cotangents, strict=True)
        loss = sum(tf.reduce_sum(tf.cast(y, c.dtype) * c) for y, c in products)
    wanted = [*floats, *model.trainable_weights]
    found = tape.gradient(
        loss, [getattr(x, "value", x) for x in wanted], unconnected_gradients="zero"
    )
    gradients = {id(x): tf.convert_to_tensor(g).numpy() for x, g in zip(wanted, found, strict=True)}
    updated = {id(x): scope.get_current_value(x) for x in model.non_trainable_weights}
    return TrainingStep(
        [y.numpy() for y in outputs],
        [gradients.pop(id(x), None) for x in leaves],
        gradients,
        {
            id(x): np.asarray(x if updated[id(x)] is None else updated[id(x)])
            for x in model.non_trainable_weights
        },
    )
