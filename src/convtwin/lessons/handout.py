"""One lesson, computed, for a notebook or a script."""

import io
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image
from rich.console import Console

from convtwin.files.images import open_image
from convtwin.layouts.errors import ConvtwinError
from convtwin.lessons import catalogue, terminal
from convtwin.lessons.blocks import Block
from convtwin.reports.saving import save_as


@dataclass(frozen=True)
class Handout:
    """A lesson that shows itself in a notebook, in a terminal or as one HTML page."""

    title: str
    blocks: Sequence[Block] = field(repr=False)

    def show(self) -> None:
        """Print to the terminal."""
        terminal.show_lesson(Console(), self.title, self.blocks)

    def __str__(self) -> str:
        text = io.StringIO()
        console = Console(file=text, width=80, color_system=None, force_jupyter=False)
        terminal.show_lesson(console, self.title, self.blocks)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())

    # Pages are imported on use: listing the lessons needs no Jinja2.

    def to_html(self) -> str:
        """One page that has no script and fetches nothing."""
        from convtwin.lessons.site import single_page

        return single_page(self.title, self.blocks)

    def _repr_html_(self) -> str:
        from convtwin.reports.page import framed

        return framed(self.to_html(), str(self), height=900)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .html or .txt file, whole or not at all."""
        save_as(path, "a lesson", {".html": self.to_html, ".txt": self.__str__})


def learn(name: str, image: Image.Image | str | os.PathLike[str] | None = None) -> Handout:
    """Run one lesson, on your own picture if it is a lesson that takes one."""
    lesson = catalogue.find(name)
    if image is not None and not lesson.photo:
        raise ConvtwinError(f"{name} takes no picture. `convtwin learn` marks those that do.")
    if isinstance(image, str | os.PathLike):
        image = open_image(Path(image).expanduser())
    elif not isinstance(image, Image.Image | None):
        raise ConvtwinError(
            f"The picture must be a path or a Pillow image, not {type(image).__name__}. "
            "For an array, pass PIL.Image.fromarray(array)."
        )
    return Handout(lesson.title, list(lesson.run(image)))
