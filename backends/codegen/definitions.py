"""One function or class for each set of blocks that are copies, and its variables' names."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from dataclasses import dataclass

from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.names import Namespace
from convtwin.backends.codegen.printing import Printer
from convtwin.backends.codegen.syntax import (
    Call,
    Expression,
    Form,
    Literal,
    Member,
    Variable,
    literal,
)
from convtwin.backends.codegen.variables import PASSING, name_variables

TAP = "_tap"
_WIDTHS = ("out_channels", "out_features", "filters", "units")


@dataclass
class Parameter:
    name: str
    position: int  # among a block's literals
    default: str | None  # as source


class Definition:
    """It is written from the first copy, with parameters where the copies disagree."""

    def __init__(
        self, name: str, copies: list[Block], reserved: Set[str], attributes: Set[str]
    ) -> None:
        self.name, self.block = name, copies[0]
        self.names = Namespace(reserved)
        labels = Namespace(
            {*reserved, *attributes, *PASSING, *(member.name for member in self.block.members)}
        )
        self.parameter_of: dict[Expression, Parameter] = {}
        found: dict[tuple[str, ...], Parameter] = {}
        columns = list(zip(*(copy.literals for copy in copies), strict=True))
        final = {column[0].label: _texts(column) for column in columns}
        for position, column in enumerate(columns):
            texts, first = _texts(column), column[0]
            if len(set(texts)) > 1:
                if texts not in found:
                    default = literal(first.default) if any(x.is_default for x in column) else None
                    is_inner = first.label in _WIDTHS and texts != final[first.label]
                    label = (
                        f"hidden_{first.label.removeprefix('out_')}" if is_inner else first.label
                    )
                    found[texts] = Parameter(labels.claim(label), position, default)
                    self.names.taken.add(found[texts].name)
                self.parameter_of[first] = found[texts]
        self.parameters = sorted(found.values(), key=lambda p: p.default is not None)

    def signature(self) -> list[Expression]:
        return [
            Form(p.name) if p.default is None else Form(f"{p.name}={p.default}")
            for p in self.parameters
        ]

    def arguments(self, copy: Block, outer: Definition) -> dict[str, Literal]:
        """What `outer` passes to make this copy."""
        given = {p.name: copy.literals[p.position] for p in self.parameters}
        return {
            p.name: _without_default(given[p.name], outer)
            for p in self.parameters
            if given[p.name] in outer.parameter_of or literal(given[p.name].value) != p.default
        }

    def variables(self, named_inputs: bool, keep_inputs: bool = False) -> dict[Variable, str]:
        return name_variables(self.block, self.names.taken, named_inputs, keep_inputs)

    def printer(
        self,
        variables: dict[Variable, str],
        member: Callable[[Member], Expression],
        parameter_prefix: str = "",
    ) -> Printer:
        def spell(part: Expression) -> Expression | None:
            if isinstance(part, Variable):
                return Form(variables[part])
            if isinstance(part, Member):
                return member(part)
            known = self.parameter_of.get(part)
            return Form(parameter_prefix + known.name) if known else None

        return Printer(spell)


def _texts(column: Iterable[Literal]) -> tuple[str, ...]:
    return tuple(literal(x.value) for x in column)


def _without_default(given: Literal, outer: Definition) -> Literal:
    return given if given in outer.parameter_of else Literal(given.value)


def define(
    root: Block,
    title: Callable[[Block], str],
    separator: str,
    reserved: Set[str],
    attributes: Set[str] = frozenset(),
) -> dict[int, Definition]:
    """Definitions by `Block.shape`, each before its first use."""
    copies = defaultdict(list)
    for block in root.blocks():
        copies[block.shape].append(block)
    titles = Namespace({*reserved, *PASSING})
    names = {root.shape: titles.claim(title(root), separator)}
    for shape in sorted(set(copies) - {root.shape}, key=lambda shape: (-len(copies[shape]), shape)):
        names[shape] = titles.claim(title(copies[shape][0]), separator)
    return {
        shape: Definition(names[shape], copies[shape], titles.taken - set(PASSING), attributes)
        for shape in copies
    }


def tapped(value: Expression) -> Expression:
    return Call(TAP, value)
