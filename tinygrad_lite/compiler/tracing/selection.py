"""`x[mask]`, whose length depends on the data, in code that never asks for that length.

`a[m] = np.sqrt(a[m]) + 1` is computed on all of `a`, and the mask is applied at the end. Any other
use of the selection looks at the mask, so that each new mask is a new path.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ...arrays.data import Array, Shape
from ...arrays.operand import Operand
from ...core.op import Op, Params
from ...graph.facts import is_builtin
from .terms import Term

_ENTRY_BY_ENTRY = {np.where, np.clip, np.round, np.astype, np.copy, np.nan_to_num, np.sinc}


def _in_place(compute: Callable[[Array, Array], Array]) -> Callable[..., Array]:
    def update(self: Selection, other: Array) -> Array:
        result = compute(self, other)
        if is_whole(result) and result.dtype == self.dtype:
            self.whole = result.whole
        else:
            self.picked[...] = selected(result)
        return self

    return update


class Selection(Operand):
    """Stands for `whole[mask]`, where the mask is traced and has the shape of `whole`."""

    _rank = 5

    def __init__(self, whole: Array, mask: Array) -> None:
        self.whole, self.mask = whole, mask  # copies, which no later assignment changes

    @functools.cached_property
    def picked(self) -> Array:
        """The selected entries. Once they have been asked for, they are what counts."""
        return self.whole[self.mask._plain("selecting by a mask")]

    @property
    def dtype(self) -> np.dtype:
        return self.whole.dtype

    @property
    def shape(self) -> Shape:
        return self.picked.shape

    @property  # type: ignore[misc]
    def __class__(self) -> Array:
        return self.whole.__class__

    def __getattr__(self, name: str) -> Array:
        return getattr(self.picked, name)

    def fits(self, mask: Array) -> bool:
        """Whether it was made with this mask, which may have been computed twice."""
        return is_whole(self) and _alike(mask.term, self.mask.term)

    @staticmethod
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Array:
        return _call(op, args, params, op.elementwise)

    def __array_ufunc__(self, ufunc: np.ufunc, how: str, *args: Array, **kwargs: Array) -> Array:
        each = how == "__call__" and ufunc.nout == 1 and not (kwargs or ufunc.signature)
        return _call(getattr(ufunc, how), args, kwargs, each)

    def __array_function__(
        self, function: Array, types: object, args: Array, kwargs: Params
    ) -> Array:
        if function in (np.sum, np.mean) and len(args) == 1 and not kwargs and is_whole(self):
            total = np.sum(np.where(self.mask, self.whole, self.dtype.type(0)))
            if function is np.sum:
                return total
            return total / np.sum(self.mask).astype(np.result_type(total.dtype, 1.0))
        each = function in _ENTRY_BY_ENTRY and not (kwargs or function is np.where and not args[1:])
        return _call(function, args, kwargs, each)

    def sum(self, *args: Array, **kwargs: Array) -> Array:  # type: ignore[override]
        return np.sum(self, *args, **kwargs)

    def mean(self, *args: Array, **kwargs: Array) -> Array:  # type: ignore[override]
        return np.mean(self, *args, **kwargs)

    __iadd__, __isub__ = _in_place(operator.add), _in_place(operator.sub)
    __imul__, __itruediv__ = _in_place(operator.mul), _in_place(operator.truediv)


def _passed_on(name: str) -> Callable[..., Array]:
    return lambda self, *args, **kwargs: getattr(self.picked, name)(*args, **kwargs)


for _name in """_plain _look __array__ __getitem__ __setitem__ __repr__ __str__ __format__ __bool__
__ipow__ __imod__ __ifloordiv__ __iand__ __ior__ __ixor__ __deepcopy__""".split():  # noqa: SIM905
    setattr(Selection, _name, _passed_on(_name))


def is_whole(x: object) -> bool:
    return type(x) is Selection and "picked" not in vars(x)


def selected(x: Array) -> Array:
    """`x`, with the selected entries in place of each Selection."""
    if type(x) in (list, tuple):
        return type(x)(map(selected, x))
    return x.picked if type(x) is Selection else x


def _call(
    function: Callable[..., Array], args: Sequence[Array], kwargs: Params, each: bool
) -> Array:
    """Nothing is picked for a function that works on `each` entry, with only numbers beside."""
    mask = next((x.mask for x in args if type(x) is Selection), None)
    if each and all(x.fits(mask) if type(x) is Selection else _is_single(x) for x in args):
        wholes = [x.whole if type(x) is Selection else x for x in args]
        return Selection(function(*wholes, **kwargs), mask)
    return function(*map(selected, args), **{name: selected(x) for name, x in kwargs.items()})


def _alike(a: Term, b: Term, depth: int = 6) -> bool:
    """Whether two terms are the same, or are computed in the same few steps from the same."""
    if a is b:
        return True
    if a.is_constant and b.is_constant:
        return a.dtype == b.dtype and np.array_equal(a.value, b.value)
    if not (depth and a.op and a.op is b.op and is_builtin(a.op) and a.params == b.params):
        return False
    pairs = zip(a.inputs, b.inputs, strict=False)
    return len(a.inputs) == len(b.inputs) and all(_alike(x, y, depth - 1) for x, y in pairs)


def _is_single(x: object) -> bool:
    return not isinstance(x, list | tuple) and getattr(x, "shape", ()) == ()
