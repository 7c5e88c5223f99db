"""Normalisation and dropout."""

import functools
from typing import Any

import torch
import torch.nn.functional as F

from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra, indexing, ops
from convtwin.layouts.graph.builder import per_axis
from convtwin.layouts.graph.core import Value

Optional = Value | None


@reads(F.batch_norm)
def _batch_norm(
    b: Context,
    x: Value,
    running_mean: Optional,
    running_var: Optional,
    weight: Optional = None,
    bias: Optional = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if getattr(b.module, "momentum", momentum) is None:
        momentum = 0.1  # Keras has no cumulative average; this is PyTorch's usual rate
    present = (weight is not None, bias is not None, running_mean is not None)
    op = ops.BatchNorm(1, eps, momentum, *present, forced=training)
    return b.add(op, x, weight, bias, running_mean, running_var)


@reads(F.instance_norm)
def _instance_norm(
    b: Context,
    x: Value,
    running_mean: Optional = None,
    running_var: Optional = None,
    weight: Optional = None,
    bias: Optional = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Value:
    if use_input_stats:
        return _group_norm(b, x, x.shape[1], weight, bias, eps)
    return _batch_norm(b, x, running_mean, running_var, weight, bias, False, momentum, eps)


@reads("group_norm")
def _group_norm(
    b: Context,
    x: Value,
    num_groups: int,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enabled: bool = True,
) -> Value:
    op = ops.GroupNorm(num_groups, eps, weight is not None, bias is not None)
    return b.add(op, x, weight, bias)


def _last_axes(x: Value, normalized_shape: Any) -> ops.Ints:
    return tuple(range(x.rank - len(per_axis(normalized_shape, 1)), x.rank))


@reads("layer_norm")
def _layer_norm(
    b: Context,
    x: Value,
    normalized_shape: Any,
    weight: Optional = None,
    bias: Optional = None,
    eps: float = 1e-5,
    cudnn_enable: bool = True,
) -> Value:
    op = ops.LayerNorm(_last_axes(x, normalized_shape), eps, weight is not None, bias is not None)
    return b.add(op, x, weight, bias)


@reads("rms_norm")
def _rms_norm(
    b: Context, x: Value, normalized_shape: Any, weight: Optional = None, eps: float | None = None
) -> Value:
    if eps is None:
        eps = torch.finfo(torch.float64 if x.dtype == "float64" else torch.float32).eps
    op = ops.LayerNorm(_last_axes(x, normalized_shape), eps, weight is not None, False, rms=True)
    return b.add(op, x, weight)


@reads(F.local_response_norm)
def _local_response_norm(
    b: Context, x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0
) -> Value:
    widths = [(size // 2, (size - 1) // 2) if axis == 1 else (0, 0) for axis in range(x.rank)]
    squares = indexing.pad(b, b.apply("square", x), widths)
    neighbours = [b.slice(squares, 1, start, start + x.shape[1]) for start in range(size)]
    total = functools.reduce(functools.partial(b.apply, "add"), neighbours)
    base = b.apply("add", b.apply("multiply", total, alpha / size), k)
    return b.apply("divide", x, b.apply("power", base, beta))


@reads(F.normalize)
def _normalize(b: Context, x: Value, p: float = 2.0, dim: Any = 1, eps: float = 1e-12) -> Value:
    return algebra.unit_length(b, x, p, dim, eps)


@reads("cosine_similarity")
def _cosine(b: Context, x1: Value, x2: Value, dim: int = 1, eps: float = 1e-8) -> Value:
    rank = max(x1.rank, x2.rank)
    units = [algebra.unit_length(b, b.lift(x, rank), 2, dim, eps) for x in (x1, x2)]
    return b.reduce("sum", b.apply("multiply", *units), dim)


@reads(torch._weight_norm)
def _weight_norm(b: Context, v: Value, g: Value, dim: int = 0) -> Value:
    others = [axis for axis in range(v.rank) if dim == -1 or axis != dim % v.rank]
    return b.apply("multiply", v, b.apply("divide", g, algebra.norm(b, v, 2, others, True)))


def _dropout(
    kind: str,
    space: int | None,
    b: Context,
    x: Value,
    p: float = 0.5,
    training: bool = False,
    train: bool = False,
) -> Value:
    """`space` counts the last axes that share a draw; None means all after the channels."""
    first = 2 if space is None or (space == 2 and x.rank == 3) else x.rank - space
    shared = tuple(range(first, x.rank))
    forced = bool(training or train) and b.forces_dropout
    return algebra.dropout(b, x, p, kind=kind, shared=shared, forced=forced)


reads("dropout")(functools.partial(_dropout, "plain", 0))
reads("alpha_dropout")(functools.partial(_dropout, "alpha", 0))
reads("feature_alpha_dropout")(functools.partial(_dropout, "alpha", None))
for _count in (1, 2, 3):
    reads(f"dropout{_count}d")(functools.partial(_dropout, "plain", _count))


@torch.overrides.wrap_torch_function(lambda x, *_: (x,))
def stochastic_depth(x: torch.Tensor, rate: float, per_sample: bool) -> torch.Tensor:
    """Stands for a layer that runs no operation at all at inference, so that tracing sees it."""
    return x


@reads(stochastic_depth)
def _stochastic_depth(b: Context, x: Value, rate: float, per_sample: bool) -> Value:
    return algebra.dropout(b, x, rate, shared=tuple(range(per_sample, x.rank)))
