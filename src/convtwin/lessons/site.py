"""The lessons as pages that need no server and no network."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import pygments
from markdown_it import MarkdownIt
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from convtwin.files import writing
from convtwin.lessons import catalogue, explorer
from convtwin.lessons.blocks import Block
from convtwin.lessons.catalogue import LESSONS, Lesson
from convtwin.reports.page import templates
from convtwin.reports.pictures import data_uri

_MARKDOWN = MarkdownIt("commonmark", {"html": False})


def write(folder: Path, taught: Mapping[Lesson, Iterable[Block]]) -> None:
    """No page takes its place until all are written. Other files in the folder stay."""
    pages = {
        "index": _render("index", sections=catalogue.sections()),
        "explorer": _render("explorer", explorer=explorer),
        **{lesson.name: _lesson_page(lesson, blocks) for lesson, blocks in taught.items()},
    }
    with writing(folder) as draft:
        draft.mkdir()
        for name, page in pages.items():
            (draft / f"{name}.html").write_text(page, encoding="utf-8")


def single_page(title: str, blocks: Iterable[Block]) -> str:
    """A page that stands alone, and so links to no other."""
    return _page(title, blocks, lesson=None)


def _lesson_page(lesson: Lesson, blocks: Iterable[Block]) -> str:
    place = LESSONS.index(lesson)
    before, after = LESSONS[:place][-1:], LESSONS[place + 1 :][:1]
    return _page(lesson.title, blocks, lesson=lesson, before=before, after=after)


def _page(title: str, blocks: Iterable[Block], **place: Any) -> str:
    return _render(
        "lesson",
        **place,
        heading=title,
        blocks=blocks,
        kind_of=lambda part: type(part).__name__,
        find=catalogue.find,
        prose=_MARKDOWN.renderInline,
        highlighted=lambda code: pygments.highlight(
            code, PythonLexer(), HtmlFormatter(nowrap=True)
        ),
        data_uri=data_uri,
    )


def _render(name: str, **values: Any) -> str:
    return templates("convtwin.lessons").get_template(f"{name}.html").render(values)
