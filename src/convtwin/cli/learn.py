"""`convtwin learn`."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from convtwin.cli import options
from convtwin.cli.quiet import keras_kept_quiet
from convtwin.cli.screen import say

if TYPE_CHECKING:
    from PIL.Image import Image


@click.command(epilog="Example: convtwin learn same-padding")
@click.argument("name", required=False, help="The lesson to run. Without it, list them.")
@click.option(
    "--html",
    type=options.path,
    metavar="DIR|FILE",
    help="Write all lessons as an offline site, or the lesson NAME as one .html file.",
)
@click.option("--image", type=options.path, metavar="FILE", help="Teach on your own picture.")
@options.force
def learn(name: str | None, html: Path | None, image: Path | None, force: bool) -> None:
    """Learn convolution and the pitfalls of porting, from pictures computed on the spot."""
    from rich.console import Console

    from convtwin.files import check_output
    from convtwin.files.images import open_image
    from convtwin.lessons import Handout, catalogue, terminal
    from convtwin.progress import announce

    lesson = catalogue.find(name) if name else None
    if lesson and html and html.suffix.lower() != ".html":
        message = "For one lesson name an .html file. For the whole site, leave out NAME."
        raise click.BadParameter(message, param_hint="--html")
    if image and not (lesson.photo if lesson else html):
        message = "It needs a lesson that `convtwin learn` marks with *, or the whole site."
        raise click.BadParameter(message, param_hint="--image")
    if not (lesson or html):
        terminal.show_catalogue(Console())
        return
    picture = open_image(image) if image else None
    if html:
        check_output(html, force, folder=not lesson)

    announce("Loading the frameworks...")
    with keras_kept_quiet():
        for each in [lesson] if lesson else catalogue.LESSONS:
            each.load()
    if lesson and html:
        Handout(lesson.title, list(lesson.run(picture))).save(html)
        say(f"Wrote {html}")
    elif lesson:
        terminal.show_lesson(Console(), lesson.title, lesson.run(picture))
    elif html:
        _write_site(html, picture)


def _write_site(folder: Path, picture: Image | None) -> None:
    from convtwin.lessons import site
    from convtwin.lessons.catalogue import LESSONS
    from convtwin.progress import announce

    taught = {}
    for number, lesson in enumerate(LESSONS, 1):
        announce(f"{number}/{len(LESSONS)} {lesson.name}")  # not a bar: some lessons show their own
        taught[lesson] = list(lesson.run(picture))
    site.write(folder, taught)
    say(f"Wrote {len(LESSONS)} lessons. Open {folder / 'index.html'}")
