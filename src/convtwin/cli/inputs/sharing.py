"""One example for all of a command's models, from what was given and what either model states."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from convtwin.capture.frameworks import is_keras, source_of
from convtwin.cli.inputs.examples import blank_example, example_for, packed, stated_shapes
from convtwin.cli.inputs.given import Given
from convtwin.cli.inputs.shapes import Size
from convtwin.layouts.errors import ExampleError
from convtwin.layouts.graph import trees


def shared_example(
    name: str, models: Sequence[Any], inputs: Sequence[Given], size: Size | None
) -> Any:
    """In the layout of the first model, called `name`. None where the verbs need none."""
    first, stating = models[0], _stating(models)
    stated = stated_shapes(stating)
    fixed = bool(stated) and not any(None in shape[1:] for shape in stated)
    if inputs:
        # An image is made as large as either model says that it must be.
        space = tuple(filter(None, stated[0][1:-1])) if fixed else None
        return example_for(first, inputs, space or size)
    if size and not fixed and not stated[1:]:
        return blank_example(first, size)
    if not stated:
        shape = "1x224x224x3" if is_keras(first) else "1x3x224x224"
        raise ExampleError(
            f"{name} does not state its input. "
            f"Pass --input with a shape such as {shape}, an .npy file or an image."
        )
    borrows = is_keras(first) and stating is not first
    return packed(source_of(stating, None).example) if borrows else None


def arrays_for(model: Any, models: Sequence[Any], example: Any) -> list[np.ndarray]:
    """The `shared_example` of `models`, in the layout of one of them."""
    owner = _stating(models) if example is None else models[0]
    arrays = trees.leaves(source_of(owner, None).example if example is None else example)
    if is_keras(model) == is_keras(owner):
        return arrays
    old, new = (1, -1) if is_keras(model) else (-1, 1)
    return [np.moveaxis(x, old, new) if x.ndim > 2 else x for x in arrays]


def _stating(models: Sequence[Any]) -> Any:
    return next(filter(stated_shapes, models), None)
