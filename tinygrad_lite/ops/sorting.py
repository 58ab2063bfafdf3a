"""Sorting, and the statistics that are read from sorted entries."""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array, lift
from .choosing import require
from .define import primitive
from .dispatch import Ints, Unsupported, array, cast, implements, inexact
from .elementwise import where
from .indexing import take_along_axis
from .pieces import gather, scatter
from .reductions import Axis, count, cumsum, from_end, one_axis, shifted
from .shape import as_shape
from .views import lying_as

Kind = str | None  # the algorithm

argsort = primitive(lambda x, axis, kind: x.argsort(axis, kind), None, name="argsort")


@implements(np.argsort)
def _argsort(
    a: Array, axis: int | None = -1, kind: Kind = None, *, stable: bool | None = None
) -> Array:
    a, axis = one_axis(a, axis)
    return argsort(a, axis=axis, kind="stable" if stable else kind)


@implements(np.sort)
def _sort(
    a: Array, axis: int | None = -1, kind: Kind = None, *, stable: bool | None = None
) -> Array:
    # Equal entries keep their order. If they shared their gradients, as in `max`, a smooth
    # function of all the sorted entries would get a wrong Hessian.
    a, axis = one_axis(a, axis)
    return lying_as(take_along_axis(a, argsort(a, axis=axis, kind="stable"), axis), a)


def _partition_order(x: Array, kth: Ints, axis: int) -> Array:
    """Where each entry of `np.partition` comes from; `np.argpartition` may pick another order."""
    ranks = np.partition(x, kth, axis).argsort(axis, "stable").argsort(axis)
    return np.take_along_axis(x.argsort(axis, "stable"), ranks, axis)


partition_order = primitive(_partition_order, None)


@implements(np.partition)
def _partition(a: Array, kth: Ints, axis: int | None = -1, kind: str = "introselect") -> Array:
    a, axis = one_axis(a, axis)
    return lying_as(take_along_axis(a, partition_order(a, kth=as_shape(kth), axis=axis), axis), a)


def _ties_shared(g: Array, y: Array, x: Array) -> Array:
    """In sorted `x`, give each entry the mean of `g` over its run of equal entries."""
    runs = cumsum((x != shifted(x, 1, 0)) | (np.arange(x.shape[-1]) == 0), axis=-1) - 1
    key = (*np.indices(x.shape, sparse=True)[:-1], runs)
    sums, sizes = (scatter(v, *key, shape=x.shape) for v in (g, np.ones(x.shape, y.dtype)))
    return gather(sums, *key) / gather(sizes, *key)


share_ties = primitive(lambda x: x, _ties_shared, name="share ties", selects=True, composite=True)


def _ordered(a: Array, axis: Axis, keepdims: bool, skip_nan: bool) -> tuple[Array, Array]:
    """The entries behind each result, sorted along a last axis, and how many of them count."""
    a = array(a)
    axes = from_end(axis, a.ndim)
    shape = [1 if k in axes else a.shape[k] for k in range(-a.ndim, 0) if keepdims or k not in axes]
    rows = np.moveaxis(a, axes, range(-len(axes), 0)).reshape(*shape, count(a, axes))
    if not rows.shape[-1]:
        return np.mean(rows, -1, keepdims=True), 1  # NaN
    rows = share_ties(_sort(rows))  # NaN sorts last
    if skip_nan:
        return rows, np.maximum(np.sum(~np.isnan(rows), -1), 1)
    return where(np.isnan(rows[..., -1:]), rows[..., -1:], rows), rows.shape[-1]


def _entry(rows: Array, place: Array) -> Array:
    """From each row, the entry at its `place`, which may have more axes in front."""
    return gather(rows, *np.indices(rows.shape[:-1], sparse=True), place)


@implements(np.median, using=(False,))
@implements(np.nanmedian, using=(True,))
def _median(
    skip_nan: bool,
    a: Array,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Array:
    rows, n = _ordered(inexact(a), axis, keepdims, skip_nan)
    low, high = _entry(rows, (n - 1) // 2), _entry(rows, n // 2)
    return where(n % 2 == 1, low, (low + high) / 2)


@implements(np.quantile, using=(1, False))
@implements(np.nanquantile, using=(1, True))
@implements(np.percentile, using=(100, False))
@implements(np.nanpercentile, using=(100, True))
def _quantile(
    whole: int,
    skip_nan: bool,
    a: Array,
    q: Array,
    axis: Axis = None,
    *,
    overwrite_input: bool = False,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    rows, n = _ordered(a, axis, keepdims, skip_nan)
    dtype = (np.ones((), rows.dtype) * 1.0 * lift(q)).dtype  # a Python number gives way
    q = cast(q, float) / whole
    require((q >= 0) & (q <= 1), f"q must lie between 0 and {whole}")
    q = q.reshape(q.shape + (1,) * (rows.ndim - 1))
    if method == "linear":
        place = q * (n - 1)
    elif skip_nan:
        raise Unsupported(f"method={method!r} is not supported where NaN is skipped")
    else:  # the quantile of the places is the place of the quantile
        place = np.quantile(np.arange(n), np.ravel(q), method=method).reshape(q.shape)  # type: ignore[call-overload]
    if place.dtype.kind != "f":
        return _entry(rows, place)
    below = np.floor(place).astype(int)
    low, high = (cast(_entry(rows, k), dtype) for k in (below, np.minimum(below + 1, n - 1)))
    t = cast(place - below, dtype)
    return where(t < 0.5, low + (high - low) * t, high - (high - low) * (1 - t))
