"""Special functions far from 0: two derivatives, in both precisions, against mpmath."""

import mpmath as mp
import numpy as np
import pytest
import scipy.special as sp
from numpy.testing import assert_allclose

import tinygrad_lite as tl


def expit(x):
    return 1 / (1 + mp.exp(-x))


def ndtri(p):
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), sp.ndtri(float(p)))


def ive(v, x):
    return mp.besseli(v, x) * mp.exp(-abs(x))


def kve(v, x):
    return mp.besselk(v, x) * mp.exp(x)


def t_tail(df, x):
    return mp.betainc(df / 2, 0.5, 0, df / (df + x * x), regularized=True) / 2


CASES = {
    "sp.log_ndtr(x)": (lambda x: mp.log(mp.ncdf(x)), [-1e30, -1e9, -100, -4.1, -3.9, 0.5, 9]),
    "sp.ndtr(x)": (mp.ncdf, [-30, -9, 9]),
    "sp.erfc(x)": (mp.erfc, [-8, 8, 25]),
    "sp.erfcx(x)": (lambda x: mp.erfc(x) * mp.exp(x * x), [-8, 1, 3, 100, 1e9]),
    "sp.erfinv(x)": (mp.erfinv, [1e-20, 1 - 2**-20]),
    "sp.erfcinv(x)": (lambda x: -ndtri(x / 2) / mp.sqrt(2), [1e-100, 1e-15]),
    "sp.ndtri(x)": (ndtri, [1e-100, 1e-15, 1 - 2**-20]),
    "sp.expit(x)": (expit, [-80, 80]),
    "sp.log_expit(x)": (lambda x: mp.log(expit(x)), [-80, 80]),
    "sp.logit(x)": (lambda x: mp.log(x / (1 - x)), [1e-15, 1 - 2**-20]),
    "sp.xlogy(x, x)": (lambda x: x * mp.log(x), [1e-30, 1e30]),
    "sp.xlog1py(2, x)": (lambda x: 2 * mp.log1p(x), [1e-30, 1e15]),
    "sp.entr(x)": (lambda x: -x * mp.log(x), [1e-30, 1e30]),
    "sp.gamma(x)": (mp.gamma, [-20.25, 1e-10, 30, 160]),
    "sp.rgamma(x)": (mp.rgamma, [-20, -3, -2.25, 1e-10, 30]),
    "sp.gammaln(x)": (lambda x: mp.log(abs(mp.gamma(x))), [-1e12 - 0.25, -1000.25, 1e-15, 1e30]),
    "sp.psi(x)": (mp.digamma, [-1000.25, 1e-10, 1e15]),
    "sp.betaln(x, 0.5)": (lambda x: mp.log(mp.beta(x, 0.5)), [1e-10, 49, 51, 1e4, 1e15]),
    "sp.betaln(1e6, x)": (lambda x: mp.log(mp.beta(1e6, x)), [1e-10, 3, 1e15]),
    "sp.beta(2, x)": (lambda x: mp.beta(2, x), [1e-8, 1e8]),
    "sp.poch(x, 0.5)": (lambda x: mp.rf(x, 0.5), [1e12]),
    "sp.gammainc(2.5, x)": (lambda x: mp.gammainc(2.5, 0, x, regularized=True), [1e-20, 70]),
    "sp.gammaincc(1e3, x)": (lambda x: mp.gammainc(1e3, x, regularized=True), [900, 1300]),
    "sp.betainc(300, 2.5, x)": (lambda x: mp.betainc(300, 2.5, 0, x, True), [0.875, 1 - 2**-20]),
    "sp.stdtr(3, x)": (lambda x: t_tail(3, x), [-1e6, -30]),
    "sp.j0(x)": (mp.j0, [1e-10, 1e3]),
    "sp.j1(x)": (mp.j1, [1e-10, 1e3]),
    "sp.y1(x)": (lambda x: mp.bessely(1, x), [1e-10, 1e3]),
    "sp.jv(2.5, x)": (lambda x: mp.besselj(2.5, x), [1e-10, 1e4]),
    "sp.i1(x)": (lambda x: mp.besseli(1, x), [1e-10, -80, 600]),
    "sp.kv(1.5, x)": (lambda x: mp.besselk(1.5, x), [1e-8, 70]),
    "sp.i0e(x)": (lambda x: ive(0, x), [-1e4, 29, 31, 1e12]),
    "sp.i1e(x)": (lambda x: ive(1, x), [-1e4, -3, 1e12]),
    "sp.ive(20.5, x)": (lambda x: ive(20.5, x), [1, 130, 140, 1e8]),
    "sp.k0e(x)": (lambda x: kve(0, x), [1e-8, 1e12]),
    "sp.kve(2.5, x)": (lambda x: kve(2.5, x), [20, 40, 1e8]),
    "tl.softplus(x)": (lambda x: mp.log1p(mp.exp(x)), [-80, 80]),
    "tl.gelu(x)": (lambda x: x * mp.ncdf(x), [-9, 9]),
    "tl.gelu(x, 'tanh')": (
        lambda x: x * expit(mp.sqrt(8 / mp.pi) * (x + 0.044715 * x**3)),
        [-6, 1e30],
    ),
}


def slopes(f, x):
    with mp.workdps(130):
        x = mp.mpf(float(x))
        h = min(abs(x), 1 + abs(x) / 1e10) * mp.mpf("1e-15")
        left, middle, right = f(x - h), f(x), f(x + h)
        return float((right - left) / (2 * h)), float((right - 2 * middle + left) / h**2)


@pytest.mark.parametrize("expression", CASES)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 3e-5)])
def test_two_derivatives_far_out(expression, dtype, tolerance):
    exact, points = CASES[expression]
    first = tl.grad(eval(f"lambda x: {expression}"))
    limits = np.finfo(dtype)
    for x in map(dtype, points):
        if x == 0 or (dtype is np.float32 and x == -1e12):  # it rounded to a pole
            continue
        expected = slopes(exact, x)
        if max(map(abs, expected)) < float(limits.max):
            got = first(x), tl.grad(first)(x)
            assert_allclose(got, expected, tolerance, limits.tiny, err_msg=f"at {x}")
