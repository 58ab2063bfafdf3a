"""The parts of a complex number.

A rule says how the loss changes with its argument: by the real part of `sum(share * dz)`. So for a
function with a complex derivative the rule is `g * f'(z)`, just as for real numbers. The ops here
have no such derivative, and every other function without one is built from them.
"""

from __future__ import annotations

import math

import numpy as np

from ..arrays.data import Array, dtype_of
from ..arrays.operand import TABLE
from ..core.op import Op
from .define import elementwise
from .dispatch import implements
from .views import linked


class Part(Op):
    """As in NumPy, `z.real` and `z.imag` are views of `z`."""

    def __call__(self, z: Array) -> Array:  # type: ignore[override]
        return linked(self, z, {}, as_array=True)


def _join(re: Array, im: Array) -> Array:
    """`re + im * 1j`, except that an infinite part does not make the other NaN."""
    z = np.empty(np.broadcast(re, im).shape, np.result_type(re, im, 1j))
    z.real, z.imag = re, im
    return z[()]


conjugate: Op = elementwise(np.conjugate, lambda g, y, z: conjugate(g), reads=("",))
real = elementwise(np.real, lambda g, y, z: g, kind=Part, reads=("",))
imag = elementwise(np.imag, lambda g, y, z: join(0, -g), kind=Part, reads=("",))
join: Op = elementwise(
    _join, lambda g, y, re, im: np.real(g), lambda g, y, re, im: -np.imag(g), reads=("", "")
)


def is_complex(x: Array) -> bool:
    return dtype_of(x).kind == "c"


def conj(x: Array) -> Array:
    """The conjugate, at no cost for a real array."""
    return conjugate(x) if is_complex(x) else x


def abs_squared(x: Array) -> Array:
    return np.square(real(x)) + np.square(imag(x)) if is_complex(x) else np.square(x)


@implements(np.real)
def _real(val: Array) -> Array:
    return real(val) if is_complex(val) else val


@implements(np.imag)
def _imag(val: Array) -> Array:
    return imag(val) if is_complex(val) else np.zeros_like(val)


@implements(np.angle)
def _angle(z: Array, deg: bool = False) -> Array:
    radians = np.arctan2(imag(z) if is_complex(z) else 0, _real(z))
    return radians * (180 / math.pi) if deg else radians


@implements(np.real_if_close)
def _real_if_close(a: Array, tol: float = 100) -> Array:
    if not is_complex(a):
        return a
    limit = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return real(a) if np.all(abs(imag(a)) < limit) else a


TABLE[np.isreal], TABLE[np.iscomplex] = lambda x: _imag(x) == 0, lambda x: _imag(x) != 0
TABLE[np.isrealobj], TABLE[np.iscomplexobj] = lambda x: not is_complex(x), is_complex
