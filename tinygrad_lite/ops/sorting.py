"""Sorting, and the statistics that are read from sorted entries."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..core.op import primitive
from .dispatch import array, implements, only
from .elementwise import where
from .indexing import gather, scatter, take_along_axis
from .reductions import count, cumsum, from_end, one_axis, shifted
from .shape import broadcast

argsort = primitive(lambda x, axis: x.argsort(axis, kind="stable"), None, name="argsort")


@implements(np.argsort)
def _argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = one_axis(a, axis)
    return argsort(a, axis=axis)  # a stable sort serves every `kind`


def _ties_shared(g: Any, y: Any, x: Any, axis: int) -> Any:
    """In sorted `x`, give each entry the mean of `g` over its run of equal entries."""
    g, x = np.moveaxis(g, axis, -1), np.moveaxis(x, axis, -1)
    runs = cumsum((x != shifted(x, 1, 0)) | (np.arange(x.shape[-1]) == 0), axis=-1) - 1
    key = (*np.indices(x.shape, sparse=True)[:-1], runs)
    sums, sizes = (scatter(v, *key, shape=x.shape) for v in (g, np.ones(x.shape, y.dtype)))
    return np.moveaxis(gather(sums, *key) / gather(sizes, *key), -1, axis)


share_ties = primitive(lambda x, axis: x, _ties_shared, name="sort", selects=True, composite=True)


@implements(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = one_axis(a, axis)
    return share_ties(take_along_axis(a, argsort(a, axis=axis), axis), axis=axis)


@implements(np.quantile)
def _quantile(
    a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    only(method=(method, ["linear"]))
    a, q = array(a), np.asarray(q, float)
    dtype = np.result_type(a.dtype, q if q.ndim else 1.0)
    if np.any((q < 0) | (q > 1)):
        raise ValueError(f"quantiles must lie between 0 and 1: got {q}")
    axes = from_end(axis, a.ndim)
    n, moved = count(a, axes), np.moveaxis(a, axes, range(len(axes)))
    if not n:
        undefined = np.mean(a, axis, keepdims=keepdims)
        return broadcast(undefined, shape=q.shape + undefined.shape)
    ordered = _sort(moved.reshape(n, *moved.shape[len(axes) :]), 0)
    place = q * (n - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    t = (place % 1).astype(dtype).reshape(q.shape + (1,) * (ordered.ndim - 1))
    result = where(t == 0, low, (1 - t) * low + np.where(t == 0, 1, t) * high)
    result = where(np.isnan(ordered[-1]), ordered[-1], result)  # NaN sorts last
    shape = [1 if k in axes else a.shape[k] for k in range(-a.ndim, 0)]
    return result.reshape(*q.shape, *shape) if keepdims else result


@implements(np.median)
def _median(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantile(a, 0.5, axis, keepdims=keepdims)


@implements(np.percentile)
def _percentile(a: Any, q: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _quantile(a, np.asarray(q) / 100, axis, keepdims=keepdims)
