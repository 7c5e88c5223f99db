"""Dense layers and other products."""

from typing import Any

import torch
import torch.nn.functional as F

from convtwin.backends.torch.read.arithmetic import scaled_sum
from convtwin.backends.torch.read.registry import Context, reads
from convtwin.layouts.graph import algebra, ops
from convtwin.layouts.graph.core import Unsupported, Value


@reads(F.linear)
def _linear(b: Context, x: Value, weight: Value, bias: Value | None = None) -> Value:
    if weight.rank == 2 and (bias is None or bias.shape == weight.shape[:1]):
        return b.add(ops.Linear(), x, weight, bias)
    product = algebra.matmul(b, x, b.swapaxes(weight, 0, -1))
    return product if bias is None else b.apply("add", product, bias)


@reads("matmul mm bmm mv dot vdot __matmul__", torch.linalg.matmul)
def _matmul(b: Context, x: Value, other: Any = None, mat2: Any = None) -> Value:
    return algebra.matmul(b, x, other or mat2)


@reads("addmm baddbmm")
def _add_matmul(
    b: Context, x: Value, left: Value, right: Value, *, beta: float = 1, alpha: float = 1
) -> Value:
    if (x.shape, beta, alpha) == (right.shape[1:], 1, 1) and right.rank == 2:
        return b.add(ops.Linear(), left, b.transpose(right, (1, 0)), x)
    product = algebra.matmul(b, left, right)
    product = product if alpha == 1 else b.apply("multiply", product, alpha)
    return scaled_sum("add", b, product, x, alpha=beta) if beta else product


@reads("tensordot")
def _tensordot(b: Context, x: Value, other: Value, dims: Any = 2) -> Value:
    return algebra.tensordot(b, x, other, dims)


@reads("outer")
def _outer(b: Context, x: Value, other: Value) -> Value:
    return algebra.einsum(b, "i,j->ij", x, other)


@reads("bilinear")
def _bilinear(b: Context, x: Value, other: Value, weight: Value, bias: Any = None) -> Value:
    half = algebra.einsum(b, "...i,oij->...oj", x, weight)
    product = algebra.einsum(b, "...oj,...j->...o", half, other)
    return product if bias is None else b.apply("add", product, bias)


@reads(torch.einsum)
def _einsum(b: Context, equation: str, *operands: Any) -> Value:
    if not isinstance(equation, str):
        raise Unsupported("is supported with an equation string only")
    listed = isinstance(operands[0], list | tuple)
    return algebra.einsum(b, equation, *(operands[0] if listed else operands))
