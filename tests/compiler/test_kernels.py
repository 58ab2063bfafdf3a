"""The generated loops against NumPy and mpmath, at sizes that reach tails, tiles and threads."""

import re

import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, basic_indices
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tinygrad_lite.compiler.lowering import matrices, schedule
from tinygrad_lite.compiler.lowering.statements import NeedsCopy, dense
from tinygrad_lite.compiler.running import bridge

quick = settings(max_examples=200, derandomize=True, deadline=None, database=None)
FLOATS = [np.float32, np.float64]
INF, NAN = np.inf, np.nan


def normal(*shapes, dtype=np.float64, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.normal(size=shape).astype(dtype) for shape in shapes]


@pytest.fixture(params=["one thread", "threads"])
def threads(request, monkeypatch):
    """With threads, even small kernels are split into chunks."""
    monkeypatch.setattr(schedule, "cores", lambda: 1 if request.param == "one thread" else 3)
    monkeypatch.setattr(schedule, "THREADS_FROM", 0)
    monkeypatch.setattr(schedule, "CHUNK_FROM", 20)


def special_numbers(dtype):
    info = np.finfo(dtype)
    edge = float(np.log(info.max))
    sizes = [0, info.smallest_subnormal, info.tiny / 4, info.tiny, info.eps, 1e-3, 0.5, 1, 2, 2.5]
    sizes += [edge - 0.01, edge + 0.01, edge + 10, 1e3, 1e7, 1e22, info.max, INF]
    return np.array([NAN, *sizes, *(-np.array(sizes, dtype))], dtype)


def assert_like_numpy(f, *args):
    with np.errstate(all="ignore"):
        expected = f(*args)
    info = np.finfo(args[0].dtype)
    for got, want in zip(tl.jit(f)(*args), expected, strict=True):
        assert got.dtype == want.dtype
        assert_allclose(got, want, 8 * info.eps, 2 * info.smallest_subnormal)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_numbers_in_functions_of_one(dtype):
    names = "exp expm1 log log1p sin cos tanh sqrt sign floor rint abs isinf isfinite isnan cosh"
    functions = [getattr(np, name) for name in names.split()] + [np.arctan, tl.sigmoid, tl.relu]
    functions += [lambda x, n=n: x**n for n in (0, 2, 3, -1, -2, 0.5, 1.5, -0.5, 2.2)]
    x = special_numbers(dtype)
    assert_like_numpy(lambda x: [f(x) for f in functions], x)
    scalars = tl.jit(lambda x: [f(x) for f in functions[:8]])
    with np.errstate(all="ignore"):
        for v in x:
            assert_allclose(scalars(v), [f(v) for f in functions[:8]], 1e-6, 1e-44)


@pytest.mark.parametrize("dtype", FLOATS)
def test_special_numbers_in_functions_of_two(dtype):
    functions = np.maximum, np.minimum, np.divide, np.less, np.not_equal, np.power
    x = special_numbers(dtype)
    assert_like_numpy(lambda a, b: [f(a, b) for f in functions], x[:, None], x)
    with np.errstate(all="ignore"):  # its sum cancels near 0, in NumPy too
        expected, eps = np.logaddexp(x[:, None], x), np.finfo(dtype).eps
    assert_allclose(tl.jit(np.logaddexp)(x[:, None], x), expected, 8 * eps, eps)
    assert_like_numpy(lambda a: [a.max(), a.min(), a[1:].max(), a[1:].min()], x)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sin", "cos"])
def test_vector_maths_is_good_to_a_few_units_in_the_last_place(name, dtype):
    rng = np.random.default_rng(0)
    x = np.exp(rng.uniform(-20, 4.4, 300)) * rng.choice([-1, 1], 300)
    if name in ("sin", "cos"):  # near the zeros, the reduction of the angle shows
        x = np.concatenate([x, np.arange(0, 3600, 37) * np.pi / 2, x * 5000])
    elif name.startswith("log"):
        x = np.concatenate([abs(x), 1 + x / 100, x**2 * 1e10])
    x = x.astype(dtype)
    with mpmath.workdps(40):
        exact = [float(getattr(mpmath, name)(mpmath.mpf(float(v)))) for v in x]
    assert_allclose(tl.jit(getattr(np, name))(x), exact, 4 * np.finfo(dtype).eps)


def test_no_rewrite_changes_a_result(backend):
    f = tl.jit(lambda x, m: (x - 1e30 * (1 - m), np.log(np.exp(x)), 0 * x, x - x, x * m - x * m))
    assert_array_equal(f(800.0, 1.0), [800, INF, 0, 0, 0])
    assert_array_equal(f(INF, 1.0), [INF, INF, NAN, NAN, NAN])
    assert f(0.1, 0.3)[-1] == 0


def test_a_long_float32_sum_is_as_accurate_as_numpys():
    x = np.random.default_rng(0).uniform(0.09, 0.11, 3_000_001).astype(np.float32)
    exact = x.sum(dtype=np.float64)
    for f in (np.sum, lambda x: x[1:].reshape(3, -1).sum(1).sum() + x[0]):
        assert abs(tl.jit(f)(x) - exact) <= max(abs(f(x) - exact), np.spacing(np.float32(exact)))


def test_a_short_sum_over_the_outer_and_the_inner_axis(threads):
    (x,) = normal((7, 10, 64))
    assert_allclose(tl.jit(lambda x: x.sum((0, 2)))(x), x.sum((0, 2)), 1e-12)


@pytest.mark.parametrize("shape", [(37,), (64, 3), (3, 50), (19, 21), (5, 17, 9), (2, 40, 16)])
def test_reductions(shape, threads):
    def f(x):
        axes = [None, *range(x.ndim), (0, -1)[: x.ndim]]
        y = np.exp(x.T)
        return [r(y, axis) for r in (np.sum, np.max) for axis in axes] + [(x > 0).sum(0), x.min()]

    compiled = tl.jit(f)
    for seed in range(2):
        (x,) = normal(shape, seed=seed)
        for got, expected in zip(compiled(x), f(x), strict=True):
            assert_allclose(got, expected, 1e-12, strict=True)


@pytest.mark.parametrize(
    "a, b, dtype",
    [
        ((13, 9), (9, 21), np.float64),
        ((5, 7), (7, 40), np.float32),
        ((3, 12, 8), (8, 17), np.float32),
        ((2, 1, 6, 10), (3, 10, 9), np.float64),
        ((9, 256), (256, 11), np.float32),
        ((24, 130), (130, 70), np.float64),
        ((40, 33), (33,), np.float64),
        ((260, 260), (260, 260), np.float64),
        ((9, 9), (9, 9), np.int64),
    ],
)
def test_matrix_products(a, b, dtype, threads):
    def f(a, b, at, bt):
        return a @ b, at.mT @ (2 * b), a @ (bt.mT if bt.ndim > 1 else bt), a[..., ::-1] @ b

    a, b = (np.round(5 * x).astype(dtype) for x in normal(a, b))  # so that sums are exact
    args = a, b, a.mT.copy(), b.mT.copy() if b.ndim > 1 else b
    for got, expected in zip(tl.jit(f)(*args), f(*args), strict=True):
        assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("n", [9, 70])
def test_stencils_and_their_gradients(n, threads):
    def energy(u):
        padded = np.pad(u, 1)
        ring = tl.at(u)[::2, 1:].add(u[::2, :-1] ** 2)
        edges = np.sum(np.sqrt(1 + (u[1:, :-1] - u[:-1, 1:]) ** 2))
        return edges + np.sum(np.sin(padded[2:, 1:-1] - ring)) + np.sum(np.roll(u, 1) * u)

    f, (u,) = tl.value_and_grad(energy), normal((n, n))
    for got, expected in zip(tl.jit(f)(u), f(u), strict=True):
        assert_allclose(got, expected, 1e-10, 1e-12)


def test_gathers_and_scatters_with_repeats(threads):
    (table,), rng = normal((11, 19)), np.random.default_rng(0)
    rows, columns = rng.integers(-11, 11, (2, 50)), rng.integers(-19, 19, 50).astype(np.int32)
    f = tl.grad(lambda t, i, j: np.sum(t[i] ** 2) + np.sum(np.sin(t[i, j])) + np.sum(t[:, j]))
    expected = np.zeros_like(table)
    np.add.at(expected, rows, 2 * table[rows])
    np.add.at(expected, (rows, columns), np.cos(table[rows, columns]))
    np.add.at(expected, (slice(None), columns), 1)
    assert_allclose(tl.jit(f)(table, rows, columns), expected)


def test_integers_and_booleans():
    def f(i, j, b):
        compared = i < j, i == 300, i > -1, b > i, ~b ^ (i > 2)
        return *compared, i * j, i - 1, -i, ~i & j, np.maximum(i, j), b + b, i / 2, i // 2, abs(j)

    i, j = np.arange(0, 250, 10, np.uint8), np.arange(-12, 13, dtype=np.int8) * 10
    for got, expected in zip(tl.jit(f)(i, j, j > 0), f(i, j, j > 0), strict=True):
        assert_array_equal(got, expected, strict=True)


@quick
@given(st.data())
def test_views_move_as_numpys_do(data):
    shape = data.draw(array_shapes(max_dims=4, max_side=6))
    base = np.arange(np.prod(shape))
    x, view = base.reshape(shape), dense(shape, base.dtype)
    axes = data.draw(st.permutations(range(len(shape))))
    x, view = x.transpose(axes), view.transposed(axes, len(shape))
    key = data.draw(basic_indices(x.shape, allow_newaxis=True, allow_ellipsis=False))
    key = key if isinstance(key, tuple) else (key,)
    x, view = x[(*key, ...)], view.indexed(x.shape, key)
    if x.size:
        new = data.draw(
            st.sampled_from([(x.size,), x.shape[::-1], (1, *x.shape[1:], *x.shape[:1])])
        )
        try:
            x, view = x.reshape(new), view.reshaped(x.shape, new)
        except NeedsCopy:
            assert not np.shares_memory(x.reshape(new), base)
        assert_array_equal(np.ndarray(x.shape, x.dtype, base, view.offset, view.full(x.ndim)), x)


def first_line(f, *args):
    compiled = tl.jit(f)
    compiled(*args)
    return map(int, re.findall(r"\d+", compiled.report())[:3])


def test_the_line_fit_is_one_loop_with_no_temporaries():
    f = tl.jit(tl.value_and_grad(lambda p, x, y: np.mean((p[0] * x + p[1] - y) ** 2)))
    assert "not been called" in f.report()
    f((1.0, 2.0), *normal(5000, 5000))
    report = f.report()
    assert report.count("loops") == 1 and "0 NumPy call" in report and "3 reduce by add" in report
    assert int(report.split(" bytes")[0].split()[-1]) < 1000
    assert " x double>" in f.report(ir=True)


def test_the_report_names_what_numpy_does(backend):
    f = tl.jit(lambda a: np.linalg.cholesky(a + 1))
    f(np.eye(2))
    assert ("NumPy: cholesky of (2, 2)" if backend == "native" else "[jit]") in f.report()


def test_a_longer_loop_compiles_no_more_kernels():
    def pendulum(x, steps):
        v = 0 * x
        for _ in range(steps):
            v = v - 0.1 * np.sin(x)
            x = x + 0.1 * v
        return np.sum(x)

    (x,) = normal(16)
    (few, distinct, _), (many, as_distinct, _) = (
        first_line(tl.grad(pendulum), x, steps) for steps in (40, 400)
    )
    assert many > 5 * few and as_distinct <= distinct + 3
    assert_allclose(tl.jit(tl.grad(pendulum))(x, 400), tl.grad(pendulum)(x, 400), 1e-7)


def test_the_native_check_passes_only_what_is_alike():
    x = np.zeros((2, 3))
    fits = bridge.matcher([1.0, x, np.float32(1), np.zeros(())])
    alike = [2.0, np.ones((2, 3)), np.float32(3), np.ones(())]
    assert fits(*alike)
    arrays = [np.zeros((3, 2)).T, np.zeros((2, 4)), np.zeros((1, 3)), np.zeros((2, 3, 1)), x[0]]
    arrays += [x.astype("f4"), x.astype(">f8"), x.view(np.recarray), x.tolist(), None]
    others = [(0, 1), (2, 1.0), (3, 1.0), (3, np.ones(1)), *((1, array) for array in arrays)]
    for k, other in others:
        assert not fits(*alike[:k], other, *alike[k + 1 :])


@pytest.mark.parametrize("kind", [float, np.float32, np.int8, np.uint16, np.int64, np.bool_])
def test_a_scalar_of_each_kind_reaches_the_kernel(kind):
    double = tl.jit(lambda x: x * 2.0)
    for x in map(kind, (1, 0, 100)):
        assert double(x) == double(np.array(x)) == 2.0 * x


def test_a_large_product_goes_to_blas(monkeypatch):
    monkeypatch.setattr(matrices, "BLAS_FROM", 1000)
    a, b = normal((20, 30), (60, 10))

    def f(a, b):
        return np.tanh((a + 1) @ b[::-2])  # BLAS cannot step backwards, so this is copied

    compiled = tl.jit(f)
    assert_allclose(compiled(a, b), f(a, b), 1e-12, 1e-14)
    assert "NumPy: matmul of (20, 30), (30, 10)" in compiled.report()


@pytest.mark.parametrize("shape", [(1,), (70,), (1, 9), (9, 1), (13, 21), (3, 1100), (5, 1, 6, 7)])
def test_running_totals_equal_numpys_to_the_bit(shape, threads):
    def totals(x):
        arrays = x, x.T[::-1].astype(np.float32), x > 0
        return [f(a, axis) for a in arrays for f in (np.cumsum, np.cumprod) for axis in (0, -1)]

    (x,), compiled = normal(shape), tl.jit(totals)
    x.flat[0] = -0.0
    for got, want in zip(compiled(x), totals(x), strict=True):
        assert (got.dtype, got.tobytes()) == (want.dtype, want.tobytes())
    assert " 0 NumPy call" in compiled.report()


@pytest.mark.parametrize("shape", [(20, 20), (15, 7), (3, 9, 33), (5, 1030)])
def test_sums_along_rows_and_down_columns_in_one_kernel(shape, threads):
    def sums(a, x):
        return a @ x, (a * x).sum(-2), a * x, (a * x).max(-2), (a * x).min(-1)

    args = normal(shape, shape[-1])
    for got, want in zip(tl.jit(sums)(*args), sums(*args), strict=True):
        assert_allclose(got, want, 1e-12, 1e-13)


@pytest.mark.parametrize("writes", [1, 30])
def test_a_copy_of_overlapping_windows_has_entries_of_its_own(writes):
    def f(x):
        y = np.exp(x)  # it takes as much memory as the windows of its first four entries would
        windows = np.lib.stride_tricks.sliding_window_view(y[:4], 2).copy()
        for k in range(writes):
            windows[1, 0] += x[k % 6]
        return windows * 2

    (x,) = normal(6)
    assert_allclose(tl.jit(f)(x), f(x), 1e-13)


@pytest.mark.parametrize("dtype", [np.int8, np.int64])
def test_integers_divide_natively_as_in_numpy(dtype):
    info = np.iinfo(dtype)
    x = np.array([info.min, -7, -2, -1, 0, 1, 2, 7, info.max], dtype)
    compiled = tl.jit(lambda a, b: (a // b, a % b))
    with np.errstate(all="ignore"):
        assert_array_equal(compiled(x[:, None], x), np.divmod(x[:, None], x))
    assert " 0 NumPy call" in compiled.report()


def random_reductions(seed):
    """A function of several reductions of one formula, which fuse; and arguments for it."""
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 3, 5, 9, 12, 15, 20, 33], rng.integers(2, 5)).tolist())
    shape = (*shape[:1], 1030) if rng.random() < 0.15 else shape
    order, dtype = rng.permutation(len(shape)), rng.choice([np.int64, np.float32, np.float64])
    other = [n if rng.random() < 0.5 else 1 for n in shape]
    subsets = [tuple(np.flatnonzero(rng.random(len(shape)) < 0.5).tolist()) for _ in range(3)]
    reductions, axis = rng.choice([np.sum, np.sum, np.max, np.min], 3), rng.integers(len(shape))

    def f(x, y):
        z = (x * y)[::-1] if seed % 3 == 0 else (x * y).transpose(order) if seed % 3 == 1 else x * y
        results = [reduce(z, axes) for reduce, axes in zip(reductions, subsets, strict=True)]
        return *results, z - z.sum(subsets[0], keepdims=True), np.cumsum(z, axis).sum(subsets[1])

    # Small whole numbers, whose sums are exact in any order.
    return f, [rng.integers(-3, 4, size).astype(dtype) for size in (shape, other)]


@pytest.mark.parametrize("seed", range(24))
def test_random_reductions_equal_numpys(seed, threads):
    f, args = random_reductions(seed)
    for got, want in zip(tl.jit(f)(*args), f(*args), strict=True):
        assert_array_equal(got, want)
