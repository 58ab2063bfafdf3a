"""Each elementwise op in terms of the few instructions that `emit` knows."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ..tracing.terms import Term, is_huge, kind_of
from .statements import BOOL, Expr, number

_COMPARISONS = {"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}
_ANY_NUMBER = {"add", "subtract", "multiply", "negative", "maximum", "minimum"}
_FLOAT_ONLY = {"divide", "sqrt", "absolute", "floor", "ceil", "trunc", "rint", "copysign"}
_CALLS = {"exp", "expm1", "log", "sin", "cos", "tanh"}  # see `vector_math`
_CALLS |= {"tan", "arcsin", "arccos", "arctan", "sinh", "exp2", "log2", "log10", "arctan2"}


def _power(x: Expr, exponent: Expr) -> Expr:
    n = exponent.detail if exponent.kind == "number" else math.nan
    if not (abs(n) <= 8 and 2 * n % 1 == 0):
        return x.call("pow", exponent)
    if n == 0.5:  # as NumPy's `**` does
        return x.op("sqrt")
    if n % 1:  # pow takes -inf and -0.0 as positive
        x = x.test("equal", -math.inf).choose(number(math.inf, x.dtype), x + 0.0)
    if n == -0.5:  # 1 / x would overflow for the tiniest x
        return number(1, x.dtype) / x.op("sqrt")
    x = number(1, x.dtype) / x if n < 0 else x
    factors = [x] * int(abs(n)) + ([x.op("sqrt")] if n % 1 else [])
    return functools.reduce(operator.mul, factors or [number(1, x.dtype)])


def _log1p(x: Expr) -> Expr:
    u = x + 1
    correction = (x - (u - 1)) / u  # makes up for the rounding in u; NaN where u is 0 or inf
    return u.call("log") + correction.test("equal", correction).choose(correction, 0)


def _logaddexp(a: Expr, b: Expr) -> Expr:
    gap = a.test("equal", b).choose(number(0, a.dtype), (a - b).op("absolute"))
    return a.op("maximum", b) + _log1p(gap.op("negative").call("exp"))


def _cosh(x: Expr) -> Expr:
    root = (x.op("absolute") * 0.5).call("exp")  # exp(x) itself would overflow too soon
    half = root * 0.5 * root
    return half + number(0.25, x.dtype) / half


def _hypot(a: Expr, b: Expr) -> Expr:
    a, b, exponent = a.op("absolute"), b.op("absolute"), np.finfo(a.dtype).maxexp
    huge, tiny = (number(2.0 ** (sign * exponent * 3 // 4), a.dtype) for sign in (1, -1))
    edge = 2.0 ** (exponent * 3 // 8)  # squares of numbers beyond this, either way, may not fit
    large, small = (a + b).test("greater", edge), (a + b).test("less", 1 / edge)
    scale, back = (large.choose(x, small.choose(y, 1)) for x, y in ((tiny, huge), (huge, tiny)))
    length = ((a * scale) * (a * scale) + (b * scale) * (b * scale)).op("sqrt") * back
    return a.test("equal", math.inf).choose(a, b.test("equal", math.inf).choose(b, length))


def _sign(x: Expr) -> Expr:
    one = number(1, x.dtype)
    return x.test("greater", 0).choose(one, x.test("less", 0).choose(number(-1, x.dtype), x + 0))


def _floor_divide(a: Expr, b: Expr) -> Expr:
    """Of signed integers. The processor rounds towards 0, and would trap on 0 and perhaps on -1."""
    traps = (b + 1).test("below", 2)
    safe = traps.choose(number(1, b.dtype), b)
    rest = a - a / safe * safe
    rounded_up = rest.test("not_equal", 0).op("and", rest.op("xor", safe).test("less", 0))
    return traps.choose(a * b, a / safe - rounded_up.cast(a.dtype))


_FLOAT_FORMULAS: dict[str, Callable[..., Expr]] = {
    "power": _power,
    "sign": _sign,
    "cosh": _cosh,
    "hypot": _hypot,
    "log1p": _log1p,
    "logaddexp": _logaddexp,
    "reciprocal": lambda x: number(1, x.dtype) / x,
}
_TESTS: dict[str, Callable[..., Expr]] = {
    "isnan": lambda x: x.test("not_equal", x),
    "isinf": lambda x: x.op("absolute").test("equal", math.inf),
    "isfinite": lambda x: x.op("absolute").test("less", math.inf),
}


def formula(term: Term, inputs: list[Expr]) -> Expr | None:
    """The expression for an elementwise term, or None if NumPy must compute it."""
    name, dtype = term.op.name, term.dtype
    if name in _COMPARISONS:
        common = np.result_type(*(kind_of(x)(1) for x in term.inputs))
        # NumPy compares integers exactly, even where one does not fit the other's type.
        if common.kind != "f" and common.itemsize < 8:
            common = np.dtype(np.int64)
        if common == np.uint64 or (common.kind != "f" and any(map(is_huge, term.inputs))):
            return None
        return inputs[0].cast(common).test(name, inputs[1].cast(common))
    if name in _TESTS:
        return _TESTS[name](inputs[0]) if inputs[0].dtype.kind == "f" else None
    if name == "where":
        return inputs[0].cast(BOOL).choose(inputs[1].cast(dtype), inputs[2].cast(dtype))

    args = [x.cast(dtype) for x in inputs]
    x, kind = args[0], dtype.kind
    if name in ("astype", "identity", "positive", "detach", "again"):
        return x
    if name in ("logical_not", "invert"):
        return x.op("xor", True if kind == "b" else -1)
    if name.startswith(("logical_", "bitwise_")):
        return x.op(name.partition("_")[2], args[1])
    if name in _ANY_NUMBER or (name in _FLOAT_ONLY and kind == "f"):
        return x.op(name, *args[1:])
    if name == "square":
        return x * x
    if kind == "i" and name == "floor_divide":
        return _floor_divide(*args)
    if kind == "i" and name == "remainder":
        return args[1].cast(BOOL).choose(x - _floor_divide(*args) * args[1], 0)
    if kind != "f":
        return None
    if name in _CALLS:
        return x.call(name, *args[1:])
    return _FLOAT_FORMULAS[name](*args) if name in _FLOAT_FORMULAS else None
