"""`np.fft`. Four primitives work along one axis, counted from the end; the rest is composed.

Each is a product with a matrix, so its rule is a product with the transpose: another transform.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays.data import Array
from ..arrays.operand import TABLE
from ..core.op import Op
from .complex_parts import conj
from .define import primitive
from .dispatch import Function, array, implements
from .shape import as_shape

Axes = Sequence[int] | None
Norm = str | None

# `norm` says which direction divides by n. This gives the other direction the same factor.
_SWAPPED = {None: "forward", "backward": "forward", "forward": "backward", "ortho": "ortho"}


def _cut(x: Array, n: int, axis: int) -> Array:
    """The first `n` entries along an axis."""
    return x if x.shape[axis] <= n else x[(..., slice(n), *[slice(None)] * (-1 - axis))]


def _copies(like: Array, n: int, axis: int) -> np.ndarray:
    """How often each entry of half a spectrum occurs in the whole one, of length `n`."""
    k = np.arange(n // 2 + 1).reshape(-1, *[1] * (-1 - axis))
    return np.where((k == 0) | (2 * k == n), 1, 2).astype(np.finfo(like.dtype).dtype)


def _fft_rule(g: Array, y: Array, x: Array, n: int, axis: int, norm: Norm) -> Array:
    return _cut(fft(g, n=n, axis=axis, norm=norm), x.shape[axis], axis)  # it is symmetric


def _ifft_rule(g: Array, y: Array, x: Array, n: int, axis: int, norm: Norm) -> Array:
    return _cut(ifft(g, n=n, axis=axis, norm=norm), x.shape[axis], axis)


def _rfft_rule(g: Array, y: Array, x: Array, n: int, axis: int, norm: Norm) -> Array:
    half = conj(g) / _copies(y, n, axis)
    return _cut(irfft(half, n=n, axis=axis, norm=_SWAPPED[norm]), x.shape[axis], axis)


def _irfft_rule(g: Array, y: Array, x: Array, n: int, axis: int, norm: Norm) -> Array:
    half = rfft(g, n=n, axis=axis, norm=_SWAPPED[norm])
    return _cut(conj(half) * _copies(y, n, axis), x.shape[axis], axis)


# Every entry of a row affects every entry of its transform, as it does the row's sum.
_row_sum = primitive(
    lambda x, n, axis, norm: x.sum(axis, keepdims=True),
    lambda g, y, x, n, axis, norm: np.broadcast_to(g.sum(axis, keepdims=True), x.shape),
)
_transform = partial(primitive, bilinear=True, pattern=_row_sum, reads=("",))
fft: Op = _transform(np.fft.fft, _fft_rule)
ifft: Op = _transform(np.fft.ifft, _ifft_rule)
rfft: Op = _transform(np.fft.rfft, _rfft_rule)
irfft: Op = _transform(np.fft.irfft, _irfft_rule)


def _along(op: Op, a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim) - a.ndim
    if n is None:
        n = 2 * (a.shape[axis] - 1) if op is irfft else a.shape[axis]
    # The ops pad a short row with zeros. A long one is cut here, so that the rules need not pad.
    a = _cut(a, n // 2 + 1 if op is irfft else n, axis)
    return op(a, n=operator.index(n), axis=axis, norm=norm)


@implements(np.fft.hfft)
def _hfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    return _along(irfft, conj(a), n, axis, _SWAPPED.get(norm, norm))


@implements(np.fft.ihfft)
def _ihfft(a: Array, n: int | None = None, axis: int = -1, norm: Norm = None) -> Array:
    return conj(_along(rfft, a, n, axis, _SWAPPED.get(norm, norm)))


def _over_axes(last: Op, others: Op, default: Axes) -> Function:
    """A transform of several axes, which takes `last` along the last one."""

    def transform(a: Array, s: Array = None, axes: Axes = default, norm: Norm = None) -> Array:
        s = [s] if isinstance(s, int) else s  # `scipy.fft` takes single numbers too
        axes = range(-(a.ndim if s is None else len(s)), 0) if axes is None else as_shape(axes)
        if s is not None and len(s) != len(axes):
            raise ValueError(f"s={s} must give one length for each of the axes {tuple(axes)}")
        lengths = [None] * len(axes) if s is None else s
        steps = [
            (last if k == len(axes) - 1 else others, a.shape[axis] if n == -1 else n, axis)
            for k, (n, axis) in enumerate(zip(lengths, axes, strict=True))
        ]
        for op, n, axis in steps if last is irfft else steps[::-1]:  # real data is at one end
            a = _along(op, a, n, axis, norm)
        return a

    return transform


@implements(np.fft.fftshift, using=(1,))
@implements(np.fft.ifftshift, using=(-1,))
def _shift(sign: int, x: Array, axes: Axes | int = None) -> Array:
    axes = range(x.ndim) if axes is None else axes
    axes = normalize_axis_tuple(axes, x.ndim, allow_duplicate=True)
    return np.roll(x, [sign * (x.shape[k] // 2) for k in axes], axes)


for _op, _others in ((fft, fft), (ifft, ifft), (rfft, fft), (irfft, ifft)):
    TABLE[_op.forward] = partial(_along, _op)
    TABLE[getattr(np.fft, f"{_op.name}2")] = _over_axes(_op, _others, (-2, -1))
    TABLE[getattr(np.fft, f"{_op.name}n")] = _over_axes(_op, _others, None)
