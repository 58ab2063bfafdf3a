"""NumPy's functions that move entries without changing them, composed from a few ops."""

from __future__ import annotations

import inspect
import itertools
import operator
from collections.abc import Sequence

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays.data import Array, Shape, zeros_view
from ..arrays.operand import TABLE, Operand
from ..graph.zero_d import as_ndarray
from .dispatch import DType, Function, Ints, array, implements, only
from .pieces import ALL, assemble, broadcast
from .views import linked, lying_as, reshape, transpose


def as_shape(shape: Array) -> Shape:
    several = type(shape) is tuple or np.iterable(shape)
    return tuple(map(operator.index, shape if several else [shape]))


def along(axis: int, key: Array) -> tuple[Array, ...]:
    """The key that applies `key` to one axis."""
    return (ALL,) * axis + (key,)


@implements(np.reshape)
def _reshape(
    a: Array, shape: Array = None, order: str = "C", *, newshape: Array = None, copy: Array = None
) -> Array:
    only(copy=(copy, [None, True]))
    a = a.copy() if copy else a
    shape = as_shape(newshape if shape is None else shape)
    if order != "C":
        only(order=(order, ["C", "F"]))
        return _reshape(a.T, shape[::-1]).T
    return reshape(a, shape=shape)


@implements(np.ravel)
def _ravel(a: Array, order: str = "C") -> Array:
    only(order=(order, ["C", "F"]))
    flat = reshape(a if order == "C" else a.T, shape=(a.size,))
    if getattr(flat, "_link", None):
        flat._link.only_if_dense = True
    return flat


@implements(np.transpose)
def _transpose(a: Array, axes: Ints | None = None) -> Array:
    if axes is None:
        return transpose(a, axes=tuple(range(a.ndim))[::-1])
    axes = tuple([normalize_axis_index(k, a.ndim) for k in as_shape(axes)])
    if len(set(axes)) != a.ndim:
        raise ValueError(f"transpose takes all {a.ndim} axes; to exchange two, use swapaxes")
    return transpose(a, axes=axes)


@implements(np.swapaxes)
def _swapaxes(a: Array, axis1: int, axis2: int) -> Array:
    axes = list(range(a.ndim))
    i, j = normalize_axis_index(axis1, len(axes)), normalize_axis_index(axis2, len(axes))
    axes[i], axes[j] = j, i
    return transpose(a, axes=tuple(axes))


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Ints, destination: Ints) -> Array:
    # NumPy works out the order, on an empty array whose lengths are the axis numbers.
    axes = np.moveaxis(np.empty(range(a.ndim)), source, destination).shape
    return transpose(a, axes=axes)


@implements(np.squeeze, using=(np.squeeze,))
@implements(np.expand_dims, using=(np.expand_dims,))
def _reshaped_by(function: Function, a: Array, *args: Ints, **kwargs: Ints) -> Array:
    """NumPy works out the new shape, on an array that takes no memory."""
    return reshape(a, shape=function(np.broadcast_to(0, a.shape), *args, **kwargs).shape)


@implements(np.atleast_1d, using=(np.atleast_1d,))
@implements(np.atleast_2d, using=(np.atleast_2d,))
@implements(np.atleast_3d, using=(np.atleast_3d,))
def _at_least(function: Function, *arys: Array) -> Array:
    if len(arys) != 1:
        return tuple(_at_least(function, a) for a in arys)
    a = array(arys[0])
    shape = function(np.broadcast_to(0, a.shape)).shape
    return a if shape == a.shape else a.reshape(shape)


atleast_1d, atleast_2d = TABLE[np.atleast_1d], TABLE[np.atleast_2d]


@implements(np.broadcast_to)
def _broadcast_to(array: Array, shape: Ints) -> Array:
    return linked(broadcast, array, {"shape": as_shape(shape)})


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Array) -> Array:
    shape = np.broadcast_shapes(*(array(a).shape for a in args))
    return tuple(a if a.shape == shape else _broadcast_to(a, shape) for a in map(array, args))


@implements(np.meshgrid)
def _meshgrid(*xi: Array, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Array:
    only(indexing=(indexing, ["xy", "ij"]))
    axes = [1 - k if k < 2 <= len(xi) and indexing == "xy" else k for k in range(len(xi))]
    lines = [
        array(x).reshape([-1 if k == axis else 1 for k in range(len(xi))])
        for x, axis in zip(xi, axes, strict=True)
    ]
    return tuple(x.copy() if copy else x for x in (lines if sparse else _broadcast_arrays(*lines)))


def _join(arrays: list[Array], shape: Shape, keys: list[Array], dtype: DType) -> Array:
    # Each part goes straight to the result's dtype, as a wider one on the way could round it.
    dtype = np.result_type(*{a.dtype for a in arrays}) if dtype is None else dtype
    arrays = [a if a.dtype == dtype else a.astype(dtype) for a in arrays]
    return assemble(*arrays, shape=shape, keys=tuple(keys), tiles=True)


@implements(np.concatenate)
def concatenate(arrays: Array, axis: int | None = 0, *, dtype: DType = None) -> Array:
    arrays = [array(a) for a in arrays]
    if axis is None:
        arrays, axis = [a.ravel() for a in arrays], 0
    shapes = [a.shape for a in arrays]
    axis = normalize_axis_index(axis, len(shapes[0]))
    if len({(len(s), s[:axis], s[axis + 1 :]) for s in shapes}) > 1:
        raise ValueError(f"to concatenate, shapes may differ only in axis {axis}: got {shapes}")
    edges = [0, *itertools.accumulate(s[axis] for s in shapes)]
    keys = [along(axis, slice(*ends)) for ends in itertools.pairwise(edges)]
    return _join(arrays, (*shapes[0][:axis], edges[-1], *shapes[0][axis + 1 :]), keys, dtype)


@implements(np.stack)
def stack(arrays: Array, axis: int = 0, *, dtype: DType = None) -> Array:
    arrays = [array(a) for a in arrays]
    shapes = {a.shape for a in arrays}
    if len(shapes) != 1:
        raise ValueError(f"to stack, all shapes must be the same: got {sorted(shapes)}")
    (shape,) = shapes
    axis = normalize_axis_index(axis, len(shape) + 1)
    keys = [along(axis, k) for k in range(len(arrays))]
    return _join(arrays, (*shape[:axis], len(arrays), *shape[axis:]), keys, dtype)


@implements(np.hstack)
def _hstack(tup: Sequence[Array], *, dtype: DType = None) -> Array:
    arrays = [atleast_1d(a) for a in tup]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, dtype=dtype)


@implements(np.column_stack)
def _column_stack(tup: Sequence[Array]) -> Array:
    return concatenate([a.reshape(a.size, 1) if a.ndim < 2 else a for a in map(array, tup)], 1)


@implements(np.block)
def _block(arrays: Array) -> Array:
    def depth(x: Array) -> int:
        return 1 + depth(x[0]) if isinstance(x, list) else 0

    def blank(x: Array) -> Array:
        return list(map(blank, x)) if isinstance(x, list) else np.empty(array(x).shape, bool)

    def join(x: Array, axis: int) -> Array:
        if isinstance(x, list):
            return concatenate([join(item, axis + 1) for item in x], axis)
        return array(x).reshape((1,) * (ndim - array(x).ndim) + array(x).shape)

    ndim = np.block(blank(arrays)).ndim  # NumPy also checks the nesting
    return join(arrays, -depth(arrays))


@implements(np.array_split)
def _array_split(ary: Array, indices_or_sections: Array, axis: int = 0) -> list[Array]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        cuts = np.cumsum([len(part) for part in np.array_split(range(ary.shape[axis]), cuts)])[:-1]
    ends = itertools.pairwise([None, *cuts, None])
    return [ary[along(axis, slice(start, stop))] for start, stop in ends]


@implements(np.full_like)
def _full_like(
    a: Array, fill_value: Array, dtype: DType = None, order: str = "K", *, shape: Ints | None = None
) -> Array:
    shape, dtype = a.shape if shape is None else as_shape(shape), dtype or a.dtype
    filled = broadcast(array(fill_value).astype(dtype), shape=shape)
    if not isinstance(filled, Operand):
        filled = a._like(filled) if isinstance(a, Operand) else np.array(filled)
    if order in ("C", "F"):
        return as_ndarray(filled.copy("F") if order == "F" else filled)
    return as_ndarray(lying_as(filled, a))


@implements(np.zeros_like, np.empty_like, using=(0,))
@implements(np.ones_like, using=(1,))
def _filled_like(
    value: int, a: Array, dtype: DType = None, order: str = "K", *, shape: Ints | None = None
) -> Array:
    return _full_like(a, value, dtype, order, shape=shape)


TABLE[np.shape], TABLE[np.ndim] = lambda a: a.shape, lambda a: a.ndim
TABLE[np.size] = lambda a, axis=None: np.size(zeros_view(a.shape, a.dtype), axis)
TABLE[np.result_type] = lambda *xs: np.result_type(*(getattr(x, "dtype", x) for x in xs))
TABLE[np.matrix_transpose] = TABLE[np.linalg.matrix_transpose] = lambda x: _swapaxes(x, -1, -2)
TABLE[np.vstack] = lambda tup, *, dtype=None: concatenate(map(atleast_2d, tup), 0, dtype=dtype)
TABLE[np.dstack] = lambda tup: concatenate(map(TABLE[np.atleast_3d], tup), 2)
TABLE[np.append] = lambda arr, values, axis=None: concatenate([arr, values], axis)

# NumPy's own code for these reads only the shape, slices, and calls the functions above.
for _function in (
    *(np.split, np.hsplit, np.vsplit, np.dsplit, np.flip, np.rollaxis),
    *(np.triu_indices_from, np.tril_indices_from),
):
    TABLE[_function] = inspect.unwrap(_function)
TABLE[np.diag_indices_from] = lambda arr: np.diag_indices_from(np.empty(arr.shape))
if hasattr(np, "unstack"):  # from NumPy 2.1
    TABLE[np.unstack] = lambda x, *, axis=0: tuple(_moveaxis(x, axis, 0))
