"""Train and run a PyTorch classifier."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from convtwin.models.data import Images


def train_epochs(
    model: nn.Module, data: Images, epochs: int, batch_size: int = 64
) -> Iterator[float]:
    """Train with Adam, and yield each epoch's mean loss. `torch.manual_seed` makes it repeat."""
    images, labels = torch.from_numpy(data.nchw), torch.from_numpy(data.labels)
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(epochs):
        model.train()
        total_loss = 0.0
        for batch in torch.randperm(len(labels)).split(batch_size):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(images[batch]), labels[batch])
            loss.backward()
            optimizer.step()
            total_loss += loss.item() * len(batch)
        yield total_loss / len(labels)


def predict(model: nn.Module, data: Images) -> NDArray[np.float32]:
    """Put the model in evaluation mode and return its logits."""
    model.eval()
    with torch.no_grad():
        return np.asarray(model(torch.from_numpy(data.nchw)).numpy())
