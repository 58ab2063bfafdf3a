"""Averages, spreads and covariances, and the reductions that skip NaN."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array
from .complex_parts import abs_squared
from .define import elementwise
from .dispatch import array, call, implements
from .elementwise import inexact
from .pieces import broadcast
from .reductions import Axis, cast, chosen, from_end, length, reduction
from .shape import DType, atleast_2d, concatenate


@implements(np.average)
def _average(
    a: Array,
    axis: Axis = None,
    weights: Array = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Array:
    a = array(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        scale = np.full(result.shape, chosen(a, axis, keepdims, True), result.dtype)[()]
        return (result, scale) if returned else result
    weights = cast(weights, np.result_type(inexact(a).dtype, array(weights).dtype))
    if weights.shape != a.shape:
        axes = None if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axes is None or weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {a.shape}, axis={axis}")
        shape = [a.shape[k] if k in axes else 1 for k in range(a.ndim)]
        weights = broadcast(weights.transpose(np.argsort(axes)).reshape(shape), shape=a.shape)
    scale = np.sum(weights, axis, keepdims=keepdims)
    result = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def _deviations(a: Array, axis: Axis, where: Array, mean: Array) -> Array:
    """Each entry's distance from the mean, and 0 for the entries that are left out."""
    if mean is None and where is True and a.size:
        # Measured from the first entry, equal numbers deviate by exactly 0.
        axes = from_end(axis, a.ndim)
        first = a[tuple(slice(1 if k in axes else None) for k in range(-a.ndim, 0))]
        a = a - (first.detach() if hasattr(first, "detach") else first)
    a = a - (call(np.mean, a, axis, keepdims=True, where=where) if mean is None else mean)
    return a if where is True else np.where(where, a, 0)


def _spread(root: bool, skip_nan: bool) -> Callable[..., Array]:
    """`np.var`, `np.std`, `np.nanvar` or `np.nanstd`."""

    def implementation(
        a: Array,
        axis: Axis = None,
        dtype: DType = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Array = True,
        mean: Array = None,
        correction: float | None = None,
    ) -> Array:
        if ddof and correction is not None:
            raise ValueError("ddof and correction mean the same: give only one")
        a = inexact(cast(a, dtype))
        where = ~np.isnan(a) & where if skip_nan else where
        deviations = _deviations(a, axis, where, mean)
        freedom = chosen(a, axis, keepdims, where) - (correction or ddof)
        freedom = cast(np.where(freedom > 0, freedom, np.nan if skip_nan else 0), a.real.dtype)
        if root:
            return reduction(length, deviations, axis, keepdims) / np.sqrt(freedom)
        return np.sum(abs_squared(deviations), axis, keepdims=keepdims) / freedom

    return implementation


def _skipping_nan(reduce: Callable[..., Array]) -> Callable[..., Array]:
    """`np.nansum`, `np.nanprod` or `np.nanmean`."""
    return lambda a, *args, where=True, **more: reduce(a, *args, where=~np.isnan(a) & where, **more)


def _extreme_skipping_nan(reduce: Callable[..., Array], worst: float) -> Callable[..., Array]:
    """`np.nanmax` or `np.nanmin`."""

    def implementation(
        a: Array,
        axis: Axis = None,
        *,
        keepdims: bool = False,
        initial: Array = None,
        where: Array = True,
    ) -> Array:
        known = np.where(np.isnan(a), worst, a) if a.dtype.kind in "fc" else a
        result = call(reduce, known, axis, keepdims=keepdims, initial=initial, where=where)
        if initial is None and a.dtype.kind in "fc":
            return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, result)
        return result

    return implementation


def _running_past_nan(running: Callable[..., Array], neutral: bool) -> Callable[..., Array]:
    return lambda a, axis=None, dtype=None: running(np.where(np.isnan(a), neutral, a), axis, dtype)


implements(np.var)(_spread(root=False, skip_nan=False))
implements(np.std)(_spread(root=True, skip_nan=False))
implements(np.nanvar)(_spread(root=False, skip_nan=True))
implements(np.nanstd)(_spread(root=True, skip_nan=True))
implements(np.nansum)(_skipping_nan(np.sum))
implements(np.nanprod)(_skipping_nan(np.prod))
implements(np.nanmean)(_skipping_nan(np.mean))
implements(np.nanmax)(_extreme_skipping_nan(np.max, -np.inf))
implements(np.nanmin)(_extreme_skipping_nan(np.min, np.inf))
implements(np.nancumsum)(_running_past_nan(np.cumsum, False))
implements(np.nancumprod)(_running_past_nan(np.cumprod, True))


@implements(np.cov)
def _cov(
    m: Array,
    y: Array = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: DType = None,
) -> Array:
    parts = [array(v) for v in (m, y) if v is not None]
    if any(v.ndim > 2 for v in parts):
        raise ValueError("np.cov takes vectors or matrices")
    x = concatenate([atleast_2d(v if rowvar or v.ndim < 2 else v.T) for v in parts])
    x = cast(x, dtype or np.result_type(x.dtype, float))
    ddof = int(not bias) if ddof is None else ddof
    x = x - x.mean(1, keepdims=True)
    return (x @ x.T.conj() / max(x.shape[1] - ddof, 0)).squeeze()


# Rounding can carry a correlation past 1. That is undone in the number, but not in its slope.
within_one = elementwise(
    lambda r: np.clip(r, -1, 1), lambda g, y, r: g, name="clip to ±1", composite=True
)


@implements(np.corrcoef)
def _corrcoef(x: Array, y: Array = None, rowvar: bool = True, *, dtype: DType = None) -> Array:
    c = atleast_2d(_cov(x, y, rowvar, dtype=dtype))
    spread = np.sqrt(c.diagonal().real)
    return within_one(c / spread[:, None] / spread).squeeze()
