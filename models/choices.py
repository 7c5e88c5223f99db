"""What can be trained. The command line reads this at start-up, so it imports nothing slow."""

from typing import Literal

DataName = Literal["mnist", "cifar10"]
Architecture = Literal["cnn", "mlp"]
Framework = Literal["torch", "keras"]

EPOCHS: dict[DataName, int] = {"mnist": 2, "cifar10": 10}
BATCH_SIZE = 64
ROTATION = 10  # degrees
