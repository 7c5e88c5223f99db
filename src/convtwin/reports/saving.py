"""Save text in the format that a file's name asks for."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from convtwin.files import replacing
from convtwin.layouts.errors import ConvtwinError


def save_as(
    path: str | os.PathLike[str], what: str, formats: Mapping[str, Callable[[], str]]
) -> None:
    """Write the file whole or not at all. `formats` has a renderer for each suffix."""
    render = formats.get(Path(path).suffix.lower())
    if render is None:
        raise ConvtwinError(
            f"Cannot save {what} as {os.fspath(path)!r}: "
            f"the name must end in one of {', '.join(formats)}."
        )
    with replacing(path) as draft:
        draft.write_text(render() + "\n", encoding="utf-8")
