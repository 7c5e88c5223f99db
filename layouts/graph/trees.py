"""Nested tuples, lists and dicts of tensors, in one order for both frameworks."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from convtwin.layouts.graph.core import Value

type Path = tuple[Any, ...]


def _children(tree: Any) -> dict[Any, Any] | None:
    if isinstance(tree, Mapping):
        return dict(tree)
    if isinstance(tree, tuple | list):
        return dict(enumerate(tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type | Value):
        return {field.name: getattr(tree, field.name) for field in dataclasses.fields(tree)}
    return None


def walk(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf but None, with its path. Dict keys are sorted, since Keras sorts them."""
    children = _children(tree)
    if children is None:
        if tree is not None:
            yield path, tree
        return
    for key in children if isinstance(tree, tuple | list) else sorted(children, key=str):
        yield from walk(children[key], (*path, key))


def leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in walk(tree)]


def map_paths(function: Callable[[Path, Any], Any], tree: Any, path: Path = ()) -> Any:
    children = _children(tree)
    if children is None:
        return None if tree is None else function(path, tree)
    mapped = {key: map_paths(function, child, (*path, key)) for key, child in children.items()}
    if isinstance(tree, tuple):
        return tuple(mapped.values())
    return list(mapped.values()) if isinstance(tree, list) else mapped


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    return map_paths(lambda _, leaf: function(leaf), tree)


def numbered(tree: Any, keep: Callable[[Any], bool]) -> tuple[Any, dict[Path, Any]]:
    """The tree with kept leaves replaced by their numbers and the rest dropped, and the leaves."""
    kept = {path: leaf for path, leaf in walk(tree) if keep(leaf)}
    numbers = {path: number for number, path in enumerate(kept)}
    return _compact(map_paths(lambda path, _: numbers.get(path), tree)), kept


def _compact(tree: Any) -> Any:
    if isinstance(tree, dict):
        return {key: _compact(child) for key, child in tree.items() if leaves(child)}
    if isinstance(tree, tuple | list):
        return type(tree)(_compact(child) for child in tree if leaves(child))
    return tree
