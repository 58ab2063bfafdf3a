"""`.accumulate` and `.reduce` of the ufuncs that have no primitive for them."""

from __future__ import annotations

import functools
import itertools

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array
from .dispatch import UFUNC_METHODS, implements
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


for _ufunc in (*ASSOCIATIVE, np.subtract, np.divide):
    for _method in (_accumulate, _reduce):
        if (_ufunc, _name := _method.__name__.strip("_")) not in UFUNC_METHODS:
            implements(getattr(_ufunc, _name))(functools.partial(_method, _ufunc))
