"""Functions that are copied into written source where it calls them. They use PyTorch alone.

Their lines fit 88 columns. `torch.fx.wrap` keeps a symbolic trace out of code that reads sizes.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn


@torch.fx.wrap
def check_shape(x: torch.Tensor, shape: tuple[int | None, ...]) -> None:
    """Padding and sizes were worked out for this shape, and may not suit another."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        return
    sizes = zip(x.shape, shape, strict=False)
    if x.ndim != len(shape) or any(n is not None and size != n for size, n in sizes):
        raise ValueError(f"Expected an input of shape {shape}, got {tuple(x.shape)}.")


@torch.fx.wrap
def pad_same(
    x: torch.Tensor,
    extents: tuple[int, ...],
    strides: tuple[int, ...],
    value: float = 0.0,
) -> torch.Tensor:
    """Keras's `same` padding, which follows the input size. An odd cell goes after."""
    widths: list[int] = []
    for size, extent, stride in zip(x.shape[2:], extents, strides, strict=True):
        total = extent - 1 - (size - 1) % stride
        if extent < stride:
            total = max(total, 0)
        widths = [total // 2, total - total // 2, *widths]
    return F.pad(x, widths, value=value)


def mirror(x: torch.Tensor, dim: int, pad: tuple[int, int], mode: str) -> torch.Tensor:
    """Pad any axis, with the edge cell (`symmetric`) or without (`reflect`)."""
    skip = int(mode == "reflect")
    head, tail = x.narrow(dim, skip, pad[0]), x.flip(dim).narrow(dim, skip, pad[1])
    return torch.cat([head.flip(dim), x, tail], dim)


def without_scale(norm: nn.Module) -> nn.Module:
    """A norm that only shifts, which its constructor has no option for."""
    norm.register_parameter("weight", None)
    return norm


def keep_statistics(norm: Any) -> Any:
    """Mark a BatchNorm that uses its stored statistics in training too."""
    norm.keeps_statistics = True
    return norm.eval()


@torch.fx.wrap
def recur(
    cell: str,
    x: torch.Tensor,
    weights: list[torch.Tensor],
    states: list[torch.Tensor],
    activations: tuple[str, str],
    reverse: bool = False,
) -> tuple[torch.Tensor, ...]:
    """A recurrent layer that PyTorch's cannot express: the sequence and last states."""
    functions: dict[str, Any] = {**vars(F), "identity": torch.clone}
    functions["hard_sigmoid_keras2"] = lambda t: F.hardsigmoid(1.2 * t)
    activation, gate = (functions[name] for name in activations)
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
            if cell == "gru_reset_before":
                past = F.linear(r * h, on_state[-units:])
            else:
                past = r * memory[:, -units:]
            h = z * h + (1 - z) * activation(step[:, -units:] + past)
        outputs.append(h)
    return torch.stack(outputs[::-1] if reverse else outputs, 1), h, *rest
