"""Look through an architecture before anything is built from it."""

import re
import sys
from collections.abc import Iterator
from typing import Any

import keras

from convtwin.backends.saved import INTO, MAX_CALLS, MAX_NESTING, LoadError, untrusted

_MODELLING = re.compile(
    r"keras(\.src)?\.(layers|legacy\.layers|ops|activations|initializers|regularizers|constraints"
    r"|dtype_policies|quantizers|random|applications|models\.(functional|sequential|model))\b"
)
_TOP_LEVEL = {"Model", "Sequential", "DTypePolicy", "FloatDTypePolicy", "Function"}
_RUNS_CODE = {"TFSMLayer", "TorchModuleWrapper", "JaxLayer", "FlaxLayer"}


def entries(config: Any) -> Iterator[dict[str, Any]]:
    """Every dict in the configuration."""
    level = [config]
    for _ in range(MAX_NESTING):
        yield from (item for item in level if isinstance(item, dict))
        level = [
            child
            for item in level
            for child in (item.values() if isinstance(item, dict) else item)
            if isinstance(child, dict | list)
        ]
    if level:
        raise LoadError(f"it is nested deeper than the limit of {MAX_NESTING} levels.")


def check_graph_size(config: Any) -> None:
    if (calls := _calls(config)) > MAX_CALLS:
        raise LoadError(f"its graph has {calls:,} layer calls, over the limit of {MAX_CALLS:,}.")


def _calls(item: Any) -> int:
    """A nested model counts once for each time that it is called."""
    if isinstance(item, list):
        return sum(_calls(x) for x in item if isinstance(x, dict))
    if not isinstance(item, dict):
        return 0
    config, nodes = item.get("config"), item.get("inbound_nodes")
    parts = [config.get(k) for k in ("layers", "layer")] if isinstance(config, dict) else [config]
    return max(1, sum(map(_calls, parts))) * max(1, len(nodes) if isinstance(nodes, list) else 0)


def check_runs_no_code(entry: dict[str, Any]) -> None:
    kind = str(entry.get("class_name"))
    if kind == "__lambda__" or "lambda" in map(entry.get, ("function_type", "output_shape_type")):
        raise untrusted("it holds Python bytecode (a Lambda layer's function)", INTO)
    if kind in _RUNS_CODE:
        raise untrusted(f"it holds a {kind}", INTO)
    if isinstance(entry.get("vocabulary"), str):
        raise untrusted("it takes a vocabulary from another file", INTO)


def check_is_modelling(entry: dict[str, Any]) -> None:
    """Keras would fetch any of its public functions by name, and import its sister packages."""
    if "class_name" not in entry or "config" not in entry or "module" not in entry:
        return
    module, is_function = str(entry["module"]), entry["class_name"] == "function"
    name = str(entry["config"] if is_function else entry["class_name"])
    registered = name if is_function else str(entry.get("registered_name") or name)
    if not (
        keras.saving.get_registered_object(registered)
        or (_MODELLING.match(module) and not (is_function and _builds_a_model(module, name)))
        or (module in ("keras", "keras.models") and name in _TOP_LEVEL)
        or (module == "builtins" and is_function and _is_stock_function(name))
        or (module.startswith("keras_") and module.partition(".")[0] in sys.modules)
    ):
        raise unknown(name if entry["module"] is None else f"{module}.{name}")


def _builds_a_model(module: str, name: str) -> bool:
    """The applications download their weights, and `deserialize` and `get` look up any name."""
    return name in ("deserialize", "get") or (
        "applications" in module and name != "preprocess_input"
    )


def _is_stock_function(name: str) -> bool:
    return hasattr(keras.activations, name) and not _builds_a_model("", name)


def unknown(name: str) -> LoadError:
    return LoadError(
        f"it uses {name[:200]!r}, which is neither a layer or function of Keras 3 nor registered. "
        "A file's own code is never imported.",
        "Define it, and load inside keras.saving.custom_object_scope({name: definition}).",
        f"Or: {INTO}.",
    )
