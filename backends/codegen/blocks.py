"""Fold statements into the source's hierarchy, and find the blocks that are copies."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from convtwin.backends.codegen.syntax import (
    Call,
    Expression,
    Form,
    Group,
    Literal,
    Member,
    Statement,
    Variable,
)
from convtwin.layouts.graph.core import Frame

# Shorter runs read better in place. A single layer can take several statements by itself.
_MIN_STATEMENTS = 2
_MIN_STATEMENTS_OF_A_LAYER = 6

# Gives a member its name, from its block's full name and the name that it asks for.
type Namer = Callable[[Member, str, str], None]


@dataclass(eq=False)
class Block(Expression):
    """The body of one call of a module, or of the whole model."""

    frame: Frame
    body: list[Statement]
    inputs: list[Variable]
    outputs: list[Variable] = field(default_factory=list)
    shape: int = -1  # equal for blocks that differ in their literals alone

    @cached_property
    def members(self) -> list[Member]:
        return list(dict.fromkeys(m for statement in self.body for m in statement.find(Member)))

    @cached_property
    def literals(self) -> list[Literal]:
        """Its own and those of the blocks within it."""
        found: list[Literal] = []
        for statement in self.body:
            for part in statement.find(Literal | Block):
                found += part.literals if isinstance(part, Block) else [part]
        return found

    def blocks(self) -> Iterator[Block]:
        """Inner blocks first, itself last."""
        for member in self.members:
            if isinstance(member.constructor, Block):
                yield from member.constructor.blocks()
        yield self


def fold(whole: Block, new_namer: Callable[[], Namer]) -> Block:
    """`whole` is flat. A plain sequence becomes a block only if it has a copy."""
    flat = _frames_that_share(whole.body)
    root = _Folder(whole, flat).root(new_namer())
    copies = Counter(block.shape for block in root.blocks())
    flat |= {b.frame for b in root.blocks() if b.frame.container and copies[b.shape] == 1}
    return _Folder(whole, flat).root(new_namer())


def _frames_that_share(statements: Sequence[Statement]) -> set[Frame]:
    """A layer that is used in two places must be made in a block that holds both."""
    uses = defaultdict(list)
    for statement in statements:
        for member in statement.find(Member):
            uses[member].append(set(statement.scope))
    return {f for scopes in uses.values() for f in set.union(*scopes) - set.intersection(*scopes)}


class _Folder:
    def __init__(self, whole: Block, flat: set[Frame]) -> None:
        self.whole, self.flat = whole, flat
        self.parents = {frame for statement in whole.body for frame in statement.scope[:-1]}
        self.last_use = {v: i for i, s in enumerate(whole.body) for v in s.find(Variable)}
        self.last_use.update(dict.fromkeys(whole.outputs, len(whole.body)))
        self.shapes: dict[Hashable, int] = {}

    def root(self, namer: Namer) -> Block:
        whole = self.whole
        body = self._fold(list(enumerate(whole.body)), 0)
        root = Block(whole.frame, body, whole.inputs, whole.outputs)
        self._name(root, "", namer)
        return root

    def _fold(self, numbered: list[tuple[int, Statement]], depth: int) -> list[Statement]:
        body = []
        for frames, items in itertools.groupby(numbered, lambda x: x[1].scope[depth : depth + 1]):
            run = list(items)
            if not frames:
                body += [statement for _, statement in run]
                continue
            inner, frame = self._fold(run, depth + 1), frames[0]
            least = _MIN_STATEMENTS if frame in self.parents else _MIN_STATEMENTS_OF_A_LAYER
            holds_blocks = len(inner) > 1 and any(s.find(Block) for s in inner)
            if frame in self.flat or not (len(inner) >= least or holds_blocks):
                body += inner
                continue
            made = dict.fromkeys(target for statement in inner for target in statement.targets)
            used = dict.fromkeys(v for statement in inner for v in statement.find(Variable))
            outputs = [v for v in made if self.last_use.get(v, -1) > run[-1][0]]
            block = Block(frame, inner, [v for v in used if v not in made], outputs)
            call = Call(Member(block, "block"), *block.inputs)
            body.append(Statement(tuple(outputs), call, run[0][1].scope[: depth + 1]))
        return body

    def _name(self, block: Block, prefix: str, namer: Namer) -> None:
        places = {m: s.scope[-1:] for s in reversed(block.body) for m in s.find(Member)}
        owners: dict[tuple[Frame, ...], Member] = {}
        for member in sorted(block.members, key=lambda member: not member.weights):
            frames = places[member]
            alone = frames and frames[0] != block.frame and frames[0] not in self.parents
            if alone and not member.auxiliary:
                owners.setdefault(frames, member)
        for member in block.members:
            path = places[member][0].path if places[member] else ()
            if path[: len(block.frame.path)] == block.frame.path:
                path = path[len(block.frame.path) :]
            inner = member.constructor
            bare = owners.get(places[member]) is member or isinstance(inner, Block)
            namer(member, prefix, "_".join(path if bare else (*path, member.label)))
            if isinstance(inner, Block):
                self._name(inner, member.full_name, namer)
        block.shape = self.shapes.setdefault(_outline(block), len(self.shapes))


def _outline(block: Block) -> Hashable:
    numbers: dict[Variable, int] = {}

    def token(part: Expression) -> Any:
        match part:
            case Variable():
                return numbers.setdefault(part, len(numbers))
            case Form():
                return part.template
            case Call():
                return len(part.args), *part.kwargs
            case Group():
                return part.brackets, len(part.parts)
            case Member():
                return "member", part.name
            case Block():
                return "block", part.shape
        return None

    steps = [(*map(token, s.value.walk()), "=", *map(token, s.targets)) for s in block.body]
    return block.frame.kind, *steps, tuple(map(token, block.outputs))
