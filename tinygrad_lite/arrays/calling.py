"""The part of an op that has no calculus in it: how it is called, and how it is pickled."""

from __future__ import annotations

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Self, SupportsIndex

import numpy as np

from .data import NUMERIC, SCALARS, Array, lift
from .operand import TABLE, Operand

_PACKAGE = __name__.partition(".")[0]


def call_op(op: BaseOp, /, *args: Array, **params: object) -> Array:
    """`op.forward` on plain numbers. Otherwise the operand of highest rank applies the op."""
    leader = None
    for x in args:
        if isinstance(x, Operand):
            if leader is None or x._rank > leader._rank:
                leader = x
        elif not (x.dtype.kind in NUMERIC if type(x) is np.ndarray else type(x) in SCALARS):
            return call_op(op, *map(lift, args), **params)
    if leader is None:
        return op.forward(*args, **params)
    return leader._apply(op, args, params)


class BaseOp:
    """It holds lambdas, so it is pickled by the name that a module knows it by."""

    forward: Callable[..., Array]
    module: str | None = None  # where to look for that name; by default, in this library

    __call__ = call_op

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        return self

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[object, ...]:
        for module in list(sys.modules):
            if module == self.module != "__main__" or module.startswith(_PACKAGE + "."):
                for name, found in vars(sys.modules[module]).items():
                    if found is self:
                        return _named, (module, name)
        for key, found in TABLE.items():
            if found is self and isinstance(key, np.ufunc) and self.module is None:
                return Operand._find_ufunc, (key,)
        return super().__reduce_ex__(protocol)


def _named(module: str, name: str) -> BaseOp:
    return getattr(import_module(module), name)
