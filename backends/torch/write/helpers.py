"""Functions that are copied into written source where it calls them. They use PyTorch alone."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


def check_shape(x: torch.Tensor, shape: tuple[int | None, ...]) -> None:
    """Padding and sizes below were worked out for this shape, and may be wrong for another."""
    sizes = zip(x.shape, shape, strict=False)
    if x.ndim != len(shape) or any(n is not None and size != n for size, n in sizes):
        raise ValueError(f"Expected an input of shape {shape}, got {tuple(x.shape)}.")


def pad_same(
    x: torch.Tensor, extents: tuple[int, ...], strides: tuple[int, ...], value: float = 0.0
) -> torch.Tensor:
    """Keras's `same` padding, which depends on the input size. An odd cell goes after."""
    widths: list[int] = []
    for size, extent, stride in zip(x.shape[2:], extents, strides, strict=True):
        total = max((size - 1) // stride * stride + extent - size, 0)
        widths = [total // 2, total - total // 2, *widths]
    return F.pad(x, widths, value=value)


def pad_from_input(x: torch.Tensor, dim: int, before: int, after: int, mode: str) -> torch.Tensor:
    """Mirror along any axis, with the edge cell (`symmetric`) or without (`reflect`)."""
    skip = int(mode == "reflect")
    head, tail = x.narrow(dim, skip, before), x.flip(dim).narrow(dim, skip, after)
    return torch.cat([head.flip(dim), x, tail], dim)


def without(module: nn.Module, name: str) -> nn.Module:
    """The module less a parameter that its constructor cannot leave out."""
    setattr(module, name, None)
    return module


def keep_statistics(norm: Any) -> Any:
    """Mark a BatchNorm that uses its stored statistics in training too."""
    norm.keeps_statistics = True
    return norm.eval()


def recur(
    cell: str,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    states: list[torch.Tensor],
    activation: Any,
    gate: Any,
    reverse: bool = False,
) -> tuple[torch.Tensor, ...]:
    """A recurrent layer that PyTorch's own cannot express. Returns the sequence and last states."""
    on_input, on_state, *biases = weights
    bias = biases[0] if biases else on_input.new_zeros(len(on_input))
    bias, state_bias = bias if bias.ndim == 2 else (bias, None)
    units = on_state.shape[1]
    h, *rest = states or [x.new_zeros(x.shape[0], units)] * (2 if cell == "lstm" else 1)
    steps, outputs = F.linear(x, on_input, bias).unbind(1), []
    for step in reversed(steps) if reverse else steps:
        memory = F.linear(h, on_state, state_bias)
        if cell == "lstm":
            i, f, g, o = (step + memory).chunk(4, 1)
            rest = [gate(f) * rest[0] + gate(i) * activation(g)]
            h = gate(o) * activation(rest[0])
        elif cell == "simple":
            h = activation(step + memory)
        else:
            r, z = gate((step + memory)[:, : 2 * units]).chunk(2, 1)
            before = cell == "gru_reset_before"
            past = F.linear(r * h, on_state[-units:]) if before else r * memory[:, -units:]
            h = z * h + (1 - z) * activation(step[:, -units:] + past)
        outputs.append(h)
    return torch.stack(outputs[::-1] if reverse else outputs, 1), h, *rest
