"""Classes made from source text, whose instances pickle for a process without convtwin.

A pickle carries the model's source and this file's, so this file uses the standard library alone.
"""

import hashlib
import linecache
import sys
import types
from typing import Any

_REBUILD = "exec(loader, scope := {}) or scope['blank'](loader, source, name)"


def module_from(loader: str, source: str) -> types.ModuleType:
    """The module that `source` defines. `loader` is the text of this file."""
    name = "ported_model_" + hashlib.sha256(source.encode()).hexdigest()[:16]
    if name in sys.modules:
        return sys.modules[name]

    def reduce(self: Any, protocol: int) -> Any:
        scope = {"loader": loader, "source": source, "name": type(self).__name__}
        return eval, (_REBUILD, scope), self.__getstate__()

    module = types.ModuleType(name)
    module.__file__ = file = f"{name}.py"
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    exec(compile(source, file, "exec"), vars(module))
    for kind in vars(module).values():
        if isinstance(kind, type) and kind.__module__ == name:
            kind.__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]
    sys.modules[name] = module
    return module


def blank(loader: str, source: str, name: str) -> Any:
    return object.__new__(getattr(module_from(loader, source), name))
