"""Progress goes to stderr, and only on a terminal, so that pipes and logs hold results alone."""

import sys
from collections.abc import Iterable

import rich.progress
from rich.console import Console


def announce(message: str) -> None:
    """Say what is about to take a while."""
    if sys.stderr.isatty():
        Console(stderr=True).print(message, style="dim", highlight=False)


def track[Step](steps: Iterable[Step], description: str, total: int) -> Iterable[Step]:
    """Yield the steps under a progress bar that goes away at the end."""
    if not sys.stderr.isatty():
        return steps
    return rich.progress.track(
        steps, description, total, console=Console(stderr=True), transient=True
    )
