"""Ops along an axis: sums, extremes, statistics, running totals and sorting.

The primitives count their axes from the end, so a batch axis in front changes nothing.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.op import Op, primitive
from ..core.operand import TABLE
from .dispatch import array, implements, only
from .elementwise import outwards, where
from .idioms import Axes, add_up, extreme, masked
from .indexing import gather, scatter, take_along_axis
from .shape import along, broadcast, concatenate


def from_end(axis: Any, ndim: int) -> Axes:
    """NumPy's `axis` argument as a sorted tuple of negative axes."""
    if axis is None:
        return tuple(range(-ndim, 0))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis - ndim if axis >= 0 else axis,)
    if not ndim and axis in (0, -1):
        return ()
    return tuple(sorted(k - ndim for k in normalize_axis_tuple(axis, ndim)))


def count(x: Any, axes: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def kept(reduced: Any, x: Any, axis: Axes) -> Any:
    """A reduction of `x`, shaped so that it broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if k in axis else x.shape[k] for k in range(-x.ndim, 0)])


def reduction(op: Op, x: Any, axis: Any, keepdims: bool, dtype: Any = None) -> Any:
    x = array(x) if dtype is None else array(x).astype(dtype)
    return op(x, axis=from_end(axis, x.ndim), keepdims=bool(keepdims))


total = TABLE["sum"] = primitive(
    add_up,
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis), shape=x.shape),
    name="sum",
    linear=True,
)


def _extreme_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    chosen = (x == kept(y, x, axis)) | (x != x)
    ties = total(chosen.astype(y.dtype), axis=axis, keepdims=True)
    return masked(kept(g, x, axis) / ties, chosen)


largest = primitive(partial(extreme, np.maximum), _extreme_rule, name="max", selects=True)
smallest = primitive(partial(extreme, np.minimum), _extreme_rule, name="min", selects=True)


def _shifted(x: Any, by: int, fill: int) -> Any:
    """`x` moved `by` places to the right along its last axis."""
    by = min(by, x.shape[-1])
    return concatenate(
        [np.full((*x.shape[:-1], by), fill, x.dtype), x[..., : x.shape[-1] - by]], -1
    )


def _prod_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    # The product of the others is (all before) * (all after). Dividing y by x would fail at 0.
    last = range(-len(axis), 0)
    moved = np.moveaxis(x, axis, last)
    flat = moved.reshape(*moved.shape[: x.ndim - len(axis)], count(x, axis))
    before = cumprod(_shifted(flat, 1, 1), axis=-1)
    after = cumprod(_shifted(flat[..., ::-1], 1, 1), axis=-1)[..., ::-1]
    return kept(g, x, axis) * np.moveaxis((before * after).reshape(moved.shape), last, axis)


def _cumprod_rule(g: Any, y: Any, x: Any, axis: int) -> Any:
    # Entry i gets y[i-1] * s[i], where s[i] = g[i] + x[i+1] * s[i+1]. Doubling the reach of that
    # recurrence solves it in log(n) steps, with no division.
    g, y, x = (np.moveaxis(v, axis, -1) for v in (g, y, x))
    s, factor, reach = g[..., ::-1], _shifted(x[..., ::-1], 1, 0), 1
    while reach < x.shape[-1]:
        s, factor = s + factor * _shifted(s, reach, 0), factor * _shifted(factor, reach, 0)
        reach *= 2
    return np.moveaxis(_shifted(y, 1, 1) * s[..., ::-1], -1, axis)


cumsum: Op = primitive(
    lambda x, axis: x.cumsum(axis),
    lambda g, y, x, axis: np.flip(cumsum(np.flip(g, axis), axis=axis), axis),
    name="cumsum",
    linear=True,
)
cumprod: Op = primitive(
    lambda x, axis: x.cumprod(axis), _cumprod_rule, name="cumprod", pattern=cumsum
)
product = primitive(
    lambda x, axis, keepdims: np.multiply.reduce(x, axis, keepdims=keepdims),
    _prod_rule,
    name="prod",
    pattern=total,
)


def _length(x: Any, axis: Axes, keepdims: bool) -> Any:
    """The Euclidean norm. Huge and tiny entries are rescaled, as their squares would not fit."""
    limits = np.finfo(x.dtype)
    huge, tiny = (2.0 ** (sign * limits.maxexp * 5 // 8) for sign in (1, -1))
    with np.errstate(over="ignore", under="ignore"):
        squares = total(x * x, axis=axis, keepdims=keepdims)
        under, over = squares < limits.tiny / limits.eps, squares == np.inf
        if not hasattr(squares, "_rank") and not (under | over).any():
            return np.sqrt(squares)
        scale = np.where(under, huge, np.where(over, tiny, 1)).astype(x.dtype)
        scaled = x * kept(scale, x, axis)
        return np.sqrt(total(scaled * scaled, axis=axis, keepdims=keepdims)) / scale


length = primitive(
    _length,
    lambda g, y, x, axis, keepdims: outwards(kept(g, x, axis), x, kept(y, x, axis)),
    name="norm",
    pattern=total,
    composite=True,
)

argsort = primitive(lambda x, axis: x.argsort(axis, kind="stable"), None, name="argsort")
argmax = primitive(lambda x, axis: x.argmax(axis), None, name="argmax")
argmin = primitive(lambda x, axis: x.argmin(axis), None, name="argmin")


@implements(np.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(total, a, axis, keepdims, dtype)


@implements(np.prod)
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(product, a, axis, keepdims, dtype)


@implements(np.max, np.amax)
def _max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(largest, a, axis, keepdims)


@implements(np.min, np.amin)
def _min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(smallest, a, axis, keepdims)


mean = primitive(
    lambda x, axis, keepdims: total(x, axis=axis, keepdims=keepdims) / count(x, axis),
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis) / count(x, axis), shape=x.shape),
    name="mean",
    linear=True,
    composite=True,
)


@implements(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(mean, a, axis, keepdims, dtype)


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
    scale = _sum(weights, axis, keepdims=keepdims)
    result = _sum(a * weights, axis, keepdims=keepdims) / scale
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
    return _sum(np.square(deviations), axis, keepdims=keepdims) / freedom


@implements(np.std)
def _std(a: Any, axis: Any = None, dtype: Any = None, *, ddof: Any = 0, keepdims: Any = 0) -> Any:
    deviations, freedom = _deviations(a, axis, dtype, ddof)
    return reduction(length, deviations, axis, keepdims) / math.sqrt(freedom)


def _one_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    a = array(a)
    if axis is None or not a.ndim:
        return a.ravel(), -1
    return a, normalize_axis_index(axis, a.ndim) - a.ndim


def _running(op: Op) -> Any:
    def implementation(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a, axis = _one_axis(a if dtype is None else a.astype(dtype), axis)
        return op(a, axis=axis)

    return implementation


def _position(op: Op) -> Any:
    def implementation(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        flat, last = _one_axis(a, axis)
        index = op(flat, axis=last)
        if not keepdims:
            return index
        return np.expand_dims(index, last) if flat is a else index.reshape((1,) * a.ndim)

    return implementation


@implements(np.argsort)
def _argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _one_axis(a, axis)
    return argsort(a, axis=axis)  # a stable sort serves every `kind`


def _ties_shared(g: Any, y: Any, x: Any, axis: int) -> Any:
    """In sorted `x`, give each entry the mean of `g` over its run of equal entries."""
    g, x = np.moveaxis(g, axis, -1), np.moveaxis(x, axis, -1)
    runs = cumsum((x != _shifted(x, 1, 0)) | (np.arange(x.shape[-1]) == 0), axis=-1) - 1
    key = (*np.indices(x.shape, sparse=True)[:-1], runs)
    sums, sizes = (scatter(v, *key, shape=x.shape) for v in (g, np.ones(x.shape, y.dtype)))
    return np.moveaxis(gather(sums, *key) / gather(sizes, *key), -1, axis)


share_ties = primitive(lambda x, axis: x, _ties_shared, name="sort", selects=True, composite=True)


@implements(np.sort)
def _sort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = _one_axis(a, axis)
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
        undefined = _mean(a, axis, keepdims=keepdims)
        return broadcast(undefined, shape=q.shape + undefined.shape)
    ordered = _sort(moved.reshape(n, *moved.shape[len(axes) :]), 0)
    place = q * (n - 1)
    low, high = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
    t = (place % 1).astype(dtype).reshape(q.shape + (1,) * (ordered.ndim - 1))
    result = where(t == 0, low, (1 - t) * low + np.where(t == 0, 1, t) * high)
    result = where(np.isnan(ordered[-1]), ordered[-1], result)  # NaN sorts last
    shape = [1 if k in axes else a.shape[k] for k in range(-a.ndim, 0)]
    return result.reshape(*q.shape, *shape) if keepdims else result


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = array(a)
    if n < 0:
        raise ValueError(f"the order of a difference cannot be negative: got {n}")
    if not n:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [array(part) for part in (prepend, a, append) if part is not None]
    if len(parts) > 1:
        a = concatenate([p if p.ndim else broadcast(p, shape=edge) for p in parts], axis)
    for _ in range(n):
        after, before = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = after != before if a.dtype == bool else after - before
    return a


@implements(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = np.moveaxis(array(y), axis, -1)
    if x is not None:
        dx = diff(x if np.ndim(x) == 1 else np.moveaxis(array(x), axis, -1))
    return _sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)


@implements(np.gradient)
def _gradient(f: Any, spacing: Any = 1.0, *, axis: Any = None) -> Any:
    only(**{"np.ndim(spacing)": (np.ndim(spacing), [0])})
    slopes = []
    for k in range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim):
        steps = np.moveaxis(diff(f, axis=k), k, 0) / spacing
        joined = concatenate([steps[:1], (steps[1:] + steps[:-1]) / 2, steps[-1:]])
        slopes.append(np.moveaxis(joined, 0, k))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(a if a.dtype == bool else a != 0, axis, keepdims=keepdims)


@implements(np.nansum)
def _nansum(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(where(np.isnan(a), 0, a), axis, keepdims=keepdims)


@implements(np.nanmean)
def _nanmean(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    sums = _nansum(a, axis, keepdims=keepdims)
    known = _sum(~np.isnan(a), axis, keepdims=keepdims)
    return sums / known.astype(np.result_type(sums.dtype, 1.0))


TABLE.update(
    {
        np.cumsum: _running(cumsum),
        np.cumprod: _running(cumprod),
        np.argmax: _position(argmax),
        np.argmin: _position(argmin),
        np.any: lambda a, axis=None, *, keepdims=False: (
            _count_nonzero(a, axis, keepdims=keepdims) > 0
        ),
        np.all: lambda a, axis=None, *, keepdims=False: _sum(a == 0, axis, keepdims=keepdims) == 0,
        np.ptp: lambda a, axis=None, *, keepdims=False: (
            _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)
        ),
        np.median: lambda a, axis=None, *, keepdims=False: _quantile(
            a, 0.5, axis, keepdims=keepdims
        ),
        np.percentile: lambda a, q, axis=None, *, keepdims=False: _quantile(
            a, np.asarray(q) / 100, axis, keepdims=keepdims
        ),
    }
)
