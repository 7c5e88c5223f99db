"""Write a graph as PyTorch source. Each family of operations registers its writers on import."""

from convtwin.backends.torch.write import arithmetic, dense, shaping, windows
from convtwin.backends.torch.write.port import TorchPort

__all__ = ["TorchPort", "arithmetic", "dense", "shaping", "windows"]
