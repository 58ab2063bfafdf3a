"""Checking and converting what the layers are given."""

from __future__ import annotations

import operator
from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, Shape
from ..ops.dispatch import array, cast
from ..ops.dispatch import real_floats as real_floats

Size = int | tuple[int, ...]  # one number for all the axes, or one for each


def converted(x: Array, dtype: DTypeLike) -> Array:
    """`x` as an array or Value of this dtype, so that float64 data suits a float32 model."""
    x = array(x)
    if x.dtype.kind == "c" != np.dtype(dtype).kind:
        raise TypeError("this layer takes real numbers, not complex ones; use .real or abs()")
    return cast(x, dtype)


def integers(x: Array, what: str) -> Array:
    """`x`, which must hold integers."""
    x = array(x)
    if x.dtype.kind not in "iu":
        raise TypeError(f"{what} must be integers, not {x.dtype}; convert them with .astype(int)")
    return converted(x, np.intp)


def probability(p: float) -> float:
    """`p`, which must be from 0 to 1."""
    if not 0 <= p <= 1:
        raise ValueError(f"a dropout probability must be from 0 to 1: got {p}")
    return float(p)


def per_axis(size: int | Sequence[int], name: str, axes: int = 2, least: int = 1) -> Shape:
    """A number for each axis, such as the height and the width."""
    sizes = tuple(map(operator.index, size if isinstance(size, Sequence) else [size]))
    if len(sizes) not in (1, axes) or min(sizes) < least:
        wanted = "one integer" if axes == 1 else "one or two integers"
        raise ValueError(f"{name} must be {wanted} of at least {least}: got {size}")
    return sizes if len(sizes) == axes else sizes * axes


def images(x: Array, layer: str) -> Array:
    """`x`, which must be an image or a batch of them."""
    if x.ndim not in (3, 4):
        raise ValueError(f"{layer} expects (batch, channels, height, width): got shape {x.shape}")
    return x


def time_first(x: Array, batch_first: bool, layer: object) -> Array:
    """A sequence, or a batch of them, as (length, batch, features)."""
    if x.ndim == 2:
        return x[:, None]
    if x.ndim != 3:
        axes = "(batch, length, features)" if batch_first else "(length, batch, features)"
        raise ValueError(f"{type(layer).__name__} expects {axes}: got shape {x.shape}")
    return x.swapaxes(0, 1) if batch_first else x


def as_given(y: Array, x: Array, batch_first: bool) -> Array:
    """Undo for the result `y` what `time_first` did to `x`."""
    if x.ndim == 2:
        return y[:, 0]
    return y.swapaxes(0, 1) if batch_first else y
