"""Open each kind of Keras file, and hand out its parts."""

import io
import json
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import h5py
import ml_dtypes
import numpy as np

from convtwin.backends.saved import MAX_CONFIG_BYTES, LoadError, check_expansion, check_size


@dataclass
class Saved:
    config: Any = None
    version: str | None = None
    weights: list[h5py.Group] = field(default_factory=list)
    assets: Path | None = None


def text(attribute: Any) -> str:
    return attribute.decode() if isinstance(attribute, bytes) else str(attribute)


def read(dataset: h5py.Dataset) -> Any:
    """HDF5 has no bfloat16, and keeps it as opaque pairs of bytes."""
    array = np.asarray(dataset)
    return array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array


@contextmanager
def architecture(path: Path) -> Iterator[Saved]:
    config = _parsed(path.read_bytes())
    yield Saved(config, config.get("keras_version"))


@contextmanager
def hdf5(path: Path) -> Iterator[Saved]:
    # As a Python file it takes no HDF5 lock, which read-only and network drives refuse.
    with path.open("rb") as file, _contained(file) as root:
        config = _parsed(root.attrs["model_config"]) if "model_config" in root.attrs else None
        weights = root.get("model_weights", root)
        version = root.attrs.get("keras_version", weights.attrs.get("keras_version"))
        yield Saved(config, None if version is None else text(version), [weights])


@contextmanager
def archive(path: Path) -> Iterator[Saved]:
    """A `.keras` file, or the folder that it unpacks to."""
    with ExitStack() as stack:
        root: Path | zipfile.Path = path
        assets = path / "assets"
        if path.is_file():
            zipped = stack.enter_context(zipfile.ZipFile(path))
            root = zipfile.Path(zipped)
            if names := [name for name in zipped.namelist() if name.startswith("assets/")]:
                assets = Path(stack.enter_context(tempfile.TemporaryDirectory()), "assets")
                zipped.extractall(assets.parent, names)
        if not (root / "model.weights.h5").exists():
            raise LoadError("it is an archive with a config.json but no model.weights.h5.")
        metadata = root / "metadata.json"
        version = _parsed(metadata.read_bytes()).get("keras_version") if metadata.exists() else None
        config = _parsed((root / "config.json").read_bytes())
        weights = stack.enter_context(
            _contained(io.BytesIO((root / "model.weights.h5").read_bytes()))
        )
        yield Saved(config, version, [weights], assets)


@contextmanager
def shards(path: Path) -> Iterator[Saved]:
    """The index that `save_weights(max_shard_size=...)` writes beside its files."""
    entries = _parsed(path.read_bytes())["weight_map"].values()
    names = {name for entry in entries for name in ([entry] if isinstance(entry, str) else entry)}
    with ExitStack() as stack:
        parts = [path.with_name(Path(name).name) for name in sorted(names)]
        if absent := [part.name for part in parts if not part.is_file()]:
            raise LoadError(f"its shard {absent[0]} is not beside it.")
        yield Saved(weights=[stack.enter_context(hdf5(part)).weights[0] for part in parts])


def _parsed(content: str | bytes) -> Any:
    if len(content) > MAX_CONFIG_BYTES:
        raise LoadError(f"its architecture is longer than the limit of {MAX_CONFIG_BYTES:,} bytes.")
    config = json.loads(content)
    return json.loads(config) if isinstance(config, str) else config


@contextmanager
def _contained(file: IO[bytes]) -> Iterator[h5py.File]:
    """An HDF5 file that refers to no other file, and declares no more than it can hold."""
    stored, declared = file.seek(0, io.SEEK_END), 0
    with h5py.File(file, "r") as root:
        links: dict[str, Any] = {}
        root.visititems_links(links.__setitem__)
        for name, link in links.items():
            item = root[name] if isinstance(link, h5py.HardLink) else None
            is_data = isinstance(item, h5py.Dataset)
            if item is None or (is_data and (item.external or item.is_virtual)):
                raise LoadError(
                    f"{name} is a link or external data, which could read any file here.",
                    "Save the model again with Keras, which writes everything into one file.",
                )
            if is_data:
                check_size(name, item.shape or ())
                declared += item.nbytes
        check_expansion(declared, stored)
        yield root
