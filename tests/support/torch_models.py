"""Small PyTorch models whose weights would expose a fault."""

import torch
from torch import nn


class Net(nn.Module):
    """`function(self, *inputs)`, with these modules, parameters and buffers as attributes."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            if isinstance(part, nn.Module | nn.Parameter):
                setattr(self, name, part)
            else:
                self.register_buffer(name, part)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def parameter(*shape):
    return nn.Parameter(torch.zeros(shape))


def noise(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


@torch.no_grad()
def randomised(module, *inputs):
    """The module in eval mode, with every weight random and BatchNorm calibrated on `inputs`."""
    for seed, (name, weight) in enumerate(module.named_parameters(), start=100):
        draw = noise(*weight.shape, seed=seed)
        if weight.ndim > 1:
            weight.copy_(draw * (1.5 / weight[0].numel()) ** 0.5)
        else:
            weight.copy_(draw / 4 + ("bias" not in name))
    module.eval()
    norms = {m: m.momentum for m in module.modules() if hasattr(m, "track_running_stats")}
    for norm in norms:
        norm.train().momentum = 0.9
    module(*inputs)
    for norm, momentum in norms.items():
        norm.eval().momentum = momentum
    return module
