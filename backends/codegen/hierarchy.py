"""Hierarchy for flat Keras models: from names such as `conv2_block1_1_bn`, or from repetition."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

from convtwin.backends.codegen.names import camel_case
from convtwin.backends.codegen.syntax import Member, Statement, Variable
from convtwin.layouts.graph.core import Frame

_MIN_WITH_PREFIX = 4
_MIN_COPIES = 3
_RUN_LENGTHS = range(3, 40)

type Unit = list[Statement]  # those of one layer, or one statement outside any


def add_hierarchy(statements: list[Statement], outputs: list[Variable]) -> None:
    last_use = {v: i for i, statement in enumerate(statements) for v in statement.find(Variable)}
    last_use.update(dict.fromkeys(outputs, len(statements)))
    positions = {statement: i for i, statement in enumerate(statements)}
    uses = Counter(member for statement in statements for member in statement.find(Member))

    def visit(run: list[Statement], depth: int) -> None:
        for unit in _units(run, depth):
            if len(unit) > 1:
                visit(unit, depth + 1)
        _nest_by_prefix(run, depth)
        units = [[] if _is_named(u, depth, uses) else u for u in _units(run, depth)]
        _nest_repeats(units, depth, lambda v, after: last_use.get(v, -1) > positions[after])

    visit(statements, 0)
    _unnumber_copies(statements)


def _units(statements: list[Statement], depth: int) -> list[Unit]:
    groups = itertools.groupby(statements, lambda s: s.scope[depth : depth + 1] or s)
    return [list(group) for _, group in groups]


def _unnumbered(frame: Frame) -> str | None:
    """A name that Keras made up, less the number, which differs in each copy of a block."""
    name = re.sub(r"_\d+$", "", frame.path[-1])
    return name.replace("re_lu", "relu") if name.replace("_", "") == frame.kind.lower() else None


def _rename(statement: Statement, name_of: Callable[[int, Frame], str]) -> None:
    names = [name_of(depth, frame) for depth, frame in enumerate(statement.scope)]
    statement.scope = tuple(
        replace(frame, path=tuple(names[: depth + 1]))
        for depth, frame in enumerate(statement.scope)
    )


def _nest(run: list[Statement], depth: int, name: str, kind: str, optional: bool) -> None:
    """An `optional` block is written only if it turns out to have a copy."""

    def name_of(level: int, frame: Frame) -> str:
        own = frame.path[-1]
        return _unnumbered(frame) or own.removeprefix(name + "_") if level == depth + 1 else own

    block = Frame((name,), camel_case(kind), run[0].scope[depth].call, container=optional)
    for statement in run:
        statement.scope = (*statement.scope[:depth], block, *statement.scope[depth:])
        _rename(statement, name_of)


def _prefixes(frame: Frame) -> list[str]:
    """Those that end in a number, longest first."""
    name = "" if _unnumbered(frame) else frame.path[-1]
    return [name[: found.start(1)] for found in re.finditer(r"\d[a-z]?(_)(?=.)", name)][::-1]


def _nest_by_prefix(statements: list[Statement], depth: int) -> None:
    """Put each run of layers that share a numbered prefix into a frame of its own."""
    frames = {i: s.scope[depth] for i, s in enumerate(statements) if len(s.scope) > depth}
    sharing = Counter(prefix for frame in set(frames.values()) for prefix in _prefixes(frame))
    chosen = {
        position: next((p for p in _prefixes(frame) if sharing[p] >= _MIN_WITH_PREFIX), None)
        for position, frame in frames.items()
    }
    kinds = {p: re.sub(r"\d+[a-z]?", "", p) or "block" for p in chosen.values() if p}
    for prefix, kind in kinds.items():
        own = [position for position in chosen if chosen[position] == prefix]
        start, end = own[0], own[-1]
        # An operation has no name. One on the block's result, such as a residual sum, is its own.
        while end + 1 not in frames and _continues(statements[end : end + 2]):
            end += 1
        if all(chosen.get(position) in (prefix, None) for position in range(start, end)):
            optional = list(kinds.values()).count(kind) < _MIN_COPIES
            _nest(statements[start : end + 1], depth, prefix, kind, optional)


def _continues(pair: list[Statement]) -> bool:
    return len(pair) == 2 and not set(pair[0].targets).isdisjoint(pair[1].find(Variable))


def _is_named(unit: Unit, depth: int, uses: Counter[Member]) -> bool:
    """Whether it must stay where it is: the user named it, or it is shared."""
    frames = unit[0].scope[depth : depth + 1]
    shared = any(uses[member] > 1 for statement in unit for member in statement.find(Member))
    return shared or any(frame.container or not _unnumbered(frame) for frame in frames)


def _nest_repeats(
    units: list[Unit], depth: int, outlives: Callable[[Variable, Statement], bool]
) -> None:
    """Find what a helper function left behind. Empty units belong to no run."""
    kinds = [u[0].scope[depth].kind if u and len(u[0].scope) > depth else "" for u in units]
    runs = defaultdict(list)
    for start, unit in enumerate(units):
        if kinds[start] and any(m.weights for statement in unit for m in statement.find(Member)):
            for length in _closed_lengths(units[start : start + _RUN_LENGTHS[-1]], outlives):
                runs[tuple(kinds[start : start + length])].append(range(start, start + length))

    def copies(pattern: tuple[str, ...]) -> list[range]:
        found: list[range] = []
        for span in runs[pattern]:
            if all(units[i] for i in span) and (not found or span.start >= found[-1].stop):
                found.append(span)
        return found if len(found) >= _MIN_COPIES else []

    while runs := defaultdict(
        list, {pattern: runs[pattern] for pattern in runs if copies(pattern)}
    ):
        best = max(runs, key=lambda pattern: (len(copies(pattern)) - 1) * len(pattern))
        for span in copies(best):
            run = [statement for i in span for statement in units[i]]
            first = run[0].scope[depth]
            # The block goes by its first layer's name, so that it can be found in the source model.
            _nest(run, depth, f"{first.path[-1]}_block", f"{first.kind}_block", True)
            units[span.start : span.stop] = [[]] * len(span)


def _closed_lengths(
    units: list[Unit], outlives: Callable[[Variable, Statement], bool]
) -> Iterator[int]:
    """The lengths at which these units take one tensor and give one."""
    made: set[Variable] = set()
    taken: set[Variable] = set()
    for length, unit in enumerate(itertools.takewhile(bool, units), 1):
        for statement in unit:
            taken |= set(statement.find(Variable)) - made
            made.update(statement.targets)
        if len(taken) > 1:
            return
        if length in _RUN_LENGTHS and sum(outlives(v, unit[-1]) for v in made) == 1:
            yield length


def _unnumber_copies(statements: list[Statement]) -> None:
    """In nested models that are alike but for Keras's own numbering, drop the numbers."""
    children: dict[Frame, dict[Frame, None]] = defaultdict(dict)
    for statement in statements:
        for parent, child in itertools.pairwise(statement.scope):
            children[parent][child] = None
    alike = defaultdict(list)
    for parent, inner in children.items():
        alike[parent.kind, *(_unnumbered(frame) or frame.path[-1] for frame in inner)].append(
            parent
        )
    short = {
        child: _unnumbered(child)
        for parents in alike.values()
        if len({parent.path for parent in parents}) > 1
        for parent in parents
        for child in children[parent]
    }
    for statement in statements:
        _rename(statement, lambda _, frame: short.get(frame) or frame.path[-1])
