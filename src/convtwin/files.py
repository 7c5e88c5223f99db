"""Write files so that a failure leaves what was there."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A draft to write to, with the same file name. It takes the place of `path` on success."""
    target = Path(path).resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    # Beside the target, since a rename is atomic only within one file system.
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".convtwin-") as folder:
        draft = Path(folder, Path(path).name)
        yield draft
        if target.is_file():
            shutil.copymode(target, draft)
        draft.replace(target)
