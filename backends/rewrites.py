"""Users' own layers and functions, each restated in operations that the readers know."""

from collections.abc import Callable
from typing import Any

from convtwin.layouts.errors import ConvtwinError

REWRITES: dict[Any, Callable[..., Any]] = {}


def register[Rewrite: Callable[..., Any]](target: Any) -> Callable[[Rewrite], Rewrite]:
    """Teach convtwin a layer class, or a PyTorch function, by saying what it computes.

    The rewrite is written in the target's own framework. It receives the call's arguments, after
    the layer if there is one. Ports are still verified against the original.
    """

    def decorate(rewrite: Rewrite) -> Rewrite:
        known = REWRITES.get(target)
        # Running a notebook cell again replaces its rewrite; two rivals are a mistake.
        if known is not None and _home(known) != _home(rewrite):
            raise ConvtwinError(f"{target!r} is already registered, by {'.'.join(_home(known))}.")
        REWRITES[target] = rewrite
        return rewrite

    return decorate


def _home(function: Any) -> tuple[str, str]:
    return getattr(function, "__module__", ""), getattr(function, "__qualname__", "")


def implementing_class(layer: Any, method: str) -> type:
    """The class whose `method` the layer runs: a subclass that overrides it is not its parent."""
    return next(kind for kind in type(layer).__mro__ if method in vars(kind))


def rewrite_for(layer: Any, method: str) -> Callable[..., Any] | None:
    kinds = type(layer).__mro__
    own = kinds[: kinds.index(implementing_class(layer, method)) + 1]
    return next((REWRITES[kind] for kind in own if kind in REWRITES), None)
