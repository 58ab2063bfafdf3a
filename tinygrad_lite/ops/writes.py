"""Assignment as three ops that return a changed copy, and `tl.at`, which picks among them.

In each, `values` has the shape of the place that it goes to, and the dtype of `x`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..core.data import dtype_of, hollow, lift, shape_of
from ..core.op import Op, primitive
from .dispatch import array, call
from .indexing import _is_array, _spell_out, add_into, cast_for, gather, getitem
from .shape import broadcast, select


def _put(x: Any, values: Any, key: tuple[Any, ...]) -> Any:
    out = np.array(x)
    out[key] = values
    return out[()]


def _put_at(x: Any, values: Any, *indices: Any) -> Any:
    # Along a single axis, NumPy writes in order, so the last of repeated indices wins.
    flat = tuple(index.ravel() for index in np.broadcast_arrays(*indices))
    return _put(x, np.reshape(values, flat[0].shape + x.shape[len(flat) :]), flat)


def _add_at(x: Any, values: Any, *indices: Any) -> Any:
    return add_into(np.array(x, order="C"), np.asarray(values), indices)


def _zeros_like(values: Any) -> np.ndarray:
    return hollow(shape_of(values), dtype_of(values))


def _to_the_last(g: Any, y: Any, x: Any, values: Any, *indices: Any) -> Any:
    """Values that a repeated index overwrote get no gradient."""
    picked = np.broadcast_shapes(*map(shape_of, indices))
    turns = np.arange(math.prod(picked)).reshape(picked)
    last = put_at(hollow(x.shape[: len(indices)], turns.dtype), turns, *indices)
    stays = gather(last, *indices) == turns
    return np.where(stays[(..., *[None] * (x.ndim - len(indices)))], gather(g, *indices), 0)


# `x[key] = values`, where `key` is a tuple of integers, slices and Nones.
put: Op = primitive(
    _put,
    lambda g, y, x, values, key: put(g, _zeros_like(values), key=key),
    lambda g, y, x, values, key: select(g, key=key),
    selects=True,
)
# `x[indices] = values`, where integer arrays index the leading axes.
put_at: Op = primitive(
    _put_at,
    lambda g, y, x, values, *indices: put_at(g, _zeros_like(values), *indices),
    _to_the_last,
    selects=True,
)
# `np.add.at(x, indices, values)`.
add_at: Op = primitive(
    _add_at,
    lambda g, y, x, values, *indices: g,
    lambda g, y, x, values, *indices: gather(g, *indices),
    selects=True,
)
for _op in (put, put_at, add_at):  # of (y, x, values, *indices), the rules read only the indices
    _op.reads = lambda inputs, count: range(3, count)  # type: ignore[method-assign]


class at:
    """Item assignment that returns a changed copy, for Values and plain arrays alike.

    y = tl.at(x)[1:3].set(v)  # like y = x.copy(); y[1:3] = v
    y = tl.at(x)[[0, 0]].add(v)  # like np.add.at: repeated indices add up
    """

    def __init__(self, x: Any, key: Any = ...) -> None:
        self.x, self.key = array(x), key

    def __getitem__(self, key: Any) -> at:
        return at(self.x, key)

    def set(self, values: Any) -> Any:
        """A copy with these entries replaced. Of repeated indices, the last one wins."""
        x, values = self._promote(values)
        if (mask := self._whole_mask(values)) is not None:
            return call(np.where, mask, values, x)
        values, key = self._spread(values)
        if type(key) is tuple:
            return put(x, values, key=key)
        return put_at(x.ravel(), values, key).reshape(x.shape)

    def add(self, values: Any) -> Any:
        """A copy with `values` added to these entries."""
        x, values = self._promote(values)
        if (mask := self._whole_mask(values)) is not None:
            return call(np.where, mask, x + values, x)
        values, key = self._spread(values)
        if type(key) is tuple:
            return put(x, select(x, key=key) + values, key=key)
        return add_at(x.ravel(), values, key).reshape(x.shape)

    def _promote(self, values: Any) -> tuple[Any, Any]:
        """The array and the values in one dtype."""
        values = cast_for(self.x, values)
        dtype = np.result_type(self.x.dtype, values.dtype)
        return tuple(x if x.dtype == dtype else x.astype(dtype) for x in (self.x, values))

    def _whole_mask(self, values: Any) -> Any:
        """A mask that is given one number needs no shape that depends on the data."""
        key = self.key
        if not (_is_array(key) and key.dtype == bool and not shape_of(lift(values))):
            return None
        if key.shape != self.x.shape[: key.ndim]:
            raise IndexError(f"a mask of shape {key.shape} does not fit shape {self.x.shape}")
        return array(key).reshape(key.shape + (1,) * (self.x.ndim - key.ndim))

    def _spread(self, values: Any) -> tuple[Any, Any]:
        """One value for each chosen entry; and a basic key, or else the entries' flat positions."""
        key: Any = tuple(_spell_out(self.key, self.x.ndim))
        if any(map(_is_array, key)):
            key = getitem(np.arange(self.x.size).reshape(self.x.shape), self.key)
            shape = key.shape
        else:
            shape = np.broadcast_to(0, self.x.shape)[key].shape
        while values.ndim > len(shape) and len(values) == 1:
            values = values[0]
        return values if values.shape == shape else broadcast(values, shape=shape), key
