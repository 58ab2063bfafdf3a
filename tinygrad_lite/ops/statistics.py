"""Averages, spreads and covariances, and the reductions that skip NaN."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .complex_parts import abs_squared
from .define import elementwise
from .dispatch import array, call, implements
from .elementwise import inexact
from .pieces import broadcast
from .reductions import (
    cast,
    chosen,
    from_end,
    length,
    reduction,
)
from .shape import atleast_2d, concatenate


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        scale = np.full(result.shape, chosen(a, axis, keepdims, True), result.dtype)[()]
        return (result, scale) if returned else result
    weights = array(weights)
    weights = cast(
        weights, np.result_type(a.dtype if a.dtype.kind in "fc" else float, weights.dtype)
    )
    if weights.shape != a.shape:
        axes = None if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axes is None or weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {a.shape}, axis={axis}")
        shape = [a.shape[k] if k in axes else 1 for k in range(a.ndim)]
        weights = broadcast(weights.transpose(np.argsort(axes)).reshape(shape), shape=a.shape)
    scale = np.sum(weights, axis, keepdims=keepdims)
    result = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def _deviations(a: Any, axis: Any, where: Any, mean: Any) -> Any:
    """Each entry's distance from the mean, and 0 for the entries that are left out."""
    if mean is None and where is True and a.size:
        # Measured from the first entry, equal numbers deviate by exactly 0.
        axes = from_end(axis, a.ndim)
        first = a[tuple(slice(1 if k in axes else None) for k in range(-a.ndim, 0))]
        a = a - (first.detach() if hasattr(first, "detach") else first)
    a = a - (call(np.mean, a, axis, keepdims=True, where=where) if mean is None else mean)
    return a if where is True else np.where(where, a, 0)


def _spread(root: bool, skip_nan: bool) -> Callable[..., Any]:
    """`np.var`, `np.std`, `np.nanvar` or `np.nanstd`."""

    def implementation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        ddof: float = 0,
        keepdims: bool = False,
        where: Any = True,
        mean: Any = None,
        correction: float | None = None,
    ) -> Any:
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


def _skipping_nan(reduce: Callable[..., Any]) -> Callable[..., Any]:
    """`np.nansum`, `np.nanprod` or `np.nanmean`."""

    def implementation(
        a: Any,
        axis: Any = None,
        dtype: Any = None,
        *,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        start = {} if initial is None else {"initial": initial}
        return call(reduce, a, axis, dtype, keepdims=keepdims, where=~np.isnan(a) & where, **start)

    return implementation


def _extreme_skipping_nan(reduce: Callable[..., Any], worst: float) -> Callable[..., Any]:
    """`np.nanmax` or `np.nanmin`."""

    def implementation(
        a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Any:
        known = np.where(np.isnan(a), worst, a) if a.dtype.kind in "fc" else a
        result = call(reduce, known, axis, keepdims=keepdims, initial=initial, where=where)
        if initial is None and a.dtype.kind in "fc":
            return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, result)
        return result

    return implementation


def _running_past_nan(running: Callable[..., Any], neutral: bool) -> Callable[..., Any]:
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
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    *,
    dtype: Any = None,
) -> Any:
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
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = atleast_2d(_cov(x, y, rowvar, dtype=dtype))
    spread = np.sqrt(c.diagonal().real)
    return within_one(c / spread[:, None] / spread).squeeze()
