"""`tl.custom_gradient` and `tl.recompute`."""

import gc
import pickle
import sys
import tracemalloc

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tinygrad_lite import nn

JIT = pytest.mark.parametrize("wrap", [lambda f: f, tl.jit], ids=["eager", "jit"])


@tl.custom_gradient
def solve(a, b):
    factors = scipy.linalg.lu_factor(a)
    x = scipy.linalg.lu_solve(factors, b)

    def backward(g):
        u = scipy.linalg.lu_solve(factors, g, trans=1)
        return -np.outer(u, x), u

    return x, backward


@tl.custom_gradient
def polar(point, scale=1.0):
    x, y = point["x"], point["y"]
    r = np.sqrt(x * x + y * y)

    def backward(g):
        dr, (da, _) = scale * g["r"], g["rest"]
        return ({"x": dr * x / r - da * y / r**2, "y": dr * y / r + da * x / r**2},)

    return {"r": scale * r, "rest": (np.arctan2(y, x), x > 0)}, backward


@tl.custom_gradient
def root(a):
    low, high = 0.0, 10.0
    for _ in range(60):
        x = (low + high) / 2
        low, high = (x, high) if x * x < a else (low, x)
    return x, lambda g: (g / (2 * x),)


@tl.custom_gradient
def rounded(x):
    return np.round(x), lambda g: g


@tl.custom_gradient
def clipped(x):
    return x, lambda g: (np.clip(g, -1, 1),)


def both(x, y):
    found = polar({"x": x, "y": y}, scale=2.0)
    return found["r"] * found["rest"][0] * found["rest"][1]


def sample(shapes, seed):
    return [np.random.default_rng([seed, k]).uniform(0.5, 2, s) for k, s in enumerate(shapes)]


CASES = [
    (lambda a, b: solve(a + 3 * np.eye(2), b), [(2, 2), (2,)], False),
    (both, [(3,), (3,)], True),
    (lambda x, y: polar({"x": x, "y": y})["r"], [(), ()], True),
    (root, [()], False),
    (tl.recompute(lambda x, y: (np.sin(x @ y) * x[0, 0], np.exp(y))), [(2, 2), (2,)], True),
    (tl.recompute(lambda x, y: tl.recompute(np.hypot)(np.cos(x), y) * x), [(2,), (2,)], True),
]


@pytest.mark.parametrize(("f", "shapes", "twice"), CASES)
def test_every_mode(f, shapes, twice):
    args, others = sample(shapes, 0), sample(shapes, 1)
    checks.check_value(f, args)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_vmap(f, [args, others])
    gradient = checks.gradient(f, len(args))
    compiled = tl.jit(gradient)
    for point in (args, others):
        checks.assert_same(compiled(*point), gradient(*point), 1e-10)
    assert "not compiled" not in compiled.report()
    if twice:
        checks.check_second_order(f, args)
    else:
        with pytest.raises(TypeError, match="has no second derivative"):
            checks.check_second_order(f, args)


@JIT
def test_the_backward_pass_shares_the_bodys_work(wrap, monkeypatch):
    calls, factor = [], scipy.linalg.lu_factor
    a, b = np.array([[2.0, 1.0], [0.0, 4.0]]), np.ones(2)
    gradient = wrap(tl.grad(lambda a, b: solve(a, b).sum(), (0, 1)))
    jacobian = wrap(tl.jacobian(solve, 1))
    for f in (gradient, jacobian):
        f(a, b)

    def count(frame, event, _):
        calls.extend([1] * (event == "call" and frame.f_code is inner))

    inner = getattr(factor, "__wrapped__", factor).__code__
    sys.setprofile(count)
    try:
        got = gradient(2 * a, b)[1], jacobian(3 * a, b)
    finally:
        sys.setprofile(None)
    assert_allclose(got[0], np.linalg.solve(2 * a.T, b))
    assert_allclose(got[1], np.linalg.inv(3 * a))
    assert len(calls) == 2


def test_a_straight_through_estimator():
    assert tl.value_and_grad(lambda x: rounded(x) ** 2)(2.7) == (9, 6)
    assert tl.hessian(lambda x: rounded(x) ** 2)(2.7) == 2


@JIT
@pytest.mark.parametrize(
    "f", [clipped, tl.elementwise(lambda x: x, lambda g, y, x: np.clip(g, -1, 1))]
)
def test_a_rule_that_is_not_linear_gets_no_forward_mode(f, wrap):
    assert wrap(tl.jacobian(lambda x: f(x) * np.array([0.5, 3.0])))(1.0).tolist() == [0.5, 1]
    with pytest.raises(TypeError, match="linear in g"):
        tl.jvp(f, (1.0,), (1.0,))


def test_later_changes_do_not_reach_the_closure():
    @tl.custom_gradient
    def product(a, b):
        return a * b, lambda g: (g * b, g * a)

    a, b = tl.Value([1.0, 2.0]), np.array([3.0, 4.0])
    seen = a.data
    y = product(a, b)
    seen[:] = b[:] = 0
    y[0] = y[1]
    y.sum().backward()
    assert a.grad.tolist() == [0, 8]


W = tl.Value(2.0)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: x, "return result, backward"),
        (lambda x: (x * W, lambda g: g), "not among its arguments"),
        (lambda x: (x, lambda g: g * W), "not among its arguments"),
        (lambda x: (x, lambda g: None), "for each of its 1"),
        (lambda x: (x, lambda g: g[:2]), r"returned shape \(2,\)"),
    ],
)
def test_mistakes_are_named(body, message):
    with pytest.raises((TypeError, ValueError), match=message):
        tl.custom_gradient(body)(tl.Value(np.ones(3))).sum().backward()
    with pytest.raises(TypeError, match="by position"):
        polar({"x": 1.0, "y": 2.0}, scale=W)


def test_a_backward_pass_that_uses_a_batch_from_outside_is_refused():
    def reversed_gradient(x, scale):
        return tl.custom_gradient(lambda x: (x, lambda g: -scale * g))(x)

    with pytest.raises(TypeError, match="not among its arguments"):
        tl.vmap(tl.grad(reversed_gradient))(np.ones(3), np.arange(3.0))


@JIT
def test_keywords_are_taken_as_they_were(wrap):
    @tl.custom_gradient
    def scaled(x, *, by):
        return x * by, lambda g: g * by

    def f(x, s):
        s = s * 1
        y = scaled(x, by=s)
        s[:] = 5
        return y.sum()

    assert wrap(tl.grad(f))(np.ones(2), np.ones(2)).tolist() == [1, 1]
    assert wrap(tl.vmap(tl.grad(f)))(np.ones((2, 2)), np.eye(2)).tolist() == [[1, 0], [0, 1]]


def test_a_random_body_gets_the_gradient_of_its_own_draw():
    rng = np.random.default_rng(0)

    @tl.custom_gradient
    def noisy(x):
        mask = rng.random(np.shape(x))
        return x * mask, lambda g: g * mask

    assert_allclose(*tl.value_and_grad(tl.recompute(noisy))(1.0))
    with pytest.raises(RuntimeError, match="gave another result"):
        tl.vmap(tl.value_and_grad(noisy))(np.ones(3))


@pytest.mark.parametrize("keep", [False, True])
def test_closures_are_freed_and_counted(keep):
    @tl.custom_gradient
    def wasteful(x):
        work = np.ones(500_000)
        return x, lambda g: g * work[0]

    x, losses = tl.Value(1.0), []
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(40):
            losses = [*losses[: 40 * keep], wasteful(x)]
            losses[-1].backward()
        assert tracemalloc.get_traced_memory()[1] < (100e6 if keep else 10e6)
    finally:
        tracemalloc.stop()
        gc.enable()


def test_recompute_keeps_views_and_names():
    def block(h):
        h *= 2
        both = np.stack([h, h * h])
        return h[1:], both, both[0]

    def total(block):
        x = tl.Value([1.0, 2.0, 3.0])
        h = x * 1
        tail, both, row = block(h)
        tail *= 10
        row *= 3
        (h.sum() + both.sum()).backward()
        return x.grad.tolist()

    assert total(tl.recompute(block)) == total(block) == [16, 42, 50]


def test_gradcheck_explains_a_fault():
    @tl.custom_gradient
    def square(x):
        return x * x, lambda g: (-2 * g * x,)

    with pytest.raises(AssertionError, match="(?s)square.*sign is wrong"):
        tl.gradcheck(square, [1.0, 2.0])
    with pytest.raises(AssertionError, match="(?s)fault is in the op square.*sign is wrong"):
        tl.gradcheck(lambda x: np.sum(square(x) + x), [1.0, 2.0])


@JIT
def test_a_recomputed_module_trains_as_the_plain_one(wrap):
    def train(change):
        tl.seed(0)
        block = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.5), nn.Tanh())
        model = pickle.loads(pickle.dumps(nn.Sequential(change(block), nn.Linear(4, 1))))
        optimizer = tl.optim.SGD(model.parameters(), lr=0.1)

        @wrap
        def step(x):
            optimizer.zero_grad()
            np.mean(model(x) ** 2).backward()
            optimizer.step()

        for seed in range(3):
            step(*sample([(8, 3)], seed))
        return model.state_dict()

    plain, recomputed = train(lambda block: block), train(tl.recompute)
    assert list(plain) == list(recomputed)
    for name, expected in plain.items():
        assert_allclose(recomputed[name], expected, 1e-5, 1e-6)


def test_recompute_follows_closures_and_writes():
    def total(change):
        x, weights = tl.Value(np.arange(5000.0) / 5000), [tl.Value(2.0), tl.Value(3.0)]
        h = x * 1
        for w in weights:

            def block(h):
                out = np.zeros_like(h) + np.arange(5000.0) / 5000
                out[1:] += np.sin(h[:-1] * w)  # noqa: B023
                h[0] = out[1]  # its caller sees this
                return out, 7

            out, _ = change(block)(h)
            h = out * h
        h.sum().backward()
        return [*x.grad, *(w.grad for w in weights)]

    assert_allclose(total(tl.recompute), total(lambda f: f))


@JIT
def test_recompute_needs_a_third_of_the_memory(wrap):
    x = np.random.default_rng(0).normal(size=(1000, 32))
    weights = list(np.random.default_rng(1).normal(size=(10, 10, 32, 32)) / 6)

    def block(h, ws):
        for w in ws:
            h = np.tanh(h @ w)
        return h

    def measure(block):
        def loss(weights, h):
            for ws in weights:
                h = block(h, ws)
            return np.sum(h * h)

        gradient = wrap(tl.grad(loss))
        gradient(weights, x)
        held = gradient._versions[0].report.nbytes if wrap is tl.jit else 0  # its scratch memory
        tracemalloc.start()
        try:
            return gradient(weights, x), tracemalloc.get_traced_memory()[1] + held
        finally:
            tracemalloc.stop()

    (expected, plain), (got, small) = measure(block), measure(tl.recompute(block))
    assert_allclose(got, expected, 1e-9, 1e-12)
    assert small < plain / 3
