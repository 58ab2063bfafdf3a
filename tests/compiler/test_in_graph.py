"""A compiled function inside a graph, and a user's op inside a compiled function."""

import math
import pickle

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.compiler.checks import X, counting_compiles

pytestmark = pytest.mark.filterwarnings("error:tl.jit")
A = np.array([[3.0, 1, 0], [1, 4, 1], [0, 2, 5]])
straight = tl.elementwise(lambda x: np.round(x), lambda g, y, x: g)


def writes(x):
    y = x * 1
    y[1:] += y[:-1] ** 2
    return y


FUNCTIONS = [
    lambda x: np.tanh(A @ np.sin(x)) * x.sum(),
    lambda x: np.linalg.solve(A + np.outer(x, x), x),
    lambda x: x * x.detach() + straight(x / 3) * x**2,
    lambda x: x**3 if x[0] > 1.5 else x[np.argsort(-x)] ** 2,
    lambda x: tl.grad(lambda y: np.sum(np.sin(y * x)))(x),
    lambda x: tl.scan(lambda c, row: (np.sin(c * x + row), c), x, A)[1],
    lambda x: tl.while_loop(lambda c: c.sum() < 50, lambda c: c * x, x),
    lambda x: tl.cond(x[0] > 1.5, lambda: x**3, lambda: np.sin(x)),
    tl.recompute(lambda x: np.exp(x / 3) * x.detach()),
    writes,
]


@pytest.mark.parametrize("f", FUNCTIONS)
def test_one_step_with_the_derivatives_of_the_plain_function(f):
    compiled = tl.jit(f)

    def derivatives(f, x):
        def loss(x):
            return np.sum(np.cos(f(x * 1)))

        v = tl.Value(x)
        loss(v).backward()
        return [v.grad, *(d(loss)(x) for d in (tl.grad, tl.hessian)), tl.jvp(loss, (x,), (X,))[1]]

    for x in (X, X[::-1] + 0.25):
        for got, expected in zip(derivatives(compiled, x), derivatives(f, x), strict=True):
            assert_allclose(got, expected, 1e-9, 1e-12)
        jacobians = (tl.jacobian(lambda x, g=g: g(x))(x) for g in (compiled, f))
        assert_allclose(*jacobians, 1e-9, 1e-12)
    v = tl.Value(X)
    assert compiled(v).inputs[0] is v and "backward pass: " in compiled.report()


def test_a_compiled_model_trains_as_the_plain_one(backend, monkeypatch):
    traces, outcomes = counting_compiles(monkeypatch), []
    for wrap in (lambda f: f, tl.jit):
        tl.seed(0)
        nn = tl.nn
        model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.3), nn.Linear(4, 1))
        optimizer, forward = tl.optim.SGD(model.parameters(), lr=0.1), wrap(model)
        for k in range(4):
            optimizer.zero_grad()
            x = (A + k).astype(np.float32)
            first, second = forward(x), forward(x * x)
            x[...] = 0  # the graph has what the call saw
            np.mean((first - second) ** 2).backward()
            optimizer.step()
        outcomes.append(np.concatenate([np.ravel(x) for x in model.state_dict().values()]))
    assert_allclose(*outcomes, 1e-3, 1e-5)
    assert len(traces) == 1


def test_several_results_and_values_that_none_of_those_used_needs():
    a, b = tl.Value(X), tl.Value(2.0)
    f = tl.jit(lambda x: {"one": a * x, "two": np.sum(a**2), "three": b * a, "flag": x > 1})
    out = f(X)
    (out["one"].sum() + out["two"]).backward()
    assert_allclose(a.grad, 3 * X)
    assert b.grad is None and out["flag"].tolist() == [False, True, True]
    f(X)["three"].sum().backward()
    assert b.grad == 6


def test_unused_entries_contribute_nothing():
    root = tl.jit(lambda x: np.sqrt(x))
    slope = tl.grad(lambda x: np.sum(np.where(x > 0, root(x), 3 * x)))
    with np.errstate(invalid="ignore"):
        for _ in range(4):
            assert_allclose(slope(np.array([-4.0, 4.0])), [3, 0.25])
    assert "backward pass" in root.report()


def test_what_cannot_be_compiled_inside_a_graph_runs_plain():
    def in_place(x):
        x[0] = x[1] * x[2]
        return x

    rng, in_place = np.random.default_rng(0), tl.jit(in_place)
    assert_allclose(tl.grad(lambda x: np.sum(in_place(x)))(X), [0, 4, 3])
    noisy = tl.jit(lambda x: x * rng.random())
    assert tl.grad(noisy)(1.0) != tl.grad(noisy)(1.0) and "random" in noisy.report()


def test_pictures_and_debug_see_the_steps_inside():
    def f(x):
        return np.tanh(x * w), np.exp(x * w)

    texts = []
    for g in (f, tl.jit(f)):
        x, w = tl.Value(0.5, name="x"), tl.Value(3.0, name="w")
        a, b = g(x)
        loss = a + b
        loss.backward()
        w.data = 7.0
        texts.append(
            [str(tl.explain(loss, x)), str(tl.formula(loss)), tl.draw(loss).source.count("->")]
        )
    assert texts[0] == texts[1]
    with pytest.raises(FloatingPointError, match="sqrt"), tl.debug(), np.errstate(all="ignore"):
        tl.jit(lambda x: np.sqrt(x) + 1)(tl.Value(-1.0))


def test_a_graph_with_a_compiled_step_pickles():
    x = tl.Value(X)
    x, loss = pickle.loads(pickle.dumps((x, tl.jit(lambda x: np.sin(x) * 2)(x).sum())))
    loss.backward()
    assert_allclose(x.grad, 2 * np.cos(X))


def test_a_step_that_compiles_on_every_call_gives_up(monkeypatch):
    box, traces = [], counting_compiles(monkeypatch)
    f = tl.jit(lambda: box[0] * box[0])
    with pytest.warns(RuntimeWarning, match="box.0.` changed"):
        for k in range(60):
            box[:] = [tl.Value(float(k))]
            f().backward()
            assert box[0].grad == 2 * k
    assert len(traces) == 12


# Users' ops


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@tl.custom_gradient
def custom_swish(x):
    s = sigmoid(x)
    return x * s, lambda g: (g * (s + x * s * (1 - s)),)


swish = tl.elementwise(
    lambda x, k=1: x * sigmoid(k * x),
    lambda g, y, x, k=1: g * (k * y + sigmoid(k * x) * (1 - k * y)),
)


@pytest.mark.parametrize("op", [lambda x, k: swish(x, k=k), lambda x, k: custom_swish(x * k) / k])
def test_an_op_written_in_numpy_is_fused(op):
    f = tl.jit(tl.value_and_grad(lambda x, k: np.sum(op(x, k))))
    for k in (2.0, 0.5):
        s = sigmoid(k * X)
        assert_allclose(np.hstack(f(X, k)), [np.sum(X * s), *(s + k * X * s * (1 - s))])
    assert "0 NumPy call" in f.report()


def test_an_op_that_cannot_be_traced_runs_on_every_call(capsys):
    log, count, rng = [], [0], np.random.default_rng(0)

    def counts(x):
        count[0] += 1
        return x

    def slope(g, y, x):
        return g * np.array([math.cos(v) for v in x])

    for forward in (
        lambda x: np.array([math.sin(v) for v in x]),
        lambda x: np.sin(x) if x[0] > 2 else np.sin(x) * 1,
        lambda x: np.sin(scipy.linalg.solve(np.eye(3), x)),
        lambda x: log.append(1) or np.sin(x),
        lambda x: np.sin(counts(x)),
        lambda x: np.sin(x) + 0 * rng.random(),
        lambda x: print(x) or np.sin(x),
    ):
        op = tl.primitive(forward, slope)
        f = tl.jit(tl.value_and_grad(lambda x, op=op: np.sum(op(x))))
        for k in range(8):
            assert_allclose(np.hstack(f(X + k)), [np.sin(X + k).sum(), *np.cos(X + k)])
        assert "2 NumPy call" in f.report()
    assert min(len(log), count[0], capsys.readouterr().out.count("\n")) >= 8


def test_long_integers_among_several_results_keep_their_digits():
    keys = np.array([2**62 + 1, -(2**62) - 3])

    @tl.custom_gradient
    def tagged(x):
        return (np.array([math.sin(v) for v in x]), keys), lambda g: g[0] * np.cos(x)

    assert tl.jit(tagged)(X)[1].tolist() == keys.tolist()


def layers_and_loss(w, v, x):
    features = np.tanh(x @ w)
    scores = features * v + x @ w
    return np.sum(np.where(features > 0, scores, 0) ** 2), features, scores, features


@pytest.mark.parametrize("used", [[0], [2], [0, 1]])
def test_a_result_gets_the_gradient_that_reaches_it_through_another(used):
    def gradients(f):
        w, v = tl.Value([[1.0, -2.0], [0.5, 0.3]]), tl.Value([2.0, 3.0])
        results = f(w, v, np.array([0.3, 0.7]))
        sum(results[k].sum() for k in used).backward()
        return [x.grad for x in (w, v, *results[1:])]

    compiled = tl.jit(layers_and_loss)
    assert_allclose(*(np.concatenate(gradients(f), None) for f in (compiled, layers_and_loss)))
    assert compiled.report().count("backward pass") == 3


def test_second_derivatives_through_results_that_build_on_each_other():
    def curvature(f):
        def loss(w):
            total, features, *_ = f(w, w[0], np.array([0.3, 0.7]))
            return total * features.sum()

        return tl.hessian(loss)(np.array([[1.0, -2.0], [0.5, 0.3]]))

    assert_allclose(curvature(tl.jit(layers_and_loss)), curvature(layers_and_loss))
