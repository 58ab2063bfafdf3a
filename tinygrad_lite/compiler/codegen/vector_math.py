"""exp, log, tanh, sin and cos on whole vectors, to within a few units in the last place.

Each shrinks its argument to a small range and sums a Taylor series there. A vector with an entry
that this does not cover (a huge angle, the log of 0) goes to the C library, lane by lane.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from .instructions import Builder, Register

# The constants to 50 digits, as exact ratios.
_PI = 314159265358979323846264338327950288419716939937511, 10**50
_LN2 = 69314718055994530941723212145817656807550013436026, 10**50


class _Format:
    def __init__(self, dtype: np.dtype) -> None:
        self.dtype, self.integer = dtype, np.dtype(f"i{dtype.itemsize}")
        self.double = dtype.itemsize == 8
        self.bits, self.bias = np.finfo(dtype).nmant, np.finfo(dtype).maxexp - 1
        # Adding this rounds to an integer, and leaves that integer in the lowest bits.
        self.magic = 1.5 * 2.0**self.bits

    def to_bits(self, x: Register) -> Register:
        return x.convert("bitcast", self.integer)

    def from_bits(self, x: Register) -> Register:
        return x.convert("bitcast", self.dtype)

    def two_to(self, rounded: Register) -> Register:
        """2**n, given n + magic."""
        return self.from_bits((self.to_bits(rounded) + self.bias) << self.bits)

    def minus_multiple(
        self, x: Register, n: Register, constant: tuple[int, int], parts: int
    ) -> Register:
        """x - n * constant. The constant is taken in short parts, whose products are exact."""
        top, bottom = constant
        for k in range(parts):
            length = self.bits + 1 if k == parts - 1 else 32 if self.double else 11
            scale = 2 ** (length - math.frexp(top / bottom)[1])
            part = top * scale // bottom
            x = n.op("multiply_add", -part / scale, x)
            top, bottom = top * scale - part * bottom, bottom * scale
        return x


def _series(x: Register, coefficients: list[float]) -> Register:
    """A polynomial, lowest power first. Even and odd powers are summed apart, to overlap."""
    square = x * x

    def horner(terms: list[float]) -> Register:
        total = x.code.number(terms[-1], x.dtype)
        for c in reversed(terms[:-1]):
            total = total.op("multiply_add", square, c)
        return total

    return horner(coefficients[1::2]).op("multiply_add", x, horner(coefficients[::2]))


def _limit(x: Register, test: str, limit: float) -> Register:
    """`limit` where `x` is "less" or "greater" than that. NaN passes through."""
    return x.op(test, limit).choose(x.code.number(limit, x.dtype), x)


def _split_exp(f: _Format, x: Register) -> tuple[Register, Register]:
    """n + magic and q, where exp(x) = 2**n * (1 + q)."""
    rounded = x.op("multiply_add", 1 / math.log(2), f.magic)
    r = f.minus_multiple(x, rounded - f.magic, _LN2, 2)
    tail = _series(r, [1 / math.factorial(k) for k in range(2, 14 if f.double else 8)])
    return rounded, tail.op("multiply_add", r * r, r)


def _exp(f: _Format, x: Register) -> Register:
    limit = 750 if f.double else 110
    rounded, q = _split_exp(f, _limit(_limit(x, "less", -limit), "greater", limit))
    # Scaling in two halves reaches inf and the denormals.
    half = (rounded - f.magic).op("multiply_add", 0.5, f.magic)
    return (q + 1) * f.two_to(half) * f.two_to(rounded - (half - f.magic))


def _small_expm1(f: _Format, x: Register) -> Register:
    rounded, q = _split_exp(f, x)
    return q.op("multiply_add", f.two_to(rounded), f.two_to(rounded) - 1)


def _expm1(f: _Format, x: Register) -> Register:
    small = _small_expm1(f, _limit(x, "less", -50))
    return (x > 50).choose(_exp(f, x), small.op("copysign", x))


def _tanh(f: _Format, x: Register) -> Register:
    e = _small_expm1(f, _limit(x.op("absolute"), "greater", 20) * 2)
    return (e / (e + 2)).op("copysign", x)


def _log(f: _Format, x: Register) -> Register:
    _by_lanes_unless((x >= np.finfo(f.dtype).tiny) & (x < math.inf), "log", x)
    # x = 2**e * m, with m between sqrt(1/2) and sqrt(2); log(m) = 2 atanh((m - 1) / (m + 1)).
    one, low, big = (int(np.array(v, f.dtype).view(f.integer)) for v in (1, 0.5**0.5, 2.0**f.bits))
    exponent = (f.to_bits(x) + (one - low)) >> f.bits
    e = f.from_bits(exponent | big) - (2.0**f.bits + f.bias)
    m = f.from_bits(f.to_bits(x) - (exponent << f.bits) + one)
    s = (m - 1) / (m + 1)
    tail = _series(s * s, [2 / k for k in range(3, 23 if f.double else 11, 2)])
    return e.op("multiply_add", math.log(2), (s * (s * s)).op("multiply_add", tail, s + s))


def _wave(f: _Format, x: Register, phase: float) -> Register:
    """sin(x + phase * pi), as ± the sine of what is left after taking off a multiple of pi."""
    _by_lanes_unless(x.op("absolute") < (1e6 if f.double else 6e3), "cos" if phase else "sin", x)
    rounded = x.op("multiply_add", 1 / math.pi, phase) + f.magic
    r = f.minus_multiple(x, rounded - f.magic - phase, _PI, 3 if f.double else 4)
    powers = range(3, 23 if f.double else 15, 2)
    tail = _series(r * r, [(-1) ** (k // 2) / math.factorial(k) for k in powers])
    sine = (r * (r * r)).op("multiply_add", tail, r)
    sign = f.to_bits(rounded) << (8 * f.dtype.itemsize - 1)
    return f.from_bits(f.to_bits(sine) ^ sign)


def _by_lanes_unless(covered: Register, name: str, x: Register) -> None:
    with x.code.when((covered ^ True).fold("maximum")):
        result = {"y": x}
        with x.code.each(0, x.lanes, carried=result) as k:
            result["y"] = result["y"].with_lane(k, x.lane(k).op(name))
        x.code.leave(result["y"])


_FUNCTIONS: dict[str, Callable[[_Format, Register], Register]] = {
    "exp": _exp,
    "expm1": _expm1,
    "tanh": _tanh,
    "log": _log,
    "sin": functools.partial(_wave, phase=0.0),
    "cos": functools.partial(_wave, phase=0.5),
}


@functools.cache
def _compiled(name: str, dtype: np.dtype, lanes: int) -> str:
    x, symbol = Register(Builder(), "%x", dtype, lanes), f"tl.{name}.{dtype}.{lanes}"
    x.code.share(symbol, [x], _FUNCTIONS[name](_Format(dtype), x), "fastcc")
    return symbol


def call(name: str, x: Register, *others: Register) -> Register:
    """A function from above; or the C library's, for any other and for a single number."""
    if name not in _FUNCTIONS or (x.lanes == 1 and name != "expm1"):  # which LLVM lacks
        return x.op(name, *others)
    wide = x.resize(max(4, x.lanes))
    return wide.call(_compiled(name, x.dtype, wide.lanes), convention="fastcc").resize(x.lanes)
