"""Write a graph as Keras source. Each family of operations registers its writers on import."""

from convtwin.backends.keras.write import arithmetic, convolutions, dense, pools, resizing, shaping
from convtwin.backends.keras.write.port import KerasPort
from convtwin.backends.keras.write.tuning import tuned

__all__ = [
    "KerasPort",
    "arithmetic",
    "convolutions",
    "dense",
    "pools",
    "resizing",
    "shaping",
    "tuned",
]
