"""Make the Keras 3 layer that means what a saved layer meant."""

import functools
import re
from collections.abc import Callable
from inspect import isfunction
from typing import Any

import keras

from convtwin.backends.keras.files import private
from convtwin.backends.keras.files.screening import unknown
from convtwin.backends.keras.old_activations import hard_sigmoid_keras2
from convtwin.backends.saved import LoadError

type Config = dict[str, Any]

_RENAMED = {
    "BatchNormalizationV1": "BatchNormalization",
    "BatchNormalizationV2": "BatchNormalization",
    "SyncBatchNormalization": "BatchNormalization",
    "ThresholdedReLU": "ReLU",
}
_FUNCTIONS = {"softmax_v2": "softmax", "log_softmax_v2": "log_softmax"}
# The tables below are keyed by patterns of class names.
_RENAMED_OPTIONS = {"LeakyReLU": {"alpha": "negative_slope"}, "ReLU": {"theta": "threshold"}}
# Keras 2 wrote these, and they changed no output.
_IGNORED = {
    ".*": "batch_input_shape dynamic rng_type",
    "(Depthwise|Separable)Conv.D": "groups kernel_initializer kernel_regularizer kernel_constraint",
    "Conv.DTranspose": "groups",
    "BatchNormalization": "fused virtual_batch_size adjustment",
    "(LSTM|GRU|SimpleRNN)(Cell)?": "implementation input_dim input_length",
    "RNN|Bidirectional": "num_constants",
    "Embedding": "input_length",
    "SpatialDropout.D": "noise_shape trainable",
    "MultiHeadAttention": "query_shape key_shape value_shape softmax_robust_masking",
    "Softmax": "robust_masking",
}
# Keras 3 lacks these, which is no loss while they are off.
_SWITCHED_OFF = ("time_major", "causal", "enable_caching_device", "ragged")
# What a file meant from before the option existed.
_OLD_DEFAULTS: dict[str, Config] = {
    "GRU(Cell)?": {"reset_after": False},
    "(LSTM|GRU)(Cell)?|ConvLSTM.D": {"recurrent_activation": "hard_sigmoid"},
    "Flatten|(Global)?(Max|Average)Pooling1D|Conv1D": {"data_format": "channels_last"},
}


def make_layer(entry: Config, major: int, make_nested: Callable[[Config], Any]) -> Any:
    """`major` is the version of Keras that saved it."""
    name, config = str(entry["class_name"]), dict(entry["config"])
    if "name" in config:
        config["name"] = valid_name(config["name"])
    if custom := registered(entry):
        config.pop("batch_input_shape", None)
        return custom.from_config(_with_old_activations(config) if major == 2 else config)
    if name == "InputLayer":
        return input_layer(config, config.get("name"))
    if name == "Lambda":
        return _lambda(config, major)
    if name == "RandomCrop" and major == 2:  # At inference it resized. Keras 3's does nothing.
        config.pop("seed", None)
        name, config = "Resizing", config | {"crop_to_aspect_ratio": True}
    # Keras 3 writes operations into an .h5 file like layers, but only layers can be trainable.
    is_operation = "trainable" not in config and any(
        map(is_current, entry.get("inbound_nodes", []))
    )
    if is_operation and (operation := private.operation_class(name)):
        return operation.from_config(config)
    name = _RENAMED.get(name, name)
    kind = getattr(keras.layers, name, None) or getattr(private.old_layers, name, None)
    if not (isinstance(kind, type) and issubclass(kind, keras.Layer)):
        raise unknown(name)
    for defaults in _rows(_OLD_DEFAULTS, name) if major == 2 else []:
        config = defaults | config
    config = upgraded(name, _with_old_activations(config) if major == 2 else config)
    options = {key: _option(key, value, major, make_nested) for key, value in config.items()}
    return kind(**{key: value for key, value in options.items() if value is not NotImplemented})


def _with_old_activations(config: Config) -> Config:
    if keras.saving.get_registered_object("hard_sigmoid"):
        return config
    old = [k for k, v in config.items() if k.endswith("activation") and v == "hard_sigmoid"]
    return config | {key: hard_sigmoid_keras2(config.get("dtype")) for key in old}


def valid_name(name: str | None) -> str | None:
    """Keras 3 keeps the slash for the paths of variables."""
    return name and name.replace("/", "_")


def is_current(node: Any) -> bool:
    """Whether a call is recorded as Keras 3 records it."""
    return isinstance(node, dict) and node.keys() == {"args", "kwargs"}


def registered(entry: Config) -> Any:
    names = (entry.get("registered_name"), entry["class_name"])
    return next(filter(None, map(keras.saving.get_registered_object, names)), None)


def input_layer(config: Config, name: str | None) -> Any:
    return keras.layers.InputLayer(
        batch_shape=tuple(config.get("batch_input_shape") or config["batch_shape"]),
        dtype=keras.dtype_policies.get(config.get("dtype") or "float32").variable_dtype,
        sparse=config.get("sparse", False),
        name=valid_name(name),
    )


def _rows(table: dict[str, Any], name: str) -> list[Any]:
    return [row for pattern, row in table.items() if re.fullmatch(pattern, name)]


def upgraded(name: str, config: Config) -> Config:
    """A stock layer's options as Keras 3 spells them."""
    config = dict(config)
    for renamed in _rows(_RENAMED_OPTIONS, name):
        config = {renamed.get(key, key): value for key, value in config.items()}
    for key in " ".join(_rows(_IGNORED, name)).split():
        config.pop(key, None)
    for key in _SWITCHED_OFF:
        if name != "InputLayer" and config.pop(key, False):
            raise LoadError(
                f"the layer {config.get('name')!r} has {key}=True, which Keras 3 lacks."
            )
    # Keras 2 resolved the axis against the input, and wrote a list.
    if name == "BatchNormalization" and isinstance(axes := config.get("axis"), list | tuple):
        if len(axes) != 1:
            raise LoadError(
                f"the layer {config.get('name')!r} has several axes. Keras 3 takes one."
            )
        config["axis"] = axes[0]
    # Before 2.3 this was the dtype of the model's input, and did not set that of the weights.
    if name == "Embedding" and config.get("dtype") in ("int32", "int64"):
        config.pop("dtype", None)
    return config


def _option(key: str, value: Any, major: int, make_nested: Callable[[Config], Any]) -> Any:
    """`NotImplemented` for an option to leave out."""
    if key.endswith(("initializer", "regularizer", "constraint")) and value:
        return _training_aid(getattr(keras, key.rpartition("_")[2] + "s"), value)
    if isinstance(value, list):
        items = [_option("", item, major, make_nested) for item in value]
        return items if any(isinstance(item, keras.Layer) for item in items) else tuple(items)
    if isinstance(value, dict) and value.get("class_name") not in (None, "function"):
        return make_nested(value)
    is_named = key.endswith("activation") and value and not callable(value)
    return _function(value, major) if is_named else value


def _training_aid(home: Any, saved: Any) -> Any:
    """These change no trained model's output, so that one that is not at hand can be left out."""
    entry = saved if isinstance(saved, dict) else {"class_name": saved, "config": {}}
    name = str(entry.get("class_name")).removesuffix("V2")
    kind: Any = registered(entry) or getattr(home, name, None)
    if not (hasattr(kind, "from_config") and isinstance(entry["config"], dict)):
        return NotImplemented
    return kind.from_config({k: v for k, v in entry["config"].items() if k != "dtype"})


def _function(saved: Any, major: int) -> Any:
    name = saved if isinstance(saved, str) else saved["config"]
    if custom := keras.saving.get_registered_object(name):
        return custom
    if name == "hard_sigmoid" and major == 2:
        return hard_sigmoid_keras2()
    name = _FUNCTIONS.get(name, name)
    for home in (keras.activations, keras.ops):
        if name not in ("get", "deserialize") and isfunction(found := getattr(home, name, None)):
            return found
    raise unknown(name)


def _lambda(config: Config, major: int) -> Any:
    shape = config.get("output_shape")
    if config.get("output_shape_type", "raw") != "raw" or isinstance(shape, dict):
        shape = _function(shape, major)
    return keras.layers.Lambda(
        _function(config["function"], major),
        output_shape=tuple(shape) if isinstance(shape, list) else shape,
        arguments=config.get("arguments"),
        name=config.get("name"),
    )


def corner_aligned(entry: Config) -> Callable[[Any], Any] | None:
    """Bilinear upsampling as in standalone Keras 2, whose first output cell is the first input's.

    That is a moving average over the repeated cells.
    """
    config = entry["config"]
    if entry["class_name"] != "UpSampling2D" or config.get("interpolation") != "bilinear":
        return None
    return functools.partial(_enlarged, tuple(config["size"]), config["data_format"])


def _enlarged(size: tuple[int, int], data_format: str, x: Any) -> Any:
    margins = [(0, 0), (0, size[0] - 1), (0, size[1] - 1)]
    margins.insert(1 if data_format == "channels_first" else 3, (0, 0))
    x = keras.ops.pad(keras.layers.UpSampling2D(size, data_format)(x), margins, "symmetric")
    return keras.layers.AveragePooling2D(size, 1, data_format=data_format)(x)
