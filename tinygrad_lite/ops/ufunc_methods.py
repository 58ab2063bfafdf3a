"""`.accumulate`, `.reduce` and `.reduceat` of the ufuncs that have no primitive for them."""

from __future__ import annotations

import functools
import itertools

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array
from .dispatch import UFUNC_METHODS, implements
from .pieces import gather, scatter
from .reductions import cast
from .shape import concatenate, stack

ASSOCIATIVE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot),
    *(np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor),
)


def _accumulate(ufunc: np.ufunc, x: Array, axis: int = 0, dtype: np.dtype | None = None) -> Array:
    rows = np.moveaxis(cast(x, dtype), axis, 0)
    rows = rows.astype(ufunc.accumulate(np.zeros(0, rows.dtype), dtype=dtype).dtype)
    if ufunc in ASSOCIATIVE:  # each pass doubles the number of entries that a result covers
        reach = 1
        while reach < len(rows):
            rows = concatenate([rows[:reach], ufunc(rows[:-reach], rows[reach:])])
            reach *= 2
    elif len(rows):
        rows = stack(list(itertools.accumulate(rows, ufunc)))
    return np.moveaxis(rows, 0, axis)


def _reduce(
    ufunc: np.ufunc,
    x: Array,
    axis: int | None = 0,
    dtype: np.dtype | None = None,
    *,
    keepdims: bool = False,
) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if not x.size:
        return ufunc.reduce(np.zeros(x.shape, x.dtype), axis, dtype, keepdims=keepdims)
    if len(axes) > 1 and ufunc not in ASSOCIATIVE:
        raise ValueError(f"{ufunc.__name__} depends on the order, so it reduces one axis at a time")
    for k in axes:
        x = _accumulate(ufunc, x, k, dtype).take([-1], k)
    x = x if ufunc.identity is None else ufunc(x, ufunc.identity)
    return x if keepdims else x.squeeze(axes)


def _reduceat(
    ufunc: np.ufunc, x: Array, indices: Array, axis: int = 0, dtype: np.dtype | None = None
) -> Array:
    rows = np.moveaxis(cast(x, dtype), axis, 0)
    rows = cast(rows, ufunc.accumulate(np.zeros(0, rows.dtype), dtype=dtype).dtype)
    starts = np.asarray(indices, np.intp)
    lengths = np.add.reduceat(np.ones(len(rows), np.intp), starts)
    if ufunc is np.add:  # all the segments at once
        segment = np.repeat(np.arange(len(starts)), lengths)
        places = np.arange(len(segment)) + (starts + lengths - lengths.cumsum())[segment]
        rows = scatter(gather(rows, places), segment, shape=(len(starts), *rows.shape[1:]))
    else:
        segments = zip(starts, starts + lengths, strict=True)
        rows = stack([_accumulate(ufunc, rows[start:stop])[-1] for start, stop in segments])
    return np.moveaxis(rows, 0, axis)


for _ufunc in (*ASSOCIATIVE, np.subtract, np.divide):
    for _how, _method in {
        "accumulate": _accumulate,
        "reduce": _reduce,
        "reduceat": _reduceat,
    }.items():
        if (_ufunc, _how) not in UFUNC_METHODS:
            implements(getattr(_ufunc, _how))(functools.partial(_method, _ufunc))
