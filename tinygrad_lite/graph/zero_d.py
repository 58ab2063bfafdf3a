"""Arrays with no axes, such as `np.zeros(())`. NumPy tells them from scalars, and so do we."""

from __future__ import annotations

import numpy as np

from ..arrays.data import Array, is_array
from ..arrays.operand import Operand
from ..core.value import Value
from .whole import Example


class ZeroD(Value):
    """It differs from a scalar only in that `+=` changes it in place."""

    __slots__ = ()
    zero_d = True


class ZeroDExample(Example, ZeroD):
    __slots__ = ()


def as_ndarray(x: Array) -> Array:
    """A fresh result as an array, even if it has no axes."""
    if not isinstance(x, Operand):
        return np.asarray(x)
    if is_array(x):
        return x
    if isinstance(x, Value):
        x.__class__ = ZeroDExample if x._batched else ZeroD
    else:
        x = x.astype(x.dtype)  # it may have stood for a Python number
        x.zero_d = True
    return x
