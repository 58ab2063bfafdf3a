"""Complex numbers: every function that NumPy allows them in, the convention, and jit."""

import re
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.table import ROWS

Z = np.array([0.5 - 1j, -2 + 0.25j, 1 + 3j])

# NumPy and SciPy accept complex numbers here only by accident. We warn when we drop a part.
# And the extra vectors of a full SVD have no phase of their own.
NO_MEANING = re.compile(r"stats\.|histogram|(?<!np\.)linalg|svd\(x\)\)")


def loss_of(f):
    def loss(*zs):
        total = 0.0
        for k, y in enumerate(checks.parts(f(*zs))):
            weights = np.random.default_rng(k).normal(size=(*np.shape(y), 2)) @ [1, 1j]
            total = total + np.sum(np.real(weights * y))
        return total

    return loss


@pytest.mark.parametrize("row", [row for row in ROWS if not NO_MEANING.search(row.name)], ids=str)
def test_each_function_is_right_on_complex_numbers_or_refuses_them(row):
    zs = [np.asarray(x + 0.3j * y) for x, y in zip(row.args(), row.args(1), strict=True)]
    loss, along = loss_of(row.f), checks.directions(zs)
    along = [np.asarray(u + 1j * v) for u, v in zip(along, checks.directions(zs, 2), strict=True)]
    with warnings.catch_warnings(action="error"):
        try:
            expected = row.f(*zs)
        except (TypeError, ValueError, Warning):
            return
        try:
            got = row.f(*map(tl.Value, zs))
            grads = tl.grad(loss, tuple(range(len(zs))))(*zs)
        except TypeError as refusal:
            assert "complex" in str(refusal)
            return
    for a, b in zip(*(map(checks.plain, checks.parts(x)) for x in (got, expected)), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a, b, 1e-11, 1e-11)
    slope = checks.slope(loss, zs, along)
    checks.assert_near(sum(np.vdot(g, v).real for g, v in zip(grads, along, strict=True)), slope)
    checks.assert_near(tl.jvp(loss, zs, along)[1], slope)


def test_the_gradient_is_the_slope_in_x_plus_i_times_the_slope_in_y():
    def loss(z):
        return np.sum(z.real**2 * z.imag)

    expected = 2 * Z.real * Z.imag + 1j * Z.real**2
    z = tl.Value(Z)
    loss(z).backward()
    for got in (z.grad, tl.grad(loss)(Z), tl.jit(tl.grad(loss))(Z)):
        assert_allclose(got, expected)


def test_a_loss_must_be_real():
    with pytest.raises(TypeError, match="real"):
        tl.grad(np.sum)(Z)
    with pytest.raises((TypeError, ValueError), match="real"):
        tl.Value(Z).sum().backward()


def test_kinks_cuts_and_tails():
    for f in (abs, np.angle, lambda z: np.sign(z).real):
        assert tl.grad(f)(0j) == 0
    for side in (0.0, -0.0):  # the two sides of the cut
        z = np.complex128(complex(-4, side))
        for f in (np.sqrt, np.log):
            beside = z + 1e-9j * np.copysign(1, side)
            slope = (f(beside + 1e-6) - f(beside - 1e-6)) / 2e-6
            assert_allclose(tl.jvp(f, (z,), (1 + 0j,))[1], slope, 1e-7)
    assert tl.grad(lambda z: np.tanh(z).real)(800 + 1j) == 0
    assert_allclose(tl.grad(lambda b: np.real((-2.0) ** b))(0j), np.conj(np.log(-2 + 0j)))


def test_real_if_close():
    assert np.real_if_close(tl.Value(Z.real + 1e-16j)).dtype == np.float64
    assert np.real_if_close(tl.Value(Z)).dtype == np.complex128


def test_a_transform_needs_a_length_for_each_axis():
    with pytest.raises(ValueError, match="one length for each"):
        np.fft.fft2(tl.Value(np.eye(2)), s=(2,))


def test_gradcheck_finds_a_conjugate_too_many():
    tl.gradcheck(tl.elementwise(lambda z: z**3, lambda g, y, z: 3 * g * z**2), Z, order=2)
    tl.gradcheck(lambda z, x: abs(np.fft.fft(z * x)), Z, Z.real)
    tl.gradcheck(np.fft.rfft, Z.real)
    with pytest.raises(AssertionError, match="no conjugate"):
        tl.gradcheck(tl.elementwise(lambda z: z**3, lambda g, y, z: 3 * g * np.conj(z) ** 2), Z)


@pytest.mark.parametrize("dtype, size", [(np.complex64, 3), (np.complex128, 300_000)])
def test_a_compiled_step_updates_a_complex_value(dtype, size):
    def train(wrap):
        w = tl.Value(np.resize(Z, size).astype(dtype))

        @wrap
        def step(rate, target):
            w.grad = None
            loss = np.sum(abs(w * w / target - np.exp(rate * 1j)) ** 2)
            loss.backward()
            w.data -= rate * w.grad
            return loss, w.data[0] * target

        return [step(0.01, 2 + k * 1j)[1] for k in range(3)], w.data, step

    (got, weights, step), (expected, plain_weights, _) = train(tl.jit), train(lambda f: f)
    assert "0 NumPy call(s)" in step.report()
    assert weights.dtype == dtype and list(map(type, got)) == list(map(type, expected))
    assert_allclose(np.r_[got, weights], np.r_[expected, plain_weights], 100 * np.finfo(dtype).eps)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("f", [np.multiply, np.divide, lambda a, b: np.exp(a), lambda a, b: abs(a)])
def test_compiled_arithmetic_at_the_extremes(f):
    parts = [0, -0.0, 1, -2.5, 710, 1e-200, 1e200, np.inf, -np.inf, np.nan]
    z = np.array([complex(re, im) for re in parts for im in parts])
    got, expected = tl.jit(lambda a, b: f(a, b))(z[:, None], z), f(z[:, None], z)
    finite = np.isfinite(expected)
    assert np.array_equal(np.isfinite(got), finite)
    assert_allclose(got[finite], expected[finite], 1e-15)


def test_a_compiled_loop_carries_complex_numbers():
    def loss(z, xs):
        last, all_ = tl.scan(lambda c, x: (c * z + x, np.fft.fft(c)), xs[0], xs)
        return np.sum(abs(last) ** 2) + np.sum(all_.imag)

    xs = np.outer([1, 2j, -1, 0.5], Z)
    got = tl.jit(tl.grad(loss, (0, 1)))(0.5 + 0.25j, xs)
    for a, b in zip(got, tl.grad(loss, (0, 1))(0.5 + 0.25j, xs), strict=True):
        assert_allclose(a, b, 1e-13)
