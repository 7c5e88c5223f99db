"""`convtwin learn`."""

from pathlib import Path
from typing import Annotated

import typer

from convtwin.cli.options import Force, expanded
from convtwin.cli.quiet import start_keras_quietly
from convtwin.cli.screen import say


def learn(
    name: Annotated[
        str | None, typer.Argument(metavar="NAME", help="The lesson to run. Without it, list them.")
    ] = None,
    html: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Write all lessons as an offline site.", callback=expanded
        ),
    ] = None,
    image: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Teach on your own picture.", callback=expanded),
    ] = None,
    force: Force = False,
) -> None:
    """Learn convolution and the pitfalls of porting, from pictures computed on the spot."""
    from rich.console import Console

    from convtwin.files import check_output
    from convtwin.inputs.images import open_image
    from convtwin.lessons import catalogue, site, terminal
    from convtwin.progress import announce

    if name and html:
        raise typer.BadParameter("It writes every lesson, so leave out NAME.", param_hint="--html")
    lesson = catalogue.find(name) if name else None
    if image and not (html or (lesson and lesson.photo)):
        message = "It needs --html, or a lesson that `convtwin learn` marks with *."
        raise typer.BadParameter(message, param_hint="--image")
    if not (lesson or html):
        terminal.show_catalogue(Console())
        return
    picture = open_image(image) if image else None
    if html:
        check_output(html, force, folder=True)

    announce("Loading TensorFlow and PyTorch...")
    start_keras_quietly()
    if lesson:
        terminal.show_lesson(Console(), lesson.title, lesson.run(picture))
    elif html:
        announce("Running the lessons...")
        site.write(html, {each: each.run(picture) for each in catalogue.LESSONS})
        say(f"Wrote {len(catalogue.LESSONS)} lessons. Open {html / 'index.html'}")
