"""The norms of vectors and matrices, of every order."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays.data import Array
from ..arrays.idioms import Axes
from .dispatch import implements
from .elementwise import inexact, where
from .linalg import inv
from .reductions import Axis, count, from_end, length, reduction


def _p_norm(x: Array, p: float, axes: Axes) -> Array:
    """sum(|x| ** p) ** (1 / p), with the axes kept."""
    if p in (0, 1):
        return (abs(x) if p else (x != 0).astype(x.real.dtype)).sum(axes, keepdims=True)
    scale = (np.max if p > 0 else np.min)(abs(x), axes, keepdims=True)  # keeps the powers in range
    if abs(p) == math.inf:
        return scale
    decided = (scale == 0) | np.isinf(scale)
    if p % 2 == 0 and x.dtype.kind == "f":  # an even power has no kink at 0
        ratios = x / where(decided, 1, scale)
    else:
        ratios = abs(x) / where(decided, 1, scale)
        if not 1 < p < 2:  # at 0 the kink of `abs` is flattened by the power, or is a cusp
            ratios = where(x == 0, 0, ratios)
    if p < 0:
        ratios = where(np.isinf(x), np.inf, ratios)
    return scale * (where(decided, 1, ratios) ** p).sum(axes, keepdims=True) ** (1 / p)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Any = None, axis: Axis = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    axes = from_end(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return reduction(length, x, axis, keepdims)
    if not x.size:
        constant = np.linalg.norm(np.zeros(x.shape, x.dtype), ord, axis, keepdims)
        return abs(x).sum(axes, keepdims=keepdims) + constant
    if len(axes) == 1 and not isinstance(ord, str):
        result = _p_norm(x, float(ord), axes)
        return result if keepdims else result.squeeze(axes)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    m = np.moveaxis(x, axis or (0, 1), (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = abs(np.linalg.svdvals(m))  # with abs, the gradient at 0 is 0
    else:
        sizes = abs(m).sum(-2 if abs(ord) == 1 else -1)
    result = sizes.sum(-1) if ord == "nuc" else sizes.max(-1) if ord > 0 else sizes.min(-1)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def _vector_norm(x: Array, /, *, axis: Axis = None, keepdims: bool = False, ord: Any = 2) -> Array:
    axes = from_end(axis, x.ndim)
    rows = np.moveaxis(x, axes, range(-len(axes), 0))
    result = _norm(rows.reshape(*rows.shape[: x.ndim - len(axes)], count(x, axes)), ord, -1)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
@np.errstate(all="ignore")
def _cond(x: Array, p: Any = None) -> Array:
    if p not in (None, 2, -2):
        ratio = _matrix_norm(x, ord=p) * _matrix_norm(inv(x), ord=p)
    else:
        s = np.linalg.svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)
