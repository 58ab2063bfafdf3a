"""Choosing among arrays entry by entry, and applying a function to parts of one."""

from __future__ import annotations

import functools
import operator
from typing import NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from ..arrays.data import Array
from ..arrays.operand import Operand
from ..core.op import Op, Params
from .assignment import at
from .dispatch import Function, array, cast, implements
from .elementwise import where
from .indexing import in_range
from .shape import stack


def require(condition: Array, complaint: str) -> None:
    """Raise a ValueError unless `condition` holds everywhere. Under jit, each call is checked."""
    in_range(np.logical_not(condition).astype(int), size=1, complaint=complaint)


def holds_now(condition: Array) -> bool:
    """Whether `condition` is known to hold everywhere, for a result whose form depends on that.

    Under vmap and in a compiled loop it cannot be known, as one form must serve all the data.
    """
    try:
        return bool(np.all(condition))
    except TypeError:
        return False


@implements(np.select)
def _select(condlist: Array, choicelist: Array, default: Array = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise ValueError("np.select needs one or more conditions, and as many choices")
    result = default
    for condition, choice in reversed(list(zip(condlist, choicelist, strict=True))):
        if array(condition).dtype != bool:
            raise TypeError("the conditions of np.select must be boolean")
        result = where(condition, choice, result)
    return result


def _refuse(_: object, what: str = "len()") -> NoReturn:
    raise TypeError(
        f"under vmap and jit, the functions of np.piecewise must work entry by entry, which {what} "
        "does not; use np.where, and where= in a reduction"
    )


class _AllEntries(Operand):
    """What a function of `np.piecewise` gets under vmap and jit, where it cannot get just its own
    entries. That gives the same result only if it works entry by entry, so nothing else may run."""

    _rank = 9

    def __init__(self, x: Array) -> None:
        self.x = x

    shape = property(lambda self: self.x.shape)  # type: ignore[assignment]
    dtype = property(lambda self: self.x.dtype)  # type: ignore[assignment]

    @staticmethod
    def _apply(op: Op, args: tuple[Array, ...], params: Params) -> _AllEntries:
        if not op.elementwise:
            _refuse(None, op.name)
        return _AllEntries(op(*map(_unwrapped, args), **params))

    def _like(self, numbers: np.ndarray) -> _AllEntries:
        return _AllEntries(numbers)

    _plain = __len__ = _refuse  # type: ignore[assignment]


def _unwrapped(x: Array) -> Array:
    return x.x if type(x) is _AllEntries else x


@implements(np.piecewise)
def _piecewise(x: Array, condlist: Array, funclist: Array, *args: Array, **kw: Array) -> Array:
    x, conditions = array(x), cast(condlist, bool)
    conditions = list(conditions if conditions.ndim > min(x.ndim, 1) else [conditions])
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(operator.or_, conditions))
    if len(funclist) != len(conditions):
        raise ValueError(f"give {len(conditions)} functions, or one more for all other entries")
    y = np.zeros(x.shape, x.dtype)
    for condition, piece in zip(conditions, funclist, strict=True):
        if not callable(piece):
            y = where(condition, cast(piece, x.dtype), y)
        elif isinstance(condition, Operand):
            with np.errstate(all="ignore"):
                everywhere = _unwrapped(piece(_AllEntries(x), *args, **kw))
            y = where(condition, cast(everywhere, x.dtype), y)
        elif condition.any():
            y = at(y)[condition].set(cast(piece(x[condition], *args, **kw), x.dtype))
    return y if isinstance(y, Operand) else np.zeros_like(x) + y


@implements(np.apply_along_axis)
def _apply_along_axis(
    func1d: Function, axis: int, arr: Array, *args: Array, **kwargs: Array
) -> Array:
    axis = normalize_axis_index(axis, arr.ndim)
    rows = np.moveaxis(arr, axis, -1)
    results = [array(func1d(rows[k], *args, **kwargs)) for k in np.ndindex(rows.shape[:-1])]
    y = stack(results, dtype=results[0].dtype if results else None)
    extra = y.shape[1:]  # the axes of one result take the place of `axis`
    y = y.reshape(rows.shape[:-1] + extra)
    return np.moveaxis(y, range(-len(extra), 0), range(axis, axis + len(extra)))
