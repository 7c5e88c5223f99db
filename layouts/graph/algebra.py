"""Products, attention and norms, built from the graph's few operations."""

import math
import string
from collections import Counter
from typing import Any

import numpy as np

from convtwin.layouts.graph import indexing, ops
from convtwin.layouts.graph.builder import Axes, Builder, axes_of
from convtwin.layouts.graph.core import Unsupported, Value, Weight, constant


def blocked_score(dtype: str) -> float:
    """Far below any real score, but finite: a row with every key blocked gives no NaN."""
    return -3e4 if dtype == "float16" else -1e30


def einsum(b: Builder, equation: str, *operands: Value) -> Value:
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spans = [x.rank - len(term.replace("...", "")) for term, x in zip(terms, operands, strict=True)]
    dots = "".join(c for c in string.ascii_letters if c not in equation)[: max(spans)]
    if not arrow:
        counts = Counter(c for c in left if c.isalpha())
        result = "..." + "".join(sorted(c for c in counts if counts[c] == 1))
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, spans, strict=True)]
    if any(len(set(term)) < len(term) for term in terms):
        raise Unsupported("takes a diagonal")
    return b.add(ops.Einsum(tuple(terms), result.replace("...", dots)), *b.promote(operands))


def matmul(b: Builder, x: Value, y: Value) -> Value:
    if y.rank == 2 and x.live and not y.live and x.rank > 1:
        return b.add(ops.Linear(), x, b.transpose(b.cast(y, x.dtype), (1, 0)))
    rows, columns = "i" * (x.rank > 1), "k" * (y.rank > 1)
    return einsum(b, f"...{rows}j,...j{columns}->...{rows}{columns}", x, y)


def tensordot(b: Builder, x: Value, y: Value, axes: Any) -> Value:
    """`axes` is a count, or the axes of each operand that are summed over."""
    mine, theirs = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = list(string.ascii_lowercase[: x.rank]), list(string.ascii_uppercase[: y.rank])
    for i, j in zip(axes_of(x, mine), axes_of(y, theirs), strict=True):
        right[j] = left[i]
    kept = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(b, "{},{}->{}".format(*map("".join, (left, right, kept))), x, y)


def dropout(b: Builder, x: Value, rate: float, **options: Any) -> Value:
    return b.add(ops.Dropout(float(rate), **options), x)


def attention(
    b: Builder,
    query: Value,
    key: Value,
    value: Value,
    masks: list[Value],
    *,
    scale: float | None = None,
    causal: bool = False,
    rate: float = 0.0,
    forced: bool = False,
) -> tuple[Value, Value]:
    """The result and the scores, on (..., heads, time, depth).

    A boolean mask allows where it is True; any other is added to the scores.
    """
    if key.rank > 3 and key.shape[-3] not in (1, query.shape[-3]):
        copies = query.shape[-3] // key.shape[-3]
        key, value = (indexing.repeat(b, x, copies, -3) for x in (key, value))
    query = b.apply("multiply", query, 1 / math.sqrt(query.shape[-1]) if scale is None else scale)
    scores = einsum(b, "...qd,...kd->...qk", query, key)
    if causal:
        masks = [*masks, constant(np.tri(*scores.shape[-2:], dtype=bool))]
    for mask in masks:
        if mask.dtype == "bool":
            scores = b.apply("where", mask, scores, blocked_score(scores.dtype))
        else:
            scores = b.apply("add", scores, mask)
    scores = b.add(ops.Along("softmax", scores.rank - 1), scores)
    mixed = einsum(b, "...qk,...kd->...qd", dropout(b, scores, rate, forced=forced), value)
    return mixed, scores


def split_heads(b: Builder, x: Value, heads: int) -> Value:
    return b.swapaxes(b.reshape(x, (*x.shape[:-1], heads, -1)), -2, -3)


def join_heads(b: Builder, x: Value) -> Value:
    x = b.swapaxes(x, -2, -3)
    return b.reshape(x, (*x.shape[:-2], -1))


def norm(b: Builder, x: Value, order: Any, axes: Axes, keepdims: bool) -> Value:
    """The vector norm."""
    if order in (2, None, "fro"):
        return b.apply("sqrt", b.reduce("sum", b.apply("square", x), axes, keepdims))
    if isinstance(order, str) or order == 0:
        raise Unsupported(f"is not supported with order {order!r}")
    x = b.apply("abs", x)
    if order in (1, math.inf, -math.inf):
        return b.reduce({1: "sum", math.inf: "max", -math.inf: "min"}[order], x, axes, keepdims)
    total = b.reduce("sum", b.apply("power", x, float(order)), axes, keepdims)
    return b.apply("power", total, 1 / order)


def unit_length(b: Builder, x: Value, order: Any, axes: Axes, epsilon: float) -> Value:
    if order == 2:
        # Bounding the square keeps the gradient finite at zero.
        squares = b.reduce("sum", b.apply("square", x), axes, True)
        floor = max(epsilon**2, 6e-8 if x.dtype == "float16" else 1e-37)
        return b.apply("multiply", x, b.apply("rsqrt", clip(b, squares, floor, None)))
    return b.apply("divide", x, clip(b, norm(b, x, order, axes, True), epsilon, None))


def clip(b: Builder, x: Value, low: Any, high: Any) -> Value:
    low, high = (
        bound.read().item() if isinstance(bound, Weight) and _is_number(bound) else bound
        for bound in (low, high)
    )
    if isinstance(low, Value) or isinstance(high, Value):
        x = x if low is None else b.apply("maximum", x, low)
        return x if high is None else b.apply("minimum", x, high)
    if (low, high) in ((0, None), (0, 6)):
        return b.apply("relu6" if high else "relu", x)
    return b.apply("clip", x, parameters=(low, high))


def _is_number(weight: Weight) -> bool:
    return weight.is_constant and not weight.rank


def gated(b: Builder, x: Value, axis: int) -> Value:
    """The gated linear unit."""
    value, gate = indexing.split(b, x, [x.shape[axis] // 2] * 2, axis)
    return b.apply("multiply", value, b.apply("sigmoid", gate))
