"""The numbers inside a Value: converting them, and deciding who may write to them.

An array that is read-only is the library's own, and is shared freely. One that can be written to
is one that the user can see, or that is being assigned into.
"""

from __future__ import annotations

import functools
import numbers
import weakref
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy import float64, ndarray
from numpy.typing import DTypeLike

from .operand import TABLE, Operand, StandIn
from .operand import Array as Array

Shape = tuple[int, ...]
Order = Literal["C", "K"]

LARGE = 8192  # entries; from here on, saving a copy or a pass is worth some bookkeeping
NUMERIC = "fiubc"  # the kinds of dtype that ops take
SCALARS = frozenset({float, int, bool, complex, *(np.dtype(c).type for c in "?bhilqBHILQefdgFDG")})
_DOUBLE = np.dtype(float)


def differentiable(dtype: np.dtype) -> bool:
    """Real and complex numbers have gradients. Integers and booleans do not."""
    return dtype.kind in "fc"


def shape_of(data: Array) -> Shape:
    return getattr(data, "shape", ())


def dtype_of(data: Array) -> np.dtype:
    if type(data) is float:
        return _DOUBLE
    try:
        return data.dtype
    except AttributeError:  # another of Python's numbers
        return np.dtype(type(data))


def boxed(x: Array) -> Array:
    """A Python float as NumPy's, which has a shape and a dtype. Anything else stays as it is."""
    return float64(x) if type(x) is float else x


def is_array(x: object) -> bool:
    """Whether `x` can change in place. An array with no axes can, and a scalar cannot."""
    return bool(x.shape or x.zero_d) if isinstance(x, Operand) else isinstance(x, ndarray)


def one(shape: Shape, dtype: np.dtype) -> Array:
    """The gradient that a backward pass starts with."""
    return np.ones(shape, dtype) if shape else dtype.type(1)


def cast_gradient(x: Array, dtype: np.dtype) -> Array:
    """A gradient in another dtype. That of a real number is real."""
    if x.dtype == dtype:
        return x
    return (x.real if x.dtype.kind == "c" != dtype.kind else x).astype(dtype)


def conjugate(g: Array) -> Array:
    """Between a complex gradient as users see it, ∂L/∂x + i ∂L/∂y, and as rules do.

    Rules work with the conjugate, because then `g * f'(z)` serves real and complex numbers alike.
    """
    return np.conjugate(g) if dtype_of(g).kind == "c" else g


# Conversion


def lift(x: object) -> Array:
    """Anything array-like as a number, an ndarray or an Operand. Lists of Values are stacked."""
    kind = type(x)
    if kind in SCALARS or isinstance(x, Operand):
        return x
    if isinstance(x, list | tuple) and not SCALARS.issuperset(map(type, x)):
        items = [lift(item) for item in x]
        if len({shape_of(item) for item in items}) > 1:
            raise ValueError("this list is ragged: give all its entries the same shape")
        if any(isinstance(item, Operand) for item in items):
            return TABLE[np.stack](items)
    if kind is not ndarray and (
        isinstance(x, np.matrix) or hasattr(kind, "filled") or hasattr(kind, "toarray")
    ):
        raise TypeError(
            f"a {kind.__name__} has its own arithmetic, which would be lost here; convert it "
            "first: np.asarray(matrix), masked.filled(0) or sparse.toarray()"
        )
    array = np.asarray(x)
    if array.dtype.kind in NUMERIC:
        return array
    if isinstance(x, numbers.Real):  # a Fraction, or an int too large for NumPy
        return float(x)
    if array.dtype == object and all(isinstance(v, Operand | numbers.Complex) for v in array.flat):
        return np.reshape(lift(list(array.flat)), array.shape)
    raise TypeError(
        f"expected numbers, got {kind.__name__} {x!r:.60}; use floats, arrays or Values"
    )


def as_data(x: Array, dtype: DTypeLike | None = None, order: Order = "K") -> Array:
    """A private copy of lifted data `x`, in a dtype that a Value can hold.

    Integers become float64, and float16, in which sums soon overflow, becomes float32.
    """
    if type(x) is float and (dtype is None or dtype is _DOUBLE):
        return x
    given = dtype_of(x)
    wanted = np.dtype(dtype) if dtype is not None else given if differentiable(given) else _DOUBLE
    if not differentiable(wanted):
        raise TypeError(f"a Value holds floating-point numbers, not {wanted}")
    if given.kind == "c" != wanted.kind:
        raise TypeError(f"complex numbers do not fit in a Value of {wanted}; take their .real")
    wanted = np.promote_types(wanted, np.float32)  # this also gives the machine's byte order
    return x.astype(wanted) if isinstance(x, Operand) else freeze(np.array(x, wanted, order=order))


# Ownership


def freeze(data: Array) -> Array:
    """Take ownership of freshly computed data. A float64 scalar is kept as a Python float."""
    if type(data) is ndarray:
        if data.ndim:
            data.setflags(False)  # type: ignore[call-arg]  # `write=` would double its cost
            return data
        data = data[()]
    return float(data) if type(data) is float64 else data


def own(y: Array, args: Sequence[Array]) -> Array:
    """Take ownership of an op's result, which must not share memory with a changeable argument."""
    if type(y) is not ndarray:
        return y if hasattr(y, "dtype") else np.asarray(y)[()]
    if not y.ndim:
        return y[()]
    if (y.base is not None or y is args[0]) and any(_may_change(x, y) for x in args):
        y = y.copy("K" if all(y.strides) else "C")
    y.setflags(False)  # type: ignore[call-arg]
    return y


def _may_change(x: Array, y: ndarray) -> bool:
    if type(x) is not ndarray or not (x is y or np.may_share_memory(x, y)):
        return False
    return x.flags.writeable or x.base is not None


def thaw(data: Array, order: Order = "C") -> Array:
    """Data that the user may keep and change without touching any graph."""
    if type(data) is float:
        return data
    if type(data) is ndarray and data.ndim:
        return data if data.flags.writeable else data.copy(order if all(data.strides) else "C")
    return data._thaw() if isinstance(data, StandIn) else freeze(data)


def is_sliver(x: ndarray) -> bool:
    """Whether `x` is a view of a much larger array."""
    return getattr(x.base, "size", 0) > 8 * x.size


_snapshots: dict[object, weakref.ref[ndarray]] = {}  # recent ones, by where they were taken from


def snapshot(array: Array, ours: bool = False) -> Array:
    """A copy that nobody can change. With `ours`, a read-only array serves as its own copy.

    A loop that uses one large array again and again gets one copy of it.
    """
    if type(array) is not ndarray:
        return array.copy("K") if isinstance(array, Operand) else array
    if ours and not array.flags.writeable:
        return array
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
    if a.size < LARGE or a.itemsize > 8:
        return a.tobytes() == b.tobytes()
    a, b = a.view(f"u{a.itemsize}"), b.view(f"u{b.itemsize}")
    return bool(a.flat[-1] == b.flat[-1] and (a == b).all())


# Arrays that take no memory


@functools.lru_cache(maxsize=1024)
def zeros_view(shape: Shape, dtype: np.dtype) -> ndarray:
    """Zeros that are all one read-only entry. NumPy can work out shapes on them."""
    return np.broadcast_to(np.zeros((), dtype), shape)


_missing: dict[np.dtype, ndarray] = {}


@functools.lru_cache(maxsize=1024)
def placeholder(shape: Shape, dtype: np.dtype) -> ndarray:
    """Takes the place of an array that was not kept. It is NaN, so that to use it shows."""
    entry = np.full((), np.nan if differentiable(dtype) else 0, dtype)
    return np.broadcast_to(_missing.setdefault(dtype, entry), shape)


def is_placeholder(x: Array) -> bool:
    return type(x) is ndarray and x.base is not None and x.base is _missing.get(x.dtype)
