"""From expressions to lines of text."""

from collections.abc import Callable

from convtwin.backends.codegen.syntax import (
    INDENT,
    LINE_LENGTH,
    Call,
    Expression,
    Form,
    Group,
    Literal,
    literal,
)


class Printer:
    def __init__(self, spell: Callable[[Expression], Expression | None]) -> None:
        """`spell` says what stands for a variable, member or parameter in this place."""
        self._spell = spell

    def text(self, given: Expression) -> str:
        part = self._spell(given) or given
        if isinstance(part, Literal):
            return literal(part.value)
        if isinstance(part, Form):
            return part.template.format(*map(self.text, part.parts))
        opening, items, closing = self._bracketed(part)
        comma = "," if closing == ")" and isinstance(part, Group) and len(items) == 1 else ""
        return opening + ", ".join(key + self.text(item) for key, item in items) + comma + closing

    def lines(self, start: str, given: Expression, end: str = "", depth: int = 1) -> list[str]:
        """One line if it fits; otherwise broken at the fullest brackets."""
        margin, part = INDENT * depth, self._spell(given) or given
        whole = margin + start + self.text(part) + end
        if len(whole) <= LINE_LENGTH or not isinstance(part, Call | Group):
            return [whole]
        opening, items, closing = self._bracketed(part)
        inside = ", ".join(key + self.text(item) for key, item in items)
        if isinstance(part, Call) and len(opening) > len(inside) and "(" in opening[:-1]:
            return self.lines(start, part.function, f"({inside}){end}", depth)
        if len(margin + INDENT + inside) <= LINE_LENGTH and isinstance(part, Call):
            body = [margin + INDENT + inside]
        else:
            body = [line for key, item in items for line in self.lines(key, item, ",", depth + 1)]
        return [margin + start + opening, *body, margin + closing + end]

    def _bracketed(self, part: Expression) -> tuple[str, list[tuple[str, Expression]], str]:
        if isinstance(part, Group):
            return part.brackets[0], [("", item) for item in part.parts], part.brackets[1]
        assert isinstance(part, Call)
        keywords = [
            (f"{key}=", value)
            for key, value in part.kwargs.items()
            if not (isinstance(value, Literal) and value.is_default and not self._spell(value))
        ]
        return self.text(part.function) + "(", [*(("", x) for x in part.args), *keywords], ")"
