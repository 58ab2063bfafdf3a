"""`np.convolve` and `np.correlate`."""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ..arrays.data import Array
from ..core.op import Op, unbroadcast
from .complex_parts import conj
from .define import primitive
from .dispatch import array, implements, only
from .products import only_used
from .shape import atleast_1d


def kernel_and_signal(a: Array, b: Array, length: int) -> tuple[Array, Array]:
    """The shorter array, reversed; and the longer, padded so that it fits `length` times."""
    kernel, x = sorted([a, b], key=lambda v: v.shape[-1])  # sliding the long one would cost n²
    zeros = length + kernel.shape[-1] - 1 - x.shape[-1]
    widths = [(0, 0)] * (x.ndim - 1) + [(zeros - zeros // 2, zeros // 2)]
    return kernel[..., ::-1], np.pad(x, widths)


def _middle_of_convolution(a: Array, b: Array, length: int) -> Array:
    """The middle `length` entries of the full convolution along the last axis."""
    kernel, padded = kernel_and_signal(a, b, length)
    m, n = sorted([a.shape[-1], b.shape[-1]])
    start = (n + m - 1 - length) // 2
    if padded.ndim == kernel.ndim == 1:
        y = np.correlate(padded, kernel.conj(), "valid")  # it conjugates again
    else:
        y = np.einsum("...ij,...j->...i", sliding_window_view(padded, m, -1), kernel)
    if not np.isfinite(kernel).all():  # then the padding's zeros have made NaN at both ends
        for k in (*range(start, m - 1), *range(n, start + length)):
            first, last = max(m - 1 - k, 0), min(n + m - 1 - k, m)
            window = padded[..., k - start :][..., first:last]
            y[..., k - start] = (window * kernel[..., first:last]).sum(-1)
    return y


def _convolve_back(g: Array, x: Array, other: Array) -> Array:
    """The gradient of the factor `x`."""
    return convolve(g[..., ::-1], other, length=x.shape[-1])[..., ::-1]


def _live_in_convolve(live: Array, i: int, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    def used(x: Array, other: Array) -> Array:
        reached = _convolve_back(live.astype(np.float32), x, np.ones(other.shape[-1]))
        return unbroadcast(reached, x.shape) != 0

    return only_used([used(a, b), used(b, a)], i, y, a, b)


convolve: Op = primitive(
    _middle_of_convolution,
    lambda g, y, a, b, length: _convolve_back(g, a, b),
    lambda g, y, a, b, length: _convolve_back(g, b, a),
    name="convolve",
    reads=("b", "a"),
    bilinear=True,
    restrict=_live_in_convolve,
)


@implements(np.convolve)
def _convolve(a: Array, v: Array, mode: str = "full") -> Array:
    only(mode=(mode, ["full", "same", "valid"]))
    v, a = sorted([atleast_1d(v), atleast_1d(a)], key=len)
    if a.ndim != 1 or v.ndim != 1 or not len(v):
        raise ValueError(f"convolve takes two non-empty vectors: got {a.shape} and {v.shape}")
    extra = {"full": len(v) - 1, "same": 0, "valid": 1 - len(v)}[mode]
    return convolve(a, v, length=len(a) + extra)


@implements(np.correlate)
def _correlate(a: Array, v: Array, mode: str = "valid") -> Array:
    a, v = array(a), conj(array(v))
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]
