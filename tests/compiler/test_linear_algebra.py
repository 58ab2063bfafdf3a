"""Native linear algebra against NumPy's, and what happens when its assumptions fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tinygrad_lite.compiler.rewriting import linear_algebra


def normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape) for shape in shapes]


def everything(a, b):
    solve, inv = np.linalg.solve, np.linalg.inv
    return solve(a, b), solve(a.mT, b), inv(a), inv(a.mT), *np.linalg.slogdet(a)


@pytest.mark.parametrize(
    "a_shape, b_shape",
    [((n, n), (n, m)) for n, m in [(1, 1), (1, 3), (2, 5), (3, 1), (8, 16), (17, 33), (70, 2)]]
    + [((5, 5), (5,)), ((3, 4, 4), (4, 2)), ((4, 4), (3, 4, 2)), ((2, 1, 9, 9), (3, 9, 1))],
)
def test_one_factorisation_serves_solve_inv_and_slogdet(a_shape, b_shape):
    compiled = tl.jit(everything)
    for seed in range(4):
        a, b = normal(a_shape, b_shape, seed=seed)
        for got, want in zip(compiled(a, b), everything(a, b), strict=True):
            assert np.shape(got) == want.shape
            assert_allclose(got, want, 0, 1e-14 * np.linalg.cond(a).max() * (1 + abs(want).max()))
    assert compiled.report().count("factorise") == 1
    assert " 0 NumPy call" in compiled.report()


def test_float32_and_integers_are_solved_in_float64():
    a = np.array([[0, 2, 1], [3, 1, 0], [1, 1, 9]])  # the first pivot needs a swap
    for dtype in (np.float32, np.int64):
        args = a.astype(dtype), a[:, :2].astype(dtype)
        for got, want in zip(tl.jit(everything)(*args), everything(*args), strict=True):
            assert np.asarray(got).dtype == want.dtype
            assert_allclose(got, want, 4 * np.finfo(want.dtype).eps, 1e-15)


def test_the_residual_is_tiny_for_an_ill_conditioned_matrix():
    hilbert = 1 / (1.0 + np.add.outer(np.arange(6), np.arange(6)))
    compiled = tl.jit(lambda a, b: np.linalg.solve(a, b))
    x = compiled(hilbert, hilbert.sum(1))
    assert "factorise" in compiled.report()
    assert_allclose(hilbert @ x, hilbert.sum(1), 1e-14)


def test_a_large_matrix_is_left_to_lapack(monkeypatch):
    monkeypatch.setattr(linear_algebra, "MAX_ROWS", 3)
    a, b = normal((4, 4), (4, 2))
    compiled = tl.jit(everything)
    for got, want in zip(compiled(a, b), everything(a, b), strict=True):
        assert_allclose(got, want, 1e-12)
    assert "factorise" not in compiled.report()


@pytest.mark.parametrize(
    "singular", [np.zeros((3, 3)), np.array([[1.0, 2, 3], [2, 4, 6], [0, 1, 1]])]
)
def test_a_singular_matrix_raises_and_changes_nothing(singular):
    w = tl.Value(np.ones(3))

    @tl.jit
    def step(a):
        w.data = np.linalg.solve(a, w.data)

    step(2 * np.eye(3))
    for _ in range(2):
        with pytest.raises(np.linalg.LinAlgError):
            step(singular)
    assert w.data.tolist() == [0.5] * 3
    step(2 * np.eye(3))
    assert w.data.tolist() == [0.25] * 3


def test_rounding_does_not_hide_a_singular_matrix():
    compiled = tl.jit(lambda a: np.linalg.slogdet(a))
    assert compiled(np.eye(2)) == (1, 0)
    assert compiled(np.array([[10.0, 10000], [8, 8000]])) == (0, -np.inf)
    assert "nearly singular" in compiled.report()


@pytest.mark.parametrize(
    "a, b",
    [
        ([[1.1, 1e12], [1, 0.3]], [0.7, 0.9]),
        ([[3.0, 4], [1, 1]], [np.inf, 1]),
        ([[3e-310, 4e-310], [1e-310, 1e-310]], [1e-310, 0]),
    ],
)
def test_extreme_scales_give_what_numpy_gives(a, b):
    a, b, compiled = np.array(a), np.array(b), tl.jit(everything)
    compiled(np.eye(2), np.ones(2))
    with np.errstate(all="ignore"):
        for got, want in zip(compiled(a, b), everything(a, b), strict=True):
            assert_allclose(got, want, 1e-14)


@pytest.mark.parametrize("entry", [np.nan, np.inf, 1e300])
@pytest.mark.parametrize("place", [(0, 0), (0, 3), (3, 0), (3, 3)])
def test_an_extreme_entry_gives_what_numpy_gives(entry, place):
    a, b = normal((4, 4), (4, 2))
    compiled = tl.jit(everything)
    compiled(a, b)
    a[place] = entry
    with np.errstate(all="ignore"):
        for _ in range(2):  # the plain function, then a version without shortcuts
            for got, want in zip(compiled(a, b), everything(a, b), strict=True):
                assert_allclose(got, want, 1e-9, 1e-12)


def test_a_jacobian_does_not_multiply_by_the_identity():
    a, x = normal((12, 12), 12)
    compiled = tl.jit(tl.jacobian(lambda x, a: -np.sin(a @ x)))
    assert_allclose(compiled(x, a), -np.cos(a @ x)[:, None] * a, 1e-12)
    assert "matrix product" not in compiled.report()


@pytest.mark.parametrize("entry", [1.0, np.inf, np.nan])
def test_products_with_diagonal_matrices(entry):
    def f(a, v):
        d = -(np.diag(np.arange(1.0, 10)) * v[:, None]).T * 2
        return d @ a, a @ (v * d), a[0] @ d, d @ a[0], (d * a) @ a, (d + v) @ a, np.tri(9) @ a

    a, v = normal((9, 9), 9)
    compiled = tl.jit(f)
    compiled(a, v)
    a[2, 3] = entry
    with np.errstate(all="ignore"):
        for got, want in zip(compiled(a, v), f(a, v), strict=True):
            assert_array_equal(np.isnan(got), np.isnan(want))
            assert_allclose(got, want, 1e-11)


@pytest.mark.parametrize("shape", [(1, 1), (2, 2), (40, 3, 3), (2, 5, 5)])
def test_determinants_and_their_gradients(shape):
    f = tl.jit(lambda a: (np.linalg.det(a), tl.grad(lambda a: np.linalg.det(a).sum())(a)))
    (a,) = normal(shape)
    det, slopes = f(a)
    assert_allclose(det, np.linalg.det(a), 1e-11)
    assert_allclose(slopes, np.linalg.det(a)[..., None, None] * np.linalg.inv(a).mT, 1e-9)
    assert " 0 NumPy call" in f.report()


@pytest.mark.parametrize("scale", [1, 1e-120, 1e120])
def test_a_determinant_that_cancels_or_is_out_of_range_is_numpys(scale):
    a = scale * (np.outer([1, 2, 3], [0.1, 0.7, 0.3]) + 1e-7 * np.eye(3))
    with np.errstate(all="ignore"):
        assert tl.jit(lambda a: np.linalg.det(a))(a) == np.linalg.det(a)


@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_convolution_is_native_unless_its_kernel_is_not_finite(mode):
    f, (kernel, x) = tl.jit(lambda a, b: np.convolve(a, b, mode)), normal(6, 41)
    assert_allclose(f(kernel, x), np.convolve(kernel, x, mode), 1e-12)
    assert " 0 NumPy call" in f.report()
    kernel[1] = np.inf
    assert_allclose(f(kernel, x), np.convolve(kernel, x, mode), 1e-12)
