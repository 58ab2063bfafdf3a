"""Functions known at sample points: grids, differences, integrals and interpolation."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays.data import Array, differentiable, lift
from .define import primitive
from .dispatch import DType, Ints, array, cast, double, implements, inexact, only
from .elementwise import where
from .pieces import broadcast, gather
from .shape import along, concatenate


@implements(np.linspace)
def _linspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    start, stop, num = lift(start) * 1.0, lift(stop) * 1.0, operator.index(num)
    if num < 0:
        raise ValueError(f"the number of samples cannot be negative: got {num}")
    span, steps = array(stop - start), num - bool(endpoint)
    counts = np.arange(num, dtype=span.real.dtype).reshape((num,) + (1,) * span.ndim)
    y = start + counts * (span / max(steps, 1))
    y = where(counts == steps, stop, y) if endpoint and steps > 0 else y  # exactly, not rounded
    y = np.moveaxis(y, 0, axis) if axis else y
    y = cast(np.floor(y) if np.dtype(dtype).kind in "iu" else y, dtype)
    return (y, span / steps if steps > 0 else np.nan) if retstep else y


@implements(np.logspace)
def _logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Array = 10.0,
    dtype: DType = None,
    axis: int = 0,
) -> Array:
    exponents = _linspace(start, stop, num, endpoint)
    extra = (None,) * (np.ndim(base) + 1 - exponents.ndim)  # the samples' axis stays in front
    return cast(np.moveaxis(np.power(base, exponents[:, *extra]), 0, axis), dtype)


@implements(np.diff)
def diff(
    a: Array, n: int = 1, axis: int = -1, prepend: Array = None, append: Array = None
) -> Array:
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


@implements(np.ediff1d)
def _ediff1d(ary: Array, to_end: Array = None, to_begin: Array = None) -> Array:
    steps = diff(array(ary).ravel())
    parts = [x for x in (to_begin, steps, to_end) if x is not None]
    return concatenate(parts, None, dtype=steps.dtype)


@implements(np.unwrap)
def _unwrap(p: Array, discont: Array = None, axis: int = -1, *, period: Array = 2 * np.pi) -> Array:
    p = np.moveaxis(array(p), axis, 0)
    dtype = (p[:0] * period).dtype
    steps = cast(diff(p, axis=0), dtype)
    half = period / 2 if differentiable(dtype) else period // 2
    shortest = (steps + half) % period - half
    # A step of just half a period keeps its sign.
    shortest = where((2 * shortest == -period) & (steps > 0), half, shortest)
    changes = where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps)
    return np.moveaxis(concatenate([p[:1], p[1:] + changes.cumsum(0)], dtype=dtype), 0, axis)


@implements(np.trapezoid)
def _trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = array(y)
    k = normalize_axis_index(axis, y.ndim)
    if x is not None:
        x = array(x)
        dx = diff(x)[:, *[None] * (y.ndim - 1 - k)] if x.ndim == 1 else diff(x, axis=axis)
    return np.sum(lift(dx) * (y[along(k, slice(1, None))] + y[along(k, slice(-1))]) / 2.0, axis)


def _parabola_slope(f: Array, left: Array, right: Array, t: Array) -> Array:
    """For each three neighbours in `f`, which lie at 0, `left` and `left + right`, the slope at
    `t` of the parabola through them."""
    width = left + right
    middle = where((2 * t == width) & ~np.isfinite(f[1:-1]), 0, f[1:-1])  # it has no weight there
    return (
        (2 * t - left - width) / (left * width) * f[:-2]
        + (width - 2 * t) / (left * right) * middle
        + (2 * t - left) / (right * width) * f[2:]
    )


def _slopes(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """`np.gradient` along one axis. `spacing` is one step, or the coordinates."""
    if axis:
        return np.moveaxis(_slopes(np.moveaxis(f, axis, 0), 0, spacing, edge_order), 0, axis)
    if len(f) <= edge_order:
        raise ValueError(f"edge_order={edge_order} needs more than {len(f)} entries along an axis")
    if not np.ndim(spacing):
        h = [spacing] * 2
        inner = (f[2:] - f[:-2]) / (2.0 * spacing)
    elif np.shape(spacing) == f.shape[:1]:
        h = diff(inexact(spacing))[:, *[None] * (f.ndim - 1)]
        inner = _parabola_slope(f, h[:-1], h[1:], h[:-1])
    else:
        raise ValueError(f"coordinates of shape {np.shape(spacing)} do not fit {len(f)} entries")
    if edge_order == 1:
        first, last = (f[1:2] - f[:1]) / h[0], (f[-1:] - f[-2:-1]) / h[-1]
    else:
        first = _parabola_slope(f[:3], h[0], h[1], 0)
        last = _parabola_slope(f[-3:], h[-2], h[-1], h[-2] + h[-1])
    return concatenate([first, inner, last], dtype=f.dtype)


@implements(np.gradient)
def _gradient(f: Array, *varargs: Array, axis: Ints | None = None, edge_order: int = 1) -> Array:
    only(edge_order=(edge_order, [1, 2]))
    f, spacings = inexact(f), [lift(h) for h in varargs or [1.0]]
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"give one spacing, or one for each of the {len(axes)} axes")
    slopes = [_slopes(f, k, h, edge_order) for k, h in zip(axes, spacings, strict=True)]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _rank_among(edges: Array, x: Array) -> Array:
    """How many of the sorted `edges` each entry of `x` has reached. Leading axes are batches."""
    if edges.ndim == 1:
        return np.searchsorted(edges, x, "right")
    return np.vectorize(_rank_among, [np.intp], signature="(n),(m)->(m)")(edges, x)


rank_among = primitive(_rank_among, None, None)


@implements(np.interp)
@np.errstate(invalid="ignore")
def _interp(
    x: Array, xp: Array, fp: Array, left: Array = None, right: Array = None, period: Array = None
) -> Array:
    x, xp, fp = cast(x, float), cast(xp, float), double(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError(f"xp and fp must be vectors of one length: got {xp.shape}, {fp.shape}")
    if period is not None:  # one period, with a knot of its neighbours at each end
        period, order = abs(period), np.argsort(xp % abs(period))
        x, xp, fp = x % period, gather(xp % period, order), gather(fp, order)
        xp = concatenate([xp[-1:] - period, xp, xp[:1] + period])
        return _interp(x, xp, concatenate([fp[-1:], fp, fp[:1]]))
    last = len(xp) - 1
    i = np.maximum(rank_among(xp, x.ravel()).reshape(x.shape) - 1, 0)  # the knot at or before x
    j = np.where(i < last, i + 1, max(last - 1, 0))  # the other end of its line
    (x0, x1), (f0, f1) = ((gather(v, i), gather(v, j)) for v in (xp, fp))
    slope = (f1 - f0) / where(x1 == x0, np.inf, x1 - x0)
    y = f0 + slope * (x - x0)
    # Beside an inf or a NaN, that can be NaN where there is an answer.
    from_other_end = where(f0 == f1, f0, f1 + slope * (x - x1))
    y = where(np.isnan(y) & ~np.isnan(x), where(x == x0, f0, from_other_end), y)
    y = where(x > xp[-1], fp[-1] if right is None else right, y if last else f0)
    return where(x < xp[0], fp[0] if left is None else left, y)
