"""What each kind of PyTorch file holds, on the CPU."""

import tarfile
from pathlib import Path
from typing import Any

from safetensors.torch import load_file

from convtwin.backends.saved import LoadError
from convtwin.backends.torch.files.torchscript import state_dict
from convtwin.backends.torch.files.unpickling import unpickle


def pickled(path: Path, trust: bool) -> Any:
    # torch.load would unpack a file that passes for a tar archive too.
    if tarfile.is_tarfile(path):
        raise LoadError("it is a tar archive. Unpack it first.")
    with path.open("rb") as file:
        return unpickle(file, trust)


def torchscript(path: Path, trust: bool) -> Any:
    return state_dict(path)


def safetensors(path: Path, trust: bool) -> Any:
    return load_file(path)
