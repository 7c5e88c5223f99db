"""`load` and `has_weights`."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from convtwin.backends.saved import INTO, LoadError, UntrustedError, explained
from convtwin.capture.frameworks import ONE_AT_A_TIME, is_keras, is_torch
from convtwin.loading.formats import DAMAGED, Format, format_of

PathLike = str | os.PathLike[str]


def load(
    path: PathLike,
    into: Any = None,
    *,
    weights: PathLike | None = None,
    key: str | None = None,
    skip: str | Sequence[str] = (),
    trust: bool = False,
) -> Any:
    """The Keras model that a file holds, or `into` with the file's weights.

    `weights` is a second file, for an architecture JSON. `key` chooses among several sets of
    weights in a PyTorch checkpoint. `skip` names layers, such as a new head, that keep the weights
    they have; all others must fit. None of the file's code runs unless `trust` is set, which also
    lets a pickled PyTorch module be returned. After an error, `into` is as it was.
    """
    if weights is not None:
        return load(weights, load(path, into, trust=trust), key=key, skip=skip, trust=trust)
    skip = [skip] if isinstance(skip, str) else list(skip)
    with _opening(path) as (file, form), ONE_AT_A_TIME:
        _check_target(form, into)
        if skip and into is None:
            raise LoadError("skip leaves layers of a model as they are. Pass that model as into.")
        if not form.is_keras:
            return _load_torch(file, form, into, key, skip, trust)
        if key is not None:
            raise LoadError("it is a Keras file, which holds one set of weights. Leave out key.")
        return _load_keras(file, form, into, skip, trust)


def has_weights(path: PathLike) -> bool:
    """Whether `load` takes weights from the file. An architecture JSON has none."""
    with _opening(path) as (_, form):
        return form is not Format.KERAS_JSON


@contextmanager
def _opening(path: PathLike) -> Iterator[tuple[Path, Format]]:
    """Errors raised inside name the file."""
    name = os.fsdecode(path)
    try:
        with explained(DAMAGED):
            file = Path(name).expanduser()
            yield file, format_of(file)
    except LoadError as error:
        error.path = name
        raise


def _check_target(form: Format, into: Any) -> None:
    if into is None:
        return
    if not (is_keras(into) or is_torch(into)):
        raise LoadError(
            f"into must be a torch.nn.Module or a Keras 3 model, not a {type(into).__name__}."
        )
    if form.is_keras != is_keras(into):
        own, other = ("Keras", "PyTorch") if form.is_keras else ("PyTorch", "Keras")
        raise LoadError(
            f"it is a {own} file, and the model is a {other} one.",
            f"Load it into its {own} model, then copy the weights with convtwin.transfer.",
        )


def _load_keras(file: Path, form: Format, into: Any, skip: list[str], trust: bool) -> Any:
    from convtwin.backends.keras.files import containers, models

    opened = {
        Format.KERAS_ARCHIVE: containers.archive,
        Format.KERAS_HDF5: containers.hdf5,
        Format.KERAS_JSON: containers.architecture,
        Format.KERAS_SHARDS: containers.shards,
    }
    with opened[form](file) as saved:
        return models.rebuild(saved, trust) if into is None else models.fill(into, saved, skip)


def _load_torch(
    file: Path, form: Format, into: Any, key: str | None, skip: list[str], trust: bool
) -> Any:
    from convtwin.backends.torch.files import reading, states

    read = {
        Format.TORCH: reading.pickled,
        Format.TORCHSCRIPT: reading.torchscript,
        Format.SAFETENSORS: reading.safetensors,
    }[form]

    def restore(run_code: bool) -> Any:
        checkpoint = read(file, run_code)
        if into is None:
            return states.whole_module(checkpoint, key)
        return states.fill(into, checkpoint, key, skip)

    # Even a trusted file is first read without its code, which may need packages that are absent.
    try:
        return restore(run_code=False)
    except UntrustedError:
        if not trust:
            raise
    with explained("its code failed", "Import the classes that it names first.", f"Or: {INTO}."):
        return restore(run_code=True)
