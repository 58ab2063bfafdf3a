"""The facts that a compiled version rests on: what some variable, entry or array held."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import NUMERIC, same_bits

ABSENT: Any = object()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)


class Place(NamedTuple):
    """`holder[key]` or `holder.key`, and what it held before the trace."""

    holder: Any
    key: Any
    is_item: bool
    held: Any
    path: str  # how the user would write it
    owner: type | None = None  # the class, if `holder` is its read-only dict

    def get(self) -> Any:
        try:
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return ABSENT

    def set(self, value: Any) -> None:
        if self.is_item and not self.owner:
            put, remove, holder = operator.setitem, operator.delitem, self.holder
        else:
            put, remove, holder = setattr, delattr, self.owner or self.holder  # type: ignore
        if isinstance(holder, list | deque) and self.key == len(holder):
            holder.append(value)
        elif value is ABSENT:
            remove(holder, self.key)
        else:
            put(holder, self.key, value)


class Summary(NamedTuple):
    """State that is compared as a whole: `read(holder)`, and what that gave before the trace."""

    holder: Any
    read: Callable[[Any], Any]
    held: Any
    path: str
    undo: Callable[[], Any] | None = None
    owner: type | None = None


def is_input_array(x: Any) -> bool:
    return type(x) in (np.ndarray, np.memmap) and x.dtype.kind in NUMERIC


def same(a: Any, b: Any) -> bool:
    """Whether a function could not tell these apart. `1`, `True` and `1.0` all differ."""
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


class Contents:
    """A copy of an array, or of a table's labels and `columns`. Calling it compares the bits."""

    def __init__(self, x: Any, columns: tuple[str, ...] | None = None) -> None:
        self.columns = columns
        self.labels, arrays = self._parts(x)
        self.arrays = [array.copy() for array in arrays]

    def _parts(self, x: Any) -> tuple[list[Any], list[np.ndarray]]:
        labels = list(getattr(x, "axes", ()))  # those of pandas, which never change in place
        if self.columns is not None:
            parts = [x[name] for name in self.columns]
        elif len(labels) == 2:
            parts = [column for _, column in x.items()]
        else:
            parts = [x, np.ma.getmaskarray(x)] if hasattr(x, "filled") else [x]
        return labels, [np.asarray(part) for part in parts]

    def __call__(self, x: Any) -> bool:
        labels, arrays = self._parts(x)
        return all(map(operator.is_, labels, self.labels)) and all(map(_equal, arrays, self.arrays))


def _equal(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.dtype.kind in "fiub" and a.itemsize <= 8:
        return same_bits(a, b)
    return a.tobytes() == b.tobytes() or (a.dtype == object and all(map(same, a.flat, b.flat)))
