"""Functions known at sample points: grids, differences, integrals and interpolation."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.data import lift
from ..core.op import primitive
from ..core.operand import Operand
from .dispatch import Unsupported, array, implements, only
from .elementwise import where
from .indexing import gather
from .shape import along, broadcast, concatenate


@implements(np.linspace)
def _linspace(start: Any, stop: Any, num: int = 50, endpoint: bool = True) -> Any:
    start, stop = lift(start), lift(stop)
    if isinstance(num, Operand):
        raise Unsupported("`num` must be a plain integer")
    span = stop - start
    t = np.linspace(0, 1, num, endpoint, dtype=np.result_type(span.dtype, 1.0))
    return start + t.reshape((num,) + (1,) * span.ndim) * span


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
    return np.sum(dx * (y[..., 1:] + y[..., :-1]) / 2, -1)


@implements(np.gradient)
def _gradient(f: Any, spacing: Any = 1.0, *, axis: Any = None) -> Any:
    only(**{"np.ndim(spacing)": (np.ndim(spacing), [0])})
    slopes = []
    for k in range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim):
        steps = np.moveaxis(diff(f, axis=k), k, 0) / spacing
        joined = concatenate([steps[:1], (steps[1:] + steps[:-1]) / 2, steps[-1:]])
        slopes.append(np.moveaxis(joined, 0, k))
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def _rank_among(edges: Any, x: Any) -> Any:
    """How many of the sorted `edges` each entry of `x` has reached. Leading axes are batches."""
    if edges.ndim == 1:
        return np.searchsorted(edges, x, "right")
    return (edges[..., None, :] <= x[..., None]).sum(-1)


rank_among = primitive(_rank_among, None, None)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (array(v).astype(float) for v in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError(f"xp and fp must be vectors of one length: got {xp.shape}, {fp.shape}")
    i = np.clip(rank_among(xp, x.ravel()).reshape(x.shape) - 1, 0, max(len(xp) - 2, 0))
    j = np.minimum(i + 1, len(xp) - 1)
    x0, f0, run = gather(xp, i), gather(fp, i), gather(xp, j) - gather(xp, i)
    inside = f0 + (gather(fp, j) - f0) / where(run == 0, 1, run) * (x - x0)
    inside = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, inside)
