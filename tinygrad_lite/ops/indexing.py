"""`x[key]` for every kind of key."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..core.chain import Pieces
from ..core.data import LARGE, dtype_of, shape_of
from ..core.op import Op, elementwise, primitive
from ..core.operand import Operand
from .dispatch import array, implements, only
from .shape import ALL, Shape, along, broadcast, concatenate, select

_BASIC = {int, type(None)}
FEW = 64  # to pick one entry in this many is to pick few


def _gather(x: Any, *indices: Any) -> Any:
    # For whole rows `take` is quicker, but it would first copy an array that is not dense.
    rows = len(indices) == 1 < x.ndim and x.flags.c_contiguous and x.size
    return x.take(indices[0], 0) if rows else x[indices]


def _scatter(values: Any, *indices: Any, shape: Shape) -> Any:
    return add_into(np.zeros(shape, dtype_of(values)), values, indices)


def add_into(out: np.ndarray, values: Any, indices: tuple[Any, ...]) -> np.ndarray:
    """`out[indices] += values`, for `out` in C order. Repeated indices add up."""
    if len(indices) == 1 and out.ndim > 1 and out.size:  # `at` is far quicker in one dimension
        width = math.prod(out.shape[1:])
        rows = np.asarray(indices[0], np.intp)
        if rows.size >= len(out):
            flat = np.arange(out.size).reshape(-1, width).take(rows, 0)
        else:
            flat = rows[..., None] * width + np.arange(width)
        np.add.at(out.reshape(-1), flat.reshape(-1), values.reshape(-1))
    else:
        np.add.at(out, indices, values)
    return out


def _join_gathers(shape: Shape, pieces: list[tuple[Any, ...]], rest: Any) -> Any:
    if rest is not None:
        return rest + _join_gathers(shape, pieces, None)
    if len(pieces) == 1:
        return scatter(*pieces[0], shape=shape)
    groups: dict[int, list[list[Any]]] = {}
    for g, *indices in pieces:
        picked = np.broadcast_shapes(*map(shape_of, indices))
        flat = [broadcast(index, shape=picked).ravel() for index in indices]
        rows = g.reshape(math.prod(picked), *shape[len(indices) :])
        groups.setdefault(len(indices), []).append([rows, *flat])
    first, *others = (
        scatter(*map(concatenate, zip(*group, strict=True)), shape=shape)
        for group in groups.values()
    )
    return sum(others, first)


# Integer arrays index the leading axes.
gather = primitive(
    _gather,
    lambda g, y, x, *indices: Pieces(_join_gathers, x.shape, (g, *indices)),
    name="gather",
    linear=True,
    selects=True,
)
scatter: Op = primitive(
    _scatter, lambda g, y, values, *indices, shape: gather(g, *indices), linear=True
)


def _in_range(index: Any, size: int, complaint: str) -> Any:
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


def _entry(k: Any) -> Any:
    """One entry of a key: an int, a slice of ints, None, `...`, or an array."""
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


def _is_array(k: Any) -> bool:
    return hasattr(k, "dtype")


def _plain_mask(mask: Any) -> Any:
    purpose = "selecting by a boolean mask, whose result's shape depends on the data,"
    return mask._plain(purpose) if isinstance(mask, Operand) else mask


def _spell_out(key: Any, ndim: int) -> list[Any]:
    """The key's entries, with `...` as slices."""
    entries = [_entry(k) for k in (key if type(key) is tuple else (key,))]
    dots = [i for i, k in enumerate(entries) if k is ...]
    if len(dots) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if dots:
        used = sum(
            k.ndim if _is_array(k) and k.dtype == bool else k is not None and k is not ...
            for k in entries
        )
        entries[dots[0] : dots[0] + 1] = [ALL] * (ndim - used)
    return entries


def _pick(x: Any, basic: list[Any], picks: dict[int, Any]) -> Any:
    """Slice `x` by `basic`, and index some axes of that by `picks`. The picked axes come first."""
    sliced, axes = any(b != ALL for b in basic), list(picks)
    if not sliced and axes[-1] < len(axes):
        return gather(x, *picks.values())
    if x.size >= LARGE and None not in basic:
        count = math.prod(np.broadcast_shapes(*map(shape_of, picks.values())))
        if count * FEW < math.prod(x.shape[k] for k in axes):
            # A view's gradient is as large as `x`. For a few entries, index with arrays alone.
            spans = {k: range(n)[[*basic, *[ALL] * x.ndim][k]] for k, n in enumerate(x.shape)}
            lines = np.ix_(*(spans[k] for k in spans if k not in picks))
            rest, wide = iter(lines), (..., *[None] * len(lines))
            return gather(x, *(array(picks[k])[wide] if k in picks else next(rest) for k in spans))
    x = select(x, key=tuple(basic)) if sliced else x
    return gather(np.moveaxis(x, axes, range(len(axes))), *picks.values())


@implements("getitem")
def getitem(x: Any, key: Any) -> Any:
    written = key if type(key) is tuple else (key,)
    for k in written:
        kinds = (type(k.start), type(k.stop), type(k.step)) if type(k) is slice else (type(k),)
        if not _BASIC.issuperset(kinds):
            break
    else:
        return select(x, key=written)
    entries = _spell_out(key, x.ndim)
    if not any(map(_is_array, entries)):
        return select(x, key=tuple(entries))

    basic: list[Any] = []
    picks: dict[int, Any] = {}  # axis of the sliced array -> index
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
    axes, others = list(picks), x.ndim + basic.count(None) - len(picks)
    y = _pick(x, basic, picks)
    # NumPy's rule: the picked axes go back to their place if nothing stood between the arrays.
    spots = [i for i, k in enumerate(written) if not (k is None or k is ... or type(k) is slice)]
    if axes[0] and spots[-1] - spots[0] < len(spots):
        count = y.ndim - others
        y = np.moveaxis(y, range(count), range(axes[0], axes[0] + count))
    return y


@implements(np.take)
def _take(a: Any, indices: Any, axis: int | None = None, *, mode: str = "raise") -> Any:
    only(mode=(mode, ["raise", "wrap", "clip"]))
    a, indices = array(a), _entry(indices)
    a = a.ravel() if axis is None and a.ndim != 1 else a
    axis = normalize_axis_index(axis or 0, a.ndim)
    if dtype_of(indices) == np.bool_:
        indices = indices.astype(np.intp)
    if mode != "raise":
        n = a.shape[axis]
        indices = indices % n if mode == "wrap" else np.clip(indices, 0, n - 1)
    return getitem(a, along(axis, indices))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Any:
    arr, indices = array(arr), _entry(indices)
    arr, axis = (arr.ravel(), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    if indices.ndim != arr.ndim:
        raise ValueError(f"indices of shape {indices.shape} need as many axes as {arr.shape}")
    key = list(np.indices(arr.shape, sparse=True))
    key[axis] = indices
    return gather(arr, *key)


@implements(np.delete)
def _delete(arr: Any, obj: Any, axis: int | None = None) -> Any:
    return _take(arr, np.delete(np.arange(np.size(arr, axis)), obj), axis)


@implements(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Any:
    arr, values = array(arr), array(values)
    old, new = (np.arange(x.size).reshape(x.shape) for x in (arr, values))
    sources = np.insert(old, obj, arr.size + new, axis)  # NumPy works out what goes where
    return gather(concatenate([arr, cast_for(arr, values)], None), sources)


@implements(np.nonzero)
def _nonzero(a: Any) -> Any:
    return np.nonzero(_plain_mask(a != 0))


def cast_for(x: Any, values: Any) -> Any:
    """`values` in the dtype of `x`. Floats stay floats, or they would lose their gradient."""
    values = array(values)
    keep = x.dtype.kind != "f" and values.dtype.kind == "f"
    return values if keep or values.dtype == x.dtype else values.astype(x.dtype)
