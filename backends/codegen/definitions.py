"""One function or class for each set of blocks that are copies, and its variables' names."""

from collections import defaultdict
from collections.abc import Callable, Set
from dataclasses import dataclass

from convtwin.backends.codegen.blocks import Block
from convtwin.backends.codegen.names import Namespace, identifier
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

TAP = "_tap"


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
            {*reserved, *attributes, "x", "y", *(member.name for member in self.block.members)}
        )
        self.parameter_of: dict[Expression, Parameter] = {}
        found: dict[tuple[str, ...], Parameter] = {}
        for position, column in enumerate(zip(*(copy.literals for copy in copies), strict=True)):
            texts, first = tuple(literal(x.value) for x in column), column[0]
            if len(set(texts)) > 1:
                if texts not in found:
                    default = literal(first.default) if any(x.is_default for x in column) else None
                    found[texts] = Parameter(labels.claim(first.label), position, default)
                    self.names.taken.add(found[texts].name)
                self.parameter_of[first] = found[texts]
        self.parameters = sorted(found.values(), key=lambda p: p.default is not None)

    def signature(self) -> list[Expression]:
        return [
            Form(p.name) if p.default is None else Form(f"{p.name}={p.default}")
            for p in self.parameters
        ]

    def arguments(self, copy: Block, outer: "Definition") -> dict[str, Literal]:
        """What `outer` passes to make this copy."""
        given = {p.name: copy.literals[p.position] for p in self.parameters}
        return {
            p.name: _without_default(given[p.name], outer)
            for p in self.parameters
            if given[p.name] in outer.parameter_of or literal(given[p.name].value) != p.default
        }

    def variables(self, named_inputs: bool, keep_inputs: bool = False) -> dict[Variable, str]:
        """`x` and `y` wherever they are free; a telling name for what lives beside them."""
        body = self.block.body
        last = {v: i for i, statement in enumerate(body) for v in statement.find(Variable)}
        last.update(dict.fromkeys(self.block.outputs, len(body)))
        last.update(dict.fromkeys(self.block.inputs if keep_inputs else (), len(body)))
        names: dict[Variable, str] = {}
        holder: dict[str, int] = {}  # until when each name is in use
        own = Namespace({*self.names.taken, "x", "y"})

        def assign(variable: Variable, now: int, inherited: list[str]) -> None:
            free = [name for name in ("x", "y", *inherited) if holder.get(name, -1) <= now]
            name = free[0] if free else ""
            names[variable] = name or own.claim(identifier(variable.hint, "x"))
            holder[names[variable]] = last.get(variable, now + 1)

        for variable in self.block.inputs:
            if named_inputs:
                names[variable] = variable.hint
                holder[variable.hint] = last.get(variable, -1)
                own.taken.add(variable.hint)
            else:
                assign(variable, -1, [])
        for now, statement in enumerate(body):
            used = [names[v] for v in statement.find(Variable)[:1]]
            for target in statement.targets:
                if target not in last:
                    names[target] = "_"
                else:
                    assign(target, now, used)
        return names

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
    titles = Namespace(reserved)
    names = {root.shape: titles.claim(title(root), separator)}
    for shape in sorted(set(copies) - {root.shape}, key=lambda shape: (-len(copies[shape]), shape)):
        names[shape] = titles.claim(title(copies[shape][0]), separator)
    return {
        shape: Definition(names[shape], copies[shape], titles.taken, attributes) for shape in copies
    }


def tapped(value: Expression) -> Expression:
    return Call(TAP, value)
