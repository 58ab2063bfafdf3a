"""With plain NumPy and SciPy, an error says what to write, and what it says works."""

import traceback
from pathlib import Path

import numpy as np
import pytest
import scipy
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
import tinygrad_lite.numpy
import tinygrad_lite.scipy
from tests.ops import checks

PAGE = (Path(__file__).parents[2] / "docs" / "scientific.md").read_text(encoding="utf-8")
X = np.array([0.5, 2.0])


def function(body, np=np, scipy=scipy):
    names = {"np": np, "scipy": scipy, "START": X, "plain": X, "n": 2}
    exec(f"def f(v): a, b = v; {body}", names)
    return names["f"]


def shown(transform, f, *args):
    with pytest.raises((TypeError, ValueError, IndexError)) as caught:
        transform(f)(*args)
    return "".join(traceback.format_exception_only(caught.value))


@pytest.mark.parametrize(
    ("body", "remedy"),
    [
        ("out = np.zeros(2); out[0] = a; return out", "import tinygrad_lite.numpy as np"),
        ("return np.exp(np.array([a, 1.0]))", "import tinygrad_lite.numpy as np"),
        ("return np.linalg.det([[a, 1], [2, b]])", "import tinygrad_lite.numpy as np"),
        ("return scipy.stats.norm.logpdf(v)", "from tinygrad_lite.scipy import"),
        ("return scipy.stats.gamma(a).pdf(plain)", "from tinygrad_lite.scipy import"),
        ("return scipy.special.logsumexp(v)", "from tinygrad_lite.scipy import"),
        ("return scipy.linalg.expm(np.diag(v))", "from tinygrad_lite.scipy import"),
    ],
)
def test_an_error_names_the_import_that_mends_it(body, remedy):
    assert shown(tl.hessian, function(body), X).count(remedy) == 1
    assert remedy in shown(tl.vmap, function(body), X[None])
    mended = function(body, tinygrad_lite.numpy, tinygrad_lite.scipy)
    checks.assert_near(tl.jvp(mended, [X], [X])[1], checks.slope(function(body), [X], [X]))


def test_no_remedy_that_would_not_help():
    beyond = function("return scipy.stats.weibull_min.pdf(v, 2)", scipy=tinygrad_lite.scipy)
    assert "This part of SciPy does not take Values" in shown(tl.jacobian, beyond, X)
    assert "import" not in shown(tl.grad, function("np.zeros(2)[0] = [1, 2]"), X)


def test_a_copy_of_a_constant_argument_can_be_filled():
    def f(x, start):
        u = start.copy()
        u[0] = x * x
        return u @ start

    assert tl.grad(f)(3.0, X) == 3


@pytest.mark.parametrize(
    ("remedy", "rest"),
    [
        ("np.zeros(2, like=v)", "; u[0] = a * b; u += v"),
        ("np.mean(np.stack([a, b]))", ""),
        ("np.exp(np.stack([a, 1.0]))", ""),
        ("np.linalg.det(np.array([[a, 1], [2, b]], like=v))", ""),
        ("np.asarray(v, float, like=v)", ""),
        ("v * np.ones_like(plain)", ""),
    ],
)
def test_the_manuals_remedies_for_plain_numpy(remedy, rest):
    assert f"`{remedy}`" in PAGE
    f = function(f"u = {remedy}{rest}; return u")
    checks.check_forward(f, [X])


@pytest.mark.parametrize("remedy", ["u = np.copy(START)", "u = np.arange(n, dtype=float) / n"])
def test_the_manuals_remedies_for_arrays_that_stay_plain(remedy):
    assert f"`{remedy}`" in PAGE
    checks.check_forward(
        function(f"{remedy}; u[0] = a; u += v; return u", tinygrad_lite.numpy), [X]
    )


def test_matplotlib_draws_the_numbers_of_values():
    v = tl.Value(X) * 2
    axes = Figure().subplots()
    assert_array_equal(axes.plot(v, [v[1], v[0]])[0].get_xydata(), [[1, 4], [4, 1]])
    assert_array_equal(axes.scatter(v, v).get_offsets(), [[1, 1], [4, 4]])
    assert_array_equal(axes.imshow(np.outer(v, v)).get_array(), [[1, 4], [4, 16]])
    assert_allclose(axes.hist(v, 3)[1], [1, 2, 3, 4])
    with pytest.raises(TypeError, match="would lose"):
        float(v[0])


@pytest.mark.parametrize("call", ["ndimage.laplace(v)", "stats.zscore(v)"])
def test_any_failure_of_scipy_on_values_is_explained(call):
    f = function(f"return scipy.{call}", scipy=tinygrad_lite.scipy)
    with pytest.raises(Exception, match="This part of SciPy does not take Values"):
        tl.jacobian(f)(X)


def test_a_permutation_of_values():
    body = "return np.random.default_rng(3).permutation(np.outer(v, [1, 2, 3]), axis=1)"
    y, tangent = tl.jvp(function(body, tinygrad_lite.numpy), [X], [2 * X])
    assert_array_equal([y, tangent], [function(body)(X), function(body)(2 * X)])


def test_a_plain_table_under_vmap():
    rows = np.array([1, 0])
    assert "tl.Value(a, requires_grad=False)[i]" in shown(tl.vmap, lambda i: X[i], rows)
    assert_array_equal(tl.vmap(lambda i: tl.Value(X, requires_grad=False)[i])(rows), X[rows])
