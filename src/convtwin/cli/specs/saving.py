"""Save a model in the format that a file's name asks for."""

from pathlib import Path
from typing import Any

from convtwin.capture.frameworks import is_keras
from convtwin.files import writing
from convtwin.layouts.errors import ConvtwinError

_KERAS = (".keras", ".weights.h5")
_TORCH = (".pt", ".pth", ".safetensors", ".th", ".bin", ".ckpt", ".pth.tar")


def format_of(path: Path, model: Any = None) -> str:
    """The ending of `path`, which must suit the model, or without one either framework."""
    endings = _KERAS + _TORCH if model is None else _KERAS if is_keras(model) else _TORCH
    for ending in endings:
        if path.name.lower().endswith(ending):
            return ending
    kind = {_KERAS: "a Keras model", _TORCH: "a PyTorch module"}.get(endings, "a model")
    raise ConvtwinError(
        f"Cannot save {kind} as {path}: the name must end in one of {', '.join(endings)}."
    )


def save(model: Any, path: Path) -> None:
    """A module is saved as its state dict."""
    ending = format_of(path, model)
    with writing(path) as draft:
        file = draft.with_name(f"model{ending}")  # Keras insists on lower case
        if ending == ".keras":
            model.save(file)
        elif ending == ".weights.h5":
            model.save_weights(file)
        else:
            _save_state(model.state_dict(), file)
        file.rename(draft)


def _save_state(state: dict[str, Any], path: Path) -> None:
    import safetensors.torch
    import torch

    # Through a Python file, whose errors say what went wrong.
    with path.open("wb") as file:
        if path.suffix == ".safetensors":  # which cannot hold tied or strided tensors
            file.write(
                safetensors.torch.save({k: v.contiguous().clone() for k, v in state.items()})
            )
        else:
            torch.save(state, file)
