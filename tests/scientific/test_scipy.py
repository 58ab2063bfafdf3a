"""`tinygrad_lite.scipy` against SciPy, where the table of ops does not go: edges and options."""

import itertools
import pickle

import numpy as np
import pytest
import scipy
from numpy import inf, nan
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tinygrad_lite.scipy import fft, linalg, special, stats

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
rng = np.random.default_rng(0)
POINTS = np.array([-inf, -40, -1, 0, 0.3, 1, 2, 2.5, 3, 60, nan])[:, None]
SHAPES = np.array([-1, 0, 0.5, 1, 2, 7.5, nan])


@pytest.mark.parametrize(
    ("family", "parameters"),
    [
        ("norm", (1, SHAPES)),
        ("t", (np.r_[SHAPES, 1e12, inf], 1, 2)),
        ("gamma", (SHAPES, 0, 2)),
        ("chi2", (SHAPES, -1)),
        ("beta", (SHAPES, SHAPES[:, None, None], 0, 2.5)),
        ("poisson", (SHAPES, 1)),
    ],
)
def test_distributions_at_their_edges_and_with_bad_parameters(family, parameters):
    ours, theirs = getattr(stats, family), getattr(scipy.stats, family)
    density = "pmf" if family == "poisson" else "pdf"
    for name in (density, f"log{density}", "cdf", "sf", "logcdf", "logsf"):
        expected = getattr(theirs, name)(POINTS, *parameters)
        got = getattr(ours(*parameters), name)(tl.Value(POINTS))
        # SciPy takes the plain log of a Poisson probability that is nearly 1.
        rounding = 1e-15 * (family == "poisson" and name.startswith("log"))
        assert_allclose(got.data, expected, 1e-11, rounding, err_msg=name)
    far = tl.Value(inf)
    assert 1 in ours.cdf(far, *parameters).data
    assert 0 in getattr(ours, density)(far, *parameters).data


def test_a_point_outside_the_support_leaves_the_other_gradients_alone():
    def f(a):
        return special.logsumexp(stats.gamma.logpdf([-1.0, 2.0], a))

    assert_allclose(tl.grad(f)(3.0), np.log(2) - scipy.special.psi(3))
    checks.check_reverse(lambda a: stats.gamma.pdf([0.0, 1.0], a), [np.array(2.5)])


@pytest.mark.parametrize(
    ("x", "mean", "cov"),
    [((), (), ()), ((4,), (), ()), ((1,), (1,), (1,)), ((3,), (3,), ()), ((2, 1, 3), (3,), (3,))],
)
def test_the_shapes_that_multivariate_normal_takes(x, mean, cov):
    args = [rng.uniform(1, 2, shape) for shape in (x, mean, cov)]
    checks.check_value(stats.multivariate_normal.pdf, args)
    checks.check_reverse(stats.multivariate_normal.logpdf, args)


@pytest.mark.parametrize(("lower", "trans"), list(itertools.product([False, True], [0, "T", 2])))
def test_triangular_solves_read_one_triangle(lower, trans):
    args = [rng.random((3, 3)) + np.eye(3), rng.random((3, 2))]
    for f in (
        lambda a, b: linalg.solve_triangular(a, b, trans, lower, check_finite=False),
        lambda a, b: linalg.cho_solve((a, lower), b, True, False),
    ):
        checks.check_value(f, args)
        checks.check_reverse(f, args)


@pytest.mark.parametrize("size", [0, 1e-100, 1e100])
def test_the_gradient_of_expm_at_any_scale(size):
    a, weights = rng.normal(size=(2, 4, 4)) * 3
    got = tl.grad(lambda a: np.sum(size * weights * linalg.expm(a)))(a)
    assert_allclose(got, size * scipy.linalg.expm_frechet(a.T, weights)[1], 1e-10)


@pytest.mark.parametrize("b", [None, [1, 1, 1], [0, 2, 1], [1, -2, 0]])
@pytest.mark.parametrize("a", [[1e3, 0, 1], [-inf, -inf, -inf], [inf, 0, 1], [-900, -901, -inf]])
def test_logsumexp_with_weights(a, b):
    got = special.logsumexp(tl.Value(a), b=b)
    assert_allclose(got.data, scipy.special.logsumexp(a, b=b))


def test_without_a_value_it_is_scipy():
    from tinygrad_lite.scipy import optimize

    assert optimize.brentq(np.cos, 0, 3) == pytest.approx(np.pi / 2)
    assert type(stats.norm.logpdf(0.5)) is np.float64
    assert stats.gamma(2, scale=3).mean() == 6
    assert stats.norm(1, 2).rvs(random_state=0) == scipy.stats.norm(1, 2).rvs(random_state=0)
    assert stats.weibull_min.pdf(1, 2) == scipy.stats.weibull_min.pdf(1, 2)
    with pytest.raises(ValueError, match="infs or NaNs"):
        linalg.cho_factor([[nan]])


def test_distributions_and_functions_can_be_pickled():
    prior, function = pickle.loads(pickle.dumps((stats.norm(1, scale=2), special.logsumexp)))
    assert tl.grad(prior.logpdf)(3.0) == -0.5
    assert function is special.logsumexp


@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("assume_a", [None, "sym", "her", "pos"])
def test_solve_reads_the_entries_that_scipy_reads(assume_a, lower):
    a, b = rng.normal(size=(2, 3, 3))
    a = a + 1j * b * ~np.eye(3, dtype=bool) + 9 * np.eye(3)
    options = {"assume_a": assume_a, "lower": lower}
    for right in b, b[0]:
        got = linalg.solve(tl.Value(a), right, **options)
        assert_allclose(got.data, scipy.linalg.solve(a, right, **options))


@pytest.mark.parametrize(
    "call",
    [
        "linalg.solve(a, a[:, 0], transposed=True)",
        "linalg.inv(a, check_finite=False)",
        "linalg.det([a[0], [1, 2]])",
        "linalg.norm(a, 2)",
        "fft.irfft(fft.rfft(a, 4, 0, workers=1) ** 2, norm='ortho', axis=0)",
        "fft.fftshift(fft.fft2(a)).real",
    ],
)
def test_what_scipy_shares_with_numpy(call):
    ours = eval(f"lambda a: {call}", {"linalg": linalg, "fft": fft})
    theirs = eval(f"lambda a: {call}", {"linalg": scipy.linalg, "fft": scipy.fft})
    a, along = rng.normal(size=(2, 2, 2))
    y, tangent = tl.jvp(ours, [a], [along])
    assert_allclose(y, theirs(a))
    checks.assert_near(tangent, checks.slope(theirs, [a], [along]))


def test_multivariate_normal_at_infinity_and_without_full_rank():
    points, cov = np.array([[inf, 1], [inf, -inf], [inf, nan], [0, 1]]), [[2, 1], [1, 2]]
    finite = scipy.stats.multivariate_normal.logpdf(points[3], None, cov)
    got = stats.multivariate_normal.logpdf(tl.Value(points), None, cov)
    assert_allclose(got.data, [-inf, -inf, nan, finite])
    flat = np.diag([2.0, 0])
    got = stats.multivariate_normal.entropy(None, tl.Value(flat))
    assert_allclose(got.data, scipy.stats.multivariate_normal.entropy(None, flat))


@pytest.mark.parametrize("given", [np.array, tl.Value])
def test_a_frozen_distribution_takes_the_options_that_its_methods_do_not(given):
    mean, options = np.ones(2), {"cov": np.diag([2.0, 0]), "allow_singular": True, "seed": 0}
    ours = stats.multivariate_normal(given(mean), **options)
    theirs = scipy.stats.multivariate_normal(mean, **options)
    checks.assert_same([ours.entropy(), ours.pdf(mean)], [theirs.entropy(), theirs.pdf(mean)])


def test_a_frozen_distribution_of_constants_compiles():
    f = tl.jit(lambda x: x * stats.norm(0, 2).cdf(1.0) + stats.gamma(2).pdf(x))
    for x in (1.0, 2.0):
        assert_allclose(f(x), x * scipy.special.ndtr(0.5) + x * np.exp(-x))
    assert "not compiled" not in f.report()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: special.multigammaln(x, 3),
        lambda x: stats.norm.cdf(1.0, scale=x - 1),
        lambda x: stats.norm.ppf(0.3, scale=x - 1),
        lambda x: stats.gamma.pdf(1.0, x - 1),
        lambda x: stats.poisson.logpmf(2, x - 1),
        lambda x: stats.dirichlet.logpdf([0.5, 0.5], np.array([-1, 0]) + x),
    ],
)
def test_outside_its_domain_a_gradient_is_nan_too(f):
    assert np.isnan(tl.value_and_grad(f)(0.2)).all()
    unused = tl.grad(lambda x: tl.vmap(f)(x)[1])(np.array([0.2, 3]))
    assert_allclose(unused, [0, tl.grad(f)(3.0)])
