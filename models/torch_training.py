"""Train and run a PyTorch classifier."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from convtwin.models.data import Images, Score
from convtwin.models.recipe import Recipe


def train_steps(model: nn.Module, data: Images, recipe: Recipe) -> Iterator[Score]:
    """Train on one batch after another, and yield the score of each."""
    # Convolution and pooling run faster on a CPU with the channels last in memory.
    model.to(memory_format=torch.channels_last)
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    loss = nn.CrossEntropyLoss(label_smoothing=recipe.label_smoothing)
    try:
        for batch, rate in recipe.schedule(data):
            model.train()  # the caller may have predicted since the last step
            optimizer.param_groups[0]["lr"] = rate
            logits = model(_tensor(batch))
            loss(logits, torch.from_numpy(batch.labels)).backward()
            optimizer.step()
            optimizer.zero_grad()
            yield batch.score(logits.detach().numpy())
    finally:
        model.to(memory_format=torch.contiguous_format)


def predict(model: nn.Module, data: Images, batch_size: int = 128) -> NDArray[np.float32]:
    """Put the model in evaluation mode and return its logits."""
    model.eval()
    with torch.no_grad():
        return torch.cat([model(batch) for batch in _tensor(data).split(batch_size)]).numpy()


def _tensor(data: Images) -> Tensor:
    """NCHW axes over NHWC memory: this is `channels_last`, and costs no copy."""
    return torch.from_numpy(np.ascontiguousarray(data.nhwc)).permute(0, 3, 1, 2)
