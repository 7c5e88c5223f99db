"""Read the published MNIST and CIFAR-10 files where they lie.

torchvision's own readers need the archives unpacked beside them, which a read-only folder does
not allow, and they would load PyTorch into a Keras run.
"""

import gzip
import pickle
import struct
import tarfile
import zlib
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

type Arrays = dict[str, NDArray[Any]]

MNIST_FILES = {
    "x_train": "train-images-idx3-ubyte",
    "y_train": "train-labels-idx1-ubyte",
    "x_test": "t10k-images-idx3-ubyte",
    "y_test": "t10k-labels-idx1-ubyte",
}
CIFAR10_ARCHIVE = "cifar-10-python.tar.gz"
_CIFAR10_BATCHES = {"train": [f"data_batch_{n}" for n in range(1, 6)], "test": ["test_batch"]}


def read_mnist(root: Path) -> Arrays:
    """The four idx files, gzipped or not, from a torchvision root or a folder below it."""
    folders = [root / "MNIST" / "raw", root / "raw", root]
    arrays: Arrays = {}
    for key, name in MNIST_FILES.items():
        places = [folder / file for folder in folders for file in (name, f"{name}.gz")]
        arrays[key] = _read_idx(_first(places))
    return arrays


def read_cifar10(root: Path) -> Arrays:
    """The six batches, from a torchvision root, their own folder, or their archive."""
    names = [name for part in _CIFAR10_BATCHES.values() for name in part]
    unpacked = [folder / names[0] for folder in (root / "cifar-10-batches-py", root)]
    found = root if root.is_file() else _first([*unpacked, root / CIFAR10_ARCHIVE])
    batches = {}
    if found in unpacked:
        for name in names:
            with found.with_name(name).open("rb") as file:
                batches[name] = _read_batch(file)
    else:
        with tarfile.open(found) as archive:
            for member in archive:
                name = Path(member.name).name
                if name in names and (packed := archive.extractfile(member)):
                    batches[name] = _read_batch(packed)
        if missing := [name for name in names if name not in batches]:
            raise ValueError(f"{found.name} lacks {', '.join(missing)}")
    arrays: Arrays = {}
    for part, members in _CIFAR10_BATCHES.items():
        images, labels = zip(*(batches[name] for name in members), strict=True)
        arrays |= {f"x_{part}": np.concatenate(images), f"y_{part}": np.concatenate(labels)}
    return arrays


def _first(places: list[Path]) -> Path:
    for place in places:
        if place.is_file():
            return place
    raise FileNotFoundError(f"found no {places[-1].name}")


def _read_idx(path: Path) -> NDArray[np.uint8]:
    """Two zeros, 8 for bytes, the rank, each size in four bytes, and then the values."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            content = file.read()
        magic, rank = struct.unpack_from("3sB", content)
        shape = struct.unpack_from(f">{rank}I", content, 4)
        if magic == b"\0\0\x08":
            return np.frombuffer(content, np.uint8, offset=4 + 4 * rank).reshape(shape)
    except (EOFError, ValueError, gzip.BadGzipFile, struct.error, zlib.error) as error:
        raise ValueError(f"{path.name} is damaged or cut short") from error
    raise ValueError(f"{path.name} is not an idx file of bytes")


def _read_batch(file: IO[bytes]) -> tuple[NDArray[np.uint8], list[int]]:
    match _ArrayUnpickler(file, encoding="latin1").load():
        case {"data": rows, "labels": labels} | {b"data": rows, b"labels": labels}:
            return np.reshape(rows, (-1, 3, 32, 32)), labels
    raise ValueError("a batch lacks its data or labels")


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR-10 is published as pickles, and a pickle may call any function that it names."""

    def find_class(self, module: str, name: str) -> Any:
        match module.partition(".")[0], name:
            case "numpy", "ndarray":
                return np.ndarray
            case "numpy", "_reconstruct":
                return np.empty(0).__reduce__()[0]
            case "numpy", "_frombuffer":
                return np.empty(0).__reduce_ex__(5)[0]
            case "numpy", "dtype":  # NumPy warns of the 0 and 1 that Python 2 wrote for its flags
                return lambda *_: np.dtype(np.uint8, copy=True)
            case "_codecs", "encode":
                return lambda text, _: text.encode("latin1")
        raise ValueError(f"a batch asks for {module}.{name}, which is no part of an array")
