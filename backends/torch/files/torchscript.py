"""The weights in a TorchScript archive, which PyTorch no longer opens. Its code is only read."""

import functools
import re
import zipfile
from pathlib import Path
from typing import Any

import torch

from convtwin.backends.saved import LoadError
from convtwin.backends.torch.files.unpickling import Foreign, unpickle_archive, weights_of

_DECLARED = r"^class {}\(Module\):\n  __parameters__ = .*(\n  __buffers__ = .*)?"


def state_dict(path: Path) -> dict[str, Any]:
    with zipfile.ZipFile(path) as archive, path.open("rb") as file:
        entries = {name.partition("/")[2]: name for name in archive.namelist()}

        @functools.cache
        def declaration(module: str, name: str) -> re.Match[str] | None:
            """None for a class that is no module."""
            entry = entries.get(f"code/{module.replace('.', '/')}.py")
            code = archive.read(entry).decode() if entry else ""
            return re.search(_DECLARED.format(re.escape(name)), code, re.MULTILINE)

        def parts(module: Foreign) -> tuple[dict[str, Any], dict[str, Any]]:
            found = declaration(*module.origin)
            state = module.state if found and isinstance(module.state, dict) else {}
            # The oldest archives do not list their buffers.
            names = re.findall('"(.*?)"', found[0]) if found and found[1] else state
            own = {n: x for n, x in state.items() if n in names and torch.is_tensor(x)}
            children = {n: x for n, x in state.items() if isinstance(x, Foreign)}
            return own, children

        weights = weights_of(unpickle_archive(file), parts)
    if not weights:
        raise LoadError("it is a frozen TorchScript program, whose weights have lost their names.")
    return weights
