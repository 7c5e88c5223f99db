"""Let `tf.*` functions take symbolic tensors, by answering them in `keras.ops`."""

import functools
import inspect
import itertools
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
from keras.tree import flatten

from convtwin.backends.keras import tf_functions
from convtwin.layouts.graph.core import Unsupported


@contextmanager
def tensorflow_restated() -> Iterator[None]:
    with ExitStack() as stack:
        if keras.backend.backend() == "tensorflow":
            from tensorflow.python.util import dispatch

            # TensorFlow asks these when a function rejects its arguments.
            dispatch._GLOBAL_DISPATCHERS.append(dispatcher := _Dispatcher(dispatch.OpDispatcher))
            stack.callback(dispatch._GLOBAL_DISPATCHERS.remove, dispatcher)
        yield


class _Dispatcher:
    def __init__(self, base: Any) -> None:
        self._declined = base.NOT_SUPPORTED

    def handle(self, op: Any, args: Any, kwargs: Any) -> Any:
        is_symbolic = any(isinstance(x, keras.KerasTensor) for x in flatten((args, kwargs)))
        if not is_symbolic or not _is_called_by_the_user():
            return self._declined
        name = _public_names().get(inspect.unwrap(op), f"{op.__name__} (of a submodule)")
        given = inspect.signature(op).bind(*args, **kwargs)
        given.arguments.pop("name", None)
        try:
            result = tf_functions.named(name)(*given.args, **given.kwargs)
        except Unsupported as why:
            raise Unsupported(f"{why}. Write that line with keras.ops") from why
        return result.astype("int32") if name == "shape" else result


def _is_called_by_the_user() -> bool:
    """Not from within another TensorFlow function, which is asked next, nor by Keras's backend."""
    frames = (frame for frame, _ in traceback.walk_stack(inspect.currentframe()))
    outer = itertools.dropwhile(lambda frame: frame.f_code.co_name != "dispatch", frames)
    for frame in itertools.islice(outer, 2, None):  # past the function that asks
        module = frame.f_globals.get("__name__", "")
        if frame.f_code.co_name == "op_dispatch_handler" or not module.startswith("tensorflow."):
            return not module.startswith(("tensorflow.", "keras.src.backend"))
    return False


@functools.cache
def _public_names() -> dict[Any, str]:
    """By the function within TensorFlow's decorators. Each has its shortest name."""
    import tensorflow as tf

    homes = {"linalg.": tf.linalg, "image.": tf.image, "nn.": tf.nn, "math.": tf.math, "": tf}
    return {
        inspect.unwrap(function): prefix + name
        for prefix, home in homes.items()
        for name, function in vars(home).items()
        if inspect.isfunction(function)
    }
