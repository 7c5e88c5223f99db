"""Read a model by walking its calls. Each family of layers registers its readers on import."""

from convtwin.backends.keras.read import (
    arithmetic,
    attention,
    dense,
    recurrent,
    restated,
    shaping,
    windows,
)
from convtwin.backends.keras.read.source import KerasSource

__all__ = [
    "KerasSource",
    "arithmetic",
    "attention",
    "dense",
    "recurrent",
    "restated",
    "shaping",
    "windows",
]
