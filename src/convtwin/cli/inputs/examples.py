"""Fit the given inputs to a model: add a missing batch axis, and size an image."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image

from convtwin.capture.frameworks import is_keras, source_of
from convtwin.cli.inputs.given import Given
from convtwin.cli.inputs.shapes import Size, spell
from convtwin.cli.specs.freshness import has_weights_yet
from convtwin.cli.tracebacks import users_line
from convtwin.files import images
from convtwin.layouts.errors import ExampleError

SAMPLES = 8
LONGEST_SIDE = 1024
_MOST_TRIALS = 16


@dataclass(frozen=True)
class _Hint:
    """What the model shows of one input. It puts the readings in order; running it decides."""

    channels_last: bool
    rank: int | None = None
    channels: int | None = None
    size: Size | None = None
    batch: int | None = None  # of the first input, for those after it


def stated_shapes(model: Any) -> list[tuple[int | None, ...]]:
    inputs = getattr(model, "inputs", None) if is_keras(model) and model.built else None
    return [tuple(symbol.shape) for symbol in inputs or ()]


def blank_example(model: Any, size: Size) -> np.ndarray:
    """Zeros, for a model of one input."""
    hint = _hint(model, 0, size)
    space, channels = hint.size or size, hint.channels or 3
    shape = (1, *space, channels) if hint.channels_last else (1, channels, *space)
    return np.zeros(shape, np.float32)


def example_for(model: Any, inputs: Sequence[Given], size: Size | None) -> Any:
    """An array, or a tuple of them, that the model runs on. `size` is for images."""
    if (stated := stated_shapes(model)) and len(stated) != len(inputs):
        raise ExampleError(
            f"{model.name} takes {' and '.join(map(spell, stated))}. "
            f"Give --input once for each, not {len(inputs)} for {len(stated)}."
        )
    # Keras sorts a dict of inputs by name, which need not be the order that its author knows.
    orders = itertools.permutations(inputs) if stated else [inputs]
    failures = []
    for order in itertools.islice(orders, _MOST_TRIALS):
        try:
            return _fitted(model, order, size)
        except ExampleError as error:
            failures.append(error)
    raise failures[0]


def _fitted(model: Any, inputs: Sequence[Given], size: Size | None) -> Any:
    hints = [_hint(model, number, size) for number in range(len(inputs))]
    readings = [list(_readings(inputs[0], hints[0]))]
    for given, hint in zip(inputs[1:], hints[1:], strict=True):
        readings.append(list(_readings(given, replace(hint, batch=len(readings[0][0])))))
    try:
        return packed(_first_that_runs(model, readings))
    except ExampleError as error:
        failure = error
    turned = [[*arrays, *(y for x in arrays for y in _other_layouts(x))] for arrays in readings]
    try:
        arrays = _first_that_runs(model, turned)
    except ExampleError:
        names = " and ".join(given.text for given in inputs)
        sized = all(isinstance(x.data, np.ndarray) for x in inputs) or hints[0].size
        problem = f"{failure}{users_line(failure.__cause__)}"
        advice = "" if sized else "\nIf the model needs images of another size, pass --size."
        raise ExampleError(f"--input {names} does not fit. {problem}{advice}") from failure
    for given, array, plain in zip(inputs, arrays, readings, strict=True):
        # An image has no layout of its own, so it cannot be in the wrong one.
        if isinstance(given.data, np.ndarray) and not any(array is x for x in plain):
            raise ExampleError(_wrong_layout(given, array, plain))
    return packed(arrays)


def packed(arrays: Sequence[np.ndarray]) -> Any:
    return tuple(arrays) if arrays[1:] else arrays[0]


def _hint(model: Any, number: int, size: Size | None) -> _Hint:
    if stated := stated_shapes(model):
        shape = stated[number]
        if len(shape) != 4:
            return _Hint(True, len(shape), 1, _fixed(shape[1:]) or size)
        last = shape[-1] in images.CHANNEL_COUNTS or shape[1] not in images.CHANNEL_COUNTS
        channels, space = (shape[3], shape[1:3]) if last else (shape[1], shape[2:])
        return _Hint(last, 4, channels, _fixed(space) or size)
    if is_keras(model):
        return _Hint(True, size=size)
    nn = sys.modules["torch"].nn
    for module in model.modules():
        if isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
            return _Hint(False, len(module.kernel_size) + 2, module.in_channels, size)
    return _Hint(False, size=size)


def _fixed(sizes: Sequence[int | None]) -> Size | None:
    return None if None in sizes else tuple(n or 0 for n in sizes)


def _readings(given: Given, hint: _Hint) -> Iterator[np.ndarray]:
    """What the input may mean, likeliest first."""
    data = given.data
    if isinstance(data, Image.Image):
        yield from _image_readings(data, hint)
        return
    # PyTorch's convolutions take an input with no batch, so running cannot tell this.
    lacks_batch = data.ndim + 1 == hint.rank if hint.rank else data.ndim == 3 and len(data) > 1
    # A label for each sample would often run as a row too, by broadcasting.
    is_row = data.ndim == 1 and len(data[:SAMPLES]) != hint.batch
    arrays = [data] if given.has_batch else [data, data[None]]
    arrays = arrays[::-1] if lacks_batch or is_row else arrays
    if lacks_batch and hint.channels == 1 and hint.rank and not given.is_shape:
        arrays.append(np.expand_dims(data, -1 if hint.channels_last else 1))  # as MNIST is saved
    for array in arrays:
        # If the first axis may be channels, cutting it could make a wrong shape fit.
        whole = given.is_shape and array.ndim < (hint.rank or 0)
        array = np.array(array if whole else array[:SAMPLES], array.dtype.newbyteorder("="))
        yield array
        if array.dtype.kind != "f":
            yield array.astype(np.float32)


def _image_readings(image: Image.Image, hint: _Hint) -> Iterator[np.ndarray]:
    shrink = min(LONGEST_SIDE / max(image.size), 1)
    own = tuple(max(round(side * shrink), 1) for side in image.size[::-1])
    height, width = hint.size if hint.size and len(hint.size) == 2 else own
    for channels in dict.fromkeys([hint.channels, 3, 1]):
        if channels in images.CHANNEL_COUNTS:
            array = images.pixels(image, channels, (height, width))[None]
            yield array if hint.channels_last else np.moveaxis(array, -1, 1)
            if channels == 1:
                yield array[..., 0]


def _other_layouts(array: np.ndarray) -> list[np.ndarray]:
    return [np.moveaxis(array, -1, 1), np.moveaxis(array, 1, -1)] if array.ndim > 2 else []


def _first_that_runs(model: Any, readings: list[list[np.ndarray]]) -> Sequence[np.ndarray]:
    failures = []
    for arrays in itertools.islice(itertools.product(*readings), _MOST_TRIALS * len(readings)):
        if not has_weights_yet(model):
            return arrays  # a trial would fix the shapes of its weights
        try:
            source = source_of(model, packed(arrays))
            if not stated_shapes(model):
                source.trace(source.example)
        except ExampleError as error:
            failures.append(error)
        else:
            return arrays
    raise failures[0]


def _wrong_layout(given: Given, right: np.ndarray, plain: list[np.ndarray]) -> str:
    wrong = next(array for array in plain if array.ndim == right.ndim)
    space = ("L", "HW", "DHW")[min(right.ndim, 5) - 3]
    old, new = f"N{space}C", f"NC{space}"
    if np.moveaxis(wrong, -1, 1).shape != right.shape:
        old, new = new, old
    problem = (
        f"--input {given.text} is in the wrong layout: it is {old}, and the model takes {new}."
    )
    if given.is_shape:
        return f"{problem} Pass --input {spell(right.shape)}"
    axes = slice(-np.asarray(given.data).ndim, None)
    command = f"convtwin layout IN.npy OUT.npy --from {old[axes]} --to {new[axes]}"
    return f"{problem} To make it {spell(right.shape[axes])}, run\n  {command}"
