"""TensorFlow's `same` on volumes, whose result depends on the processor.

Where the windows leave two or more cells over at the end of an axis, its plain CPU kernels for 3-D
convolutions and pools move the windows by half of those. oneDNN, which it turns on for some
processors only, does not. Nor do its kernels for other ranks.
"""

import functools

import keras
import numpy as np

from convtwin.layouts import geometry
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Unsupported, Value


def may_shift(op: ops.Conv | ops.Pool, inputs: tuple[Value, ...]) -> bool:
    """Whether `same` would move these windows on some processors."""
    sizes = shapes.space(op, inputs[0])
    axes = zip(sizes, shapes.kernel_size(op, inputs), op.stride, op.dilation, strict=True)
    return len(sizes) == 3 and any(
        ((n - 1) % s + 1 if isinstance(n, int) else s) - geometry.extent(k, d) >= 2
        for n, k, s, d in axes
    )


def refuse_if_shifted(op: ops.Conv | ops.Pool, *inputs: Value) -> None:
    if op.padding == "same" and may_shift(op, inputs) and _shifts_here():
        raise Unsupported(
            "has padding='same' and a stride beyond its window, which TensorFlow misplaces in 3-D "
            "without oneDNN. Set TF_ENABLE_ONEDNN_OPTS=1"
        )


@functools.cache
def _shifts_here() -> bool:
    row = np.arange(3, dtype="float32").reshape(1, 3, 1, 1, 1)
    return bool(keras.ops.max_pool(row, 1, 3, "same", "channels_last")[0, 0, 0, 0, 0])
