"""Ops that work entry by entry. Each rule is the derivative, times the incoming gradient `g`.

Where the textbook form of a rule overflows or cancels in the tails, another form is used.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from ..arrays.data import Array, dtype_of, is_array, lift
from ..arrays.idioms import masked
from ..arrays.operand import TABLE, Operand
from ..arrays.threads import on_all_cores
from ..core.arithmetic import add, divide, multiply, subtract
from ..core.op import Op
from ..graph.zero_d import as_ndarray
from .complex_parts import conj, is_complex, join
from .define import elementwise
from .dispatch import Unsupported, array, double, implements, inexact
from .pieces import broadcast

LN2, LN10 = math.log(2), math.log(10)

TABLE[np.add], TABLE[np.subtract] = add, subtract
TABLE[np.multiply], TABLE[np.divide] = multiply, divide
negative = elementwise(np.negative, lambda g, y, x: -g, linear=True)
positive = elementwise(np.positive, lambda g, y, x: g, linear=True)
square = elementwise(np.square, lambda g, y, x: 2.0 * g * x, reads=("x",))
reciprocal = elementwise(np.reciprocal, lambda g, y, x: -g * y * y, reads=("y",))
sqrt = elementwise(
    np.sqrt, lambda g, y, x: 0.5 * g / (y if is_complex(y) else abs(y)), reads=("y",)
)
cbrt = elementwise(np.cbrt, lambda g, y, x: g / (3 * y * y), reads=("y",))


def _power_base(g: Array, y: Array, a: Array, b: Array) -> Array:
    if type(b) in (float, int, np.float64):
        return g * b * a if b == 2 else g * b * a ** (b - 1 if b else 0)
    # x**0 is flat at 0, where b * x**(b - 1) would be 0 * inf.
    return g * b * np.where((a == 0) & (b == 0), 1, a) ** (b - 1.0)


def _power_exponent(g: Array, y: Array, a: Array, b: Array) -> Array:
    return g * y * np.log(np.where((a == 0) & (b >= 0), y.dtype.type(1), a))  # 0**b is flat


power = elementwise(np.power, _power_base, _power_exponent, reads=("a b", "y a b"))
remainder = elementwise(np.remainder, lambda g, y, a, b: g, lambda g, y, a, b: -g * (a // b))
fmod = elementwise(np.fmod, lambda g, y, a, b: g, lambda g, y, a, b: -g * np.rint((a - y) / b))

exp = elementwise(np.exp, lambda g, y, x: g * y, reads=("y",))
exp2 = elementwise(np.exp2, lambda g, y, x: g * LN2 * y, reads=("y",))
ldexp = elementwise(np.ldexp, lambda g, y, x, n: np.ldexp(g, n), None)
expm1 = elementwise(np.expm1, lambda g, y, x: g * np.exp(x), reads=("x",))
log = elementwise(np.log, lambda g, y, x: g / x, reads=("x",))
log2 = elementwise(np.log2, lambda g, y, x: g / LN2 / x, reads=("x",))
log10 = elementwise(np.log10, lambda g, y, x: g / LN10 / x, reads=("x",))
log1p = elementwise(np.log1p, lambda g, y, x: g / (1 + x), reads=("x",))

# In float64, NumPy computes these two one entry at a time.
_sin, _cos = on_all_cores(np.sin), on_all_cores(np.cos)
sin = TABLE[np.sin] = elementwise(_sin, lambda g, y, x: g * _cos(x), name="sin", reads=("x",))
cos = TABLE[np.cos] = elementwise(_cos, lambda g, y, x: -g * _sin(x), name="cos", reads=("x",))
tan = elementwise(np.tan, lambda g, y, x: g * (1 + y * y), reads=("y",))
arcsin = elementwise(np.arcsin, lambda g, y, x: g / np.sqrt(one_less_square(x)), reads=("x",))
arccos = elementwise(np.arccos, lambda g, y, x: -g / np.sqrt(one_less_square(x)), reads=("x",))
arctan = elementwise(np.arctan, lambda g, y, x: g / (1 + x * x), reads=("x",))
sinh = elementwise(np.sinh, lambda g, y, x: g * np.cosh(x), reads=("x",))
cosh = elementwise(np.cosh, lambda g, y, x: g * np.sinh(x), reads=("x",))
tanh = elementwise(np.tanh, lambda g, y, x: g * sech_squared(x), reads=("x",))
arcsinh = elementwise(np.arcsinh, lambda g, y, x: g / _root_of_one_plus_square(x), reads=("x",))
arccosh = elementwise(
    np.arccosh, lambda g, y, x: g / (np.sqrt(x - 1) * np.sqrt(x + 1)), reads=("x",)
)
arctanh = elementwise(np.arctanh, lambda g, y, x: g / one_less_square(x), reads=("x",))


def _root_of_one_plus_square(x: Array) -> Array:
    return np.sqrt(1 + x * 1j) * np.sqrt(1 - x * 1j) if is_complex(x) else np.hypot(x, 1)


def _sech_squared(x: Array) -> Array:
    if is_complex(x):  # the reciprocal of a complex infinity would be NaN
        small = np.exp(np.where(x.real < 0, x, -x))
        return np.square(2 * small / (1 + small * small))
    return np.square(np.reciprocal(np.cosh(x)))


# 1 - tanh(x)**2, which written that way is 0 from x = 19 on.
sech_squared: Op = elementwise(
    _sech_squared, lambda g, y, x: -2 * g * y * np.tanh(x), composite=True
)
# 1 - x**2. Its value is exact near 1 only as a product, and its slope near 0 only as a square.
one_less_square: Op = elementwise(
    lambda x: (1 - x) * (1 + x), lambda g, y, x: -2 * g * x, name="1 - square", composite=True
)


def _off_a_kink(g: Array, at_kink: Array, elsewhere: Array) -> Array:
    """A second derivative of a length. At 0 there is none, and a 0 would be wrong for abs(x)**2."""
    return np.where(at_kink, np.where(g == 0, g, np.nan), elsewhere)


def _nonzero(length: Array) -> Array:
    return np.where(length == 0, np.inf, length)


# g * x / length: how a length passes on its gradient. At the origin it passes on nothing.
outwards: Op = elementwise(
    lambda g, x, length: g * (x / _nonzero(length)),
    lambda h, y, g, x, length: outwards(h, x, length),
    lambda h, y, g, x, length: _off_a_kink(h, length == 0, h * g / _nonzero(length)),
    lambda h, y, g, x, length: -h * y / _nonzero(length),
    name="outwards",
    composite=True,
)
# The same in one dimension.
signed: Op = elementwise(
    lambda g, x: g * np.sign(x),
    lambda h, y, g, x: signed(h, x),
    lambda h, y, g, x: _off_a_kink(h, x == 0, 0),
    name="signed",
    composite=True,
)
hypot = elementwise(
    np.hypot, lambda g, y, a, b: outwards(g, a, y), lambda g, y, a, b: outwards(g, b, y)
)
arctan2 = elementwise(
    np.arctan2,
    lambda g, y, a, b: outwards(g, b, r := np.hypot(a, b)) / _nonzero(r),
    lambda g, y, a, b: -outwards(g, a, r := np.hypot(a, b)) / _nonzero(r),
)

# Kinks. Each takes its subgradient of least norm, so ties share equally.


def flat(g: Array, y: Array, *args: Array) -> Array:
    return broadcast(y.dtype.type(0), shape=y.shape)


def _share(g: Array, wins: Array, ties: Array) -> Array:
    return masked(g, wins) + masked(g / 2, ties)


absolute = elementwise(
    np.absolute, lambda g, y, x: outwards(g, conj(x), y) if is_complex(x) else signed(g, x)
)
# `size` is not negative: it comes from `abs`, which deals with the kink.
with_sign = elementwise(
    lambda size, b: np.copysign(size, b),
    lambda g, y, size, b: np.where(np.signbit(b), -g, g),
    flat,
    name="copysign",
)
maximum = elementwise(
    np.maximum,
    lambda g, y, a, b: _share(g, (a > b) | (a != a), a == b),
    lambda g, y, a, b: _share(g, (b > a) | (b != b), a == b),
    reads=("a b", "a b"),
    selects=True,
)
minimum = elementwise(
    np.minimum,
    lambda g, y, a, b: _share(g, (a < b) | (a != a), a == b),
    lambda g, y, a, b: _share(g, (b < a) | (b != b), a == b),
    reads=("a b", "a b"),
    selects=True,
)
clip = elementwise(
    lambda x, low, high: np.minimum(np.maximum(x, low), high),
    lambda g, y, x, low, high: masked(g, np.logical_not((x <= low) | (x >= high))),
    lambda g, y, x, low, high: np.where((x <= low) & (low < high), g, 0),
    lambda g, y, x, low, high: np.where((x >= high) | (low >= high), g, 0),
    name="clip",
    reads=("x low high",) * 3,
    selects=True,
    composite=True,
)


def _choose(condition: Array, a: Array, b: Array) -> Array:
    or_zero = type(b) is int and b == 0 and dtype_of(condition) == np.bool_
    if or_zero and dtype_of(a) in (np.float32, np.float64):
        return masked(a, condition)[()]
    return np.asarray(np.where(condition, a, b))[()]


where = elementwise(
    _choose,
    None,
    lambda g, y, condition, a, b: masked(g, condition),
    lambda g, y, condition, a, b: masked(g, np.logical_not(condition)),
    name="where",
    reads=("", "condition", "condition"),
    selects=True,
)
sign, floor, ceil, trunc, rint = (
    elementwise(step, flat, reads=("",), selects=True)
    for step in (np.sign, np.floor, np.ceil, np.trunc, np.rint)
)
# The sign of a complex number, z / abs(z), is not flat: it turns with z.
direction = elementwise(
    lambda z: np.sign(z), lambda g, y, z: join(0, np.imag(g * y)) / _nonzero(z), name="sign"
)
floor_divide = elementwise(np.floor_divide, flat, flat, selects=True)
heaviside = elementwise(
    np.heaviside, flat, lambda g, y, x, at_zero: np.where(x == 0, g, 0), selects=True
)
astype = elementwise(
    lambda x, dtype, order="K": np.asarray(x).astype(dtype, order)[()],
    lambda g, y, x, dtype, order="K": g,
    name="astype",
    linear=True,
)

# These give booleans or integers, which have no gradient.
for _ufunc in (
    *(np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal),
    *(np.isnan, np.isinf, np.isfinite, np.signbit),
    *(np.logical_and, np.logical_or, np.logical_xor, np.logical_not),
    *(np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert),
):
    elementwise(_ufunc, *[None] * _ufunc.nin)

TABLE[np.fabs] = lambda x: absolute(inexact(x))
TABLE[np.sign] = lambda x: direction(x) if is_complex(x) else sign(x)
TABLE[np.copysign] = lambda a, b: with_sign(abs(lift(a)), b)
TABLE[np.float_power] = lambda a, b: power(double(a), b)
TABLE[np.divmod] = lambda a, b: (floor_divide(a, b), remainder(a, b))
TABLE[np.fix] = lambda x: trunc(x)
TABLE[np.modf] = lambda x: (where(np.isinf(x), 0, x - trunc(inexact(x))), trunc(inexact(x)))
TABLE[np.fmax] = lambda a, b: where(np.isnan(a), b, where(np.isnan(b), a, maximum(a, b)))
TABLE[np.fmin] = lambda a, b: where(np.isnan(a), b, where(np.isnan(b), a, minimum(a, b)))
TABLE[np.isposinf], TABLE[np.isneginf] = lambda x: x == np.inf, lambda x: x == -np.inf
TABLE[np.deg2rad] = TABLE[np.radians] = lambda x: x * (math.pi / 180)
TABLE[np.rad2deg] = TABLE[np.degrees] = lambda x: x * (180 / math.pi)


@implements(np.where)
def _where(condition: Array, x: Array = None, y: Array = None) -> Array:
    if x is None and y is None:
        return np.nonzero(condition)
    condition = lift(condition)
    return where(condition if dtype_of(condition) == np.bool_ else condition != 0, x, y)


@implements(np.clip)
def _clip(
    a: Array, a_min: Array = None, a_max: Array = None, *, min: Array = None, max: Array = None
) -> Array:
    if not (a_min is None or min is None) or not (a_max is None or max is None):
        raise ValueError("a bound is given twice: use a_min and a_max, or min and max")
    a = array(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if a.dtype.kind == "f":
        return clip(a, -np.inf if low is None else low, np.inf if high is None else high)
    if a.dtype.kind in "iu":  # a Python integer that does not fit is no bound
        low = None if type(low) is int and low < np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high > np.iinfo(a.dtype).max else high
    a = a.astype(np.result_type(a, *(lift(x) for x in (low, high) if x is not None)))
    a = a if low is None else maximum(a, low)
    return a if high is None else minimum(a, high)


@implements(np.round, np.around)
def _round(a: Array, decimals: int = 0) -> Array:
    if a.dtype.kind in "iu":
        return a.copy() if decimals >= 0 else _astype(_round(a / 1, decimals), a.dtype)
    scale = 10.0 ** abs(decimals)
    return rint(a * scale) / scale if decimals >= 0 else rint(a / scale) * scale


@implements(np.astype)
def _astype(x: Array, dtype: DTypeLike, *, copy: bool = True) -> Array:
    if np.dtype(dtype).kind not in "fciub":
        raise Unsupported(f"{np.dtype(dtype)} is not supported on Values, which hold numbers")
    y = astype(x, dtype=np.dtype(dtype)) if copy or x.dtype != dtype else x
    return as_ndarray(y) if is_array(x) else y


@implements(np.copy)
def _copy(a: Array, order: str = "K") -> Array:
    # The order in memory shows only in whether a later `reshape` gives a view.
    if a.ndim < 2 or order == "K":
        return _astype(a, a.dtype)
    return astype(a, dtype=a.dtype, order=order)


@implements(np.nan_to_num)
def _nan_to_num(
    x: Array, copy: bool = True, nan: float = 0.0, posinf: Array = None, neginf: Array = None
) -> Array:
    if not copy and x.ndim:
        x[...] = _nan_to_num(x, True, nan, posinf, neginf)
        return x
    if is_complex(x):
        return join(*(_nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag)))
    if x.dtype.kind != "f":
        return x.copy()
    largest = np.finfo(x.dtype).max
    y = where(x == np.inf, largest if posinf is None else posinf, x)
    y = where(x == -np.inf, -largest if neginf is None else neginf, y)
    return where(np.isnan(x), nan, y).astype(x.dtype, copy=False)


@implements(np.isclose)
def _isclose(
    a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    a, b = lift(a), lift(b) * 1.0
    with np.errstate(invalid="ignore"):
        close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


@implements(np.allclose)
def _allclose(a: Array, b: Array, *args: float, **kwargs: float) -> Array:
    result = np.all(TABLE[np.isclose](a, b, *args, **kwargs))
    return result if isinstance(result, Operand) else bool(result)


@implements(np.array_equal)
def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    a, b = array(a1), array(a2)
    return a.shape == b.shape and np.all((a == b) | (np.isnan(a) & np.isnan(b) & equal_nan))


@implements(np.sinc)
def _sinc(x: Array) -> Array:
    t = math.pi * x
    near = abs(t) < 0.1  # where sin(t) / t is 0 / 0, or its derivatives cancel
    t2 = t * t
    series = 1 - t2 / 6 * (1 - t2 / 20 * (1 - t2 / 42 * (1 - t2 / 72 * (1 - t2 / 110))))
    return where(near, series, np.sin(t) / where(near, 1, t))
