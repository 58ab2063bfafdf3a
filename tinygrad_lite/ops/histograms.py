"""Counting into bins. The gradient reaches the weights, and edges that the data decide."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ..arrays.operand import Operand
from .calculus import rank_among
from .choosing import require
from .dispatch import Unsupported, array, implements
from .indexing import in_range
from .pieces import scatter
from .reductions import (
    cast,
)
from .shape import (
    stack,
)


@implements(np.bincount)
def _bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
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


def _edges(x: Any, bins: Any, ends: Any) -> Any:
    if isinstance(bins, str):
        raise Unsupported(f"bins={bins!r} is not supported on Values; give a number or the edges")
    if np.ndim(bins):
        return array(bins).copy()
    low, high = ends if ends is not None else (x.min(), x.max()) if x.size else (0, 1)
    if bins < 1:
        raise ValueError(f"a histogram needs at least one bin: got {bins}")
    margin = np.where(low == high, 0.5, 0).astype(np.result_type(x.dtype, 1.0))
    return np.linspace(low - margin, high + margin, bins + 1)


def _counts(columns: list[Any], edges: list[Any], density: Any, weights: Any) -> Any:
    """A histogram with an axis for each column of coordinates."""
    weights = np.ones(columns[0].shape, np.intp) if weights is None else array(weights)
    if {x.shape for x in columns} != {weights.shape}:
        raise ValueError(
            f"the data and weights must have one shape: got {columns[0].shape}, {weights.shape}"
        )
    places = []
    for x, e in zip(columns, edges, strict=True):
        require(e[1:] >= e[:-1], "the edges of the bins must be numbers that increase")
        places.append(rank_among(e, x.ravel()) - (x.ravel() == e[-1]) * 1)  # the last bin is closed
    # What lies outside goes into one more bin at each end.
    counts = scatter(weights.ravel(), *places, shape=tuple(len(e) + 1 for e in edges))
    counts = counts[(slice(1, -1),) * len(edges)]
    if not density:
        return counts
    volumes = functools.reduce(np.multiply.outer, [cast(np.diff(e), float) for e in edges])
    return counts / volumes / counts.sum()


@implements(np.histogram)
def _histogram(
    a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    edges = _edges(array(a), bins, range)
    return _counts([array(a)], [edges], density, weights), edges


@implements(np.histogram2d)
def _histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    columns = list(stack([x, y], dtype=None if range is None else float))
    weights = None if weights is None else cast(weights, float)
    bins = bins if hasattr(bins, "__len__") and len(bins) == 2 else (bins, bins)
    edges = list(map(_edges, columns, bins, (None, None) if range is None else range))
    return cast(_counts(columns, edges, density, weights), float), *edges
