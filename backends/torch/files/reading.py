"""What each kind of PyTorch file holds, on the CPU."""

import tarfile
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file

from convtwin.backends.saved import LoadError, untrusted
from convtwin.backends.torch.files.unpickling import unpickle


def pickled(path: Path, trust: bool) -> Any:
    # torch.load would unpack a file that passes for a tar archive too.
    if tarfile.is_tarfile(path):
        raise LoadError("it is a tar archive. Unpack it first.")
    with path.open("rb") as file:
        return unpickle(file, trust)


def torchscript(path: Path, trust: bool) -> Any:
    if not trust:
        raise untrusted(
            "it is a TorchScript program",
            "Where it was made, run torch.save(torch.jit.load(path).state_dict(), 'weights.pt')",
        )
    # PyTorch warns that the format is deprecated, which the reader of a file cannot help.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        return torch.jit.load(file, map_location="cpu").state_dict()


def safetensors(path: Path, trust: bool) -> Any:
    return load_file(path)
