"""From expressions to text, one statement a line. Long lines are wrapped later."""

from collections.abc import Callable

from convtwin.backends.codegen.syntax import INDENT, Call, Expression, Form, Group, Literal, literal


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
        if isinstance(part, Group):
            comma = "," if part.brackets == "()" and len(part.parts) == 1 else ""
            items = ", ".join(map(self.text, part.parts))
            return part.brackets[0] + items + comma + part.brackets[1]
        assert isinstance(part, Call)
        keywords = [
            f"{key}={self.text(value)}"
            for key, value in part.kwargs.items()
            if not (isinstance(value, Literal) and value.is_default and not self._spell(value))
        ]
        return f"{self.text(part.function)}({', '.join([*map(self.text, part.args), *keywords])})"

    def lines(self, start: str, given: Expression, end: str = "", depth: int = 1) -> list[str]:
        return [INDENT * depth + start + self.text(given) + end]
