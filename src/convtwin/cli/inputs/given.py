"""What one `--input` holds, read before any framework is loaded."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from convtwin.cli.inputs.shapes import parse_shape
from convtwin.files.arrays import map_numbers
from convtwin.files.images import open_image
from convtwin.layouts.errors import ExampleError

_DTYPES = ("float32", "int64", "int32", "uint8", "bool")


@dataclass(frozen=True)
class Given:
    text: str
    data: np.ndarray | Image.Image
    is_shape: bool = False
    has_batch: bool = False  # for certain


def read_input(text: str) -> Given:
    path = Path(os.path.expanduser(text))
    sizes, _, dtype = text.rpartition(":") if text.endswith(_DTYPES) else (text, "", "float32")
    if shape := parse_shape(sizes):
        if dtype.strip() not in _DTYPES:
            raise ExampleError(f"The type in {text} must be one of {', '.join(_DTYPES)}.")
        return Given(text, np.zeros([n or 1 for n in shape], dtype.strip()), True, not shape[0])
    if not os.path.isfile(path):
        raise ExampleError(
            f"The input {text} is neither a file nor a shape such as 1x3x224x224. "
            "Give a shape, an .npy file or an image."
        )
    if path.suffix.lower() == ".npz":
        raise ExampleError(f"{text} is an archive of arrays. Save the input alone, with np.save.")
    return Given(text, map_numbers(path) if path.suffix.lower() == ".npy" else open_image(path))
