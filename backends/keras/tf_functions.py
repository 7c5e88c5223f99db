"""TensorFlow functions, as custom layers and Keras 2 files call them, restated in `keras.ops`.

Each takes TensorFlow's arguments. `tf.shape` gives an array of sizes, worked on with NumPy.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np
from keras import ops

from convtwin.layouts.graph.core import Unsupported

type Function = Callable[..., Any]

_LAYOUTS = {"NHWC": "channels_last", "NCHW": "channels_first"}


@dataclass(frozen=True)
class Open:
    """A size that the model leaves open, or anything computed from one."""

    is_batch: bool = False

    def _derived(self, other: Any) -> Open:
        return Open()

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _derived
    __floordiv__ = __truediv__ = _derived

    def _refuse(self) -> Any:
        raise Unsupported("computes with a size that the model leaves open")

    __int__ = __float__ = _refuse


def named(symbol: str) -> Function:
    """By the last part of its name: `math.add`, `add` and `__operators__.add` are one."""
    function = _FUNCTIONS.get(symbol.rpartition(".")[2].removesuffix("_v2"))
    if symbol.startswith("compat.v1.image") or function is None:
        raise Unsupported(f"calls tf.{symbol}, which has no known Keras 3 form")

    def call(*args: Any, **kwargs: Any) -> Any:
        options = {k: v for k, v in kwargs.items() if k != "name" and v is not None}
        try:
            return function(*args, **options)
        except TypeError as error:
            raise Unsupported(f"calls tf.{symbol} in a form that is not known") from error

    return call


def _is_symbolic(x: Any) -> bool:
    return isinstance(x, keras.KerasTensor)


def _library(operands: Any) -> Any:
    return ops if any(map(_is_symbolic, operands)) else np


def _alike(*operands: Any) -> list[Any]:
    """Constants lost their dtype in the file. TensorFlow demanded that of the other operands."""
    dtype = next((x.dtype for x in operands if _is_symbolic(x)), None)
    return [
        x if _is_symbolic(x) or type(x) in (int, float) else np.asarray(x, dtype) for x in operands
    ]


def _binary(name: str) -> Function:
    return lambda x, y: getattr(_library([x, y]), name)(*_alike(x, y))


def _reduction(name: str) -> Function:
    def reduce(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
        axis = None if axis is None else tuple(np.ravel(axis).tolist())
        if name == "mean" and _is_symbolic(x) and "float" not in x.dtype:
            raise Unsupported("takes a mean of integers, which TensorFlow truncates")
        return x if axis == () else getattr(_library([x]), name)(x, axis=axis, keepdims=keepdims)

    return reduce


def _shape(x: Any, out_type: Any = None) -> Any:
    return np.array([Open(i == 0) if n is None else n for i, n in enumerate(x.shape)], object)


def _reshape(x: Any, shape: Any) -> Any:
    sizes = [n if isinstance(n, Open) else int(n) for n in shape]
    if Open(is_batch=True) in sizes and -1 in sizes and None not in x.shape[1:]:
        known = math.prod(int(n) for n in sizes if n not in (-1, Open(is_batch=True)))
        sizes[sizes.index(-1)] = math.prod(x.shape[1:]) // known
    if sum(isinstance(n, Open) or n == -1 for n in sizes) == 1:
        sizes = [-1 if isinstance(n, Open) else n for n in sizes]
    return _library([x]).reshape(x, tuple(map(int, sizes)))


def _getitem(x: Any, slice_spec: Any, var: Any = None) -> Any:
    def part(item: Any) -> Any:
        if isinstance(item, dict):
            item = slice(item["start"], item["stop"], item["step"])
        if isinstance(item, slice):
            return slice(*map(part, (item.start, item.stop, item.step)))
        return item if item is None or item is ... else int(item)

    parts = slice_spec if isinstance(slice_spec, list | tuple) else [slice_spec]
    return x[tuple(map(part, parts))]


def _slice(x: Any, begin: Any, size: Any) -> Any:
    bounds = zip(begin, size, strict=True)
    return _getitem(x, [slice(i, None if n == -1 else i + n) for i, n in bounds])


def _transpose(x: Any, perm: Any = None, conjugate: bool = False) -> Any:
    return ops.transpose(x, None if perm is None else tuple(map(int, perm)))


def _cast(x: Any, dtype: str) -> Any:
    if _is_symbolic(x):
        return ops.cast(x, dtype)
    return np.frompyfunc(lambda n: n if isinstance(n, Open) else np.dtype(dtype).type(n), 1, 1)(x)


def _split(x: Any, num_or_size_splits: Any, axis: int = 0, num: Any = None) -> Any:
    if np.ndim(num_or_size_splits) == 0:
        return ops.split(x, int(num_or_size_splits), axis)
    sizes = [
        x.shape[axis] - sum(num_or_size_splits) - 1 if n < 0 else n for n in num_or_size_splits
    ]
    return ops.split(x, np.cumsum(sizes[:-1]).tolist(), axis)


def _pad(x: Any, paddings: Any, mode: str = "constant", constant_values: Any = 0) -> Any:
    margins = tuple((int(before), int(after)) for before, after in paddings)
    return ops.pad(x, margins, mode.lower(), constant_values or None)


def _resize(
    x: Any,
    size: Any,
    method: str = "bilinear",
    preserve_aspect_ratio: bool = False,
    antialias: bool = False,
) -> Any:
    sizes = tuple(map(int, size))
    if preserve_aspect_ratio:
        scale = min(new / old for new, old in zip(sizes, x.shape[1:3], strict=True))
        sizes = tuple(round(old * scale) for old in x.shape[1:3])
    x = x if method == "nearest" or x.dtype == "float32" else ops.cast(x, "float32")
    return ops.image.resize(x, sizes, method, antialias, data_format="channels_last")


def _matmul(a: Any, b: Any, transpose_a: bool = False, transpose_b: bool = False) -> Any:
    pairs = zip(_alike(a, b), (transpose_a, transpose_b), strict=True)
    return ops.matmul(*(_library([x]).swapaxes(x, -1, -2) if flip else x for x, flip in pairs))


def _bias_add(x: Any, bias: Any, data_format: str = "NHWC") -> Any:
    trailing = len(x.shape) - 2 if data_format.startswith("NC") else 0
    return _binary("add")(x, _library([bias]).reshape(bias, (-1, *[1] * trailing)))


def _l2_normalize(x: Any, axis: Any = None, epsilon: float = 1e-12) -> Any:
    return x * ops.rsqrt(ops.maximum(_reduction("sum")(ops.square(x), axis, True), epsilon))


def _norm(x: Any, ord: Any = "euclidean", axis: Any = None, keepdims: bool = False) -> Any:
    if ord != "euclidean" and np.size(axis) > 1:
        raise Unsupported("takes a matrix norm, which has no known Keras 3 form")
    power = 2 if ord == "euclidean" else ord
    if power == math.inf:
        return _reduction("max")(ops.abs(x), axis, keepdims)
    return _reduction("sum")(ops.abs(x) ** power, axis, keepdims) ** (1 / power)


def _gather(
    x: Any, indices: Any, validate_indices: Any = None, axis: Any = 0, batch_dims: int = 0
) -> Any:
    if batch_dims:
        raise Unsupported("gathers with batch_dims, which has no known Keras 3 form")
    return _library([x, indices]).take(x, *_alike(indices), axis or 0)


def _clip(x: Any, clip_value_min: Any, clip_value_max: Any) -> Any:
    return _binary("maximum")(_binary("minimum")(x, clip_value_max), clip_value_min)


def _blocks(name: str) -> Function:
    def rearrange(x: Any, block_size: int, data_format: str = "NHWC") -> Any:
        return getattr(ops, name)(x, block_size, data_format=_LAYOUTS[data_format])

    return rearrange


def _window(option: Any, data_format: str) -> tuple[int, ...]:
    """A size or stride for both spatial axes, from one, two or four numbers."""
    spatial = slice(1, 3) if data_format == "NHWC" else slice(2, 4)
    return tuple(map(int, option[spatial] if np.size(option) == 4 else np.resize(option, 2)))


def _convolution(function: Function) -> Function:
    def convolve(
        x: Any,
        filters: Any,
        strides: Any = 1,
        padding: Any = "VALID",
        data_format: str = "NHWC",
        dilations: Any = 1,
    ) -> Any:
        if not isinstance(padding, str):
            x, padding = _pad(x, padding), "valid"
        _, kernel = _alike(x, filters)
        step, gap = _window(strides, data_format), _window(dilations, data_format)
        return function(x, kernel, step, padding.lower(), _LAYOUTS[data_format], gap)

    return convolve


def _pool(kind: Any) -> Function:
    def pool(x: Any, ksize: Any, strides: Any, padding: str, data_format: str = "NHWC") -> Any:
        window, step = _window(ksize, data_format), _window(strides, data_format)
        return kind(window, step, padding.lower(), _LAYOUTS[data_format])(x)

    return pool


_UNARY = """
    abs negative sign exp expm1 log log1p sqrt rsqrt square reciprocal sin cos tan tanh erf floor
    ceil round sigmoid log_sigmoid relu relu6 elu selu softplus softsign silu logical_not
    stop_gradient
"""
_BINARY = """
    add subtract multiply divide maximum minimum mod greater greater_equal less less_equal equal
    not_equal logical_and logical_or
"""
_ALIASES = {
    "truediv": "divide",
    "realdiv": "divide",
    "pow": "power",
    "floordiv": "floor_divide",
    "floor_div": "floor_divide",
    "floormod": "mod",
    "eq": "equal",
    "ne": "not_equal",
}
_FUNCTIONS: dict[str, Function] = {
    **{name: getattr(ops, name) for name in _UNARY.split()},
    **{name: _binary(name) for name in _BINARY.split()},
    **{name: _binary(target) for name, target in _ALIASES.items()},
    **{f"reduce_{n}": _reduction(n) for n in ("mean", "sum", "max", "min", "prod", "std")},
    **{name: _blocks(name) for name in ("depth_to_space", "space_to_depth")},
    **dict.fromkeys(("max_pool", "max_pool2d"), _pool(keras.layers.MaxPooling2D)),
    **dict.fromkeys(("avg_pool", "avg_pool2d"), _pool(keras.layers.AveragePooling2D)),
    **dict.fromkeys(("identity", "convert_to_tensor"), lambda x, *_, **__: x),
    "reduce_variance": _reduction("var"),
    "swish": ops.silu,
    "gelu": lambda x, approximate=False: ops.gelu(x, approximate),
    "leaky_relu": lambda x, alpha=0.2: ops.leaky_relu(x, alpha),
    "softmax": lambda x, axis=-1: ops.softmax(x, axis),
    "log_softmax": lambda x, axis=-1: ops.log_softmax(x, axis),
    "argmax": lambda x, axis=0, output_type="int64": ops.cast(ops.argmax(x, axis), output_type),
    "squared_difference": lambda x, y: ops.square(_binary("subtract")(x, y)),
    "divide_no_nan": lambda x, y: ops.divide_no_nan(*_alike(x, y)),
    "scalar_mul": lambda scalar, x: _binary("multiply")(scalar, x),
    "add_n": lambda inputs: functools.reduce(_binary("add"), inputs),
    "where": lambda condition, x, y: ops.where(condition, *_alike(x, y)),
    "zeros_like": lambda x, dtype=None, **_: ops.zeros_like(x, dtype),
    "ones_like": lambda x, dtype=None, **_: ops.ones_like(x, dtype),
    "concat": lambda values, axis: _library(values).concatenate(_alike(*values), axis),
    "stack": lambda values, axis=0: _library(values).stack(_alike(*values), axis),
    "unstack": lambda x, num=None, axis=0: ops.unstack(x, num, axis) if _is_symbolic(x) else [*x],
    "transpose": _transpose,
    "expand_dims": lambda x, axis: _library([x]).expand_dims(x, axis),
    "squeeze": lambda x, axis=None: ops.squeeze(
        x, tuple(np.ravel(axis).tolist()) if axis else axis
    ),
    "reverse": lambda x, axis: functools.reduce(ops.flip, axis, x),
    "roll": lambda x, shift, axis: ops.roll(x, shift, axis),
    "tile": lambda x, multiples: ops.tile(x, tuple(map(int, multiples))),
    "repeat": lambda x, repeats, axis=None: ops.repeat(x, repeats, axis),
    "flip_left_right": lambda x: ops.flip(x, -2),
    "flip_up_down": lambda x: ops.flip(x, -3),
    "rgb_to_grayscale": lambda x: ops.image.rgb_to_grayscale(x, "channels_last"),
    "grayscale_to_rgb": lambda x: ops.repeat(x, 3, -1),
    "moments": lambda x, axes, shift=None, keepdims=False: tuple(
        _reduction(name)(x, axes, keepdims) for name in ("mean", "var")
    ),
    "einsum": lambda equation, *inputs: ops.einsum(equation, *_alike(*inputs)),
    "broadcast_to": lambda x, shape: ops.broadcast_to(x, tuple(map(int, shape))),
    "conv2d": _convolution(ops.conv),
    "depthwise_conv2d": _convolution(ops.depthwise_conv),
    "gather": _gather,
    "norm": _norm,
    "shape": _shape,
    "reshape": _reshape,
    "getitem": _getitem,
    "slice": _slice,
    "cast": _cast,
    "split": _split,
    "pad": _pad,
    "resize": _resize,
    "matmul": _matmul,
    "bias_add": _bias_add,
    "l2_normalize": _l2_normalize,
    "clip_by_value": _clip,
}
