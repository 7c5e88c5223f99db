"""Lessons for Rich. A character cell holds two pixels, or one shade where there is no colour."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
from PIL import Image, ImageOps
from rich import box, table
from rich.color import Color
from rich.columns import Columns
from rich.console import Console, Group, RenderableType
from rich.markdown import Markdown
from rich.panel import Panel as Frame
from rich.style import Style
from rich.syntax import Syntax
from rich.text import Text

from convtwin.lessons import catalogue
from convtwin.lessons.blocks import Block, Code, Credit, Figure, Heading, Measure, SeeAlso, Table
from convtwin.lessons.panels import Curves, Numbers, Panel, Picture
from convtwin.reports.model import Report
from convtwin.reports.pictures import SIGNED
from convtwin.reports.terminal import indented

_TONES = {"plain": "cyan", "wrong": "red", "right": "green"}
_SHADES = np.array(list(" .:-=+*#%@"))
_READABLE_WIDTH = 100
_GAP = 2
_CHART_ROWS = 10
_NARROWEST, _WIDEST = 38, 64  # of a picture, in characters


def show_catalogue(console: Console) -> None:
    listing = table.Table.grid(padding=(0, 2))
    for section, lessons in catalogue.sections().items():
        listing.add_row(Text(section, "bold"))
        for lesson in lessons:
            listing.add_row(
                Text(f"  {lesson.name}", "cyan"), lesson.title + " *" * bool(lesson.photo)
            )
        listing.add_row()
    console.print(listing)
    console.print(
        "convtwin learn NAME        runs one here; those with * take --image FILE\n"
        "convtwin learn --html DIR  writes all as a site, with an interactive page\n"
        "convtwin.lessons.learn(NAME) shows one in a notebook",
        highlight=False,
    )


def show_lesson(console: Console, title: str, blocks: Iterable[Block]) -> None:
    """Print each block as soon as it is computed."""
    readable = min(console.width, _READABLE_WIDTH)
    console.print(Text(f"{title}\n{'=' * len(title)}", "bold"))
    for block in blocks:
        console.print()
        width = None if isinstance(block, Figure) else readable
        console.print(_render(block, console), width=width)


def _render(block: Block, console: Console) -> RenderableType:
    match block:
        case str():
            return Markdown(block)
        case Heading(text):
            return Text(f"{text}\n{'-' * len(text)}", "bold")
        case Code():
            code = Syntax(block.source, "python", theme="ansi_dark", word_wrap=True)
            return Group(Text(f"{block.label}:", f"bold {_TONES[block.tone]}"), indented(code))
        case Figure(caption, panels):
            rows = (_row(list(alike), console) for _, alike in groupby(panels, type))
            return Group(*rows, Markdown(caption, style="italic"))
        case Table():
            return _table(block)
        case Measure():
            figure = (block.figure, f"bold {_TONES[block.tone]}")
            return Text.assemble(f"{block.label}: ", figure, f" {block.remark}".rstrip())
        case Report():
            tone = _TONES["right" if block.ok else "wrong"]
            title = "convtwin.compare says"
            return Frame(
                Group(*map(_line, str(block).split("\n"))),
                title=title,
                title_align="left",
                border_style=tone,
            )
        case SeeAlso():
            lines = [f"convtwin learn {name}" for name in block.lessons]
            lines += ["convtwin learn --html DIR, then DIR/explorer.html"] * block.explorer
            return Group("See also:", indented(Text("\n".join(lines), "cyan")))
        case Credit(text):
            return Text(text, "dim")


def _line(line: str) -> RenderableType:
    """An indented line stays so when it wraps."""
    return indented(Text(line.lstrip())) if line.startswith(" ") else Text(line)


def _row(panels: Sequence[Panel], console: Console) -> Columns:
    share = (console.width + _GAP) // len(panels) - _GAP
    room = min(max(share, _NARROWEST), _WIDEST, console.width)
    return Columns([_panel(panel, room, console) for panel in panels], padding=(1, _GAP))


def _table(block: Table) -> table.Table:
    columns = (
        table.Column(Text(name), justify="right" if number else "left", overflow="fold")
        for number, name in enumerate(block.header)
    )
    drawn = table.Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in block.cells:
        drawn.add_row(*map(Text, row))
    return drawn


def _panel(panel: Panel, room: int, console: Console) -> Text:
    in_colour = console.color_system and not (console.no_color or console.options.ascii_only)
    if isinstance(panel, Numbers):
        lines = list(_numbers(panel, bool(in_colour)))
    elif isinstance(panel, Curves):
        lines = list(_curves(panel))
    else:
        image = _fitted(panel.image, room)
        lines = list(_half_blocks(image) if in_colour else _shades(image, panel))
        if panel.scale:
            lines.append(Text(f"{panel.scale.low:.3g} to {panel.scale.high:.3g}", "dim"))
    return Text("\n", no_wrap=True, overflow="crop").join([Text(panel.title, "bold"), *lines])


def _numbers(panel: Numbers, in_colour: bool) -> Iterator[Text]:
    width = max(len(text) for row in panel.rows for text, _ in row)

    def cell(text: str, mark: float) -> tuple[str, str]:
        if mark and in_colour:
            return (
                f" {text:>{width}} ",
                f"black on rgb(255,{250 - 70 * mark:.0f},{230 - 150 * mark:.0f})",
            )
        return ("[{}]" if mark == 1 else " {} ").format(text.rjust(width)), ""

    for row in panel.rows:
        yield Text.assemble(*(cell(*each) for each in row))


def _curves(panel: Curves) -> Iterator[Text]:
    """A column for each step."""
    marks = dict(zip(panel.values, "ox", strict=False))
    rows = {marks[name]: (line * _CHART_ROWS).round() for name, line in panel.depths.items()}
    low, high = panel.ends
    for row in range(_CHART_ROWS + 1):
        label = {0: f"{high:.2g}", _CHART_ROWS: f"{low:.2g}"}.get(row, "")
        columns = zip(
            *(np.where(line == row, mark, "") for mark, line in rows.items()), strict=True
        )
        cells = ("".join(column).replace("ox", "*") or " " for column in columns)
        yield Text(f"{label:>6} |{''.join(cells)}")
    yield Text(", ".join([*(f"{mark} {name}" for name, mark in marks.items()), "* both"]), "dim")


def _fitted(image: Image.Image, room: int) -> Image.Image:
    """Shrunk to fit, or enlarged by a whole number so that its cells stay alike."""
    if image.width > room:
        return ImageOps.contain(image, (room, image.height), Image.Resampling.BOX)
    factor = max(min(room, _NARROWEST) // image.width, 1)
    return ImageOps.scale(image, factor, Image.Resampling.NEAREST)


def _half_blocks(image: Image.Image) -> Iterator[Text]:
    rows = [[Color.from_rgb(*pixel) for pixel in row] for row in np.asarray(image).tolist()]
    for top in range(0, len(rows), 2):
        lower = rows[top + 1] if top + 1 < len(rows) else [None] * image.width
        cells = zip(rows[top], lower, strict=True)
        yield Text.assemble(*(("▀", Style(color=above, bgcolor=below)) for above, below in cells))


def _shades(image: Image.Image, panel: Picture) -> Iterator[Text]:
    grey = image.convert("L").resize((image.width, (image.height + 1) // 2), Image.Resampling.BOX)
    if panel.scale and panel.scale.colours is SIGNED:
        grey = ImageOps.invert(grey)  # zero is white there, and should be blank
    levels = np.asarray(grey, int) * len(_SHADES) // 256
    return (Text("".join(row)) for row in _SHADES[levels])
