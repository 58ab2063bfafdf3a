"""Averages, spreads, covariances and histograms, and the reductions that skip NaN."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array
from ..arrays.operand import Operand
from .calculus import rank_among
from .choosing import require
from .complex_parts import abs_squared
from .define import elementwise
from .dispatch import (
    DType,
    Function,
    Unsupported,
    array,
    call,
    call_function,
    cast,
    double,
    implements,
    inexact,
)
from .indexing import in_range
from .pieces import broadcast, scatter
from .reductions import Axis, count, count_chosen, from_end, length, reduction
from .shape import atleast_2d, concatenate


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
        scale = np.full(result.shape, count(a, from_end(axis, a.ndim)), result.dtype)[()]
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


@implements(np.var, using=(False, False))
@implements(np.std, using=(True, False))
@implements(np.nanvar, using=(False, True))
@implements(np.nanstd, using=(True, True))
def _spread(
    root: bool,
    skip_nan: bool,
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
    freedom = count_chosen(a, axis, keepdims, where) - (correction or ddof)
    freedom = cast(np.where(freedom > 0, freedom, np.nan if skip_nan else 0), a.real.dtype)
    if root:
        return reduction(length, deviations, axis, keepdims) / np.sqrt(freedom)
    return np.sum(abs_squared(deviations), axis, keepdims=keepdims) / freedom


@implements(np.nansum, using=(np.sum,))
@implements(np.nanprod, using=(np.prod,))
@implements(np.nanmean, using=(np.mean,))
def _skip_nan(f: Function, a: Array, *args: Array, where: Array = True, **more: Array) -> Array:
    return f(a, *args, where=~np.isnan(a) & where, **more)


@implements(np.nanmax, using=(np.max, -np.inf))
@implements(np.nanmin, using=(np.min, np.inf))
def _extreme_without_nan(
    f: Function, worst: float, a: Array, axis: Axis = None, *, keepdims: bool = False, **more: Array
) -> Array:
    known = np.where(np.isnan(a), worst, a) if a.dtype.kind in "fc" else a
    result = call_function(f, (known, axis), {"keepdims": keepdims, **more})
    if more.get("initial") is None and a.dtype.kind in "fc":
        return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, result)
    return result


@implements(np.nancumsum, using=(np.cumsum, False))
@implements(np.nancumprod, using=(np.cumprod, True))
def _running_past_nan(
    running: Function, neutral: bool, a: Array, axis: Axis = None, dtype: DType = None
) -> Array:
    return running(np.where(np.isnan(a), neutral, a), axis, dtype)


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
    x = double(x) if dtype is None else cast(x, dtype)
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


# Counting into bins. The gradient reaches the weights, and edges that the data decide.


@implements(np.bincount)
def _bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    x = array(x)
    if x.dtype.kind not in "iub":
        raise TypeError(f"np.bincount counts integers, not {x.dtype}; use .astype(int)")
    weights = np.ones(x.shape, np.intp) if weights is None else cast(weights, float)
    if x.ndim != 1 or weights.shape != x.shape:
        raise ValueError(f"x and weights must be equally long vectors: {x.shape}, {weights.shape}")
    # Under vmap and jit the result has one length for all data, which `minlength` can give.
    fixed = not x.size or (minlength and isinstance(x, Operand))
    n = minlength if fixed else max(minlength, int(x.max()) + 1)
    complaint = f"np.bincount got {{}}, which is not in range({n})"
    return scatter(weights, in_range(cast(x, np.intp), size=n, complaint=complaint), shape=(n,))


def _edges(x: Array, bins: Array, ends: Array) -> Array:
    if isinstance(bins, str):
        raise Unsupported(f"bins={bins!r} is not supported on Values; give a number or the edges")
    if np.ndim(bins):
        return array(bins).copy()
    if bins < 1:
        raise ValueError(f"a histogram needs at least one bin: got {bins}")
    low, high = ends if ends is not None else (x.min(), x.max()) if x.size else (0, 1)
    margin = np.where(low == high, 0.5, 0).astype(np.result_type(x.dtype, 1.0))
    return np.linspace(low - margin, high + margin, bins + 1)


@implements(np.histogram)
def _histogram(
    a: Array, bins: Array = 10, range: Array = None, density: Array = None, weights: Array = None
) -> tuple[Array, Array]:
    x = array(a)
    weights = np.ones(x.shape, np.intp) if weights is None else array(weights)
    if weights.shape != x.shape:
        raise ValueError(f"weights of shape {weights.shape} do not fit data of shape {x.shape}")
    x, edges = x.ravel(), _edges(x, bins, range)
    require(edges[1:] >= edges[:-1], "the edges of the bins must be numbers that increase")
    places = rank_among(edges, x) - (x == edges[-1]) * 1  # the last bin includes its end
    # What lies outside goes into one more bin at each end.
    counts = scatter(weights.ravel(), places, shape=(len(edges) + 1,))[1:-1]
    return counts / cast(np.diff(edges), float) / counts.sum() if density else counts, edges
