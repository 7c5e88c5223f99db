"""Expressions and statements. Text that comes from a model enters source only as a `Literal`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from convtwin.layouts.graph.core import Frame, Value, Weight

LINE_LENGTH = 88
INDENT = "    "
_NO_DEFAULT: Any = object()


class Expression:
    """Base of everything that can be written. Plain values given as parts become literals."""

    parts: tuple[Expression, ...] = ()

    def walk(self) -> list[Expression]:
        return [self, *self._within]

    @cached_property
    def _within(self) -> list[Expression]:
        return [inner for part in self.parts for inner in part.walk()]


def expression(given: Any, label: str = "value") -> Expression:
    if isinstance(given, Literal) and not given.label:
        given.label = label
    return given if isinstance(given, Expression) else Literal(given, label)


@dataclass(eq=False)
class Literal(Expression):
    """It becomes a parameter named `label` where the copies of a block disagree on it."""

    value: Any
    label: str = ""
    default: Any = _NO_DEFAULT

    @property
    def has_default(self) -> bool:
        return self.default is not _NO_DEFAULT

    @property
    def is_default(self) -> bool:
        return self.has_default and literal(self.value) == literal(self.default)


def option(value: Any, default: Any) -> Literal:
    """A keyword argument that is left out when it has its default."""
    return Literal(value, default=default)


class Symbol(str):
    """Our own code standing as a literal, such as `torch.float16`."""


@dataclass(eq=False)
class Variable(Expression):
    hint: str
    value: Value | None = None  # of the graph, unless it is a step on the way to one


class Form(Expression):
    """Our own code with a `{}` for each part."""

    def __init__(self, template: str, /, *parts: Any) -> None:
        self.template = template
        self.parts = tuple(map(expression, parts))


class Call(Expression):
    def __init__(self, function: Expression | str, /, *args: Any, **kwargs: Any) -> None:
        self.function = Form(function) if isinstance(function, str) else function
        self.args = tuple(map(expression, args))
        self.kwargs = {key: expression(value, key) for key, value in kwargs.items()}
        self.parts = (self.function, *self.args, *self.kwargs.values())


class Group(Expression):
    """A list, tuple or dict of expressions. `brackets` is "[]", "()" or "{}"."""

    def __init__(self, brackets: str, items: Any) -> None:
        self.brackets = brackets
        self.parts = tuple(map(expression, items))


@dataclass(eq=False)
class Member(Expression):
    """A layer, weight or block that has a name in the model."""

    constructor: Expression
    label: str
    weights: dict[str, Weight] = field(default_factory=dict)
    auxiliary: bool = False  # never takes the bare name of the source's layer
    name: str = ""  # within its block
    full_name: str = ""

    def __post_init__(self) -> None:
        self.parts = (self.constructor,)


@dataclass(eq=False)
class Statement:
    targets: tuple[Variable, ...]
    value: Expression
    scope: tuple[Frame, ...]

    def find(self, kind: Any) -> list[Any]:
        return [part for part in self.value.walk() if isinstance(part, kind)]


def literal(value: Any) -> str:
    match value:
        case Symbol() | None | bool() | int():
            return str(value)
        case float():
            text = repr(float(value)).replace("e+", "e")
            return text if math.isfinite(value) else f'float("{text}")'
        case str():
            text = repr(str(value))  # it escapes whatever is not printable
            return text if '"' in value else f'"{text[1:-1]}"'
        case tuple():
            return "(" + ", ".join(map(literal, value)) + ("," if len(value) == 1 else "") + ")"
        case list():
            return "[" + ", ".join(map(literal, value)) + "]"
    raise TypeError(f"{type(value).__name__} has no literal.")


def nested(tree: Any, leaf: Callable[[Any], Expression]) -> Expression:
    if isinstance(tree, dict):
        return Group("{}", [Form("{}: {}", key, nested(item, leaf)) for key, item in tree.items()])
    if isinstance(tree, tuple | list):
        return Group("()" if isinstance(tree, tuple) else "[]", [nested(x, leaf) for x in tree])
    return leaf(tree)
