"""Turn a command's arguments into models and their example, with the quick checks first."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from rich.markup import escape

from convtwin.capture.frameworks import is_keras, source_of
from convtwin.cli.inputs.examples import Size, blank_example, example_for, packed, stated_shapes
from convtwin.cli.inputs.given import Given, read_input
from convtwin.cli.inputs.shapes import parse_shape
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
from convtwin.layouts.errors import ConvtwinError, ExampleError, printable
from convtwin.layouts.graph import trees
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
        inputs, size = list(map(read_input, self.inputs)), _image_size(self.size)
        opened = list(map(_open_quietly, requests))
        models = [each.model for each in opened]
        example = _example(opened, inputs, size)
        stating = next(filter(stated_shapes, models), None)
        if example is None and stating is None:
            shape = "1x224x224x3" if is_keras(models[0]) else "1x3x224x224"
            raise ExampleError(
                f"{self.models[0]} does not state its input. "
                f"Pass --input with a shape such as {shape}, an .npy file or an image."
            )
        if example is None and is_keras(models[0]) and stating is not models[0]:
            example = packed(source_of(stating, None).example)
        for model, request in zip(models, requests, strict=True):
            if not has_weights_yet(model):
                owner = stating if example is None else models[0]
                arrays = source_of(owner, None).example if example is None else example
                first_call(model, request.spec, _in_layout_of(model, owner, arrays))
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


def _image_size(text: str | None) -> Size | None:
    if text is None:
        return None
    match parse_shape(text):
        case (int(side),):
            return side, side
        case (int(height), int(width)):
            return height, width
    raise ExampleError(f"--size {text} is not a height and width, such as 224x224.")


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


def _example(opened: list[Opened], inputs: list[Given], size: Size | None) -> Any:
    """None if nothing says what the input is, or if a Keras model says all."""
    first, last = opened[0].model, opened[-1].model
    size = size or next(filter(None, (each.size for each in opened)), None)
    stated = stated_shapes(first) or stated_shapes(last)
    fixed = bool(stated) and not any(None in shape[1:] for shape in stated)
    if inputs:
        # An image is made as large as either model says that it must be.
        space = tuple(filter(None, stated[0][1:-1])) if fixed else None
        return example_for(first, inputs, space or size)
    if size and not fixed and not stated[1:]:
        return blank_example(first, size)
    return None


def _in_layout_of(model: Any, owner: Any, example: Any) -> list[np.ndarray]:
    arrays = trees.leaves(example)
    if is_keras(model) == is_keras(owner):
        return arrays
    old, new = (1, -1) if is_keras(model) else (-1, 1)
    return [np.moveaxis(x, old, new) if x.ndim > 2 else x for x in arrays]
