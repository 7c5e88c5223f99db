"""Write a graph as Keras source. Each family of operations registers its writers on import."""

from convtwin.backends.keras.write import arithmetic, dense, shaping, windows
from convtwin.backends.keras.write.port import KerasPort
from convtwin.backends.keras.write.tuning import tuned

__all__ = ["KerasPort", "arithmetic", "dense", "shaping", "tuned", "windows"]
