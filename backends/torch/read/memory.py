"""Which graph value each tensor holds, followed through views and in-place writes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch.utils.weak import WeakIdKeyDictionary

from convtwin.backends.torch.arrays import dtype_name, to_numpy, to_tensor
from convtwin.layouts.graph import indexing
from convtwin.layouts.graph.builder import Builder
from convtwin.layouts.graph.core import Value, Weight, constant


@dataclass
class _View:
    parent: torch.Tensor
    take: Callable[[Value], Value]
    taken_from: Value | None = None  # the parent's value when this view was last brought up to date


class Memory:
    """A tensor is tracked if it depends on an input or a parameter. Any other is a constant."""

    def __init__(self, builder: Builder, module: torch.nn.Module) -> None:
        self._builder = builder
        # By identity and weakly: ids are reused, and strong references would hold every activation.
        self._values = WeakIdKeyDictionary()
        self._views = WeakIdKeyDictionary()
        self._buffers = WeakIdKeyDictionary()
        for name, parameter in module.named_parameters():
            self._values[parameter] = _weight(name, parameter)
        for name, buffer in module.named_buffers():
            self._buffers[buffer] = _weight(name, buffer)

    def root(self, tensor: torch.Tensor) -> torch.Tensor:
        while tensor in self._views:
            tensor = self._views[tensor].parent
        return tensor

    def is_tracked(self, tensor: torch.Tensor) -> bool:
        return self.root(tensor) in self._values

    def is_state(self, tensor: torch.Tensor) -> bool:
        root = self.root(tensor)
        return isinstance(root, torch.nn.Parameter) or root in self._buffers

    def value(self, tensor: torch.Tensor) -> Value:
        if not self.is_tracked(tensor):
            known: Value | None = self._buffers.get(tensor)
            return known or constant(to_numpy(tensor))
        if view := self._views.get(tensor):
            parent = self.value(view.parent)
            if parent is not view.taken_from:
                self._values[tensor], view.taken_from = view.take(parent), parent
        value: Value = self._values[tensor]
        return value

    def bind(self, tensor: torch.Tensor, value: Value) -> None:
        self._values[tensor] = value
        if view := self._views.get(tensor):
            view.taken_from = self.value(view.parent)

    def add_view(
        self, tensor: torch.Tensor, parent: torch.Tensor, take: Callable[[Value], Value]
    ) -> None:
        self._views[tensor] = _View(parent, take)

    def track(self, tensor: torch.Tensor) -> None:
        """Track what the tensor is a view of. Before a write, that still has the old numbers."""
        root = self.root(tensor)
        self._values[root] = self.value(root)

    def write(self, tensor: torch.Tensor, value: Value) -> None:
        if view := self._views.get(tensor):
            whole = self.value(view.parent)
            updated = indexing.write_through(self._builder, whole, view.take(whole), value)
            self.write(view.parent, updated)
        self.bind(tensor, value)

    def lose(self, tensor: torch.Tensor, unknown: Callable[[torch.Tensor], Value]) -> None:
        """After a write that could not be read, nothing that shares its memory is known."""
        root = self.root(tensor)
        self._values[root] = unknown(root)


def _weight(name: str, tensor: torch.Tensor) -> Weight:
    def write(array: object) -> None:
        with torch.no_grad():
            tensor.copy_(to_tensor(array))  # type: ignore[arg-type]

    return Weight(
        tuple(tensor.shape),
        dtype_name(tensor.dtype),
        read=lambda: to_numpy(tensor),
        write=write,
        name=name,
        trainable=tensor.requires_grad,
        is_parameter=tensor.requires_grad or isinstance(tensor, torch.nn.Parameter),
        variable=tensor,
    )
