"""Classes made from source text, whose instances pickle for a process without convtwin.

A pickle carries the model's source and this file's, so this file uses the standard library alone.
"""

import hashlib
import linecache
import sys
import types
import weakref
from typing import Any

_PREFIX = "ported_model_"
_REBUILD = "exec(loader, scope := {}) or scope['blank'](loader, source, name)"


class Lease:
    """The module that `source` defines. `loader` is the text of this file.

    `inspect` and `torch.fx` find it by name for as long as the lease, or what it holds, is alive.
    """

    def __init__(self, loader: str, source: str, name: str) -> None:
        def reduce(instance: Any, protocol: int) -> Any:
            scope = {"loader": loader, "source": source, "name": type(instance).__name__}
            return eval, (_REBUILD, scope), instance.__getstate__()

        def new(kind: Any, *args: Any, **kwargs: Any) -> Any:
            instance, alive = object.__new__(kind), itself()
            return alive.hold(instance) if alive else instance

        itself = weakref.ref(self)
        self.module = module = types.ModuleType(name)
        module.__file__ = file = f"{name}.py"
        linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
        exec(compile(source, file, "exec"), vars(module))
        for kind in vars(module).values():
            if isinstance(kind, type) and kind.__module__ == name:
                kind.__reduce_ex__ = reduce  # type: ignore[method-assign, assignment]
                kind.__new__ = staticmethod(new)  # type: ignore[assignment]
        vars(module)["_lease"], sys.modules[name] = itself, module

    def hold(self, instance: Any) -> Any:
        weakref.finalize(instance, id, self)  # only to keep the lease for as long
        return instance


def lease(loader: str, source: str) -> Any:
    name = _PREFIX + hashlib.sha256(source.encode()).hexdigest()[:16]
    if existing := getattr(sys.modules.get(name), "_lease", lambda: None)():
        return existing
    _unload_expired()
    return Lease(loader, source, name)


def _unload_expired() -> None:
    """Not in a finalizer, which could run while other code loops over these tables."""
    wrapped = getattr(sys.modules.get("torch.fx._symbolic_trace"), "_wrapped_fns_to_patch", {})
    for name in [name for name in list(sys.modules) if name.startswith(_PREFIX)]:
        scope = getattr(sys.modules.get(name), "__dict__", {})
        if "_lease" in scope and scope["_lease"]() is None:
            sys.modules.pop(name, None)
            linecache.cache.pop(f"{name}.py", None)
            for function in scope:
                wrapped.pop((id(scope), function), None)


def blank(loader: str, source: str, name: str) -> Any:
    held = lease(loader, source)
    return held.hold(object.__new__(getattr(held.module, name)))
