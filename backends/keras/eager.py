"""How TensorFlow is set, and how we set it while a model runs to be checked."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager

import keras

from convtwin.layouts.graph.core import Value


def uses_onednn() -> bool:
    """TensorFlow turns it on for some processors only."""
    if keras.backend.backend() != "tensorflow":
        return False
    from tensorflow.python.util import _pywrap_util_port

    return bool(_pywrap_util_port.IsMklEnabled())


@contextmanager
def full_precision() -> Iterator[None]:
    """On a recent GPU TensorFlow uses TF32, whose ten bits make a right port look wrong."""
    with ExitStack() as stack:
        if keras.backend.backend() == "tensorflow":
            from tensorflow import config

            allow = config.experimental.enable_tensor_float_32_execution
            stack.callback(allow, config.experimental.tensor_float_32_execution_enabled())
            allow(False)
        yield


@contextmanager
def without_compiling(grouped: Iterable[Value]) -> Iterator[None]:
    """Keras compiles a grouped convolution anew at each eager call, though few need it.

    `grouped` has an input or result of each one that runs inside.
    """
    able = {value.rank < 5 and value.dtype == "float32" for value in grouped}
    with ExitStack() as stack:
        if able == {True} and keras.backend.backend() == "tensorflow":
            from tensorflow import config

            stack.callback(config.run_functions_eagerly, config.functions_run_eagerly())
            config.run_functions_eagerly(True)
        yield
