"""The table of readers: from a PyTorch function to the nodes that say the same."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F

from convtwin.layouts.graph.core import Shape
from convtwin.layouts.graph.trace import Recorder

READERS: dict[Any, Callable[..., Any]] = {}


class Context(Recorder):
    """The builder that readers get. It also tells what the call returned, and in which module."""

    shapes: list[Shape]
    dtype: str
    module: torch.nn.Module

    @property
    def forces_dropout(self) -> bool:
        """Whether dropout that is on is so at inference, and not just for a training branch."""
        return not self.module.training


def spellings(name: str) -> set[Any]:
    """The function, the method and their in-place forms."""
    homes = (torch, F, torch.Tensor)
    found = (getattr(home, name + suffix, None) for home in homes for suffix in ("", "_"))
    return {function for function in found if callable(function) and not isinstance(function, type)}


def reads[Reader: Callable[..., Any]](*functions: Any) -> Callable[[Reader], Reader]:
    """Register a reader for functions, or for all spellings of the names in a string."""

    def decorate(reader: Reader) -> Reader:
        for given in functions:
            names = given.split() if isinstance(given, str) else []
            for function in set().union(*map(spellings, names)) if names else [given]:
                if READERS.setdefault(function, reader) is not reader:
                    raise ValueError(f"{function} has two readers.")
        return reader

    return decorate
