"""Averages, spreads and histograms, and their forms that skip NaN."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .dispatch import array, implements
from .elementwise import where
from .patterns import diagonal
from .reductions import count, from_end, length, mean, reduction
from .shape import atleast_2d, broadcast, concatenate


@implements(np.average)
def _average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = array(a)
    weights = np.ones(a.shape, a.dtype) if weights is None else array(weights)
    dtype = np.result_type(a.dtype, weights.dtype, 1.0)
    weights = weights if weights.dtype == dtype else weights.astype(dtype)
    if weights.shape != a.shape:
        axes = None if axis is None else normalize_axis_tuple(axis, a.ndim)
        if axes is None or weights.shape != tuple(a.shape[k] for k in axes):
            raise ValueError(f"weights of shape {weights.shape} do not fit {a.shape}, axis={axis}")
        shape = [a.shape[k] if k in axes else 1 for k in range(a.ndim)]
        weights = broadcast(weights.transpose(np.argsort(axes)).reshape(shape), shape=a.shape)
    scale = np.sum(weights, axis, keepdims=keepdims)
    result = np.sum(a * weights, axis, keepdims=keepdims) / scale
    return (result, scale) if returned else result


def _deviations(a: Any, axis: Any, dtype: Any, ddof: float) -> tuple[Any, float]:
    """Each entry's distance from the mean, and the degrees of freedom."""
    a = array(a) if dtype is None else array(a).astype(dtype)
    axes = from_end(axis, a.ndim)
    a = a if a.dtype.kind == "f" else a.astype(float)
    if a.size:  # measured from the first entry, equal numbers deviate by exactly 0
        first = a[tuple(slice(1 if k in axes else None) for k in range(-a.ndim, 0))]
        a = a - (first.detach() if hasattr(first, "detach") else first)
    return a - mean(a, axis=axes, keepdims=True), max(count(a, axes) - ddof, 0)


@implements(np.var)
def _var(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = 0) -> Any:
    deviations, freedom = _deviations(a, axis, dtype, ddof)
    return np.sum(np.square(deviations), axis, keepdims=keepdims) / freedom


@implements(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = 0) -> Any:
    deviations, freedom = _deviations(a, axis, dtype, ddof)
    return reduction(length, deviations, axis, keepdims) / math.sqrt(freedom)


@implements(np.nansum)
def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    sums = _nansum(a, axis, keepdims=keepdims)
    known = np.sum(~np.isnan(a), axis, keepdims=keepdims)
    return sums / known.astype(np.result_type(sums.dtype, 1.0))


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [array(v) for v in (m, y) if v is not None]
    x = concatenate([atleast_2d(v if rowvar or v.ndim < 2 else v.T) for v in parts]).astype(float)
    x = x - x.mean(1, keepdims=True)
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    return (x @ x.T / max(freedom, 0)).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = atleast_2d(_cov(x, y, rowvar))
    spread = np.sqrt(diagonal(c))
    return (c / spread[:, None] / spread).squeeze()
