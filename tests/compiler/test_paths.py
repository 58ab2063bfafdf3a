"""Python's own control flow on data: each call gets the version for the path that it takes."""

import math
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.compiler.checks import X, counting_compiles

pytestmark = pytest.mark.filterwarnings("error:tl.jit")


def newton(x):
    root = x
    while np.max(abs(root * root - x)) > 1e-9:
        root = (root + x / root) / 2
    return root


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x if x[0] > 2 else -x,
        lambda x: x * (x[0] - 1 and 5),
        lambda x: max(x) * min(x[0], 2.5) + sorted(x)[1],
        lambda x: x * int(x[0] * 1.3) + round(x[1]) + math.floor(x[2]) + math.ceil(x[2]),
        lambda x: x * [5, 6, 7][np.argmax(x)],
        lambda x: x[: np.argmax(x)],
        lambda x: np.arange(3.0)[np.argsort(x)],
        lambda x: x[x > 1.5],
        lambda x: x * {0: 2, 2: 3}.get(np.argmax(x), 1),
        lambda x: x * (x[0] in {1.0, 4.0}),
        lambda x: x * math.exp(x[0]) + np.asarray(x, float),
        lambda x: x * tl.Value(x).sum().item() + x.tolist()[0],
        lambda x: x if tl.Value(x)[0] - 1 else -x,
        newton,
        tl.grad(lambda x: np.sum(newton(x))),
        tl.grad(lambda x: max(x) ** 2 if x[0] else x[1]),
    ],
)
def test_each_call_takes_its_own_path(f, monkeypatch):
    compiled, traces = tl.jit(f), counting_compiles(monkeypatch)
    for x in [X, np.array([4.0, 30, 2.5]), X[::-1].copy()] * 2:
        assert_allclose(compiled(x), f(x))
    assert len(traces) <= 3 and "not compiled" not in compiled.report()


def test_data_that_takes_the_same_path_shares_a_version(monkeypatch, backend):
    f, traces = tl.jit(lambda x: x * int(x) if x else x), counting_compiles(monkeypatch)
    assert [f(2.25), f(2.5), f(2.75)] == [4.5, 5, 8.25 - 2.75] and len(traces) == 1


def test_nan_and_the_sign_of_zero_are_told_apart(monkeypatch):
    f, traces = tl.jit(lambda x: math.atan2(x, -1)), counting_compiles(monkeypatch)
    results = [f(x) for x in (0.0, -0.0, math.nan) * 2]
    assert_array_equal(results, [math.pi, -math.pi, math.nan] * 2)
    assert len(traces) == 3


def test_a_call_that_leaves_the_path_has_changed_nothing(capsys, backend):
    def step(x, limit):
        (w * w).sum().backward()
        w.data -= 0.1 * w.grad
        x += 1
        print("step")
        if x[0] > limit:
            w.grad = None

    outcomes = []
    for f in (step, tl.jit(step)):
        w, x = tl.Value(X), X.copy()
        for limit in (0.0, 9.0, 9.0, 0.0, 9.0):
            f(x, limit)
        outcomes.append([w.data, w.grad, x, [len(capsys.readouterr().out)] * 3])
    assert_allclose(*outcomes)


def test_an_error_on_the_path_not_taken_does_not_count():
    f = tl.jit(lambda a, i: np.linalg.cholesky(a)[i, i] if a[0, 0] > 0 else a[0, 0])
    for _ in range(2):
        assert [f(4 * np.eye(2), np.int64(1)), f(-np.eye(2), np.int64(7))] == [2, -1]
        assert "not compiled" not in f.report()


@pytest.mark.parametrize(
    "f, most", [(lambda x: math.sin(x), 4), (lambda x: len(range(int(x))), 13)]
)
def test_paths_that_do_not_repeat_run_plain_and_say_so_once(f, most, monkeypatch):
    compiled, traces = tl.jit(f), counting_compiles(monkeypatch)
    with pytest.warns(RuntimeWarning, match=r"(?s)plain.*test_paths.py.*np.where, tl.cond") as said:
        assert [compiled(float(k)) for k in range(400)] == [f(float(k)) for k in range(400)]
    assert len(said) == 1 and said[0].filename == __file__ and len(traces) <= most + 2


def test_a_function_that_always_runs_plain_says_why_once():
    f = tl.vmap(tl.jit(np.sin))
    with warnings.catch_warnings(record=True, action="always") as said:
        for _ in range(20):
            assert_allclose(f(X), np.sin(X))
    assert len(said) == 1 and "sin plain, because" in str(said[0].message)


def masked(a, k):
    a = a * 1
    m = a > 0
    a[m] = np.sqrt(a[m]) * k + np.clip(a[m], 0.2, 1) ** 2
    a[a < 0] = np.where(a[a < 0] < -1, np.exp(a[a < 0]), 0.5)
    a[~m] *= 3
    return np.sum(a * a) + a[m].mean() + np.sum(np.log(a[m]))


@pytest.mark.parametrize("transform", [lambda f: f, tl.grad, lambda f: tl.grad(f, 1)])
def test_work_on_a_selection_compiles_once_for_all_masks(transform, monkeypatch):
    f, traces = tl.jit(transform(masked)), counting_compiles(monkeypatch)
    for a in np.random.default_rng(0).normal(size=(20, 4, 5)):
        assert_allclose(f(a, 1.5), transform(masked)(a, 1.5))
    assert len(traces) <= 2 and "not compiled" not in f.report()


def changes_first(a):
    part = a[a > 1]
    a[:] = 0
    part[0] += 1
    part *= 2
    return part


@pytest.mark.parametrize(
    "f",
    [
        changes_first,
        lambda a: np.concatenate([a[a > 1], a[a < 3] + 1]),
        lambda a: a[a > 1] * a[a < 3] * np.arange(2),
        lambda a: len(a[a > 1]) + a[a > 1].max() + np.cumsum(a[a > 1]),
        lambda a: a.__setitem__(a > 1, a[a < 3]) or a,
        lambda a: a.__setitem__(slice(2), a[a < 3]) or a,
        lambda a: tl.Value(a[a > 1]).data @ np.asarray(a[a > 1]),
        lambda a: tl.grad(lambda v: np.prod(v[v > 1]))(a),
        lambda a: tl.jacobian(lambda v: v[v > 1] ** 2)(a),
        lambda a: tl.scan(lambda c, v: (c + v, c), 0.0, a[a > 1])[1],
    ],
)
def test_any_other_use_of_a_selection_follows_the_mask(f):
    compiled = tl.jit(f)
    for x in (X, X[::-1], X):
        assert_allclose(compiled(x.copy()), f(x.copy()))
    assert "not compiled" not in compiled.report()


def test_a_trace_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.compiler.tracing.length.MAX_STEPS", 1000)

    def endless(x):
        while True:
            x = x + 1

    with pytest.raises(TypeError, match="(?s)tl.scan.*x = x \\+ 1"):
        tl.jit(endless)(X)


def test_a_loop_that_will_pass_the_limit_is_refused_early(monkeypatch):
    monkeypatch.setattr("tinygrad_lite.compiler.tracing.length.MAX_STEPS", 1000)

    def long(x, n):
        for _ in range(n):
            x = x * 1.0
        return x

    def leaves_early(x):
        for k in range(10**9):
            x = x * 1.0
            if k == 100:
                break
        return x

    def comes_round(x):
        for _outer in (1, 2, 3, 4):
            for k in range(1000):  # each look finds it a little further, but in another round
                x = sum([x] * 19, x) / 20 if k == _outer else x
        return x

    assert tl.jit(comes_round)(1.0) == 1
    with pytest.raises(TypeError, match="tl.scan") as refusal:
        tl.jit(tl.grad(long))(1.0, 10**6)
    assert next(entry.locals["_"] for entry in refusal.traceback if entry.name == "long") < 20
    assert tl.jit(tl.grad(long))(1.0, 100) == tl.jit(leaves_early)(1.0) == 1
