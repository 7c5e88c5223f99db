"""Get a data set from the user's files, or from a cache that torchvision fills."""

import os
import pickle
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import numpy as np

from convtwin.layouts.errors import printable
from convtwin.models import archives
from convtwin.models.data import Images
from convtwin.models.datasets import CIFAR10, MNIST, DataError, DataSet
from convtwin.models.forms import KEYS, train_and_test

_BAD_FILE = (
    OSError,
    EOFError,
    ValueError,
    pickle.UnpicklingError,
    tarfile.TarError,
    zipfile.BadZipFile,
    zlib.error,
)


class _Published(NamedTuple):
    torchvision_class: str
    read: Callable[[Path], archives.Arrays]
    folder: str  # below a torchvision root
    files: list[str]


_PUBLISHED = {
    MNIST: _Published(
        "MNIST",
        archives.read_mnist,
        "MNIST/raw",
        [f"{name}.gz" for name in archives.MNIST_FILES.values()],
    ),
    CIFAR10: _Published("CIFAR10", archives.read_cifar10, "", [archives.CIFAR10_ARCHIVE]),
}


def load(data_set: DataSet, path: str | os.PathLike[str] | None = None) -> tuple[Images, Images]:
    """The normalised training and test images.

    `path` is a torchvision root or an .npz, and is only read. Without it, the images come from
    the cache, and are downloaded if it lacks them.
    """
    if path is not None:
        return _read(data_set, Path(path).expanduser())
    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "convtwin")
    with suppress(DataError):  # an interrupted download leaves files that only another one mends
        return _read(data_set, root)
    _download(data_set, root)
    return _read(data_set, root)


def _read(data_set: DataSet, path: Path) -> tuple[Images, Images]:
    try:
        if not path.exists():
            raise FileNotFoundError("there is no such file or folder")
        if path.is_dir() or (data_set == CIFAR10 and path.name == archives.CIFAR10_ARCHIVE):
            return train_and_test(data_set, _PUBLISHED[data_set].read(path))
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is neither a folder nor a complete .npz")
            with np.lib.npyio.NpzFile(file) as saved:
                return train_and_test(data_set, saved)
    except _BAD_FILE as error:
        raise DataError(
            f"Cannot read {data_set.name} from {path}: {printable(str(error))}.\n"
            f"Give an .npz with {', '.join(KEYS)}, or a folder with these files, unpacked or not:\n"
            + _listing(data_set, Path())
        ) from error


def _download(data_set: DataSet, root: Path) -> None:
    from torchvision import datasets  # late: it loads PyTorch

    try:
        getattr(datasets, _PUBLISHED[data_set].torchvision_class)(root, download=True)
    except (RuntimeError, HTTPException, *_BAD_FILE) as error:
        raise DataError(
            f"Cannot download {data_set.name}: {' '.join(str(error).split())}\n"
            "Pass a folder or an .npz that has it with --data, or put its files here:\n"
            + _listing(data_set, root)
        ) from error


def _listing(data_set: DataSet, root: Path) -> str:
    published = _PUBLISHED[data_set]
    return "\n".join(f"  {root / published.folder / name}" for name in published.files)
