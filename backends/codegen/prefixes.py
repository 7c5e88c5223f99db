"""Hierarchy for flat Keras models, which spell theirs in names such as `conv2_block1_1_bn`."""

import re
from collections import defaultdict

from convtwin.backends.codegen.syntax import Statement
from convtwin.layouts.graph.core import Frame

_MIN_LAYERS = 4


def _prefixes(name: str) -> list[str]:
    """Those that end in a number, longest first."""
    return [name[: found.start(1)] for found in re.finditer(r"\d[a-z]?(_)(?=.)", name)][::-1]


def nest_by_prefix(statements: list[Statement], depth: int = 0) -> None:
    """Put each run of layers that share a numbered prefix into a frame of its own."""
    children: dict[Frame, list[Statement]] = defaultdict(list)
    for statement in statements:
        if len(statement.scope) > depth:
            children[statement.scope[depth]].append(statement)
    sharing = defaultdict(list)
    for frame, inner in children.items():
        nest_by_prefix(inner, depth + 1)
        for prefix in _prefixes(frame.path[-1]):
            sharing[prefix].append(frame)
    chosen = {
        frame: next((p for p in _prefixes(frame.path[-1]) if len(sharing[p]) >= _MIN_LAYERS), None)
        for frame in children
    }
    spans = defaultdict(list)
    for position, statement in enumerate(statements):
        if len(statement.scope) > depth and (prefix := chosen[statement.scope[depth]]):
            spans[prefix].append(position)
    for prefix, positions in spans.items():
        run = statements[positions[0] : positions[-1] + 1]
        frames = {statement.scope[depth] for statement in run if len(statement.scope) > depth}
        if all(frame in chosen and chosen[frame] in (prefix, None) for frame in frames):
            _nest(run, prefix, depth)


def _nest(run: list[Statement], prefix: str, depth: int) -> None:
    first = run[0].scope[depth]
    outer = first.path[:-1]
    block = Frame((*outer, prefix), "Block", first.call, container=True)

    def moved(frame: Frame) -> Frame:
        name, *rest = frame.path[len(outer) :]
        # A layer that Keras numbered by itself has another number in each copy of the block.
        own = name.removeprefix(prefix + "_") if prefix in name else re.sub(r"_\d+$", "", name)
        return Frame((*block.path, own, *rest), frame.kind, frame.call, frame.container)

    for statement in run:
        scope = statement.scope
        statement.scope = (*scope[:depth], block, *map(moved, scope[depth:]))
