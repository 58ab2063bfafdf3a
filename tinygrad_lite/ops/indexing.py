"""`x[key]` for every kind of key."""

from __future__ import annotations

import operator
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays.data import Array, dtype_of
from ..arrays.operand import Operand, StandIn, is_batched
from .define import elementwise
from .dispatch import array, cast, implements, only
from .pieces import ALL, Place, gather
from .shape import along, concatenate
from .views import Picking, as_view, linked, select

Entry: TypeAlias = Array  # or an int, a slice, None or `...`
Key: TypeAlias = Entry  # or a tuple of them
_BASIC = {int, type(None)}


def _in_range(index: Array, size: int, complaint: str) -> Array:
    fits = (index >= 0) & (index < size)
    if hasattr(fits, "_require"):  # `jit` will check on each call
        fits._require()
    elif not np.all(fits):
        raise OutOfRange(complaint.format(np.ravel(index)[~np.ravel(fits)][0]))
    return index


class OutOfRange(IndexError, ValueError):
    """An index or a label that is negative or too large."""


# The index itself, after a check. `complaint` has a {} for the first offending number.
in_range = elementwise(_in_range, None, composite=True)


def _entry(k: Entry) -> Entry:
    """An entry in its plainest form: Python's ints, also in a slice, and arrays for lists."""
    if k is None or k is ... or type(k) is int:
        return k
    if type(k) is slice:
        return slice(*(None if n is None else operator.index(n) for n in (k.start, k.stop, k.step)))
    if issubclass(type(k), np.integer):
        return int(k)
    if isinstance(k, list | tuple) and not k:
        return np.zeros(0, np.intp)
    k = array(k)
    if k.dtype.kind == "f":
        raise IndexError("an index must hold integers or booleans; convert it with .astype(int)")
    return k


def _is_array(k: Entry) -> bool:
    return hasattr(k, "dtype")


def _plain_mask(mask: Entry) -> Array:
    purpose = "selecting by a boolean mask, whose result's shape depends on the data,"
    return mask._plain(purpose) if isinstance(mask, Operand) else mask


def _spell_out(key: Key, ndim: int) -> list[Entry]:
    """The key's entries, with `...` as slices."""
    entries = [_entry(k) for k in _entries(key)]
    dots = [i for i, k in enumerate(entries) if k is ...]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if dots:
        indexing = [k for k in entries if k is not None and k is not ...]
        used = sum(k.ndim if _is_array(k) and k.dtype == bool else 1 for k in indexing)
        entries[dots[0] : dots[0] + 1] = [ALL] * (ndim - used)
    return entries


def locate(x: Array, key: Key) -> tuple[Array, Place, int]:
    """`x[key]` as a place in `x` or in a view of it; and the axis that the picked axes move to."""
    written = key if type(key) is tuple else (key,)
    for k in written:
        kinds = (type(k.start), type(k.stop), type(k.step)) if type(k) is slice else (type(k),)
        if not _BASIC.issuperset(kinds):
            break
    else:
        return x, Place(written), 0
    entries = _spell_out(key, x.ndim)
    if not any(map(_is_array, entries)):
        return x, Place(tuple(entries)), 0

    basic: list[Entry] = []
    picks: dict[int, Array] = {}  # axis of the sliced array -> index
    for k in entries:
        if k is None or type(k) is slice:
            basic.append(k)
        elif type(k) is int or k.dtype != bool:
            picks[len(basic)] = k
            basic.append(ALL)
        elif k.ndim == 0:
            picks[len(basic)] = np.zeros(int(_plain_mask(k)), np.intp)
            basic.append(None)
        else:
            axis = sum(b is not None for b in basic)
            if k.shape != x.shape[axis : axis + k.ndim]:
                raise IndexError(f"a mask of shape {k.shape} does not fit axis {axis} of {x.shape}")
            picks.update(enumerate(np.nonzero(_plain_mask(k)), len(basic)))
            basic += [ALL] * k.ndim
    if len(basic) - basic.count(None) > x.ndim:
        raise IndexError(f"too many indices for an array of shape {x.shape}")
    axes = list(picks)
    x = select(x, key=tuple(basic)) if any(b != ALL for b in basic) else x
    x = np.moveaxis(x, axes, range(len(axes))) if axes[-1] >= len(axes) else x
    # NumPy's rule: the picked axes go back to their place if nothing stood between the arrays.
    spots = [i for i, k in enumerate(written) if not (k is None or k is ... or type(k) is slice)]
    together = spots[-1] - spots[0] < len(spots)
    return x, Place((), tuple(map(array, picks.values()))), axes[0] if together else 0


@implements(operator.getitem)
def getitem(x: Array, key: Key) -> Array:
    if isinstance(key, StandIn) and (part := key._select(x)) is not None:
        return part
    view, place, position = locate(x, key)
    # As in NumPy, `x[0]` may be a scalar, but `x[..., 0]` is always a view.
    dots = key is ... or (type(key) is tuple and any(k is ... for k in key))
    if not place.indices:
        return linked(select, view, {"key": place.key}, as_array=dots)
    y = gather(view, *place.indices)
    count = y.ndim - view.ndim + len(place.indices)
    if isinstance(x, Operand) and all(map(_gives_a_view, _entries(key))):
        return as_view(y, picked, x, {"key": key}, dots)  # these integers were traced or batched
    return np.moveaxis(y, range(count), range(position, position + count)) if position else y


def _gives_a_view(k: Entry) -> bool:
    if is_batched(k):  # under vmap, each example has its own integer
        return not k.shape and k.dtype.kind in "iu"
    return (
        k is None or k is ... or (isinstance(k, int | np.integer | slice) and type(k) is not bool)
    )


def _entries(key: Key) -> tuple[Entry, ...]:
    return key if type(key) is tuple else (key,)


class _Picked(Picking):
    def __call__(self, x: Array, key: Key) -> Array:  # type: ignore[override]
        view, place, _ = locate(x, key)
        return gather(view, *place.indices)


picked = _Picked(
    lambda x, key: x[tuple(0 if isinstance(k, Operand) else k for k in _entries(key))], (), "picked"
)


@implements(np.take)
def _take(a: Array, indices: Array, axis: int | None = None, *, mode: str = "raise") -> Array:
    only(mode=(mode, ["raise", "wrap", "clip"]))
    a, indices = array(a), _entry(indices)
    a = a.ravel() if axis is None and a.ndim != 1 else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    if dtype_of(indices) == np.bool_:
        indices = indices.astype(np.intp)
    if mode != "raise":
        n = a.shape[axis]
        indices = indices % n if mode == "wrap" else np.clip(indices, 0, n - 1)
    taken = getitem(a, along(axis, indices))
    return taken.copy() if isinstance(indices, int | np.integer) else taken  # a[k] would be a view


@implements(np.take_along_axis)
def take_along_axis(arr: Array, indices: Array, axis: int | None = -1) -> Array:
    arr, indices = array(arr), _entry(indices)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as {arr.shape}")
    return gather(arr, *key_along_axis(arr, indices, axis))


def key_along_axis(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    """The key that takes `indices` on one axis, and each entry's own place on the others."""
    key = list(np.indices(x.shape, sparse=True))
    key[axis] = indices
    return tuple(key)


@implements(np.delete)
def _delete(arr: Array, obj: Array, axis: int | None = None) -> Array:
    return _take(arr, np.delete(np.arange(np.size(arr, axis)), obj), axis)


@implements(np.insert)
def _insert(arr: Array, obj: Array, values: Array, axis: int | None = None) -> Array:
    arr, values = array(arr), array(values)
    old, new = (np.arange(x.size).reshape(x.shape) for x in (arr, values))
    sources = np.insert(old, obj, arr.size + new, axis)  # NumPy works out what goes where
    return gather(concatenate([arr, cast(values, arr.dtype)], None), sources)


@implements(np.nonzero)
def _nonzero(a: Array) -> Array:
    return np.nonzero(_plain_mask(a != 0))
