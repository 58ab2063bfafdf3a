"""exp, log, tanh, sin and cos on whole vectors, to within a few units in the last place.

Each shrinks its argument to a small range and sums a Taylor series there. A vector with an entry
that this does not cover (a huge angle, the log of 0) goes to the C library, lane by lane.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from ...core.node import history
from ..lowering.statements import Expr, number
from ..machine import share
from .instructions import Builder, Register, helper_symbol

# The constants to 50 digits, as exact ratios.
_PI = 314159265358979323846264338327950288419716939937511, 10**50
_LN2 = 69314718055994530941723212145817656807550013436026, 10**50


class _Format:
    def __init__(self, dtype: np.dtype[Any]) -> None:
        self.dtype, self.integer = dtype, np.dtype(f"i{dtype.itemsize}")
        self.double = dtype.itemsize == 8
        self.bits, self.bias = np.finfo(dtype).nmant, np.finfo(dtype).maxexp - 1
        # Adding this rounds to an integer, and leaves that integer in the lowest bits.
        self.magic = 1.5 * 2.0**self.bits

    def to_bits(self, x: Expr) -> Expr:
        return x.op("bits", dtype=self.integer)

    def from_bits(self, x: Expr) -> Expr:
        return x.op("bits", dtype=self.dtype)

    def two_to(self, rounded: Expr) -> Expr:
        """2**n, given n + magic."""
        return self.from_bits((self.to_bits(rounded) + self.bias).op("shift_left", self.bits))

    def minus_multiple(self, x: Expr, n: Expr, constant: tuple[int, int], parts: int) -> Expr:
        """x - n * constant. The constant is taken in short parts, whose products are exact."""
        top, bottom = constant
        for k in range(parts):
            length = self.bits + 1 if k == parts - 1 else 32 if self.double else 11
            scale = 2 ** (length - math.frexp(top / bottom)[1])
            part = top * scale // bottom
            x = n.op("multiply_add", -part / scale, x)
            top, bottom = top * scale - part * bottom, bottom * scale
        return x


def _series(x: Expr, coefficients: list[float]) -> Expr:
    """A polynomial, lowest power first. Even and odd powers are summed apart, to overlap."""

    def horner(terms: list[float]) -> Expr:
        total = number(terms[-1], x.dtype)
        for c in reversed(terms[:-1]):
            total = total.op("multiply_add", x * x, c)
        return total

    return horner(coefficients[1::2]).op("multiply_add", x, horner(coefficients[::2]))


def _clamp(x: Expr, low: float, high: float) -> Expr:
    x = x.test("less", low).choose(number(low, x.dtype), x)  # NaN passes through
    return x.test("greater", high).choose(number(high, x.dtype), x)


def _split_exp(f: _Format, x: Expr) -> tuple[Expr, Expr]:
    """n + magic and q, where exp(x) = 2**n * (1 + q)."""
    rounded = x.op("multiply_add", 1 / math.log(2), f.magic)
    r = f.minus_multiple(x, rounded - f.magic, _LN2, 2)
    tail = _series(r, [1 / math.factorial(k) for k in range(2, 14 if f.double else 8)])
    return rounded, tail.op("multiply_add", r * r, r)


def _exp(f: _Format, x: Expr) -> tuple[Expr, Expr | None]:
    limit = 750 if f.double else 110
    rounded, q = _split_exp(f, _clamp(x, -limit, limit))
    # Scaling in two halves reaches inf and the denormals.
    half = (rounded - f.magic).op("multiply_add", 0.5, f.magic)
    return (q + 1) * f.two_to(half) * f.two_to(rounded - (half - f.magic)), None


def _small_expm1(f: _Format, x: Expr) -> Expr:
    rounded, q = _split_exp(f, x)
    return q.op("multiply_add", f.two_to(rounded), f.two_to(rounded) - 1)


def _expm1(f: _Format, x: Expr) -> tuple[Expr, Expr | None]:
    small = _small_expm1(f, _clamp(x, -50, 50))
    return x.test("greater", 50).choose(_exp(f, x)[0], small.op("copysign", x)), None


def _tanh(f: _Format, x: Expr) -> tuple[Expr, Expr | None]:
    size = x.op("absolute")
    e = _small_expm1(f, size.test("greater", 20).choose(number(20, x.dtype), size) * 2)
    return (e / (e + 2)).op("copysign", x), None


def _log(f: _Format, x: Expr) -> tuple[Expr, Expr | None]:
    # x = 2**e * m, with m between sqrt(1/2) and sqrt(2); log(m) = 2 atanh((m - 1) / (m + 1)).
    one, low, big = (int(np.array(v, f.dtype).view(f.integer)) for v in (1, 0.5**0.5, 2.0**f.bits))
    exponent = (f.to_bits(x) + (one - low)).op("shift_right", f.bits)
    e = f.from_bits(exponent.op("or", big)) - (2.0**f.bits + f.bias)
    m = f.from_bits(f.to_bits(x) - exponent.op("shift_left", f.bits) + one)
    s = (m - 1) / (m + 1)
    tail = _series(s * s, [2 / k for k in range(3, 23 if f.double else 11, 2)])
    log_m = (s * (s * s)).op("multiply_add", tail, s + s)
    normal = x.test("greater_equal", np.finfo(f.dtype).tiny).op("and", x.test("less", math.inf))
    return e.op("multiply_add", math.log(2), log_m), normal


def _wave(f: _Format, x: Expr, phase: float) -> tuple[Expr, Expr | None]:
    """sin(x + phase * pi), as ± the sine of what is left after taking off a multiple of pi."""
    rounded = x.op("multiply_add", 1 / math.pi, phase) + f.magic
    r = f.minus_multiple(x, rounded - f.magic - phase, _PI, 3 if f.double else 4)
    powers = range(3, 23 if f.double else 15, 2)
    tail = _series(r * r, [(-1) ** (k // 2) / math.factorial(k) for k in powers])
    sine = (r * (r * r)).op("multiply_add", tail, r)
    sign = f.to_bits(rounded).op("shift_left", 8 * f.dtype.itemsize - 1)
    modest = x.op("absolute").test("less", 1e6 if f.double else 6e3)
    return f.from_bits(f.to_bits(sine).op("xor", sign)), modest


_FUNCTIONS: dict[str, Any] = {"exp": _exp, "expm1": _expm1, "tanh": _tanh, "log": _log}
_FUNCTIONS |= {"sin": lambda f, x: _wave(f, x, 0.0), "cos": lambda f, x: _wave(f, x, 0.5)}


@functools.cache
def provide(name: str, dtype: np.dtype[Any], lanes: int) -> None:
    """Compile one of these functions, and make it known to the code that is compiled later."""
    b, x = Builder(), Register("%x", dtype, lanes)
    argument = Expr("argument", dtype)
    result, covered = _FUNCTIONS[name](_Format(dtype), argument)
    registers = {argument: x}
    for e in history(filter(None, [result, covered])):
        if e is not argument:
            registers[e] = b.compute(e, [registers[i] for i in e.inputs])
    if covered:
        mask = b.line(f"bitcast {registers[covered]} to i{lanes}")
        b.lines.append(
            f"  br i1 {b.line(f'icmp eq i{lanes} {mask}, -1')}, label %quick, label %slow"
        )
        b.lines += ["slow:", "  %k = phi i32 [0, %entry], [%next, %slow]"]
        b.lines += [f"  %old = phi {x.type} [%x, %entry], [%new, %slow]"]
        y = b.op(name, dtype, Register(b.line(f"extractelement {x}, i32 %k"), dtype))
        b.lines += [f"  %new = insertelement {x.type} %old, {y}, i32 %k", "  %next = add i32 %k, 1"]
        b.lines.append(f"  br i1 {b.line(f'icmp eq i32 %next, {lanes}')}, label %done, label %slow")
        b.lines += ["done:", f"  ret {x.type} %new", "quick:"]
    symbol = helper_symbol(name, dtype, lanes)
    head = f"define fastcc {x.type} @{symbol}({x}) nounwind {{\nentry:"
    ir = "\n".join([head, *b.lines, f"  ret {registers[result]}", "}", *b.declarations])
    share(symbol, ir)
