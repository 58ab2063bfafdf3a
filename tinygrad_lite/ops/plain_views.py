"""`np.asarray(value)`, and the writes that its result rules out.

In NumPy that result shares memory with the argument. Here it is a plain array, which cannot show a
gradient that is written into the Value later. Such a write is refused while the array lives.
"""

from __future__ import annotations

import weakref
from functools import partial

import numpy as np

from ..arrays.callers import is_plotting, is_sparse_product
from ..arrays.data import Array
from ..arrays.operand import Operand, StandIn
from ..core.value import Value, current, data_of
from .dispatch import implements
from .views import root_of

MAX_OBJECT_ARRAY = 100_000  # entries; `np.asarray(value)` makes a Node for each
# The plain views of each base, by its `id` and by whether they really share its memory.
_views: dict[tuple[int, bool], tuple[object, dict[int, object]]] = {}


def _is_more_than_numbers(x: Array) -> bool:
    return isinstance(x, Value) and (x._batched or x._carries_gradient())


def _note(x: Array, array: np.ndarray, shares: bool) -> np.ndarray:
    """Each entry holds a weak reference, which pops that entry when its object dies."""
    root = root_of(current().resolve(x) if isinstance(x, Value) else x)
    key = id(root), shares
    _, views = _views.setdefault(key, (weakref.ref(root, partial(_views.pop, key)), {}))
    views[id(array)] = weakref.ref(array, partial(views.pop, id(array)))
    return array


def lend(x: Array, array: np.ndarray) -> np.ndarray:
    """Hand out a copy where NumPy would share memory with `x`. Now neither may change."""
    array.setflags(write=False)
    return _note(x, array, shares=False)


def check_plain_views(root: Array, values: Array) -> None:
    """Refuse a write of `values` that a plain view of `root` would miss."""
    if not _views:
        return
    copies, shared = (_views.get((id(root), shares), (None, {}))[1] for shares in (False, True))
    is_lost = _is_more_than_numbers(values) or isinstance(data_of(values), StandIn)
    if copies or (shared and is_lost):
        raise RuntimeError(
            "np.asarray() or its kin has made a plain view of this array, which would not see the "
            "change; use the Value or a slice of it instead, or take a .copy() of that view"
        )


@implements(Operand.__array__)
def _as_array(x: Array, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
    if is_sparse_product():  # SciPy hands `matrix @ x` over to an `x` that it cannot read
        return np.empty((), object)
    data = data_of(x)
    symbolic = _is_more_than_numbers(x) and not is_plotting()
    symbolic = symbolic or (isinstance(data, StandIn) and data._is_symbolic())
    if symbolic and (dtype is None or dtype.kind == "O") and x.size <= MAX_OBJECT_ARRAY:
        entries = np.empty(x.shape, object)
        for index in np.ndindex(x.shape):
            entries[index] = x[index] if index else x
        return lend(x, entries) if x.shape and not copy else entries
    numbers = x._plain("conversion to a plain array")
    array = np.array(numbers, dtype, copy=copy or None)
    if array is not numbers or not isinstance(x, Value) or is_plotting():
        return array
    return _note(x, np.asarray(array.data), shares=True)  # a new object, which its slices hold
