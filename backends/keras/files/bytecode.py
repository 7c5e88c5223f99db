"""Turn the bytecode in a trusted architecture into functions."""

import base64
import dis
import sys
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from convtwin.backends.keras.files import private
from convtwin.backends.keras.files.old_values import decoded
from convtwin.backends.keras.files.screening import entries
from convtwin.backends.saved import INTO, LoadError

_CODE_START = 26  # in a marshalled function: after five counts, two type bytes and a length
# A function is saved without its globals, so it gets the usual ones.
_GLOBALS = {"tf": tf, "np": np, "keras": keras, "ops": keras.ops, "layers": keras.layers}
_GLOBALS |= dict.fromkeys(("K", "backend"), private.old_backend)


def extract_functions(config: Any) -> dict[str, Any]:
    """Put a name in place of each function's bytecode, and return the functions by those names."""
    functions: dict[str, Any] = {}
    for entry in list(entries(config)):
        for key, value in entry.items():
            is_marked = isinstance(value, dict) and value.get("class_name") == "__lambda__"
            if is_marked or entry.get(f"{key}_type") == "lambda":
                entry[key] = name = f"convtwin>bytecode_{len(functions)}"
                functions[name] = _function(decoded(value))
    return functions


def _function(saved: Any) -> Any:
    if isinstance(saved, dict):
        parts = saved["config"]
        saved = parts.get("value") or [parts[name] for name in ("code", "defaults", "closure")]
    if not _is_of_this_python(saved[0]):
        raise LoadError(
            f"its Lambda holds bytecode of another Python than {sys.version.split()[0]}, "
            "which would crash this one.",
            f"{INTO}.",
        )
    return private.func_load(tuple(saved), globs=dict(_GLOBALS))


def _is_of_this_python(text: str) -> bool:
    """A function starts with `RESUME`, which no older Python has under this number."""
    with suppress(ValueError, IndexError):
        opcodes = base64.b64decode(text)[_CODE_START::2]
        preamble = bytes(dis.opmap[name] for name in ("MAKE_CELL", "COPY_FREE_VARS"))
        return opcodes.lstrip(preamble)[0] == dis.opmap["RESUME"]
    return False
