"""`TensorFlowOpLayer`, in which TensorFlow 2.0 to 2.3 saved one node of a TensorFlow graph."""

import base64
import functools
from typing import Any

import tensorflow as tf

from convtwin.backends.keras.files import private
from convtwin.backends.keras.tf_functions import Function, named
from convtwin.backends.saved import LoadError

# Nodes whose function has another name than theirs in snake case.
_FUNCTIONS = {
    "Sub": "subtract",
    "Mul": "multiply",
    "RealDiv": "divide",
    "FloorMod": "mod",
    "Neg": "negative",
    "Pack": "stack",
    "Unpack": "unstack",
    "MirrorPad": "pad",
    "Select": "where",
    "MatMul": "matmul",
    "BatchMatMul": "matmul",
    **{name: f"reduce_{name.lower()}" for name in ("Mean", "Sum", "Max", "Min", "Prod")},
}
# Attributes that the function takes, with its names for them. The rest state dtypes and counts.
_OPTIONS = {
    "keep_dims": "keepdims",
    "squeeze_dims": "axis",
    "DstT": "dtype",
    "adj_x": "transpose_a",
    "adj_y": "transpose_b",
    **{name: name for name in ("alpha", "axis", "mode", "block_size", "data_format", "padding")},
    **{name: name for name in ("transpose_a", "transpose_b", "ksize", "strides")},
}


def function_of(config: dict[str, Any]) -> Function:
    node = config["node_def"]
    attributes = {name: _attribute(value) for name, value in node.get("attr", {}).items()}
    function = _function(node["op"].removesuffix("V2"), attributes)
    constants = sorted((int(i), value) for i, value in config.get("constants", {}).items())

    def call(inputs: Any) -> Any:
        operands = list(inputs) if isinstance(inputs, list) else [inputs]
        for position, value in constants:
            operands.insert(position, value)
        return function(*operands)

    return call


def _function(op: str, attributes: dict[str, Any]) -> Function:
    options = {_OPTIONS[name]: value for name, value in attributes.items() if name in _OPTIONS}
    match op:
        case "Concat":
            return lambda *operands: named("concat")(operands[:-1], operands[-1])
        case "Pack" | "AddN":
            return lambda *operands: named(_FUNCTIONS.get(op, "add_n"))(operands, **options)
        case "Split":
            return lambda axis, x: named("split")(x, attributes["num_split"], axis)
        case "Gather":
            return lambda x, indices, axis=0: named("gather")(x, indices, axis=axis)
        case "SplitV":
            return named("split")
        case "Pad":
            return lambda x, margins, value=0: named("pad")(x, margins, "constant", value)
        case "StridedSlice":
            return functools.partial(_strided_slice, attributes)
        case "ResizeBilinear" | "ResizeNearestNeighbor":
            if not attributes.get("half_pixel_centers"):
                raise LoadError(f"its {op} samples as TensorFlow 1 did, which Keras 3 cannot.")
            method = "bilinear" if op == "ResizeBilinear" else "nearest"
            return functools.partial(named("resize"), method=method)
    return functools.partial(named(_FUNCTIONS.get(op, private.to_snake_case(op))), **options)


def _attribute(saved: dict[str, Any]) -> Any:
    """Protocol buffers write integers as text, and text in base 64."""
    match saved:
        case {"i": number}:
            return int(number)
        case {"s": text}:
            return base64.b64decode(text).decode()
        case {"list": items}:
            return [int(number) for number in items.get("i", [])] or None
        case {"type": name}:
            return tf.dtypes.as_dtype(name.removeprefix("DT_").lower()).name
    return next(iter(saved.values()), None)


def _strided_slice(masks: dict[str, Any], x: Any, *bounds: Any) -> Any:
    parts: list[Any] = []
    for position, (start, stop, step) in enumerate(zip(*bounds, strict=True)):
        marked = {k for k, bits in masks.items() if k.endswith("_mask") and bits >> position & 1}
        if "ellipsis_mask" in marked:
            parts.append(...)
        elif "new_axis_mask" in marked:
            parts.append(None)
        elif "shrink_axis_mask" in marked:
            parts.append(start)
        else:
            open_start, open_stop = "begin_mask" in marked, "end_mask" in marked
            parts.append(slice(None if open_start else start, None if open_stop else stop, step))
    return named("getitem")(x, parts)
