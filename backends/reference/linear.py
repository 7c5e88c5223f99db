"""Dense layers and attention."""

import numpy as np
from numpy.typing import ArrayLike

from convtwin.backends.reference.activations import softmax
from convtwin.backends.reference.arrays import Floats, along, floats
from convtwin.layouts.errors import LayoutError

_BLOCK_CELLS = 2**22


def dense(x: ArrayLike, weight: ArrayLike, bias: ArrayLike | None = None) -> Floats:
    """Apply a matrix (out, in) to the last axis.

    >>> dense([1, 2], [[1, 1], [1, -1]], bias=[0, 10])
    array([3., 9.])
    """
    x, weight = floats(x), np.asarray(weight)
    if weight.ndim != 2 or weight.shape[1:] != x.shape[-1:]:
        raise LayoutError(f"A matrix (out, in) of shape {weight.shape} does not fit {x.shape}.")
    # A float64 copy of a whole large matrix would take more memory than its model.
    blocks = np.array_split(weight, weight.size // _BLOCK_CELLS + 1)
    y = np.concatenate([x @ floats(rows).T for rows in blocks], axis=-1)
    return y if bias is None else y + along(bias, [-1], y)


def attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    *,
    heads: int = 1,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Floats:
    """Scaled dot-product attention over (..., time, features), with features split into `heads`.

    `mask` broadcasts against (..., heads, queries, keys). A boolean one allows where it is True;
    any other is added to the scores. A query that may see nothing gives zeros.
    """
    query, key, value = (_split_heads(floats(x), heads) for x in (query, key, value))
    scores = query @ key.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if mask is not None:
        mask = np.asarray(mask)
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + floats(mask)
    if causal:
        scores = np.where(np.tri(scores.shape[-2], scores.shape[-1]), scores, -np.inf)
    blind = np.isneginf(scores).all(-1, keepdims=True)
    shares = np.where(blind, 0, softmax(np.where(blind, 0, scores)))
    y = (shares @ value).swapaxes(-2, -3)
    return floats(y.reshape(*y.shape[:-2], -1))


def _split_heads(x: Floats, heads: int) -> Floats:
    if x.ndim < 2 or heads < 1 or x.shape[-1] % heads:
        raise LayoutError(f"Cannot split (..., time, features) of {x.shape} into {heads} heads.")
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)
