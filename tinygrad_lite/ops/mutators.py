"""NumPy's functions that write into an argument, each as an assignment."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import TABLE, Operand
from .assignment import setitem
from .dispatch import PlainArrayError, array, implements, only
from .indexing import getitem, key_along_axis


def _target(x: Array) -> Array:
    if not isinstance(x, Operand):
        raise PlainArrayError
    return x


class Flat:
    """What `x.flat` gives."""

    def __init__(self, x: Array) -> None:
        self.x = x

    def _coordinates(self, key: Array) -> tuple[Array, ...]:
        size = self.x.size
        if key is ... or type(key) is slice:
            positions = np.arange(*(slice(None) if key is ... else key).indices(size))
        else:
            positions = np.asarray(key)
            positions = np.flatnonzero(positions) if positions.dtype == bool else positions
            positions = np.where(positions < 0, positions + size, positions).astype(np.intp)
        if np.any((positions < 0) | (positions >= size)):
            raise IndexError(f"an index is out of bounds for size {size}")
        return np.unravel_index(positions, self.x.shape or 1)

    def __getitem__(self, key: Array) -> Array:
        return np.atleast_1d(self.x)[self._coordinates(key)]

    def __setitem__(self, key: Array, values: Array) -> None:
        coordinates, values = self._coordinates(key), array(values).ravel()
        if values.size:  # too few values are repeated
            turns = np.arange(coordinates[0].size).reshape(coordinates[0].shape)
            self.x[coordinates if self.x.shape else ...] = getitem(values, turns % values.size)

    def __len__(self) -> int:
        return self.x.size

    def __iter__(self) -> Iterator[Array]:
        return iter(self.x.flatten())

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.x.ravel(), dtype)


TABLE[Operand.flat.fget] = Flat  # type: ignore[attr-defined]


@implements(np.copyto)
def _copyto(dst: Array, src: Array, casting: str = "same_kind", where: Array = True) -> None:
    if hasattr(src, "dtype") and not np.can_cast(src.dtype, dst.dtype, casting):  # type: ignore[arg-type]
        raise TypeError(f"cannot copy {src.dtype} into {dst.dtype} with casting={casting!r}")
    _target(dst)[...] = src if where is True else np.where(where, src, dst)


@implements(np.put)
def _put(a: Array, ind: Array, v: Array, mode: str = "raise") -> None:
    only(mode=(mode, ["raise", "wrap", "clip"]))
    if mode != "raise":
        ind = np.mod(ind, a.size) if mode == "wrap" else np.clip(ind, 0, a.size - 1)
    _target(a).flat[np.ravel(ind)] = v


@implements(np.putmask)
def _putmask(a: Array, mask: Array, values: Array) -> None:
    values = array(values).ravel()
    repeated = getitem(values, np.arange(a.size).reshape(a.shape) % values.size)
    _target(a)[...] = np.where(np.reshape(mask, a.shape), repeated, a)


@implements(np.place)
def _place(arr: Array, mask: Array, vals: Array) -> None:
    _target(arr).flat[np.flatnonzero(mask)] = vals


@implements(np.put_along_axis)
def _put_along_axis(arr: Array, indices: Array, values: Array, axis: int | None) -> None:
    if axis is None:
        _target(arr).flat[indices] = values
    else:
        _target(arr)[key_along_axis(arr, indices, axis)] = values


@implements(np.fill_diagonal)
def _fill_diagonal(a: Array, val: Array, wrap: bool = False) -> None:
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"np.fill_diagonal takes a matrix or a cube: got shape {a.shape}")
    step = 1 + sum(a.shape[-1] ** k for k in range(1, a.ndim))
    _target(a).flat[: None if wrap or a.ndim > 2 else a.shape[1] ** 2 : step] = val


@implements(np.ufunc.at)
def _ufunc_at(ufunc: np.ufunc, a: Array, indices: Array, b: Array | None = None) -> None:
    """`np.add.at` and its kin: an index that is repeated takes effect each time."""
    if ufunc in (np.add, np.subtract):
        return setitem(_target(a), indices, b if ufunc is np.add else -array(b), add=True)
    positions = np.arange(a.size).reshape(a.shape)[indices]
    others = [] if b is None else [np.broadcast_to(b, positions.shape).ravel()]
    for position, *other in zip(positions.ravel(), *others, strict=True):
        _target(a).flat[position] = ufunc(a.flat[position], *other)
    return None
