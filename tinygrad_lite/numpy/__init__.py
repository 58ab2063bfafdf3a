"""NumPy, for programs that are to be differentiated: `import tinygrad_lite.numpy as np`.

Outside a transform or `jit`, and given no Value, this is NumPy. Inside, its new float arrays can
hold gradients. `mirror.py` has the general rule. Here are the exceptions: the calls that make an
array out of other things, which NumPy never hands over. The `.pyi` files tell editors that the
names are NumPy's.
"""

from __future__ import annotations

import functools

import numpy as np

from ..arrays.data import Array, is_array
from ..core.value import Value
from ..graph.zero_d import as_ndarray
from ..mirror import Mirrored, instead_of, mirror, stacked
from ..ops.dispatch import DType
from ..ops.dispatch import array as as_array
from ..ops.views import layout


@instead_of(np.array)
def array(
    object: Array,
    dtype: DType = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    like: object = None,
) -> Array:
    if dtype is not None and np.dtype(dtype).kind == "O":
        return np.array(object, dtype, ndmin=ndmin)
    x = as_array(object)
    if dtype is not None and x.dtype != dtype:
        x, copy = as_ndarray(x.astype(dtype)), False
    if copy or (order in ("C", "F") and x.ndim and not layout(x).flags[order]):
        x = as_ndarray(x.copy(order or "K"))
    return x[(None,) * (ndmin - x.ndim)] if ndmin > x.ndim else x


@instead_of(np.asarray)
def asarray(a: Array, dtype: DType = None, order: str | None = None, **options: object) -> Array:
    return array(a, dtype, order=order, **{"copy": None, **options})


@instead_of(np.ascontiguousarray)
def ascontiguousarray(a: Array, dtype: DType = None) -> Array:
    return array(a, dtype, copy=None, order="C", ndmin=1)


asanyarray = Mirrored(np.asanyarray, f"{__name__}:asanyarray", asarray)


@instead_of(np.full)
def full(shape: Array, fill_value: Array, dtype: DType = None, order: str = "C") -> Array:
    return array(np.broadcast_to(stacked(fill_value), shape), dtype, order=order)


@instead_of(np.full_like)
def full_like(a: Array, fill_value: Array, dtype: DType = None, **options: object) -> Array:
    like = np.empty_like(stacked(a), dtype, **options)
    return full(like.shape, fill_value, like.dtype)


@instead_of(np.isscalar)
def isscalar(element: Array) -> bool:
    return getattr(element, "shape", None) == () and not is_array(element)


def _joined(joiner: Array, key: Array) -> Array:
    """`np.r_[key]` or `np.c_[key]`. NumPy shows what shape each item would take."""
    items = list(key) if type(key) is tuple else [key]
    directive = [items.pop(0)] if isinstance(items[0], str) else []
    items = [np.r_[x] if isinstance(x, slice) else stacked(x) for x in items]
    shapes = [joiner[*directive, np.empty(np.shape(x), bool)].shape for x in items]
    axis = int(directive[0].partition(",")[0]) if directive else joiner.axis
    dtype = np.result_type(*(x if type(x) in (int, float) else as_array(x).dtype for x in items))
    return np.concatenate(list(map(np.reshape, items, shapes)), axis).astype(dtype, copy=False)


r_ = Mirrored(np.r_, f"{__name__}:r_", functools.partial(_joined, np.r_))
c_ = Mirrored(np.c_, f"{__name__}:c_", functools.partial(_joined, np.c_))
fromfile = np.fromfile  # not wrapped, so that `jit` sees it read a file
mgrid, ogrid = Mirrored(np.mgrid), Mirrored(np.ogrid)


class _ArrayType(type):
    """Makes `ndarray` below stand for NumPy's class and for Values. Its subclasses are ordinary."""

    def __call__(cls, *args: object, **kwargs: object) -> Array:
        make = Mirrored(np.ndarray) if cls is ndarray else super().__call__
        return make(*args, **kwargs)

    def __instancecheck__(cls, x: object) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(x)
        return is_array(x) if isinstance(x, Value) else isinstance(x, np.ndarray)

    def __subclasscheck__(cls, other: type) -> bool:
        return type.__subclasscheck__(np.ndarray if cls is ndarray else cls, other)

    def __eq__(cls, other: object) -> bool:
        return other is cls or (cls is ndarray and other in (np.ndarray, Value))

    __hash__ = type.__hash__


class ndarray(np.ndarray, metaclass=_ArrayType):
    __doc__ = np.ndarray.__doc__


mirror(__name__)
