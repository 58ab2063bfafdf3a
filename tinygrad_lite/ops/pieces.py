"""Parts of arrays: reading them, putting them together, and gradients that consist of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.data import LARGE, Array, Shape, dtype_of, shape_of, zeros_view
from ..core.op import Deferred, Op
from ..graph.bundles import Joint
from .define import primitive

ALL = slice(None)
Key = tuple[int | slice | None, ...]  # what NumPy calls a basic index
_BOOL = np.dtype(bool)


class Place(NamedTuple):
    """Some entries of an array `x`: `x[key]`, or else `x[indices]` for integer arrays."""

    key: Key = ()
    indices: tuple[Array, ...] = ()

    def read(self, x: Array) -> Array:
        return gather(x, *self.indices) if self.indices else x[self.key] if self.key else x

    def shape_in(self, shape: Shape) -> Shape:
        if self.indices:
            return np.broadcast_shapes(*map(shape_of, self.indices)) + shape[len(self.indices) :]
        return zeros_view(shape, _BOOL)[self.key].shape

    def coordinates(self, shape: Shape) -> list[Array]:
        """For each axis of `x`, where on it each of the entries lies."""
        if not self.indices:
            return sliced_from(np.indices(self.shape_in(shape), sparse=True), shape, self.key)
        others = shape[len(self.indices) :]
        wide = (..., *[None] * len(others))
        picked = [(index % n)[wide] for index, n in zip(self.indices, shape, strict=False)]
        return [*picked, *np.indices(others, sparse=True)]


def sliced_from(coordinates: Sequence[Array], shape: Shape, key: Key) -> list[Array]:
    """Where in `x` the entries lie that have these coordinates in `x[key]`."""
    inner = iter(coordinates)
    found: list[Array] = []
    for k in key:
        if k is None:
            next(inner)
        elif type(k) is slice:
            start, _, step = k.indices(shape[len(found)])
            found.append(start + step * next(inner))
        else:
            found.append(np.intp(k % shape[len(found)]))
    return [*found, *inner]


class Pieces(Deferred):
    """A gradient as a list of pieces, each to be added at its place, and maybe a dense rest.

    Adding these only joins the lists, so reading n entries one at a time costs O(n), not O(n²).
    """

    def __init__(
        self, like: Array, pieces: list[tuple[Place, Array]], buffer: Array | None = None
    ) -> None:
        self.shape, self.dtype, self.pieces = like.shape, like.dtype, pieces
        self.rest = buffer
        self.owned = buffer is not None  # nobody else holds `rest`, so it may change in place

    def __add__(self, other: Array) -> Pieces:
        owned = False
        if type(other) is Pieces:
            self.pieces += other.pieces
            other, owned = other.rest, other.owned
        if other is not None and self.rest is not None:
            self.rest, self.owned = self.rest + other, True
        elif other is not None:
            self.rest, self.owned = other, owned
        return self

    __radd__ = __add__

    def dense(self) -> Array:
        total = self.rest
        slices = [(place.key, g) for place, g in self.pieces if not place.indices]
        if slices:
            keys, parts = zip(*slices if total is None else [((), total), *slices], strict=True)
            total = assemble(*parts, shape=self.shape, keys=keys, tiles=False)
        for picked in self._picked():
            scattered = scatter(*picked, shape=self.shape)
            total = scattered if total is None else total + scattered
        return total

    def _picked(self) -> list[Sequence[Array]]:
        """The values and indices of the other pieces. Those that index as many axes are joined."""
        picks = [(g, *place.indices) for place, g in self.pieces if place.indices]
        if len(picks) < 2:
            return list(picks)
        groups: dict[int, list[list[Array]]] = {}
        for g, *indices in picks:
            shape = np.broadcast_shapes(*map(shape_of, indices))
            flat = [broadcast(index, shape=shape).ravel() for index in indices]
            rows = g.reshape(math.prod(shape), *self.shape[len(indices) :])
            groups.setdefault(len(indices), []).append([rows, *flat])
        return [list(map(np.concatenate, zip(*group, strict=True))) for group in groups.values()]


class OnPart(Op):
    """An op that touches only part of an array, and so cannot afford to copy all of it."""

    small = 64


def _broadcast(x: Array, shape: Shape) -> Array:
    x = np.asarray(x)
    if x.shape == (*shape[:-1], 1) and shape and 1 < shape[-1] < 8:
        return x.repeat(shape[-1], -1)  # NumPy would be slow along the short axis of a view
    if math.prod(shape) >= (512 if x.ndim else LARGE) or x.ndim > len(shape):
        return np.broadcast_to(x, shape)
    out = np.empty(shape, x.dtype)  # for a small result, a copy is quicker than a view
    out[...] = x
    return out if shape else out[()]


def _assemble(*pieces: Array, shape: Shape, keys: Sequence[Key], tiles: bool) -> Array:
    """Zeros, with each piece added at its key. With `tiles`, they cover each entry just once."""
    dtypes = set(map(dtype_of, pieces))
    dtype = dtypes.pop() if len(dtypes) == 1 else np.result_type(*dtypes)
    first, blank = pieces[0], tiles or keys[0] == ()
    if not tiles and np.ndim(first) == len(shape) > 3 and first.strides[-2] >= first.strides[-1]:
        out = np.zeros_like(first, dtype, shape=shape)  # images keep their order in memory
    else:  # as NumPy's `concatenate` and `pad` do, keep Fortran's order
        fortran = len(shape) > 1 and all(type(x) is np.ndarray and x.flags.fnc for x in pieces)
        out = (np.empty if blank else np.zeros)(shape, dtype, "F" if fortran else "C")
    for k, piece in enumerate(pieces):
        if tiles or not k:
            out[keys[k]] = piece
        else:
            out[keys[k]] += piece
    return out if shape else out[()]


def _gather(x: Array, *indices: Array) -> Array:
    # For whole rows `take` is quicker, but it would first copy an array that is not dense.
    rows = len(indices) == 1 < x.ndim and x.flags.c_contiguous and x.size
    return x.take(indices[0], 0) if rows else x[indices]


def _scatter(values: Array, *indices: Array, shape: Shape) -> Array:
    return add_into(np.zeros(shape, dtype_of(values)), values, *indices)


def add_into(out: np.ndarray, values: Array, *indices: Array) -> np.ndarray:
    """`out[indices] += values`. Repeated indices add up."""
    if len(indices) == 1 < out.ndim and out.size and out.flags.c_contiguous:
        width = math.prod(out.shape[1:])  # `at` is far quicker in one dimension
        rows = np.asarray(indices[0], np.intp)
        if rows.size >= len(out):
            flat = np.arange(out.size).reshape(-1, width).take(rows, 0)
        else:
            flat = rows[..., None] * width + np.arange(width)
        np.add.at(out.reshape(-1), flat.reshape(-1), np.reshape(values, -1))
    else:
        np.add.at(out, indices, values)
    return out


# Its rule need not sum, because the engine undoes all broadcasting.
broadcast = primitive(_broadcast, lambda g, y, x, shape: g, linear=True)
assemble = primitive(
    _assemble,
    lambda g, y, *pieces, wanted, shape, keys, tiles: {i: g[keys[i]] for i in wanted},
    kind=Joint,
    linear=True,
)
# Integer arrays index the leading axes.
gather: Op = primitive(
    _gather,
    lambda g, y, x, *indices: Pieces(x, [(Place((), indices), g)]),
    kind=OnPart,
    linear=True,
    selects=True,
)
scatter: Op = primitive(
    _scatter, lambda g, y, values, *indices, shape: gather(g, *indices), linear=True
)
