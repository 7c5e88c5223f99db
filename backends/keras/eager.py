"""Keras compiles a grouped convolution anew at each eager call, though few need it."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import keras

from convtwin.layouts.graph.core import Value


@contextmanager
def without_compiling(grouped: Iterable[Value]) -> Iterator[None]:
    """`grouped` has an input or result of each grouped convolution that runs inside."""
    able = {value.rank < 5 and value.dtype == "float32" for value in grouped}
    with ExitStack() as stack:
        if able == {True} and keras.backend.backend() == "tensorflow":
            from tensorflow import config

            stack.callback(config.run_functions_eagerly, config.functions_run_eagerly())
            config.run_functions_eagerly(True)
        yield
