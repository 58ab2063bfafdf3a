"""Counting into bins. The gradient reaches the weights, and edges that the data decide."""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import Operand
from .calculus import rank_among
from .choosing import require
from .dispatch import Unsupported, array, implements
from .indexing import in_range
from .pieces import scatter
from .reductions import cast


@implements(np.bincount)
def _bincount(x: Array, /, weights: Array = None, minlength: int = 0) -> Array:
    x = array(x)
    if x.dtype.kind not in "iub":
        raise TypeError(f"np.bincount counts integers, not {x.dtype}; use .astype(int)")
    weights = np.ones(x.shape, np.intp) if weights is None else cast(weights, float)
    if x.ndim != 1 or weights.shape != x.shape:
        raise ValueError(
            f"x and weights must be vectors of one length: got {x.shape}, {weights.shape}"
        )
    # Under vmap and jit the result has one length for all data, which `minlength` can give.
    fixed = not x.size or (minlength and isinstance(x, Operand))
    n = minlength if fixed else max(minlength, int(x.max()) + 1)
    x = in_range(
        cast(x, np.intp), size=n, complaint=f"np.bincount got {{}}, which is not in range({n})"
    )
    return scatter(weights, x, shape=(n,))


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
