"""Read PyTorch checkpoints."""
