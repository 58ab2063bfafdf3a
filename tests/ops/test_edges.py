"""Kinks, unused entries and tails: the places where the chain rule, applied blindly, is wrong."""

import mpmath
import numpy as np
import pytest
import scipy.special as sp
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.ops import checks

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
norm = np.linalg.norm
NAMES = {
    **{"np": np, "sp": sp, "tl": tl, "inf": inf, "norm": norm, "la": np.linalg},
    "W": np.arange(9.0).reshape(3, 3) ** 2,
    "HOLED": np.array([[1.0, 2.0], [nan, inf], [3.0, 5.0]]),
}


def function(expression):
    return eval(f"lambda x: np.sum({expression})", NAMES)


def by_backward(f, x):
    x = tl.Value(x)
    f(x).backward()
    return x.grad


def by_forward(f, x):
    units = np.eye(x.size).reshape(x.size, *x.shape)
    return np.reshape([tl.jvp(f, (x,), (e,))[1] for e in units], x.shape)


def on_many_copies(f, x):
    """10,000 entries or more, which the engine treats differently."""
    many = np.repeat(x[None], 10_000, 0)
    return tl.grad(lambda xs: np.sum(tl.vmap(f)(xs)))(many)[-1]


MODES = {
    "backward": by_backward,
    "grad": lambda f, x: tl.grad(f)(x),
    "forward": by_forward,
    "nested": lambda f, x: checks.plain(tl.grad(f)(tl.Value(x))),
    "vmap": lambda f, x: tl.vmap(tl.grad(f))(np.stack([x + 0.5, x]))[1],
    "reverse jacobian": lambda f, x: tl.jacobian(lambda x: f(x) * np.ones(x.size))(x)[0],
    "forward jacobian": lambda f, x: tl.jacobian(lambda x: f(x) * np.ones(x.size + 1))(x)[0],
    "large": on_many_copies,
}

KINKS = [
    ("np.max(x)", [7, 2, 7], [0.5, 0, 0.5]),
    ("np.min(x, 0)", [[1, 2], [1, 3]], [[0.5, 1], [0.5, 0]]),
    ("np.sort(x) * [1, 2, 6]", [7, 2, 7], [2, 1, 6]),
    ("np.median(x)", [3, 3, 3], [1 / 3] * 3),
    ("np.maximum(x, x)", 1, 1),
    ("np.maximum(x, 0) + 3 * np.minimum(0, x) + np.fmax(x, 0)", 0, 2.5),
    ("abs(x) + tl.relu(x) + np.hypot(x, x) + np.sign(x) + np.floor(x)", 0, 0),
    ("np.clip(x, 0, 1)", [0, 0.5, 1], [0, 1, 0]),
    ("norm(x) + norm(x) ** 2 + norm(x, 1) + norm(x, 3) + norm(x, inf)", [0, 0], [0, 0]),
    ("norm(x, 2) + norm(x, 'nuc') + norm(x, 'fro')", np.zeros((2, 3)), np.zeros((2, 3))),
    ("np.std(x) + np.var(x)", [0.1] * 3, [0] * 3),
    ("np.arctan2(x[0], x[1])", [0, 0], [0, 0]),
    ("x**0 + x**0.0 + x ** np.zeros(2)", 0, 0),
    ("0**x", 2.5, 0),
    ("np.sqrt(x)", 0, inf),
    ("np.sqrt(-x)", 0, -inf),
    ("np.arcsin(x)", 1, inf),
    ("1 / x", 0, -inf),
    ("np.prod(x)", [5, 0, 7], [0, 35, 0]),
    ("np.cumprod(x)", [5, 0, 7], [1, 40, 0]),
    ("sp.xlogy(0, x)", 0, 0),
    ("np.sinc(x)", 0, 0),
    ("la.det(x)", [[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
    ("la.det(x)", np.diag([2, 0, 3]), np.diag([0, 6, 0])),
    ("la.eigh(x)[0]", np.eye(3), np.eye(3)),
    ("la.eigvals(x).real", np.eye(3), np.eye(3)),
    ("la.qr(x, 'complete')[0][:, 2] ** 2 * [1, 2, 4]", np.eye(3, 2), np.zeros((3, 2))),
    ("la.svd(x)[1]", np.eye(3), np.eye(3)),
    (
        "la.eigh(x)[1][0, 2] * la.eigh(x)[1][2, 2]",
        np.diag([1, 1, 2]),
        [[0, 0, 0], [0, 0, 0], [1, 0, 0]],
    ),
    ("la.cholesky(x)[1, 0]", np.eye(2), [[0, 0], [1, 0]]),
    ("la.cholesky(x, upper=True)[0, 1]", np.eye(2), [[0, 1], [0, 0]]),
    ("la.eigvalsh(np.diag([1.0, 2]) + np.diag(x, -1))[0]", [0.5], [-(0.5**0.5)]),
    ("la.eigvalsh(np.diag([1.0, 2]) + np.diag(x, -1), 'U')[0]", [0.5], [0]),
    ("norm(x, 0.5)", [0, 4], [0, 1]),
    ("norm(x, -1)", [1, 1, inf], [0.25, 0.25, 0]),
    ("np.quantile(x, 0.25)", [3, 3, 9], [0.5, 0.5, 0]),
    ("np.interp(x, [0, 1, 2], [0, 1, 4])", [0, 1, 2], [1, 3, 3]),
    ("np.corrcoef(x, [1, 2, 12])[0, 1]", [1, 2, 12], [0, 0, 0]),
    ("la.pinv(x)", np.ones((2, 2)), np.full((2, 2), -0.25)),
    ("la.lstsq(x, [1, 2], 1e-6)[0]", np.eye(2), [[-1, -2], [-1, -2]]),
]
UNUSED = [
    ("np.where(x > 0, np.sqrt(x), 3 * x)", [-4, 4], [3, 0.25]),
    ("np.where(x < 0, np.exp(x), 2 * x)", 900, 2),
    ("np.sqrt(x)[1]", [0, 4], [0, 0.25]),
    ("np.sqrt(x)[[1, 1]]", [0, 4], [0, 0.5]),
    ("np.logaddexp(tl.logsumexp(x + np.array([-inf, -inf])), 3 * x)", 1, 3),
    ("np.max(np.log(x))", [0, 4], [0, 0.25]),
    ("np.maximum(np.log(x), -5) + np.clip(np.log(x), -5, 5)", [0, 4], [0, 0.5]),
    ("tl.relu(np.log(x))", [0, 4], [0, 0.25]),
    ("np.nansum(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.nan_to_num(np.sqrt(x))", [-1, 4], [0, 0.25]),
    ("np.sort(np.sqrt(x))[-1]", [4, 0], [0.25, 0]),
    ("np.cumsum(np.sqrt(x))[0] + np.cumprod(np.sqrt(x))[0]", [4, 0], [0.5, 0]),
    ("np.cumprod(np.sqrt(x))[0]", [4, -1], [0.25, 0]),
    ("np.concatenate([np.sqrt(x), x]).reshape(2, 2).T[1]", [0, 4], [0, 1.25]),
    ("tl.at(np.sqrt(x))[0].set(1) + tl.at(np.sqrt(x))[[0]].set(1)", [0, 4], [0, 0.5]),
    ("np.triu(np.log(x))", [[1, 2], [0, 4]], [[1, 0.5], [0, 0.25]]),
    ("np.sum(HOLED * x, 1)[::2]", [1, 1], [4, 7]),
    ("np.prod(HOLED * x, 1)[::2]", [1, 1], [17, 17]),
    ("norm(HOLED * x, axis=1)[0] ** 2", [1, 1], [2, 8]),
    ("tl.logsumexp(HOLED * x, 1)[0] + tl.softmax(HOLED * x)[0]", [2, 1], [1, 2]),
    ("np.nansum(HOLED @ x)", [1, 1], [4, 7]),
    ("(x @ HOLED.T)[::2]", np.ones(2), [4, 7]),
    ("(HOLED @ x)[::2]", np.ones((2, 2)), [[4, 4], [7, 7]]),
    ("np.einsum('ij,j->i', HOLED, x)[::2]", [1, 1], [4, 7]),
    ("np.convolve(HOLED.ravel(), x, 'valid')[::4]", [1, 1], [7, 4]),
    ("np.interp(0.5, [0, 1, 2], np.sqrt(x))", [1, 4, 0], [0.25, 0.125, 0]),
    ("la.cholesky(np.sqrt(x))[0, 0]", [[1, -1], [0.25, 9]], [[0.25, 0], [0, 0]]),
    ("np.sum(np.sqrt(x), where=x > 0) + np.nanmax(np.sqrt(x))", [-1, 4], [0, 0.5]),
    ("np.piecewise(x, [x > 0], [np.sqrt, 1]) + np.select([x > 0], [np.log(x)])", [-1, 4], [0, 0.5]),
    ("np.interp(x, [0, 1], [0, 2])", [0.5, inf], [2, 0]),
    ("la.det(np.sqrt(x))[1] + la.inv(np.sqrt(x))[1]", [[[-1]], [[4]]], [[[0]], [[0.1875]]]),
]
TAILS = [
    ("np.prod(x)", [0, 0, 1e200, 1e200, 1e200], [0] * 5),
    ("np.prod(x)", [1e-200, 1, 1e-100, 1e200, 1e200], [1e300, 1e100, 1e200, 1e-100, 1e-100]),
    ("np.cumprod(x)", [0, 0, 1e200, 1e200, 1e200], [1, 0, 0, 0, 0]),
    ("tl.sigmoid(x)", -900, 0),
    ("tl.softplus(x)", 900, 1),
    ("tl.log_softmax(x)[0]", [0, 2000], [1, -1]),
    ("tl.logsumexp(x)", [-inf, 1e5], [0, 1]),
    ("3e-200 / x", 1e-200, -3e200),
    ("norm(x)", [3e200, 4e200], [0.6, 0.8]),
    ("norm(x) + np.hypot(x[0], x[1])", [3e-200, 4e-200], [1.2, 1.6]),
    ("np.std(x)", [-1e200, 1e200], [-0.5, 0.5]),
    ("np.arctan2(x[0], x[1])", [1e-200, 1e-200], [5e199, -5e199]),
    ("tl.gelu(x) + tl.gelu(x, 'tanh')", [-1e4, 1e4], [0, 2]),
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("expression", "x", "expected"), KINKS + UNUSED + TAILS)
def test_gradient(expression, x, expected, mode):
    got = MODES[mode](function(expression), np.array(x, float))
    assert_allclose(got, expected, 1e-12, 1e-15)


@pytest.mark.parametrize("mode", ["backward", "grad", "nested", "vmap"])
@pytest.mark.parametrize(("expression", "x", "expected"), UNUSED[:2] + UNUSED[6:10] + KINKS[6:8])
def test_gradient_of_a_large_array(expression, x, expected, mode):
    got = MODES[mode](function(expression), np.tile(np.array(x, float), 10_000))
    assert_allclose(got, np.tile(expected, 10_000))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("expression", "x", "truth"),
    [
        ("np.sqrt(x) ** 2", 0, 1),
        ("np.cbrt(x) ** 3", 0, 1),
        ("np.exp(np.log(x))", 0, 1),
        (
            "(e := la.eigh(x))[1] * np.exp(e[0]) @ e[1].T",
            np.eye(2),
            np.e * np.array([[1, 0], [2, 1]]),
        ),
        ("(e := la.eigh(x))[1] * np.log(e[0]) @ e[1].T", np.eye(2), [[1, 0], [2, 1]]),
        ("(e := la.eig(x))[1] * e[0] @ la.inv(e[1]) * W", np.ones((3, 3)) + np.eye(3), NAMES["W"]),
        ("la.eigvals(x) ** 2", [[1, 1], [0, 1]], [[2, 0], [2, 2]]),
        ("la.eigvals(x) ** 2", [[0, 1], [-1, -2]], [[0, -2], [2, -4]]),
        ("(f := la.qr(x))[0] @ f[1] * W", np.ones((3, 3)) / 3, NAMES["W"]),
        ("(d := la.svd(x))[0] * d[1] @ d[2]", np.eye(2), np.ones((2, 2))),
        # These ties hold only to rounding.
        ("(d := la.svd(x))[0] * d[1] @ d[2] * W", np.ones((3, 3)) + np.eye(3), NAMES["W"]),
        (
            "(d := la.svd(x, False))[0] * d[1] @ d[2] * W[:, 1:]",
            np.ones((3, 2)) / 3,
            NAMES["W"][:, 1:],
        ),
        (
            "(e := la.eigh(x + x.T))[1] * e[0] @ e[1].T * W",
            np.ones((3, 3)) + np.eye(3),
            NAMES["W"] + NAMES["W"].T,
        ),
    ],
)
def test_a_gradient_is_right_or_nan(expression, x, truth, mode):
    got = MODES[mode](function(f"np.real({expression})"), np.array(x, float))
    assert np.all(np.isnan(got) | np.isclose(got, truth))


def second_derivatives(f, x):
    """The Hessian, by each of the four pairs of modes, and under vmap."""
    units = np.eye(x.size).reshape(x.size, *x.shape)

    def along(f, e):
        return lambda x: tl.jvp(f, (x,), (e,))[1]

    for hessian in (
        tl.hessian(f)(x),
        tl.vmap(tl.hessian(f))(x[None]),
        [tl.hvp(f)(x, e) for e in units],
        [along(tl.grad(f), e)(x) for e in units],
        [tl.grad(along(f, e))(x) for e in units],
        [[along(along(f, d), e)(x) for d in units] for e in units],
    ):
        yield np.reshape(hessian, (x.size, x.size))


@pytest.mark.parametrize(
    ("expression", "x", "expected"),
    [
        ("x ** [0, 1, 2, 3]", 0, 2),
        ("x**0 + x**1 + x**2 + x**3", 0, 2),
        ("np.prod(x)", [0, 0, 7], [[0, 7, 0], [7, 0, 0], [0, 0, 0]]),
        ("np.cumprod(x)", [0, 0, 7], [[0, 8, 0], [8, 0, 0], [0, 0, 0]]),
        ("la.det(x)", np.zeros((2, 2)), np.fliplr(np.diag([1, -1, -1, 1]))),
        ("np.logaddexp(x, 0) + tl.sigmoid(x) + np.tanh(x)", -900, 0),
        ("np.sort(x) ** 2", [4, 4, 1], 2 * np.eye(3)),
        ("np.partition(x, 1) ** 2", [4, 4, 1], 2 * np.eye(3)),
        *((f"norm(x, {p})", [0, 2], np.zeros((2, 2))) for p in (2.5, 3, 4, "inf")),
        ("norm(x, 4) ** 4", [1, 0, 2], np.diag([12, 0, 48])),
        ("np.maximum(la.slogdet(x)[1], 6.0)", np.eye(2) + 0.5, np.zeros((4, 4))),
        ("np.maximum(la.det(x), 6.0) + np.maximum(x[0] @ x[1], 6.0)", np.eye(2), np.zeros((4, 4))),
        ("np.var(x)", [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
        ("np.sinc(x)", 0, -(np.pi**2) / 3),
        ("(np.exp(x) - 1) ** 2", [0, 0], 2 * np.eye(2)),  # a residual that is exactly zero
        ("np.where(x > 0, np.sqrt(x), x * x)", [-4, 4], np.diag([2, -1 / 32])),
        ("np.sqrt(x)[1]", [0, 4], np.diag([0, -1 / 32])),
        ("np.where(abs(x) < 1, x * x, abs(x))", [0, 4], np.diag([2, 0])),
        ("(HOLED @ x)[::2] ** 2", [1, 1], [[20, 34], [34, 58]]),
        # A distance that stays 0, such as a point's to itself, is no kink.
        ("abs(x[:, None] - x) ** 2", [1, 3], [[4, -4], [-4, 4]]),
        ("norm(x[:, None, None] - x[:, None], axis=-1) ** 2", [1, 3], [[4, -4], [-4, 4]]),
        ("np.hypot(x * [0, 3], x * [0, 4]) ** 2", 1, 50),
    ],
)
def test_hessian(expression, x, expected):
    for got in second_derivatives(function(expression), np.array(x, float)):
        assert_allclose(got, np.atleast_2d(expected), 1e-12, 1e-15)


@pytest.mark.parametrize(
    ("expression", "x", "truth"),
    [
        ("abs(x) ** 2", 0, 2),
        ("tl.relu(x) + np.log1p(np.exp(-abs(x)))", 0, 0.25),
        ("norm(x) ** 2", [0, 0], 2 * np.eye(2)),
        ("np.hypot(x[0], x[1]) ** 2", [0, 0], 2 * np.eye(2)),
        ("np.std(x) ** 2", [1, 1], [[0.5, -0.5], [-0.5, 0.5]]),
        *((f"norm(x, {p}) ** 2", [0], 2) for p in (1, 1.5, 3, "inf")),
        *((f"norm(x, {p}) ** 2", [[0]], 2) for p in (1, 2, "'nuc'")),
        ("la.eigvalsh(x + x.T) ** 2 / 4", np.eye(2), np.eye(4) + np.eye(4)[[0, 2, 1, 3]]),
        ("la.svdvals(x) ** 2", np.eye(2), 2 * np.eye(4)),
        ("la.svdvals(x) ** 2", np.ones((3, 3)) + np.eye(3), 2 * np.eye(9)),
        ("la.eigvalsh(np.ones((3, 3)) / 3 + np.diag(x)) ** 2", [0.1] * 3, 2 * np.eye(3)),
        ("np.copysign(x, 1) ** 2", 0, 2),
    ],
)
def test_a_hessian_at_a_kink_is_right_or_nan(expression, x, truth):
    for got in second_derivatives(function(expression), np.array(x, float)):
        assert np.all(np.isnan(got) | np.isclose(got, truth))


def test_third_derivatives_of_a_product_with_zeros():
    third = tl.jacobian(tl.hessian(np.prod))(np.array([0.0, 0.0, 7.0]))
    assert_allclose(third, np.fromfunction(lambda i, j, k: (i != j) & (j != k) & (i != k), [3] * 3))


@pytest.mark.parametrize("size", [2, 6])
def test_an_infinite_slope_stays_in_its_own_entry_of_a_jacobian(size):
    x = np.arange(size) ** 2.0
    expected = np.diag(0.5 / np.sqrt(x))
    assert_allclose(tl.jacobian(np.sqrt)(x), expected)
    assert_allclose(tl.jacobian(lambda x: np.tile(np.sqrt(x), 2))(x), np.tile(expected, (2, 1)))


def test_norms_neither_overflow_nor_underflow():
    for scale in (1e200, 1e-200):
        assert_allclose(norm(tl.Value([3 * scale, 4 * scale])).data, 5 * scale)
        assert_allclose(norm(tl.Value([3 * scale, 4 * scale]), 3).data, 91 ** (1 / 3) * scale)
    assert norm(tl.Value([inf, 1]), 3).data == inf


def logistic(x):
    return 1 / (1 + mpmath.exp(-x))


@pytest.mark.parametrize(
    ("f", "exact", "points"),
    [
        (tl.sigmoid, logistic, [-700, -45, 45, 700]),
        (sp.expit, logistic, [-45, 45]),
        (sp.log_expit, lambda x: mpmath.log(logistic(x)), [-45, 45]),
        (tl.softplus, lambda x: mpmath.log1p(mpmath.exp(x)), [-700, -45, 45]),
        (np.tanh, mpmath.tanh, [-300, 1e-9, 25]),
        (np.expm1, mpmath.expm1, [-50, 1e-20]),
        (np.log1p, mpmath.log1p, [1e-20, -1 + 1e-12]),
        (np.arcsin, mpmath.asin, [1 - 1e-12]),
        (np.arccos, mpmath.acos, [-1 + 1e-12]),
        (np.arctanh, mpmath.atanh, [1 - 1e-12]),
        (np.arcsinh, mpmath.asinh, [-1e100, 1e-30]),
        (np.arccosh, mpmath.acosh, [1 + 1e-12, 1e100]),
        (np.arctan, mpmath.atan, [1e60]),
        (np.sinc, mpmath.sincpi, [1e-8, 0.03, 0.04]),
        (tl.gelu, lambda x: x * mpmath.ncdf(x), [-30, -6, 1e-3, 6]),
        (sp.erf, mpmath.erf, [-20, 6]),
        (sp.log_ndtr, lambda x: mpmath.log(mpmath.ncdf(x)), [-12, 12]),
        (sp.gammaln, mpmath.loggamma, [1e-10, 1e10]),
    ],
)
def test_tails_against_mpmath(f, exact, points):
    first, second = tl.grad(f), tl.grad(tl.grad(f))
    for x in map(float, points):
        with mpmath.workdps(400):
            h, at = mpmath.mpf(x) * mpmath.mpf("1e-30"), mpmath.mpf(x)
            left, y, right = exact(at - h), exact(at), exact(at + h)
            expected = [y, (right - left) / (2 * h), (right - 2 * y + left) / h**2]
        expected = list(map(float, expected))
        assert_allclose([f(tl.Value(x)).data, first(x), second(x)], expected, 1e-10)
        assert_allclose(tl.jvp(f, ([x] * np.ones(2),), (np.ones(2),))[1], expected[1], 1e-10)


def test_a_product_of_zeros_and_large_numbers_in_float32():
    assert tl.grad(np.prod)(np.float32([0, 0, 1e15, 1e15, 1e15])).tolist() == [0] * 5


@pytest.mark.parametrize(
    ("expression", "x"),
    [
        ("np.linspace(x, 0.9, 5)[-1]", 0.3),
        ("np.interp(x, [0, 1, 2], [5, 7, np.nan])", 1.0),
        ("np.interp(x, [0, 1, 1], [5, 7, 9])", 1.0),
        ("np.interp(x, [-inf, 0, 1, 2, 3], [1, 2, inf, inf, 3])", [-5, 0, 0.5, 1.5, 2.5, 3]),
        ("np.interp(x, [1], [2])", [0, 1, nan]),
        ("np.corrcoef(x, [1.0, 2, 12])[0, 1]", [1.0, 2, 12]),
        ("np.trapezoid(x, dx=[[1], [10]], axis=0)", [[1.0, 2], [3, 4], [5, 6]]),
        ("x @ np.zeros((1, 1))", [[nan], [1]]),
        ("norm(x, -1)", [2, 2, inf]),
        ("np.roll(x, np.uint8(1))", [1.0, 2, 3]),
        ("np.copysign(1, x)", [-0.0, 2]),
        ("np.gradient(x)", [1, nan, 3]),
        ("np.gradient(x, [0, 1, 2])", [1, nan, 3]),
        ("np.convolve(x, [np.nan, 1], 'full')", [1.0, 2, 3]),
        ("np.insert((3 * x).astype(int), 1, x[0])", [1.5, 2]),
        ("np.unwrap(x, period=2)", [17 * 10**17, 1, 18 * 10**17]),
        ("np.unwrap(x, period=5)", [0, 3, 5, 3, 0]),
        ("np.mean(x)", [18 * 10**17] * 8),
        ("np.einsum('ij->i', x > 0)", [[1.0, 2], [-1, -2]]),
        ("np.concatenate([x.astype('i1'), x.astype('u1'), x.astype('f4')])", [1.0, 2]),
    ],
)
def test_exactly_as_numpy(expression, x):
    f, x = eval(f"lambda x: {expression}", NAMES), np.array(x)
    results = [tl.vmap(f)(x[None])[0], tl.jit(f)(x)]
    for got in [*results, f(tl.Value(x))] if x.dtype == float else results:
        assert_array_equal(checks.plain(got), f(x), strict=True)


@pytest.mark.parametrize("size", [3, 64, 10_000])
def test_a_power_is_numpys_at_every_size(size):
    x = np.linspace(-3.3, 7.7, size)
    assert_array_equal((tl.Value(x) ** 5).data, x**5)


def test_singular_values_of_an_infinite_matrix_are_nan():
    a = np.array([[inf, 1, 2], [3, 4, 5], [6, 7, 9]])
    assert np.isnan(np.linalg.svdvals(tl.Value(a)).data).all()
    with pytest.raises(np.linalg.LinAlgError):
        np.linalg.lstsq(tl.Value(a), np.ones(3))


def test_an_ill_conditioned_fit_leaves_no_larger_residual_than_numpys():
    a = np.vander(np.linspace(0, 1, 50), 14)
    b = a @ np.ones(14)
    x = np.linalg.lstsq(tl.Value(a), b)[0].data
    assert norm(a @ x - b) < 10 * norm(a @ np.linalg.lstsq(a, b)[0] - b)


def test_eigenvalues_are_real_whenever_numpys_are():
    compiled = tl.jit(np.linalg.eigvals)
    for a in (np.array([[1.0, 2], [3, 4]]), np.array([[1.0, -2], [3, 1]])):
        for got in (np.linalg.eigvals(tl.Value(a)).data, compiled(a)):
            assert_allclose(got, np.linalg.eigvals(a), strict=True)
        assert tl.vmap(np.linalg.eigvals)(a[None]).dtype == complex

    def radii(stack):
        return tl.scan(lambda _, a: (0.0, abs(np.linalg.eigvals(a)).max()), 0.0, stack)[1]

    assert_allclose(tl.jit(radii)(np.stack([np.eye(2), a])), [1, 7**0.5])


def test_a_fit_without_full_rank_has_no_residuals():
    def residuals(a):
        return np.linalg.lstsq(a, np.arange(3.0))[1]

    a = np.ones((3, 2))
    assert residuals(tl.Value(a)).shape == tl.jit(residuals)(a).shape == (0,)
    assert np.isnan(tl.vmap(residuals)(a[None])).tolist() == [[True]]
    with pytest.warns(np.exceptions.RankWarning):
        np.polyfit([1, 1, 1], tl.Value([1.0, 2, 3]), 1)


@pytest.mark.parametrize("transform", [tl.vmap, tl.jit])
@pytest.mark.parametrize("piece", [np.cumsum, lambda v: v - v.mean(), lambda v: v * len(v)])
def test_piecewise_refuses_to_mix_entries_that_it_cannot_select(transform, piece):
    with pytest.raises(TypeError, match="entry by entry"):
        transform(lambda x: np.piecewise(x, [x > 0], [piece]))(np.array([[1.0, -2, 3]]))


def test_a_diagonal_is_read_only():
    with pytest.raises(ValueError, match="read-only"):
        np.diag(tl.Value(np.eye(2)) * 2)[0] = 1


def test_a_result_that_depends_on_the_choice_of_extra_singular_vectors_has_no_gradient():
    a = np.random.default_rng(0).normal(size=(4, 2))
    assert np.isnan(tl.grad(lambda a: np.linalg.svd(a).U[0, 3])(a)).all()
    tl.gradcheck(lambda a: np.linalg.svd(a).U[0, 2] ** 2, a[:3])  # one extra vector is no choice


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_work_that_is_shared_among_cores_gives_numpys_numbers_and_errors(dtype):
    x = np.random.default_rng(0).normal(size=(1001, 203)).astype(dtype)
    y, pull = tl.vjp(np.sin, x)
    assert np.array_equal(y, np.sin(x)) and np.array_equal(pull(np.ones_like(x))[0], np.cos(x))
    x[-1, -1] = np.inf  # a helper thread starts from the back
    with np.errstate(invalid="raise"), pytest.raises(FloatingPointError):
        np.cos(tl.Value(x))


@pytest.mark.parametrize("f", [np.var, np.std, lambda x: np.sqrt(x @ x)])
def test_a_result_of_no_entries_has_a_tangent_of_zero(f):
    def tangent(x):
        return tl.jvp(lambda x: f(np.minimum(x, 1)[:0]), (x,), (x,))[1]

    compiled = tl.jit(tangent)
    for x in (np.ones(2), np.ones(0)):
        assert [tangent(x), compiled(x), compiled(x)] == [0, 0, 0]
