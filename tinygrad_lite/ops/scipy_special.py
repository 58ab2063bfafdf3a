"""The derivatives of `scipy.special`'s ufuncs. SciPy computes the functions themselves.

Far from 0, many textbook derivatives subtract two nearly equal numbers. Each such difference is
an op of its own here, computed in another way, whose derivative is the next op of its family.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from importlib import import_module

import numpy as np

from ..arrays.data import Array
from ..core.op import Op, Rule
from .define import elementwise
from .dispatch import SCIPY, Function, double
from .elementwise import expm1, flat, log1p, where
from .special import ROOT_2, ROOT_PI, logistic, normal_cdf


class _Special:
    """`scipy.special`, which is slow to import, looked up only when a rule runs."""

    def __getattr__(self, name: str) -> Function:
        return getattr(import_module("scipy.special"), name)


sp = _Special()


def _in_double(function: Function) -> Function:
    """Call `function` on float64 vectors of one length, and restore the shape and dtype after."""

    @functools.wraps(function)
    def forward(*args: np.ndarray, **params: int) -> np.ndarray:
        arrays = np.broadcast_arrays(*args)
        with np.errstate(all="ignore"):
            vectors = [x.astype(float, casting="same_kind").ravel() for x in arrays]
            result = function(*vectors, **params)
            return result.reshape(arrays[0].shape).astype(np.result_type(*args, 1.0))[()]

    return forward


def _hazard(z: np.ndarray, n: int) -> np.ndarray:
    """For n = 0, the normal density at z over the tail beyond z. That is the continued fraction
    z + 1 / (z + 2 / (z + 3 / ...)), and for larger n this gives its part n / (z + ...)."""
    result = ROOT_2 / ROOT_PI / sp.erfcx(z / ROOT_2)
    for k in range(n):
        result = (k / result if k else result) - z
    if n:
        far, part = z[z > 4], np.zeros(())
        for k in range(n + 40, n - 1, -1):
            part = k / (far + part)
        result[z > 4] = part
    return result


hazard: Op = elementwise(
    _in_double(_hazard),
    lambda g, y, z, n: g * y * (y - hazard(z, n=n + 1) if n else hazard(z, n=1)),
)


def _polygamma(n: int | np.ndarray, x: np.ndarray) -> np.ndarray:
    # SciPy takes -x steps for a negative x. The reflection formula moves it next to 0.
    far = (x < -1) & (x != -np.inf)
    near = np.where(far, x - np.rint(x), x)
    result = sp.polygamma(n, near)
    if far.any():
        there, here = 1 - np.minimum(x, 0), 1 - np.minimum(near, 0.5)
        reflected = sp.polygamma(n, there) - sp.polygamma(n, here)
        result = np.where(far, result + (-1.0) ** n * reflected, result)
    return result


polygamma: Op = elementwise(
    _in_double(_polygamma), None, lambda g, y, n, x: g * polygamma(n + 1, x)
)


def _psi_rise(a: np.ndarray, b: np.ndarray, n: int) -> np.ndarray:
    """polygamma(n, a + b) - polygamma(n, a). Over a short step, it integrates the slope."""
    result, short = _polygamma(n, a + b) - _polygamma(n, a), abs(b) < a / 100
    points, weights = np.polynomial.legendre.leggauss(4)
    start, half = a[short], b[short] / 2
    result[short] = half * (weights @ _polygamma(n + 1, start + np.outer(points + 1, half)))
    return result


psi_rise: Op = elementwise(
    _in_double(_psi_rise),
    lambda g, y, a, b, n: g * psi_rise(a, b, n=n + 1),
    lambda g, y, a, b, n: g * polygamma(n + 1, a + b),
)


def _scaled_bessel(v: np.ndarray, x: np.ndarray, n: int, sign: int) -> np.ndarray:
    """The nth derivative of `ive` if `sign` is 1, and of `kve` if it is -1."""
    orders = v + np.arange(-n, n + 1)[:, None]
    rows = sp.ive(orders, x) if sign > 0 else sp.kve(orders, x)
    for _ in range(n):
        rows = sign * ((rows[:-2] + rows[2:]) / 2 - np.sign(x) * rows[1:-1])
    # Far out, differentiate Hankel's series in 1 / x term by term.
    far = abs(x) > 30 + v * v / 4
    v, x = v[far], x[far]
    term, total = np.sqrt(np.pi**-sign / 2 / abs(x)), np.zeros_like(x)
    for k in range(30):
        total += term * sp.poch(k + 0.5, n)
        term *= sign * ((k + 0.5) ** 2 - v * v) / (2 * (k + 1) * abs(x))
    rows[0, far] = total * (-1 / x) ** n * np.sign(x) ** v
    return rows[0]


scaled_bessel: Op = elementwise(
    _in_double(_scaled_bessel),
    None,
    lambda g, y, v, x, n, sign: g * scaled_bessel(v, x, n=n + 1, sign=sign),
)


# The terms of a log-density are large and nearly cancel, so they are computed in float64.


def log_gamma_density(x: Array, a: Array) -> Array:
    x, a = double(x), double(a)
    return sp.xlogy(a - 1, x) - x - sp.gammaln(a)


def log_beta_density(x: Array, a: Array, b: Array) -> Array:
    x, a, b = double(x), double(a), double(b)
    return sp.xlogy(a - 1, x) + sp.xlog1py(b - 1, -x) - sp.betaln(a, b)


def log_t_density(x: Array, df: Array) -> Array:
    x, df = double(x), np.minimum(double(df), 1e100)  # where it is the normal density already
    scale = sp.poch(df / 2, 0.5) / np.sqrt(np.pi * df)
    return np.log(scale) - (df + 1) / 2 * np.log1p(x * x / df)


def _over(a: Array, b: Array) -> Array:
    """a / b, for the derivative of a * log(b), which is defined to be 0 where both are."""
    return a / where((a == 0) & (b == 0), 1, b)


def _rgamma_rule(g: Array, y: Array, x: Array) -> Array:
    # At 0, -1, -2, ... the usual -y * psi(x) is 0 * inf, so the left half is reflected.
    left = x < 0.5
    u, turn = where(left, 1 - x, x), np.pi * double(x)
    reflected = sp.gamma(where(left, u, 1)) * (np.cos(turn) - sp.psi(u) * np.sin(turn) / np.pi)
    return g * where(left, reflected, -y * sp.psi(u))


def _bessel(name: str, below: int, above: int) -> list[Rule | None]:
    """A Bessel function's derivative is half the signed sum of the orders below and above."""

    def rule(g: Array, y: Array, v: Array, x: Array) -> Array:
        f = getattr(sp, name)
        return g * (below / 2 * f(v - 1.0, x) + above / 2 * f(v + 1.0, x))

    return [None, rule]


_RULES: dict[str, Sequence[Rule | None]] = {
    "erf": [lambda g, y, x: g * (2 / ROOT_PI) * np.exp(-x * x)],
    "erfc": [lambda g, y, x: g * (-2 / ROOT_PI) * np.exp(-x * x)],
    "erfcx": [lambda g, y, x: g * -ROOT_2 * y * hazard(ROOT_2 * x, n=1)],
    "erfinv": [lambda g, y, x: g * (ROOT_PI / 2) * np.exp(y * y)],
    "erfcinv": [lambda g, y, x: g * (-ROOT_PI / 2) * np.exp(y * y)],
    "ndtr": normal_cdf.rules,
    "ndtri": [lambda g, y, x: g * math.sqrt(2 * math.pi) * np.exp(y * y / 2)],
    "log_ndtr": [lambda g, y, x: g * hazard(-x, n=0)],
    "expit": logistic.rules,
    "log_expit": [lambda g, y, x: g * logistic(-x)],
    "logit": [lambda g, y, x: g / (x * (1 - x))],
    "expm1": expm1.rules,
    "log1p": log1p.rules,
    "xlogy": [lambda g, y, a, b: g * np.log(b), lambda g, y, a, b: g * _over(a, b)],
    "xlog1py": [lambda g, y, a, b: g * np.log1p(b), lambda g, y, a, b: g * _over(a, 1 + b)],
    "entr": [lambda g, y, x: -g * (1 + np.log(x))],
    "gamma": [lambda g, y, x: g * y * sp.psi(x)],
    "gammaln": [lambda g, y, x: g * sp.psi(x)],
    "loggamma": [lambda g, y, x: g * sp.psi(x)],
    "gammasgn": [flat],
    "rgamma": [_rgamma_rule],
    "psi": [lambda g, y, x: g * polygamma(1, x)],
    "poch": [
        lambda g, y, a, m: g * y * psi_rise(a, m, n=0),
        lambda g, y, a, m: g * y * sp.psi(a + m),
    ],
    "beta": [
        lambda g, y, a, b: -g * y * psi_rise(a, b, n=0),
        lambda g, y, a, b: -g * y * psi_rise(b, a, n=0),
    ],
    "betaln": [
        lambda g, y, a, b: -g * psi_rise(a, b, n=0),
        lambda g, y, a, b: -g * psi_rise(b, a, n=0),
    ],
    # Distribution functions. Their derivatives by the shape parameters have no closed form.
    "gammainc": [None, lambda g, y, a, x: g * np.exp(log_gamma_density(x, a))],
    "gammaincc": [None, lambda g, y, a, x: -g * np.exp(log_gamma_density(x, a))],
    "betainc": [None, None, lambda g, y, a, b, x: g * np.exp(log_beta_density(x, a, b))],
    "betaincc": [None, None, lambda g, y, a, b, x: -g * np.exp(log_beta_density(x, a, b))],
    "stdtr": [None, lambda g, y, df, x: g * np.exp(log_t_density(x, df))],
    # Bessel functions, likewise, have none by their order.
    "jv": _bessel("jv", 1, -1),
    "yv": _bessel("yv", 1, -1),
    "yn": _bessel("yn", 1, -1),
    "iv": _bessel("iv", 1, 1),
    "kv": _bessel("kv", -1, -1),
    "kn": _bessel("kn", -1, -1),
    "j0": [lambda g, y, x: -g * sp.j1(x)],
    "y0": [lambda g, y, x: -g * sp.y1(x)],
    "i0": [lambda g, y, x: g * sp.i1(x)],
    "k0": [lambda g, y, x: -g * sp.k1(x)],
    "j1": [lambda g, y, x: g * (sp.j0(x) - sp.jv(2, x)) / 2],
    "y1": [lambda g, y, x: g * (sp.y0(x) - y / x)],
    "i1": [lambda g, y, x: g * (sp.i0(x) + sp.iv(2, x)) / 2],
    "k1": [lambda g, y, x: -g * (sp.k0(x) + y / x)],
    "ive": [None, lambda g, y, v, x: g * scaled_bessel(v, x, n=1, sign=1)],
    "kve": [None, lambda g, y, v, x: g * scaled_bessel(v, x, n=1, sign=-1)],
    "i0e": [lambda g, y, x: g * scaled_bessel(0, x, n=1, sign=1)],
    "i1e": [lambda g, y, x: g * scaled_bessel(1, x, n=1, sign=1)],
    "k0e": [lambda g, y, x: g * scaled_bessel(0, x, n=1, sign=-1)],
    "k1e": [lambda g, y, x: g * scaled_bessel(1, x, n=1, sign=-1)],
}
SCIPY.update(_RULES)
