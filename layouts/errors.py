"""The base of every error, kept in the lowest layer so that all layers can raise it."""

from collections.abc import Sequence
from typing import Any


class ConvtwinError(Exception):
    """Base of every error that convtwin raises."""


class LayoutError(ConvtwinError, ValueError):
    """A shape, layout or window that does not fit."""


class ExampleError(ConvtwinError, ValueError):
    """The example is missing, or the model does not run on it."""


class UnsupportedError(ConvtwinError):
    """A model that cannot be ported. `problems` has every reason, each with its site."""

    def __init__(self, model: str, problems: Sequence[Any]) -> None:
        super().__init__(model, problems)
        self.model, self.problems = model, list(problems)

    def __str__(self) -> str:
        places: dict[str, dict[str, None]] = {}
        for problem in self.problems:
            places.setdefault(f"{problem.what} {problem.why}.", {})[str(problem.site)] = None
        lines = [f"{self.model} cannot be ported:"]
        for reason, sites in places.items():
            lines += [f"- {reason}", *(f"    in {site}" for site in sites)]
        fix = "Fix: replace these steps, or restate them in supported ones with convtwin.register."
        return "\n".join(map(printable, [*lines, fix]))


class MismatchError(ConvtwinError):
    """Two models that should agree do not. `report` says where and why."""

    def __init__(self, message: str, report: Any) -> None:
        super().__init__(message, report)
        self.report = report

    def __str__(self) -> str:
        return str(self.args[0])


def printable(text: str) -> str:
    """A name from a model or file, with nothing in it that a terminal would act on."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
