"""Under `jit`, loops and branches are native. The reference is the same code without `jit`, whose
loops are Python's, or a formula."""

import _thread
import argparse
import signal
import threading

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests import memory
from tests.compiler.checks import counting_compiles
from tinygrad_lite.compiler.tracing.loops import rules as loop_rules
from tinygrad_lite.transforms.tree import flatten

rng = np.random.default_rng(0)
W, XS = rng.normal(size=(9, 9)) / 3, rng.normal(size=(5, 9))


def agree(f, *args, rtol=1e-10):
    compiled = tl.jit(f)
    expected = flatten(f(*args))[0]
    for _ in range(2):
        for x, y in zip(flatten(compiled(*args))[0], expected, strict=True):
            assert_allclose(np.asarray(x), np.asarray(y), rtol=rtol, atol=1e-13, strict=True)
    assert "not compiled" not in compiled.report()
    return compiled


def recurrent(w, xs):
    def step(h, x):
        return (h := np.tanh(h @ w + x)), {"h": h, "first": x[0] * h[0]}

    last, ys = tl.scan(step, np.zeros(9), xs, reverse=True)
    return np.sum(last) + np.sum(ys["h"] ** 2 * xs) + ys["first"][1]


def few_numbers(w, xs):
    def step(carry, x):
        t, v = carry
        return (t + 1, w[0, 0] ** 2 + 0.5 * v + x**2 / (t + 1)), np.log(v) + x / v

    return tl.scan(step, (0, 1.0), xs.ravel())[1].sum()


def nested(w, xs):
    def outer(u, x):
        u, ys = tl.scan(lambda u, row: (np.sin(u + row * x), u[0]), u, w, reverse=True)
        return u, ys.sum()

    return tl.scan(outer, xs[0], xs)[1] @ np.arange(5.0)


def swapping(w, xs):
    def step(carry, x):
        old, u, matrix = carry
        return (u, np.roll(u, 1) * x - old @ matrix, matrix), None

    return np.sum(tl.scan(step, (xs[0], xs[1], w), xs)[0][1] ** 2)


def writing(w, xs):
    def step(u, i):
        u[i + 1] = np.sin(u[i]) * w[i, i] + u[0]
        return u, None

    return np.sum(tl.scan(step, np.ones(9), np.arange(8))[0] ** 2)


def converging(w, xs):
    def moves(carry):
        return abs(carry[0] - carry[1]).max() > 1e-3

    start = np.ones(9), np.zeros(9)
    return tl.while_loop(moves, lambda c: (c[1], np.tanh(w @ c[1] / 2 + xs[0])), start)[1].sum()


def branching(w, xs):
    def step(h, x):
        return tl.cond(x[0] > 0, lambda h: np.exp(w @ h / 9), lambda h: h * x, h), None

    return tl.scan(step, w[0], xs)[0].sum()


def with_numpy_calls(w, xs):
    def step(u, x):
        return np.linalg.solve(w + 3 * np.eye(9), scipy.special.erf(u + x)), np.sort(u)[2]

    return tl.scan(step, xs[0], xs)[1].sum()


def recomputed(w, xs):
    step = tl.recompute(lambda h, x: (np.tanh(h @ w * (x > 0) + x), h[0]))
    return tl.scan(step, w[0], np.cos(XS))[1].sum() * xs[0, 0]


def indexing(w, xs):
    return tl.scan(lambda u, i: (np.sin(u + w[:, i]) + w[i, i] * w[i], None), xs[0], np.arange(9))[
        0
    ].sum()


def through_views(w, xs):
    def step(u, i):
        row, column = u[i], u[1:, i]
        row *= xs[i]
        u[i - 1][2] = column[0]
        u[i] += np.sin(row)
        return u, row[0] * column

    last, ys = tl.scan(step, w, np.arange(1, 5))
    return np.sum(last * w) + ys.sum()


PROGRAMS = [recurrent, few_numbers, nested, swapping, writing, converging, branching, recomputed]


@pytest.mark.parametrize("f", [*PROGRAMS, indexing, through_views, with_numpy_calls])
def test_values_and_gradients(f, backend):
    agree(tl.value_and_grad(f, argnums=(0, 1)), W, XS)


TRANSFORMS = {
    "jvp": lambda f: lambda w, xs: tl.jvp(f, (w, xs), (w.T, xs**2)),
    "hvp": lambda f: lambda w, xs: tl.hvp(lambda w: f(w, xs))(w, w.T),
    "jacobian": lambda f: tl.jacobian(lambda w, xs: f(w, xs) * xs[0]),
    "vmap of grad": lambda f: (
        lambda w, xs: tl.vmap(tl.grad(f), (None, 0))(w, np.stack([xs, -xs / 9]))
    ),
    "grad of vmap": lambda f: tl.grad(
        lambda w, xs: tl.vmap(f, (None, 0))(w, np.stack([xs, -xs / 9])).sum()
    ),
}


@pytest.mark.parametrize("f", [few_numbers, nested, converging, branching])
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform, f):
    agree(TRANSFORMS[transform](f), W, XS)


def test_the_gradient_of_three_nested_loops_with_a_check_compiles():
    def f(x):
        def within(step):
            return lambda total, _: (tl.scan(step, total, np.arange(2))[0], None)

        return within(within(within(lambda total, i: (total * x[i], None))))(1.0, None)[0]

    slopes = tl.jit(tl.grad(f))
    assert_allclose(slopes(np.array([1.0, 2.0])), [64, 32])
    assert "native" in slopes.report()


def test_a_traced_integer_gives_a_view():
    agree(through_views, W, XS)


def test_each_example_takes_its_own_number_of_steps():
    def power(a):
        return tl.while_loop(lambda x: x < 10, lambda x: x * a, 1.0)

    a = np.array([[3.0, 2.0], [20.0, 1.1]])
    n = np.ceil(np.log(10) / np.log(a))
    slopes = tl.vmap(tl.vmap(tl.grad(power)))
    assert_allclose([slopes(a), tl.jit(slopes)(a)], [n * a ** (n - 1)] * 2)


def test_an_example_that_is_done_takes_no_invalid_step():
    def total_from(start, x):
        return tl.while_loop(lambda c: c[0] < 9, lambda c: (c[0] + 1, c[1] + x[c[0]]), (start, 0.0))

    totals = tl.vmap(total_from)
    for f in (totals, tl.jit(totals)):
        assert_allclose(f(np.array([7, 2]), W[:2])[1], [W[0, 7:].sum(), W[1, 2:].sum()])


def test_a_while_loop_has_a_gradient_at_any_length():
    @tl.jit
    @tl.grad
    def slope(a, n):
        return tl.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * a), (0, 1.0))[1]

    for n in (0, 1, 1024, 1025, 3_000_000):
        assert_allclose(slope(1 + 1e-7, np.int64(n)), n * (1 + 1e-7) ** (n - 1), rtol=1e-8)
        assert "native" in slope.report()


def test_a_while_loop_past_its_limit_runs_plain(monkeypatch):
    monkeypatch.setattr(loop_rules, "STAGES", {np.inf: (2, 2)})
    slope = tl.jit(tl.grad(lambda a: tl.while_loop(lambda x: x < 100, lambda x: x * a, 1.0)))
    assert slope(3.0) == 5 * 3**4 and "native" in slope.report()
    assert slope(2.0) == 7 * 2**6 and "not compiled" in slope.report()


def test_python_numbers_take_the_dtype_of_the_body():
    def f(x):
        (count, total), ys = tl.scan(lambda c, e: ((c[0] + 1, c[1] * e + c[0]), c[1]), (0, 0), x)
        return count, total, ys

    agree(f, XS[0].astype(np.float32), rtol=1e-6)


def test_the_program_does_not_grow_with_the_steps():
    def size(n):
        f = tl.jit(tl.grad(lambda w: recurrent(w, np.ones((n, 1)) * w[0])))
        f(W)
        return f.report().count("kernel")

    assert size(2000) <= size(20) + 2


def test_a_branch_that_is_not_taken_may_be_invalid(backend):
    def f(w, s, i):
        factor = tl.cond(s > 0, lambda: np.linalg.cholesky(s * w @ w.T), lambda: w)
        return factor.sum() + tl.cond(i < 9, lambda: w[i, 0] ** 2, lambda: 0.0)

    compiled = agree(tl.grad(f), W, -1.0, np.int64(20))
    assert_allclose(compiled(W, 2.0, np.int64(3)), tl.grad(f)(W, 2.0, 3))
    with pytest.raises(IndexError):
        compiled(W, 2.0, np.int64(-20))


def test_a_bad_index_ends_a_while_loop(backend):
    search = tl.jit(lambda x: tl.while_loop(lambda i: x[i] < 100, lambda i: i + 1, 0))
    assert search(np.array([1.0, 2, 300])) == 2
    with pytest.raises(IndexError):
        search(np.zeros(3))


def test_what_is_not_used_gives_no_nan():
    def f(x):
        def step(total, row):
            return total + np.where(row[0] > 0, row[1] + np.sqrt(row[0]), 0), None

        return tl.scan(step, 0.0, (x, np.sqrt(x)))[0]

    slopes = tl.jit(tl.grad(f))
    with np.errstate(invalid="ignore"):
        for _ in range(2):
            assert_allclose(slopes(np.array([4.0, -4.0])), [0.5, 0])
    assert "native" in slopes.report()


def test_a_body_keeps_the_variables_that_it_had():
    def f(x):
        for a in x[:2]:
            x = tl.scan(lambda c, e: (c * a + e, c), 1.0, x)[1]  # noqa: B023
        return x.sum()

    agree(tl.grad(f), XS[0])


def test_dropout_and_running_statistics_move_on_in_each_step():
    def train(wrap):
        tl.seed(0)
        model = tl.nn.Sequential(tl.nn.Linear(9, 4), tl.nn.BatchNorm1d(4), tl.nn.Dropout(0.5))

        @wrap
        def step(batches):
            tl.scan(lambda c, x: (c + (model(x) ** 3).mean(), None), 0.0, batches)[0].backward()

        step(W.reshape(3, 3, 9).astype(np.float32))
        assert wrap is not tl.jit or "native" in step.report()
        return model[0].weight.grad, model[1].running_var.data, tl.get_rng_state()

    for x, y in zip(train(tl.jit), train(lambda f: f), strict=True):
        assert_allclose(x, y, rtol=1e-3, atol=1e-5)


def looks_at_data(x):
    return tl.scan(lambda c, e: (c + e if e > 0 else c, c), 0.0, x)[1]


def writes_outside(x):
    y = x.copy()
    tl.cond(x[0] > 100, lambda: y.fill(0), lambda: None)
    return y


def counts(x):
    calls = []
    return tl.scan(lambda c, e: (c + e * len(calls), calls.append(1)), 0.0, x)[0]


def collects(x):
    seen = []
    tl.scan(lambda c, e: (c + e, seen.append(c)), 0.0, x)
    return seen


def prints(x):
    return tl.scan(lambda c, e: (c + e, print(e)), 0.0, x)[0]


@pytest.mark.parametrize("f", [looks_at_data, writes_outside, counts, collects, prints])
def test_a_body_that_cannot_be_traced_once_runs_plain(f):
    compiled = tl.jit(f)
    assert_allclose(compiled(XS[0]), f(XS[0]))
    assert "not compiled" in compiled.report() and "body" in compiled.report()


@pytest.mark.parametrize("kind", ["variable", "list", "array", "attribute"])
def test_a_body_that_counts_its_calls_runs_plain(kind):
    def f(x):
        n, log, counts, box = 0, [], np.zeros(1), argparse.Namespace(n=0)

        def count(y):
            nonlocal n
            n += kind == "variable"
            log.extend([1] * (kind == "list"))
            counts[0] += kind == "array"
            box.n += kind == "attribute"
            return y

        y, _ = tl.scan(lambda y, _: (count(y), None), x, length=5)
        return y * (n + len(log) + counts[0] + box.n)

    assert tl.jit(f)(2.0) == 10


def test_a_branch_that_is_not_taken_sets_no_flag():
    def f(x):
        taken = []
        return tl.cond(x > 0, lambda: x, lambda: taken.append(1) or -x) + len(taken)

    compiled = tl.jit(f)
    assert (compiled(2.0), compiled(-2.0)) == (2, 3)


def test_ctrl_c_stops_a_loop_that_never_ends(request):
    # A shell starts a background job with Ctrl-C ignored, and then this test would never end.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    doubling = tl.jit(lambda x: tl.while_loop(lambda x: x < 100, lambda x: 2 * x, x))
    assert doubling(1.0) == 128
    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, _thread.interrupt_main).start()
        doubling(0.0)
    assert doubling(3.0) == 192


def peak(f, *args, transform=tl.grad):
    """The better of two first calls, since an import or a growing table of Python's counts too."""
    return min(memory.peak(tl.jit(transform(f)), *args) for _ in range(2))


def test_a_write_into_the_carry_keeps_no_copy_of_it():
    def fill(x):
        def step(u, i):
            u[i] = np.sin(u[i - 1]) * x[i]
            return u, None

        return tl.scan(step, x, np.arange(1, len(x)))[0].sum()

    x = np.linspace(0, 1, 10_000)
    assert peak(fill, x) < 30 * x.nbytes


def test_memory_holds_only_what_the_backward_pass_reads():
    u = np.linspace(0, 1, 10_000)

    def run(u, change, length):
        return tl.scan(lambda u, _: (u + change(np.roll(u, 1) - u) / 4, None), u, length=length)[0]

    def in_two_levels(u):
        inner = tl.recompute(lambda u, _: (run(u, np.sin, 20), None))
        return tl.scan(inner, u, length=20)[0].sum()

    assert peak(lambda u: run(u, np.negative, 400).sum(), u) < 30 * u.nbytes
    assert 400 * u.nbytes < peak(lambda u: run(u, np.sin, 400).sum(), u) < 430 * u.nbytes
    assert peak(in_two_levels, u) < 70 * u.nbytes
    forward = peak(
        lambda u: run(u, np.sin, 400), u, transform=lambda f: lambda u: tl.jvp(f, (u,), (u,))
    )
    assert forward < 30 * u.nbytes


@pytest.mark.parametrize("batch", [(), (5,)])
@pytest.mark.parametrize("reverse", [False, True])
def test_the_gradient_of_a_large_recurrent_weight_is_one_product(batch, reverse):
    def loss(w, xs):
        def step(h, x):
            return np.tanh(np.tanh(h @ w.T + x) @ w), None

        return np.sum(tl.scan(step, xs[0], xs, reverse=reverse)[0] ** 2)

    rng = np.random.default_rng(0)
    w, xs = rng.normal(size=(130, 130)) / 12, rng.normal(size=(7, *batch, 130))
    compiled = tl.jit(tl.grad(loss))
    assert_allclose(compiled(w, xs), tl.grad(loss)(w, xs), 1e-9, 1e-13)
    after_the_loops = compiled.report().rpartition("\n    ")[2].splitlines()[1:]
    assert any("matrix product" in line for line in after_the_loops)


@pytest.mark.parametrize("pick", [lambda w, i: w[3], lambda w, i: w[i] * w[i - 1, 0]])
def test_a_step_adds_only_to_the_entries_that_it_read(pick):
    def loss(w, order):
        return tl.scan(lambda h, i: (np.tanh(h + pick(w, i)), None), w[0], order)[0].sum()

    w, order = np.random.default_rng(0).normal(size=(251, 40)), np.array([5, 0, 5, 250])
    compiled = tl.jit(tl.grad(loss))
    assert_allclose(compiled(w, order), tl.grad(loss)(w, order), atol=1e-14)
    in_loops = [line for line in compiled.report().splitlines() if line.startswith("    ")]
    assert in_loops and not any(f"loops {n}" in line for line in in_loops for n in (251, w.size))


def two_experts(a, b, x):
    return tl.cond(x > 0, lambda: np.sum(a * x), lambda: np.sum(b**2 * x))


def skipped_layer(a, b, x):
    return tl.cond(x > 0, lambda h: np.tanh(h * b), lambda h: h, a * x).sum()


def maybe_no_steps(a, b, x):
    return tl.while_loop(lambda s: s[0] < x, lambda s: (s[0] + 1, s[1] * b), (0, a * x))[1].sum()


@pytest.mark.parametrize("part", ["step", "loss"])
@pytest.mark.parametrize("loss", [two_experts, skipped_layer, maybe_no_steps])
def test_a_parameter_of_a_branch_not_taken_is_not_updated(loss, part):
    def train(wrap):
        a, b = tl.Value(np.ones(2)), tl.Value(np.full(2, 0.5))
        optimizer = tl.optim.AdamW([a, b], 0.1, weight_decay=0.5)
        forward = wrap(loss) if part == "loss" else loss

        def step(x):
            optimizer.zero_grad()
            forward(a, b, x).backward()
            optimizer.step()

        step, seen = wrap(step) if part == "step" else step, []
        for x in 1.0, -1.0, 2.0, -2.0, -3.0, 3.0:
            step(x)
            seen += [*a.data, *b.data, a.grad is None, b.grad is None]
        if wrap is tl.jit:
            assert "not compiled" not in (step if part == "step" else forward).report()
        return seen

    assert_allclose(train(tl.jit), train(lambda f: f))


def test_branches_that_use_the_same_parameters_compile_once(monkeypatch):
    traces, w = counting_compiles(monkeypatch), tl.Value(2.0)

    @tl.jit
    def step(x):
        w.grad, y = None, w * x
        tl.cond(abs(y) < 1, lambda: y * y, lambda: abs(y)).backward()
        return w.grad

    assert [step(0.25), step(-3.0)] == [0.25, 3] and len(traces) == 1
