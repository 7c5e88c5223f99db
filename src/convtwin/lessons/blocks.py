"""What a lesson yields. The terminal and the site can each show all of these."""

import inspect
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from convtwin.lessons.panels import Panel
from convtwin.reports.model import Report

Tone = Literal["plain", "wrong", "right"]


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Code:
    """The source of a function or class that the lesson runs."""

    label: str
    runs: Callable[..., Any]
    tone: Tone = "plain"

    @property
    def source(self) -> str:
        return textwrap.dedent(inspect.getsource(self.runs)).rstrip()


@dataclass(frozen=True)
class Figure:
    """Panels side by side. The caption says what to see in them."""

    caption: str
    panels: Sequence[Panel]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    @property
    def cells(self) -> list[list[str]]:
        return [list(map(_cell, row)) for row in self.rows]


@dataclass(frozen=True)
class Measure:
    """A number to remember. `form` is a format specification."""

    label: str
    value: float
    form: str = ".2g"
    tone: Tone = "plain"
    remark: str = ""

    @property
    def figure(self) -> str:
        return format(self.value, self.form)


@dataclass(frozen=True)
class SeeAlso:
    """Other lessons by name, and perhaps the interactive page."""

    lessons: Sequence[str]
    explorer: bool = False


@dataclass(frozen=True)
class Credit:
    text: str


# A string is a paragraph of Markdown.
Block = str | Heading | Code | Figure | Table | Measure | Report | SeeAlso | Credit


def _cell(value: object) -> str:
    if isinstance(value, int):
        return f"{value:,}"
    return f"{value:.3g}" if isinstance(value, float) else str(value)
