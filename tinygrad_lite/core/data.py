"""The numbers inside a Value, and who may write to them.

A graph must remember what it computed with, but copying every array would be slow. So the
engine marks its own arrays read-only and shares those freely. An array that can be written to
is one that the user can see: the graph takes a copy of it when it needs one.
"""

from __future__ import annotations

import functools
import numbers
import weakref
from typing import Any

import numpy as np
from numpy import float64, ndarray

from .operand import TABLE, Operand

LARGE = 8192  # entries; from here on, saving a copy or a pass is worth some bookkeeping
_DOUBLE = np.dtype(float)
READY = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.bool_})


def freeze(data: Any) -> Any:
    """Take ownership of freshly computed data. A float64 scalar is kept as a Python float."""
    if type(data) is ndarray:
        if data.ndim:
            data.setflags(False)  # type: ignore[call-arg]  # `write=` would double its cost
            return data
        data = data[()]
    return float(data) if type(data) is float64 else data


def thaw(data: Any) -> Any:
    """Data that the user may keep and change without touching any graph."""
    if type(data) is np.ndarray and data.ndim:
        return data if data.flags.writeable else data.copy()
    return data._thaw() if hasattr(data, "_thaw") else freeze(data)


_snapshots: dict[Any, weakref.ref[ndarray]] = {}  # recent ones, by where they were taken from


def snapshot(array: ndarray) -> ndarray:
    """A read-only copy. A loop that uses one large array again and again gets one copy of it."""
    key = None
    if array.nbytes >= LARGE and array.itemsize <= 8:
        key = id(array if array.base is None else array.base), array.shape, array.dtype
        known = _snapshots.get(key, lambda: None)()
        if known is not None and same_bits(known, array):
            return known
    copy = array.copy("K")
    copy.setflags(False)  # type: ignore[call-arg]
    if key:
        if len(_snapshots) >= 1024:
            _snapshots.clear()
        _snapshots[key] = weakref.ref(copy)
    return copy


def same_bits(a: ndarray, b: ndarray) -> bool:
    """Whether two arrays of one shape and dtype are equal, NaNs and signs of zero included."""
    if a.size < LARGE:
        return a.tobytes() == b.tobytes()
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")
    return bool(a.flat[-1] == b.flat[-1] and (a == b).all())


@functools.lru_cache(maxsize=64)
def hollow(shape: tuple[int, ...], dtype: np.dtype[Any]) -> np.ndarray:
    """Takes the place of an array of which only the shape and dtype are still needed."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def shape_of(data: Any) -> tuple[int, ...]:
    return getattr(data, "shape", ())


def dtype_of(data: Any) -> np.dtype[Any]:
    return _DOUBLE if type(data) is float else getattr(data, "dtype", None) or np.dtype(type(data))


def lift(x: Any) -> Any:
    """Anything array-like as a number, an ndarray or an Operand. Lists of Values are stacked."""
    kind = type(x)
    if (kind is ndarray and x.dtype.kind in "fiub") or kind in READY or isinstance(x, Operand):
        return x
    if isinstance(x, list | tuple) and not READY.issuperset(map(type, x)):
        items = [lift(item) for item in x]
        if len({shape_of(item) for item in items}) > 1:
            raise ValueError("this list is ragged: give all its entries the same shape")
        if any(isinstance(item, Operand) for item in items):
            return TABLE[np.stack](items)
    if isinstance(x, np.matrix) or hasattr(kind, "filled") or hasattr(kind, "toarray"):
        raise TypeError(
            f"a {kind.__name__} has its own arithmetic, which would be lost here; convert it "
            "first: np.asarray(matrix), masked.filled(0) or sparse.toarray()"
        )
    array = np.asarray(x)
    if array.dtype.kind in "fiub":
        return array
    if isinstance(x, numbers.Real):  # a Fraction, or an int too large for NumPy
        return float(x)
    if array.dtype == object and all(isinstance(v, Operand | numbers.Real) for v in array.flat):
        return np.reshape(lift(list(array.flat)), array.shape)
    raise TypeError(
        f"expected real numbers, got {kind.__name__} {x!r:.60}; use floats, arrays or Values "
        "(keep the two parts of a complex number as two real ones)"
    )


def as_data(x: Any, dtype: Any = None) -> Any:
    """A private floating-point copy of lifted data `x`."""
    if dtype is None:
        dtype = x.dtype if dtype_of(x).kind == "f" and type(x) is not float else np.float64
    elif np.dtype(dtype).kind != "f":
        raise TypeError(f"a Value holds floating-point numbers, not {np.dtype(dtype)}")
    return x.astype(dtype) if isinstance(x, Operand) else freeze(np.array(x, dtype))


class Overwritten:
    """Replaces a tensor's data after `+=`, whose result lives in a new Value.

    NumPy would show the change through every other name for the array. A graph cannot, so those
    names stop working rather than give the old numbers.
    """

    def __init__(self, data: Any, by: int) -> None:
        self.data, self.shape, self.dtype = data, data.shape, data.dtype
        self.by = by  # the new Value's `order`

    def _thaw(self) -> Any:
        raise RuntimeError(
            "this tensor was changed in place (by `+=` or its kin) through another name or a "
            "view; write `v = v + ...` there, and return the result if that is in a helper"
        )
