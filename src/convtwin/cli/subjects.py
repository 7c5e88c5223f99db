"""Turn a command's arguments into models and their example, with the quick checks first."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.markup import escape

from convtwin.cli.inputs.given import read_input
from convtwin.cli.inputs.shapes import parse_size
from convtwin.cli.inputs.sharing import arrays_for, shared_example
from convtwin.cli.options import NO_VALUE
from convtwin.cli.quiet import keras_kept_quiet, start_keras_quietly
from convtwin.cli.specs.freshness import has_weights_yet
from convtwin.cli.specs.opening import (
    Opened,
    Request,
    brings_weights,
    complete,
    first_call,
    open_model,
)
from convtwin.cli.specs.syntax import Zoo, parse
from convtwin.layouts.errors import ConvtwinError, printable
from convtwin.loading import has_weights
from convtwin.progress import announce


@dataclass(frozen=True)
class Subjects:
    """`untrained` has an entry for each model."""

    models: Sequence[str]
    untrained: Sequence[bool]
    inputs: Sequence[str]
    size: str | None
    weights: Sequence[str]
    keys: Sequence[str]
    trust: bool

    def open(self) -> tuple[list[Any], Any]:
        """The models, and an example in the first one's layout."""
        requests = self._requests()
        inputs = list(map(read_input, self.inputs))
        size = None if self.size is None else parse_size(self.size)
        opened = list(map(_open_quietly, requests))
        models = [each.model for each in opened]
        size = size or next(filter(None, (each.size for each in opened)), None)
        example = shared_example(self.models[0], models, inputs, size)
        for model, request in zip(models, requests, strict=True):
            if not has_weights_yet(model):
                first_call(model, request.spec, arrays_for(model, models, example))
            complete(model, request)
        return models, example

    def _requests(self) -> list[Request]:
        specs = list(map(parse, self.models))
        weights, keys = self.weights, self.keys
        if len(weights) > len(specs):
            raise ConvtwinError("Give --weights at most once for each model.")
        if keys and len(keys) != len(weights):
            raise ConvtwinError(
                f"Give --key once for each --weights, with {NO_VALUE} where none is needed."
            )
        lacking = [n for n, spec in enumerate(specs) if not brings_weights(spec)]
        owners = range(len(specs)) if weights[1:] or not lacking else lacking
        files = {n: _checkpoint(text) for n, text in zip(owners, weights, strict=False)}
        chosen = {n: key for n, key in zip(owners, keys, strict=False) if key != NO_VALUE}
        return [
            Request(spec, files.get(n), chosen.get(n), self.trust, self.untrained[n])
            for n, spec in enumerate(specs)
        ]


def _checkpoint(text: str) -> Path | None:
    if text == NO_VALUE:
        return None
    if not has_weights(text):
        raise ConvtwinError(f"--weights {text} holds an architecture, and no weights.")
    return Path(text)


def _open_quietly(request: Request) -> Opened:
    spec = request.spec
    announce(f"Opening {escape(printable(spec.text))}...")
    if not isinstance(spec, Zoo):
        with keras_kept_quiet():
            return open_model(request)
    # Outside the filter, which would hold back the progress bar of a download.
    if spec.home == "keras":
        start_keras_quietly()
    return open_model(request)
