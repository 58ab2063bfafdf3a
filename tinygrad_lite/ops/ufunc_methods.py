"""`.accumulate` and `.reduce` of ufuncs, such as `np.add.reduce`."""

from __future__ import annotations

import itertools
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array
from ..arrays.operand import TABLE
from .dispatch import DType, cast
from .shape import concatenate, stack
from .special import logsumexp

ASSOCIATIVE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot),
    *(np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor),
)


def _accumulate(ufunc: np.ufunc, x: Array, axis: int = 0, dtype: DType = None) -> Array:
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
    ufunc: np.ufunc, x: Array, axis: int | None = 0, dtype: DType = None, *, keepdims: bool = False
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
    TABLE[_ufunc.accumulate] = partial(_accumulate, _ufunc)
    TABLE[_ufunc.reduce] = partial(_reduce, _ufunc)

# Some have primitives of their own, which are quicker.
for _method, _function in (
    *((np.add.reduce, np.sum), (np.add.accumulate, np.cumsum)),
    *((np.multiply.reduce, np.prod), (np.multiply.accumulate, np.cumprod)),
    *((np.maximum.reduce, np.max), (np.minimum.reduce, np.min)),
    *((np.logical_or.reduce, np.any), (np.logical_and.reduce, np.all)),
):
    TABLE[_method] = partial(TABLE[_function], axis=0)
TABLE[np.logaddexp.reduce] = partial(logsumexp, axis=0)
