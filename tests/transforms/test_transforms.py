import itertools
import pickle
from collections import OrderedDict, namedtuple
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl

X = np.array([0.5, -1.0, 2.0])
Point = namedtuple("Point", "x y")


def cubes(x):
    return np.sum(x**3)


# Each takes an elementwise function of a vector to its derivative, or (vmap) to itself.
WAYS = {
    "grad": lambda f: tl.grad(lambda x: np.sum(f(x))),
    "jvp": lambda f: lambda x: tl.jvp(f, (x,), (np.ones(np.shape(x)),))[1],
    "vjp": lambda f: lambda x: tl.vjp(f, x)[1](np.ones(np.shape(x)))[0],
    "jacobian": lambda f: lambda x: np.diagonal(tl.jacobian(f)(x)),
    "tall jacobian": lambda f: lambda x: tl.jacobian(lambda x: np.stack([f(x), x]))(x)[0].sum(0),
    "vmap": lambda f: lambda x: tl.vmap(f)(np.stack([x + 1, x]))[1],
}


@pytest.mark.parametrize("ways", list(itertools.product(WAYS, repeat=3)), ids=" of ".join)
def test_transforms_nest_in_any_order(ways):
    def f(x):
        return np.where(x > 0, x * np.exp(x), np.sin(x))

    for way in ways:
        f = WAYS[way](f)
    n, x = 3 - ways.count("vmap"), np.linspace(-1, 2, 5)
    got = f(x)
    assert type(got) is np.ndarray
    assert_allclose(got, np.where(x > 0, (x + n) * np.exp(x), np.sin(x + n * np.pi / 2)))


def forward(f):
    return lambda x: tl.jvp(f, (x,), (1.0,))[1]


@pytest.mark.parametrize("outer", [tl.grad, forward])
@pytest.mark.parametrize("inner", [tl.grad, forward])
def test_nested_derivatives_are_not_confused(outer, inner):
    assert outer(lambda x: x * inner(lambda y: x + y)(5))(3) == 1
    assert outer(lambda x: inner(lambda y: x * y * y)(x))(3) == 12
    assert outer(lambda x: inner(lambda y: x * x)(x))(3) == 0
    assert outer(lambda x: inner(lambda y: y * y.detach() * x)(x))(3) == 3


@pytest.mark.parametrize("derivative", [tl.grad, forward])
def test_no_grad_around_and_inside(derivative):
    def f(x):
        with tl.no_grad():
            c = x * x
        return c * x

    with tl.no_grad():
        assert derivative(lambda x: x * x)(3) == 6
        assert derivative(derivative(lambda x: x * x))(tl.Value(3)) == 2
    assert derivative(f)(3) == 9
    assert_array_equal(tl.vmap(derivative(f))(X), X * X)
    assert_array_equal(tl.grad(lambda x: tl.vmap(f)(x).sum())(X), X * X)


def test_results_are_plain_unless_they_depend_on_an_outside_value():
    w = tl.Value(2.0)

    def f(x):
        return w * cubes(x)

    for run in (
        lambda f: tl.grad(f)(X),
        lambda f: tl.value_and_grad(f)(X)[0],
        lambda f: tl.hessian(f)(X),
        lambda f: tl.hvp(f)(X, X),
        lambda f: tl.jvp(f, (X,), (X,))[1],
        lambda f: tl.vjp(f, X)[1](1.0)[0],
        lambda f: tl.vmap(f)(X),
    ):
        w.grad, plain = None, run(cubes)
        assert type(plain) is float or plain.flags.writeable
        result = run(f)
        assert w.grad is None
        result.sum().backward()
        assert_allclose(w.grad, np.sum(plain))
        with tl.no_grad():
            assert type(run(f)) is type(plain)


def test_tangents_and_cotangents_may_be_values():
    v = tl.Value(np.zeros(3))
    (tl.jvp(np.sin, (X,), (v,))[1] + tl.vjp(np.sin, X)[1](v)[0]).sum().backward()
    assert_allclose(v.grad, 2 * np.cos(X))


def test_a_parameter_that_moves_before_the_pullback_runs():
    w, x = tl.Value([2.0, 2.0]), np.ones(2)
    _, pullback = tl.vjp(lambda x: w * w * x * x, x)
    w.data *= 5
    x *= 7
    (g,) = pullback(np.ones(2))
    g.sum().backward()
    assert_array_equal([g.data, w.grad], 8)


def test_results_share_no_memory_with_arguments():
    x, v = X.copy(), X.copy()
    results = [
        *tl.jvp(lambda x: x, (x,), (v,)),
        *tl.vjp(lambda a, b: a + b, x, x)[1](v),
        *tl.vmap(lambda x: (x, x, x[()]))(x),
        *tl.jvp(lambda _: x, (x,), (v,)),
    ]
    assert not any(np.shares_memory(*pair) for pair in itertools.combinations([x, v, *results], 2))


def test_trees():
    def f(p):
        return p["a"][0] * np.sum(p["a"][1].y) ** 2

    p = {"a": [2, Point(None, np.float32([1, 2]))], "b": OrderedDict(c=(1.0,))}
    g = tl.grad(f)(p)
    assert g["a"][0] == 9 and g["b"] == {"c": (0,)} and type(g["b"]) is OrderedDict
    assert g["a"][1].x is None and g["a"][1].y.dtype == np.float32
    assert_array_equal(tl.hessian(f)(p)["a"][0]["a"][1].y, [6, 6])
    assert tl.jvp(f, (p,), (dict(reversed(p.items())),))[1] == 54
    assert tl.hvp(f)(p, p)["a"][0] == 18
    with pytest.raises(ValueError, match="a dict with keys"):
        tl.jvp(f, (p,), ({"a": 1},))


@pytest.mark.parametrize("copies", [1, 9])
def test_the_jacobian_of_trees(copies):
    def f(a, b):
        return {"product": np.tile(a * b, copies), "rest": (a[0], 7.0)}

    j = tl.jacobian(f, (0, 1))(X, 2.0)
    assert_array_equal(j["product"][0], np.tile(2 * np.eye(3), (copies, 1)))
    assert_array_equal(j["product"][1], np.tile(X, copies))
    assert_array_equal([j["rest"][0][0], j["rest"][1][0]], [[1, 0, 0], [0, 0, 0]])


def test_jacobians_that_are_empty_or_take_several_batches():
    assert tl.jacobian(np.sin)(np.ones(0)).shape == (0, 0)
    assert tl.jacobian(lambda x: x.sum() + X)(np.ones(0)).shape == (3, 0)
    x = np.linspace(0, 1, 1500)
    assert_allclose(tl.jacobian(np.sin)(x), np.diag(np.cos(x)))


def test_the_jacobian_takes_the_cheaper_direction():
    seen = []
    spy = tl.primitive(lambda x: x, lambda g, y, x: seen.append(1) or g)
    tl.jacobian(lambda x: spy(x * np.ones(3000)))(1.0)
    tl.jacobian(lambda x: spy(x).sum(keepdims=True))(np.ones(3000))
    assert len(seen) == 5  # one pass each; and forward mode first tries three for linearity


def test_argnums_keywords_and_aux():
    def f(a, label, b, scale=1):
        return scale * a * b**2, {"label": label, "b": b + 1}

    aux = {"label": "s", "b": 4}
    assert tl.grad(f, (-1, 0), has_aux=True)(2, "s", 3, scale=2) == ((24, 18), aux)
    assert tl.value_and_grad(f, 2, has_aux=True)(2, "s", 3) == ((18, aux), 12)
    got = tl.hessian(f, 2, has_aux=True)(2, "s", 3)
    assert got == (4, aux) and type(got[1]["b"]) is float
    assert tl.vjp(lambda b: f(2, "s", b), 3, has_aux=True)[::2] == (18, aux)
    assert tl.grad(lambda b: tl.grad(f, has_aux=True)(2, "s", b)[1]["b"])(3) == 1
    assert tl.hvp(lambda x, k: k * x**3)(2.0, 0.5, 10) == 60


def test_python_control_flow_under_grad():
    def root(a):
        x = a
        while abs(x * x - a) > 1e-14:
            x = (x + a / x) / 2
        return x

    assert_allclose([tl.grad(root)(4.0), tl.hessian(root)(4.0)], [1 / 4, -1 / 32])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.grad(cubes(X)), "takes a function"),
        (lambda: tl.grad(np.sin)(X), r"shape \(3,\)"),
        (lambda: tl.grad(lambda x: None)(X), "returned None"),
        (lambda: tl.grad(cubes)(x=X), "positional"),
        (lambda: tl.grad(cubes, (0, -1))(X), "twice"),
        (lambda: tl.grad(cubes, has_aux=True)(X), r"\(result, aux\)"),
        (lambda: tl.grad(cubes)("a"), "expected numbers"),
        (lambda: tl.jvp(cubes, X, X), "one tangent per argument"),
        (lambda: tl.jvp(cubes, (X,), (1.0,)), "has shape"),
        (lambda: tl.vmap(np.add)(X, X[:2]), "common length"),
        (lambda: tl.vmap(np.add)(X, 1.0), "None in `in_axes`"),
        (lambda: tl.vmap(np.add, (0,))(X, X), "in_axes"),
        (lambda: tl.vmap(np.sin, 0, None)(X), "differs between examples"),
        (lambda: tl.vmap(lambda x: x if x > 0 else -x)(X), "np.where"),
        (lambda: tl.vmap(lambda x: x.item())(X), "first example"),
        (lambda: tl.vmap(lambda x: float(x.data))(X), "first example"),
        (lambda: tl.vmap(lambda x: setattr(x, "data", 1))(X), "first example"),
        (lambda: tl.vmap(lambda i: [1, 2][i])(np.arange(2)), "first example"),
        (lambda: tl.vmap(lambda i: X[i])(np.arange(2)), "first example|integer"),
        (lambda: tl.vmap(lambda x: x.backward())(X), r"tl.vmap\(tl.grad"),
    ],
)
def test_misuse_is_explained(call, message):
    with pytest.raises((TypeError, ValueError, RuntimeError, IndexError), match=message):
        call()


def test_vmap_axes():
    m = np.arange(6.0).reshape(2, 3)
    assert_array_equal(tl.vmap(np.multiply, (1, 0), -1)(m, X), m * X)
    assert_array_equal(tl.vmap(tl.vmap(np.subtract, (None, 0)), (0, None))(X, X), X[:, None] - X)
    f = tl.vmap(lambda p, k: (p["a"] * p["b"] + k, 2, 3), [{"a": 0, "b": None}], (0, 0, None))
    y, twos, three = f({"a": X, "b": 2}, k=X)
    assert (y.tolist(), twos.tolist(), three) == ((3 * X).tolist(), [2] * 3, 3)
    assert tl.vmap(tl.grad(cubes))(np.ones((0, 2))).shape == (0, 2)


def test_vmap_over_indices():
    index, table = np.array([[2, 2], [0, 1]]), tl.Value(X, requires_grad=False)
    assert_array_equal(tl.vmap(lambda i: table[i])(index), X[index])
    counts = tl.vmap(tl.grad(lambda x, i: x[i].sum()), (None, 0))(X, index)
    assert_array_equal(counts, [[0, 0, 2], [1, 1, 0]])
    assert_array_equal(tl.vmap(lambda i: tl.at(np.zeros(3))[i].add(1))(index), counts)
    assert_array_equal(tl.vmap(lambda i: tl.at(np.zeros(3))[i].set(1))(index), counts > 0)


def test_vmap_uses_a_shared_array_as_it_was_at_the_time():
    def f(x):
        c = np.ones(10_000)
        y = x * c
        c[:] = 5
        y += x * c
        return y[0]

    assert_array_equal(tl.vmap(f)(X), 6 * X)
    assert_array_equal(tl.vmap(tl.grad(f))(X), 6)


def test_vmap_runs_the_function_once():
    calls = []
    assert_allclose(tl.vmap(lambda x: calls.append(1) or x.data * x)(X), X * X)
    assert len(calls) == 1


@tl.vmap
@tl.grad
def decorated(x):
    return x**3


class Model:
    scale = 2

    def loss(self, x):
        return self.scale * cubes(x)

    slope = tl.grad(loss, 1)


@pytest.mark.parametrize(
    ("f", "expected"),
    [
        (tl.grad(cubes), 3 * X**2),
        (tl.hessian(cubes), np.diag(6 * X)),
        (decorated, 3 * X**2),
        (tl.jacobian(decorated), np.diag(6 * X)),
        (tl.grad(Model().loss), 6 * X**2),
        (Model().slope, 6 * X**2),
        (tl.vmap(tl.grad(np.sin)), np.cos(X)),
        (tl.grad(np.sum), np.ones(3)),
    ],
)
def test_transformed_functions_pickle(f, expected):
    for _ in range(2):
        assert_allclose(pickle.loads(pickle.dumps(f))(X), expected)


def test_a_transformed_function_keeps_its_name():
    assert decorated.__name__ == "decorated" and repr(decorated).startswith("<vmap of <grad of")


def test_threads_share_a_transformed_function():
    f, points = tl.vmap(tl.hessian(cubes)), [X[None] * k for k in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert_allclose(list(pool.map(f, points)), [[np.diag(6 * x[0])] for x in points])
