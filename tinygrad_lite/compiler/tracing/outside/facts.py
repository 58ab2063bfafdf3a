"""The facts that a compiled version rests on: what some variable, entry or array held."""

from __future__ import annotations

import decimal
import operator
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ....arrays.data import NUMERIC, same_bits

ABSENT = object()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
PRINTING, FLOAT_ERRORS = "numpy._core.arrayprint", "an `except` clause"


class Slot(NamedTuple):
    """A variable, `holder[key]` or `holder.key`, and what it held before the trace."""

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

    def has_changed(self) -> bool:
        return not same(self.get(), self.held)

    def set(self, value: object) -> None:
        holder: Any = self.owner or self.holder
        is_item = self.is_item and not self.owner
        if isinstance(holder, list | deque) and self.key == len(holder):
            holder.append(value)
        elif value is ABSENT:
            (operator.delitem if is_item else delattr)(holder, self.key)
        else:
            (operator.setitem if is_item else setattr)(holder, self.key, value)


class Summary(NamedTuple):
    """State that is compared as a whole: `read(holder)`, and what that gave before the trace."""

    holder: Any
    read: Callable[[Any], Any]
    held: Any
    path: str
    undo: Callable[[], object] | None = None
    owner: type | None = None

    def has_changed(self) -> bool:
        return bool(self.read(self.holder) != self.held)


def settings_now() -> dict[str, Summary]:
    """State that trusted code reads without being handed it, by what makes it matter."""
    options, context = np.get_printoptions(), decimal.getcontext().copy()
    settings = {
        PRINTING: (np.get_printoptions, "np.printoptions", lambda: np.set_printoptions(**options)),
        "decimal": (_digits, "decimal.getcontext()", lambda: decimal.setcontext(context)),
        FLOAT_ERRORS: (lambda: "raise" in np.geterr().values(), "np.geterr()", None),
    }
    return {
        user: Summary(get, operator.call, get(), name, undo)
        for user, (get, name, undo) in settings.items()
    }


def _digits() -> tuple[int, str]:
    return decimal.getcontext().prec, decimal.getcontext().rounding


def is_input_array(x: Any) -> bool:
    return type(x) in (np.ndarray, np.memmap) and x.dtype.kind in NUMERIC


def same(a: object, b: object) -> bool:
    """Whether a function could not tell these apart. `1`, `True` and `1.0` all differ."""
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


class Keys(tuple[object, ...]):
    """Those of a dict or a set. To the dict, `1` and `1.0` are one key, but not to its user."""

    def __eq__(self, other: Any) -> bool:
        if not super().__eq__(other):
            return False
        return all(map(operator.is_, self, other)) or all(map(_alike, self, other))

    __ne__ = object.__ne__  # the opposite of `__eq__`, which a tuple's is not


def _alike(a: object, b: object) -> bool:
    """For two keys that are equal."""
    if type(a) is not type(b):
        return False
    return Keys(a) == b if isinstance(a, tuple) else same(a, b) or not isinstance(a, PLAIN)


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
