"""Quicker ways to ask NumPy for the same numbers. There are no derivatives here.

NumPy pays for each start along the last axis, so it is slow where that axis is short.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from .data import Array

Axes = tuple[int, ...]
SHORT = 128  # entries in a row; NumPy sums longer ones pairwise, which is more accurate


@functools.lru_cache(maxsize=1024)
def _as_matrix(shape: Axes, axis: Axes, keepdims: bool) -> tuple[int, int, int, Axes] | None:
    """For a reduction of just the first or just the last axes: the rows and columns of the matrix
    that it amounts to, which of those two axes goes, and the shape of the result."""
    ndim, count = len(shape), len(axis)
    first, last = axis == tuple(range(-ndim, count - ndim)), axis == tuple(range(-count, 0))
    cut = count if first else ndim - count
    rows, columns = math.prod(shape[:cut]), math.prod(shape[cut:])
    if first == last or rows < 8 or not columns or (last and columns > SHORT):
        return None
    kept = [1 if k in axis else shape[k] for k in range(-ndim, 0) if keepdims or k not in axis]
    return rows, columns, int(last), tuple(kept)


@functools.cache
def _ones(dtype: np.dtype) -> np.ndarray:
    return np.ones(4096, dtype)


def add_up(x: Array, axis: Axes, keepdims: bool) -> Array:
    """A sum. Over many short rows, it is a product with ones."""
    if type(x) is np.ndarray and x.ndim > len(axis) and x.dtype.char in "fd":
        form = x.flags.c_contiguous and _as_matrix(x.shape, axis, keepdims)
        if form:
            rows, columns, last, shape = form
            n, matrix = columns if last else rows, x.reshape(rows, columns)
            ones = _ones(x.dtype)[:n] if n <= 4096 else np.ones(n, x.dtype)
            sums = matrix.dot(ones) if last else ones.dot(matrix)
            return sums if len(shape) == 1 else sums.reshape(shape)
        if x.flags.c_contiguous and axis == (-2,) and 0 < x.shape[-1] < 16 < x.shape[-2] <= 4096:
            sums = np.matmul(_ones(x.dtype)[: x.shape[-2]], x)
            return sums[..., None, :] if keepdims else sums
    return np.add.reduce(x, axis, keepdims=keepdims)  # type: ignore[call-overload]


def extreme(ufunc: np.ufunc, x: Array, axis: Axes, keepdims: bool) -> Array:
    """A maximum or minimum. Many short rows are turned into a few long ones first."""
    form = type(x) is np.ndarray and x.flags.c_contiguous and _as_matrix(x.shape, axis, keepdims)
    if form and form[2] and form[1] <= min(form[0], SHORT // 2):
        return ufunc.reduce(x.reshape(form[:2]).T.copy()).reshape(form[3])
    return ufunc.reduce(x, axis, keepdims=keepdims)


def masked(x: Array, keep: Array) -> Array:
    """`np.where(keep, x, 0)`. Multiplying the bits by 1 or 0 does that with no branches."""
    if type(keep) is np.bool_ and type(x) is np.float64:
        return x if keep else np.float64(0)
    plain = type(keep) is np.ndarray and type(x) in (np.ndarray, np.float32, np.float64)
    if plain and keep.size >= 512 and x.itemsize <= 8:
        bits = x.view(f"i{x.itemsize}")
        # A gradient takes the layout of the forward pass, since to mix two layouts is slow.
        out = np.empty_like(keep, bits.dtype) if keep.shape == x.shape else None
        return np.multiply(bits, keep, out=out).view(x.dtype)
    return np.where(keep, x, 0)
