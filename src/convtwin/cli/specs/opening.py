"""From a spec to a model that holds its weights."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convtwin.capture.frameworks import is_keras
from convtwin.cli.inputs.shapes import Size
from convtwin.cli.specs import code, zoos
from convtwin.cli.specs.freshness import is_untrained
from convtwin.cli.specs.syntax import Code, File, Spec, Zoo
from convtwin.cli.tracebacks import describe
from convtwin.layouts.errors import ConvtwinError, ExampleError
from convtwin.loading import has_weights, load


@dataclass(frozen=True)
class Request:
    spec: Spec
    weights: Path | None = None
    key: str | None = None
    trust: bool = False
    untrained: bool = False  # random weights will do


@dataclass(frozen=True)
class Opened:
    model: Any
    size: Size | None = None  # of the input that a zoo model was made for


def brings_weights(spec: Spec) -> bool:
    """Whether the spec is a file that holds weights. Raises for a file of no known format."""
    return isinstance(spec, File) and has_weights(spec.path)


def open_model(request: Request) -> Opened:
    """The model, without `request.weights`: some models need an input before they take any."""
    spec = request.spec
    must_be_trained = not (request.weights or request.untrained)
    if isinstance(spec, Zoo):
        return Opened(*zoos.build(spec, pretrained=must_be_trained))
    if isinstance(spec, File):
        if must_be_trained and not brings_weights(spec):
            raise _untrained(spec)
        return Opened(_load(spec.path, None, None, request.trust))
    assert isinstance(spec, Code)
    build = code.builder(spec)
    model = build()
    if must_be_trained and is_untrained(model, build):
        raise _untrained(spec)
    return Opened(model)


def first_call(model: Any, spec: Spec, inputs: list[np.ndarray]) -> None:
    """Let a model that makes its weights at its first call do so."""
    try:
        if not is_keras(model):
            import torch

            with torch.no_grad():
                model.eval()(*map(torch.tensor, inputs))
        else:
            model(inputs if inputs[1:] else inputs[0])
    except Exception as error:
        shapes = " and ".join(str(array.shape) for array in inputs)
        raise ExampleError(
            f"{spec.text} does not run on an input of {shapes}: {describe(error)}"
        ) from error


def complete(model: Any, request: Request) -> None:
    """Give the model the requested weights, and make it ready for inference."""
    if request.weights:
        _load(request.weights, model, request.key, request.trust)
    if not is_keras(model):
        model.eval()


def _load(path: Path, into: Any, key: str | None, trust: bool) -> Any:
    # A pickled module imports its classes, which are likely to be here or beside it.
    with code.importing_from([Path.cwd(), path.resolve().parent] if trust else []):
        return load(path, into, key=key, trust=trust)


def _untrained(spec: Spec) -> ConvtwinError:
    return ConvtwinError(
        f"{spec.text} has no trained weights. Pass --weights FILE, "
        "or --untrained to take the model just as it is built."
    )
