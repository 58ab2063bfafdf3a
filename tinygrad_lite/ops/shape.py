"""NumPy's functions that move entries without changing them, composed from a few ops."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..arrays.operand import TABLE, Operand
from .dispatch import array, implements, only
from .pieces import ALL, assemble, broadcast
from .views import linked, reshape, transpose

DType: TypeAlias = DTypeLike | None


def as_shape(shape: Any) -> Shape:
    several = type(shape) is tuple or np.iterable(shape)
    return tuple(map(operator.index, shape if several else [shape]))


def along(axis: int, key: Any) -> tuple[Array, ...]:
    """The key that applies `key` to one axis."""
    return (ALL,) * axis + (key,)


@implements(np.reshape)
def _reshape(
    a: Array, shape: Any = None, order: str = "C", *, newshape: Any = None, copy: bool | None = None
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
def _transpose(a: Array, axes: Any = None) -> Array:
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


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def _matrix_transpose(x: Array) -> Array:
    return _swapaxes(x, -1, -2)


@implements(np.moveaxis)
def _moveaxis(a: Array, source: Any, destination: Any) -> Array:
    # NumPy works out the order, on an empty array whose lengths are the axis numbers.
    axes = np.moveaxis(np.empty(range(a.ndim)), source, destination).shape
    return transpose(a, axes=axes)


@implements(np.rollaxis)
def _rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    return transpose(a, axes=np.rollaxis(np.empty(range(a.ndim)), axis, start).shape)


def _reshapes_like(function: Callable[..., Array]) -> None:
    """Implement a function that only changes the shape by asking NumPy for the new one."""

    def implementation(a: Array, *args: Any, **kwargs: Any) -> Array:
        return reshape(a, shape=function(np.broadcast_to(0, a.shape), *args, **kwargs).shape)

    TABLE[function] = implementation


_reshapes_like(np.squeeze)
_reshapes_like(np.expand_dims)


def _at_least(function: Callable[..., Array]) -> Array:
    def one(a: Array) -> Array:
        shape = function(np.broadcast_to(0, a.shape)).shape
        return a if shape == a.shape else a.reshape(shape)

    def implementation(*arys: Array) -> Array:
        return one(array(arys[0])) if len(arys) == 1 else tuple(one(array(a)) for a in arys)

    return implements(function)(implementation)


atleast_1d, atleast_2d, atleast_3d = map(_at_least, (np.atleast_1d, np.atleast_2d, np.atleast_3d))


@implements(np.broadcast_to)
def _broadcast_to(array: Array, shape: Any) -> Array:
    return linked(broadcast, array, {"shape": as_shape(shape)})


@implements(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> Array:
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
def _hstack(tup: Any, *, dtype: DType = None) -> Array:
    arrays = [atleast_1d(a) for a in tup]
    return concatenate(arrays, 0 if arrays[0].ndim == 1 else 1, dtype=dtype)


@implements(np.append)
def _append(arr: Array, values: Array, axis: int | None = None) -> Array:
    return concatenate([arr, values], axis)


@implements(np.block)
def _block(arrays: Array) -> Array:
    def depth(x: Array) -> int:
        return 1 + depth(x[0]) if isinstance(x, list) else 0

    def rank(x: Array) -> int:
        return max(map(rank, x)) if isinstance(x, list) else array(x).ndim

    def join(x: Array, axis: int) -> Array:
        if isinstance(x, list):
            return concatenate([join(item, axis + 1) for item in x], axis)
        return array(x).reshape((1,) * (ndim - rank(x)) + array(x).shape)

    ndim = max(depth(arrays), rank(arrays))
    return join(arrays, -depth(arrays))


@implements(np.array_split)
def _array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis, cuts = normalize_axis_index(axis, ary.ndim), indices_or_sections
    if np.ndim(cuts) == 0:
        cuts = np.cumsum([len(part) for part in np.array_split(range(ary.shape[axis]), cuts)])[:-1]
    ends = itertools.pairwise([None, *cuts, None])
    return [ary[along(axis, slice(start, stop))] for start, stop in ends]


@implements(np.split)
def _split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division; use np.array_split")
    return _array_split(ary, indices_or_sections, axis)


@implements(np.full_like)
def _full_like(
    a: Array, fill_value: Array, dtype: DType = None, order: str = "K", *, shape: Any = None
) -> Array:
    shape, dtype = a.shape if shape is None else as_shape(shape), dtype or a.dtype
    filled = broadcast(array(fill_value).astype(dtype), shape=shape)
    if not isinstance(filled, Operand):
        filled = a._like(filled) if isinstance(a, Operand) else np.array(filled)
    return filled.copy("F") if order == "F" else filled


def _columns(tup: Any) -> Array:
    arrays = map(array, tup)
    return concatenate([a.reshape(a.size, 1) if a.ndim < 2 else a for a in arrays], 1)


def _filler(value: int) -> Array:
    return lambda a, dtype=None, order="K", *, shape=None: _full_like(
        a, value, dtype, order, shape=shape
    )


TABLE.update(
    {
        np.shape: lambda a: a.shape,
        np.ndim: lambda a: a.ndim,
        np.size: lambda a, axis=None: a.size if axis is None else a.shape[axis],
        np.result_type: lambda *xs: np.result_type(*(getattr(x, "dtype", x) for x in xs)),
        np.triu_indices_from: lambda arr, k=0: np.triu_indices_from(np.empty(arr.shape), k),
        np.tril_indices_from: lambda arr, k=0: np.tril_indices_from(np.empty(arr.shape), k),
        np.diag_indices_from: lambda arr: np.diag_indices_from(np.empty(arr.shape)),
        np.vstack: lambda tup, *, dtype=None: concatenate(map(atleast_2d, tup), 0, dtype=dtype),
        np.dstack: lambda tup: concatenate(map(atleast_3d, tup), 2),
        np.column_stack: _columns,
        np.hsplit: lambda ary, indices_or_sections: _split(
            ary, indices_or_sections, min(ary.ndim - 1, 1)
        ),
        np.vsplit: lambda ary, indices_or_sections: _split(ary, indices_or_sections, 0),
        np.dsplit: lambda ary, indices_or_sections: _split(ary, indices_or_sections, 2),
        np.zeros_like: _filler(0),
        np.empty_like: _filler(0),
        np.ones_like: _filler(1),
    }
)


if hasattr(np, "unstack"):  # from NumPy 2.1
    implements(np.unstack)(lambda x, *, axis=0: tuple(_moveaxis(x, axis, 0)))
