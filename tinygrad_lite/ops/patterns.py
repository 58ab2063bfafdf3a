"""Flipping, rolling and repeating an array, and its diagonals and triangles."""

from __future__ import annotations

import operator

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays.data import Array, Shape
from ..arrays.operand import TABLE
from ..core.op import Op
from .define import primitive
from .dispatch import Function, Ints, implements
from .pieces import assemble, broadcast
from .shape import along, as_shape
from .views import Sharing, linked, lying_as


@implements(np.rot90)
def _rot90(m: Array, k: int = 1, axes: Ints = (0, 1)) -> Array:
    first, second = normalize_axis_tuple(axes, m.ndim)
    flipped: list[Shape] = [(), (second,), (first, second), (first,)]
    m = np.flip(m, flipped[k % 4])
    return m.swapaxes(first, second) if k % 2 else m


def _rolled(x: Array, cut: int, axis: int) -> Array:
    parts = x[along(x.ndim + axis, slice(cut, None))], x[along(x.ndim + axis, slice(cut))]
    return lying_as(np.concatenate(parts, axis), x)


roll: Op = primitive(
    _rolled,
    lambda g, y, x, cut, axis: roll(g, cut=-cut, axis=axis),
    name="roll",
    linear=True,
    composite=True,
)


@implements(np.roll)
def _roll(a: Array, shift: Ints, axis: Ints | None = None) -> Array:
    if axis is None and a.ndim != 1:
        return _roll(a.ravel(), shift).reshape(a.shape)
    for steps, k in np.broadcast(shift, 0 if axis is None else axis):
        k = normalize_axis_index(k, a.ndim)
        cut = -int(steps) % max(a.shape[k], 1)
        a = roll(a, cut=cut, axis=k - a.ndim)
    return a


@implements(np.tile)
def _tile(A: Array, reps: Ints) -> Array:
    reps = as_shape(reps)
    shape, reps = (1,) * (len(reps) - A.ndim) + A.shape, (1,) * (A.ndim - len(reps)) + reps
    pairs = list(zip(reps, shape, strict=True))
    spread = A.reshape([n for _, size in pairs for n in (1, size)])
    return broadcast(spread, shape=sum(pairs, ())).reshape([r * size for r, size in pairs])


@implements(np.repeat)
def _repeat(a: Array, repeats: Array, axis: int | None = None) -> Array:
    a, axis = (a.ravel(), 0) if axis is None or not a.ndim else (a, axis)
    axis = normalize_axis_index(axis, a.ndim)
    if np.ndim(repeats):
        return a[along(axis, np.repeat(np.arange(a.shape[axis]), np.asarray(repeats)))]
    before, n, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    copies = broadcast(a[along(axis + 1, None)], shape=(*before, n, int(repeats), *after))
    return copies.reshape(*before, n * int(repeats), *after)


def _windows_rule(g: Array, y: Array, x: Array, size: int, writeable: bool) -> Array:
    # g[..., i, j] belongs to entry i + j. Add it up in as few slices as possible.
    rows = np.moveaxis(g, -1 if size <= g.shape[-2] else -2, 0)
    keys = tuple(along(x.ndim - 1, slice(k, k + rows.shape[-1])) for k in range(len(rows)))
    return assemble(*rows, shape=x.shape, keys=keys, tiles=False)


# Each run of `size` entries along the last axis.
windows = primitive(
    lambda x, size, writeable: sliding_window_view(x, size, -1),
    _windows_rule,
    name="windows",
    kind=Sharing,
    linear=True,
)


@implements(sliding_window_view)
def _sliding_window_view(
    x: Array, window_shape: Ints, axis: Array = None, *, writeable: bool = False
) -> Array:
    sliding_window_view(np.broadcast_to(0, x.shape), window_shape, axis)  # NumPy checks these
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    for size, k in zip(as_shape(window_shape), axes, strict=True):
        y = linked(windows, np.moveaxis(x, k, -1), {"size": size, "writeable": writeable})
        x = np.moveaxis(y, -2, k)
    return x


def _on_diagonal(x: Array, offset: int, writeable: bool) -> Array:
    if type(x) is np.ndarray:
        return x.diagonal(offset, -2, -1)
    *batch, rows, columns = x.shape
    return x.reshape(*batch, rows * columns)[..., _diagonal_slice(rows, columns, offset)]


def _as_diagonal(v: Array, shape: Shape, offset: int) -> Array:
    """Matrices of zeros, with `v` on a diagonal."""
    *batch, rows, columns = shape
    keys = (along(len(batch), _diagonal_slice(rows, columns, offset)),)
    return assemble(v, shape=(*batch, rows * columns), keys=keys, tiles=False).reshape(shape)


on_diagonal = primitive(
    _on_diagonal,
    lambda g, y, x, offset, writeable: _as_diagonal(g, x.shape, offset),
    name="diagonal",
    kind=Sharing,
    linear=True,
    selects=True,
    composite=True,
)


def diagonal(a: Array, offset: int, axis1: int, axis2: int, writeable: bool = False) -> Array:
    if a.ndim != 2 or (axis1, axis2) != (0, 1):
        a = np.moveaxis(a, (axis1, axis2), (-2, -1))
    return linked(on_diagonal, a, {"offset": operator.index(offset), "writeable": writeable})


def _diagonal_slice(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    length = max(0, min(rows + min(offset, 0), columns - max(offset, 0)))
    start = offset if offset >= 0 else -offset * columns
    return slice(start, start + length * (columns + 1), columns + 1)


@implements(np.diag)
def _diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return diagonal(v, k, 0, 1)
    if v.ndim != 1:
        raise ValueError(f"np.diag takes a vector or a matrix: got shape {v.shape}")
    return _as_diagonal(v, (len(v) + abs(k),) * 2, k)


@implements(np.triu, using=(np.triu,))
@implements(np.tril, using=(np.tril,))
def _triangle(function: Function, m: Array, k: int = 0) -> Array:
    return np.where(function(np.ones(m.shape[-2:], bool), k), m, m.dtype.type(0))


TABLE[np.diagonal] = lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2)
TABLE[np.linalg.diagonal] = lambda x, *, offset=0: diagonal(x, offset, -2, -1)
TABLE[np.diagflat] = lambda v, k=0: _diag(v.ravel(), k)
TABLE[np.fliplr], TABLE[np.flipud] = lambda m: np.flip(m, 1), lambda m: np.flip(m, 0)
