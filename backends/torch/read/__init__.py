"""Read a module by running it. Each family of functions registers its readers on import."""

from convtwin.backends.torch.read import (
    arithmetic,
    formulas,
    norms,
    patches,
    products,
    reductions,
    sequences,
    shaping,
    windows,
)
from convtwin.backends.torch.read.source import TorchSource

__all__ = [
    "TorchSource",
    "arithmetic",
    "formulas",
    "norms",
    "patches",
    "products",
    "reductions",
    "sequences",
    "shaping",
    "windows",
]
