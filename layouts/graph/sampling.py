"""Resizing and adaptive pooling as a table for each axis, for targets that lack the rule."""

from collections.abc import Iterator

import numpy as np

from convtwin.layouts import geometry, resampling
from convtwin.layouts.graph import ops, shapes
from convtwin.layouts.graph.core import Unsupported, Value, is_fixed


def samples_by_size(op: ops.Resize, x: Value, y: Value) -> bool:
    """Whether the two sizes alone say where it samples."""
    axes = zip(shapes.space(op, x), shapes.space(op, y), op.scale or (), strict=False)
    return all(isinstance(n, int) and n * scale == o for n, o, scale in axes)


def tables(
    op: ops.Resize | ops.AdaptivePool, x: Value, y: Value
) -> Iterator[tuple[int, np.ndarray]]:
    """Each axis with a float matrix (n, o), indices (o,), or indices (o, k) to take the max of."""
    before, after = shapes.space(op, x), shapes.space(op, y)
    if not is_fixed((*before, *after)):
        raise Unsupported("has no stock equivalent for a free image size. Port it at one size")
    for i, axis in enumerate(shapes.space_axes(op.channels_last, x.rank)):
        n, o = before[i], after[i]
        if isinstance(op, ops.AdaptivePool):
            yield axis, _pooling(op.kind, n, o)
            continue
        scale = op.scale[i] if op.scale else None
        if op.method in resampling.NEAREST:
            shortcut = resampling.takes_shortcut(after)
            yield axis, resampling.indices(n, o, op.method, scale, shortcut=shortcut)
        else:
            rule = {"align_corners": op.align_corners, "antialias": op.antialias}
            yield axis, resampling.matrix(n, o, op.method, scale=scale, **rule)


def _pooling(kind: str, size: int, output: int) -> np.ndarray:
    starts, stops = np.array(geometry.adaptive_windows(size, output)).T
    if kind == "max":
        # A shorter window repeats its last cell.
        return np.minimum(starts[:, None] + np.arange(max(stops - starts)), stops[:, None] - 1)
    cells = np.arange(size)[:, None]
    return ((starts <= cells) & (cells < stops)) / (stops - starts)
