"""Shapes as people type them."""

import math
import re
import unicodedata
from collections.abc import Iterable

from convtwin.layouts.errors import ExampleError

type Size = tuple[int, ...]  # of one input, without its batch and channels
MAX_CELLS = 2**28
_OPEN = ("none", "null", "n", "b", "batch", "?", "-1")
_SEPARATORS = r"[\s,;x*\N{MULTIPLICATION SIGN}]+"


def parse_shape(text: str) -> tuple[int | None, ...] | None:
    """The sizes, with None for an open batch; or None if `text` is no shape.

    >>> parse_shape("1x3x224x224"), parse_shape("(None, 28, 28, 1)"), parse_shape("cat.png")
    ((1, 3, 224, 224), (None, 28, 28, 1), None)
    """
    plain = unicodedata.normalize("NFKC", text).lower().strip().removeprefix("torch.size")
    words = list(filter(None, re.split(_SEPARATORS, plain.strip("()[]{}'\" "))))
    if not words or not all(word.isdecimal() or word in _OPEN for word in words):
        return None
    shape = tuple(None if word in _OPEN else int(word) for word in words)
    if None in shape[1:] or shape == (None,):
        raise ExampleError(
            f"Only the batch can be left open in the shape {text}. Give a size that the model "
            "takes; --dynamic then frees the image size of a port."
        )
    if not 0 < (cells := math.prod(n for n in shape if n is not None)) <= MAX_CELLS:
        raise ExampleError(f"The shape {text} has {cells:,} cells: it needs 1 to {MAX_CELLS:,}.")
    return shape


def parse_size(text: str) -> Size:
    match parse_shape(text):
        case (int(side),):
            return side, side
        case (int(height), int(width)):
            return height, width
    raise ExampleError(f"--size {text} is not a height and width, such as 224x224.")


def spell(shape: Iterable[int | None]) -> str:
    """
    >>> spell((None, None, 8, 3))
    'Nx?x8x3'
    """
    return "x".join(str(size or ("?" if axis else "N")) for axis, size in enumerate(shape))
