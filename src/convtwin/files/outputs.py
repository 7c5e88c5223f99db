"""Write files so that a failure leaves what was there."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from convtwin.layouts.errors import ConvtwinError

_workplaces: set[str] = set()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to, with the same name. It takes the place of `path` on success.

    A draft made into a folder joins a folder that is already there, whose other files stay.
    """
    target = Path(path).resolve()
    with _workplace(target) as folder:
        draft = folder / (Path(os.path.abspath(path)).name or "draft")
        yield draft
        if draft.is_dir() and target.is_dir():
            # With the code last, a folder that has it is complete.
            for file in sorted(draft.iterdir(), key=lambda file: file.suffix == ".py"):
                file.replace(target / file.name)
            return
        if target.is_file():
            shutil.copymode(target, draft)
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.replace(target)


@contextmanager
def writing(path: Path) -> Iterator[Path]:
    """`replacing`, with a failure to write put in a few words."""
    with _failing_briefly(path), replacing(path) as draft:
        yield draft


def check_output(path: Path, force: bool, *, folder: bool = False) -> None:
    """Raise now, before any slow work, if `path` is taken or cannot be written."""
    with _failing_briefly(path):
        if path.exists() and not (path.is_dir() if folder else path.is_file()):
            wanted = "folder" if folder else "plain file"
            raise ConvtwinError(f"Cannot write {path}: it exists, and is not a {wanted}.")
        if path.exists() and not force:
            if not folder:
                raise ConvtwinError(f"{path} exists. Pass --force to replace it.")
            if any(path.iterdir()):
                raise ConvtwinError(
                    f"{path} exists and is not empty. "
                    "Pass --force to write in it, and replace any file of the same name."
                )
        with _workplace(path.resolve()):
            pass


def discard_drafts() -> None:
    """For a process that must end at once, without unwinding."""
    for folder in list(_workplaces):
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def _workplace(target: Path) -> Iterator[Path]:
    # As near the target as can be, since a rename is atomic only within one file system.
    home = target if target.is_dir() else next(p for p in target.parents if p.exists())
    with tempfile.TemporaryDirectory(dir=home, prefix=".convtwin-") as folder:
        _workplaces.add(folder)
        yield Path(folder)
    _workplaces.discard(folder)


@contextmanager
def _failing_briefly(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # torch and HDF5 report a full disk as either
        raise ConvtwinError(f"Cannot write {path}: {_reason(error)}.") from error


def _reason(error: BaseException) -> str:
    """The system's own words, which a library's error may have buried."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, OSError) and cause.errno:
            return os.strerror(cause.errno)
        cause = cause.__context__
    return str(error).partition("\n")[0].rstrip(".")
