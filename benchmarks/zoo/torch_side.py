"""Randomise, run and inspect a PyTorch module."""

from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from benchmarks.zoo.judging import norm_gain, random_weight

_TRANSPOSES = {"permute", "transpose", "movedim", "swapaxes"}


def randomise(module: nn.Module, *example: torch.Tensor, seed: int = 0) -> nn.Module:
    """Redraw every parameter, and fit BatchNorm statistics to the example. Ends in eval mode."""
    random = np.random.default_rng(seed)
    for name, parameter in module.named_parameters():
        shape = tuple(parameter.shape)
        is_matrix = sum(size > 1 for size in shape) > 1
        is_matrix |= len(shape) > 1 and name.endswith("weight")
        fan_in = parameter[0].numel() if is_matrix else 0
        is_gain = not any(word in name.rpartition(".")[2] for word in ("bias", "beta"))
        parameter.data.copy_(torch.from_numpy(random_weight(shape, fan_in, is_gain, random)))
    norms = [m for m in module.modules() if getattr(m, "running_var", None) is not None]
    for norm in norms:
        if torch.is_tensor(norm.weight):
            norm.weight.data *= norm_gain(len(norms))
    hooks = [norm.register_forward_pre_hook(_calibrate) for norm in norms]
    module.eval()
    if hooks:
        with torch.no_grad():
            module(*example)
    for hook in hooks:
        hook.remove()
    return module


def _calibrate(norm: Any, inputs: tuple[torch.Tensor, ...]) -> None:
    x = inputs[0].transpose(0, 1).flatten(1).float()
    norm.running_mean.copy_(x.mean(1))
    # Without a floor, a channel that is nearly constant on a few samples would blow up on others.
    norm.running_var.copy_(x.var(1, correction=0) + 0.1 * x.square().mean() + 1e-3)


def channels_first(images: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(images).movedim(-1, 1).contiguous()


class _Watch(TorchFunctionMode):
    """Counts transposes, and collects the parameters that are used."""

    def __init__(self) -> None:
        super().__init__()
        self.transposes = 0
        self.parameters: set[nn.Parameter] = set()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.transposes += func.__name__ in _TRANSPOSES
        for given in (*args, *(kwargs or {}).values()):
            parts = given if isinstance(given, tuple | list) else [given]
            self.parameters.update(part for part in parts if isinstance(part, nn.Parameter))
        return func(*args, **(kwargs or {}))


class TorchSide:
    """The counts are those of the last run."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def run(self, images: np.ndarray) -> np.ndarray:
        x = channels_first(images)
        with torch.no_grad(), _Watch() as self._watch:
            y = self.module(x)
        y = y["out"] if isinstance(y, dict) else y
        return (y.movedim(1, -1) if y.ndim == 4 else y).numpy()

    def trainable_count(self) -> int:
        """Heads that run only in training are no part of a port. Two summed biases are one."""
        summing = (m for m in self.module.modules() if isinstance(m, nn.LSTM | nn.RNN))
        second = {p for m in summing for name, p in m.named_parameters() if "bias_hh" in name}
        return sum(p.numel() for p in self._watch.parameters - second if p.requires_grad)

    def transposes(self) -> int:
        return self._watch.transposes

    def foreign_layers(self) -> set[str]:
        homes = ("torch.nn.", type(self.module).__module__)
        kinds = {type(module) for module in self.module.modules()}
        return {kind.__name__ for kind in kinds if not kind.__module__.startswith(homes)}
