"""Calling an op: who does the work depends on what the arguments are."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from numpy import ndarray

from .data import NUMERIC, SCALARS, Array, lift
from .operand import Operand


class Function(Protocol):
    @property
    def forward(self) -> Callable[..., Array]: ...


def call_op(op: Function, /, *args: Array, **params: object) -> Array:
    """`op.forward` on plain numbers. Otherwise the operand of highest rank applies the op."""
    leader = None
    for x in args:
        if isinstance(x, Operand):
            if leader is None or x._rank > leader._rank:
                leader = x
        elif not (x.dtype.kind in NUMERIC if type(x) is ndarray else type(x) in SCALARS):
            return call_op(op, *map(lift, args), **params)
    if leader is None:
        return op.forward(*args, **params)
    return leader._apply(op, args, params)
