"""Move an activation or a kernel from one named layout to another."""

from convtwin.layouts import tensors
from convtwin.layouts.errors import LayoutError
from convtwin.layouts.tensors import Shape, Tensor

_SPACES = ("L", "W", "HW", "DHW")
_AXES = [{"O", "I"}, *(set(rest + space) for rest in ("NC", "C", "OI") for space in _SPACES)]
_HELP = (
    "A layout names each axis once, in capitals: C, perhaps N, and L, W, HW or DHW for an "
    "activation (NHWC, CHW, NCL); O and I in place of N and C for a kernel (OIHW, HWIO, OI)."
)


def convert(x: Tensor, source: str, target: str) -> Tensor:
    """A contiguous copy of `x`, with its axes moved from the `source` layout to the `target`.

    `x` is a NumPy array, or a torch, TensorFlow or Keras tensor or variable. The result is a
    tensor of the same framework, dtype and device, and gradients flow through it.

    >>> import numpy as np
    >>> convert(np.zeros((8, 32, 24, 3)), "NHWC", "NCHW").shape
    (8, 3, 32, 24)
    """
    return tensors.transpose(x, axis_order(tensors.shape_of(x), source, target))


def axis_order(shape: Shape, source: str, target: str) -> list[int]:
    problem = f"Cannot convert shape {shape} from {source!r} to {target!r}"
    for layout in (source, target):
        if not _is_known(layout):
            raise LayoutError(f"{problem}: {layout!r} is not a layout. {_HELP}")
    # The one axis of a 1-D signal is L in torch's manuals and W in TensorFlow's.
    old, new = source.replace("L", "W"), target.replace("L", "W")
    if set(old) != set(new):
        raise LayoutError(f"{problem}: the two layouts must name the same axes.")
    if len(shape) != len(old):
        raise LayoutError(f"{problem}: {source} has {len(old)} axes, not {len(shape)}.")
    return [old.index(axis) for axis in new]


def _is_known(layout: object) -> bool:
    return isinstance(layout, str) and len(set(layout)) == len(layout) and set(layout) in _AXES
