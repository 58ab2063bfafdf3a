"""A user's op, given one rule, works in every mode."""

import math
import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.special as sp
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tinygrad_lite.arrays.operand import TABLE

LOWER = np.array([[2.0, 0.0], [1.0, 3.0]])

cube = tl.elementwise(lambda x: x**3, lambda g, y, x: g * 3 * x**2, name="cube")
scaled = tl.elementwise(
    lambda a, b, k: k * a * b, lambda g, y, a, b, k: g * k * b, lambda g, y, a, b, k: g * k * a
)
inverse = tl.primitive(np.linalg.inv, lambda g, y, a: -y.T @ g @ y.T, name="inverse")
squares = tl.primitive(lambda x: np.sum(x * x), lambda g, y, x: 2 * g * x)
rows = tl.primitive(lambda x, i: x[i], lambda g, y, x, i: tl.at(np.zeros_like(x))[i].add(g), None)
# These rules run on plain numbers only.
substitute = tl.primitive(
    lambda b: scipy.linalg.solve_triangular(LOWER, b, lower=True),
    lambda g, y, b: scipy.linalg.solve_triangular(LOWER.T, g),
)
sine = tl.primitive(math.sin, lambda g, y, x: g * math.cos(x), name="sine")
ramp = tl.elementwise(lambda x: x * (x > 0), lambda g, y, x: g if x > 0 else 0 * g)


@pytest.fixture(autouse=True)
def forget_new_ufuncs():
    yield
    TABLE.pop(sp.ber, None)


def sample(shapes, seed):
    return [np.random.default_rng(seed).uniform(0.5, 2, shape) for shape in shapes]


@pytest.mark.parametrize(
    ("f", "shapes"),
    [
        (cube, [(2, 3)]),
        (cube, [()]),
        (lambda a, b: scaled(a, b, k=3), [(2, 1), (3,)]),
        (lambda a: inverse(a + 3 * np.eye(2)), [(2, 2)]),
        (squares, [(3,)]),
        (lambda x: rows(x, [1, 1, 0]), [(2, 3)]),
    ],
)
def test_every_mode(f, shapes):
    args = sample(shapes, 0)
    checks.check_value(f, args)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_second_order(f, args)
    checks.check_vmap(f, [args, sample(shapes, 1)])


@pytest.mark.parametrize(("f", "shape"), [(substitute, (2, 3)), (sine, ()), (ramp, ())])
def test_a_rule_for_plain_numbers_serves_every_first_derivative(f, shape):
    (x,) = args = sample([shape], 0)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    gradient = checks.gradient(f, 1)
    assert_allclose(tl.vmap(gradient)(np.stack([x, 2 * x]))[0][1], gradient(2 * x)[0])
    for copies in (1, 5):  # reverse mode, then forward mode
        jacobian = tl.jacobian(lambda x, n=copies: np.stack([f(x)] * n))(x)[0]
        checks.assert_near(np.tensordot(jacobian, x, x.ndim), checks.slope(f, args, args))


def test_a_second_derivative_that_the_rule_lacks_is_an_error():
    with pytest.raises(TypeError, match="sine has no second derivative"):
        tl.hessian(sine)(1.0)
    tl.elementwise(sp.ber, lambda g, y, x: g * sp.berp(x))
    assert_allclose(tl.grad(sp.ber)(1.0), sp.berp(1.0))
    assert_allclose(tl.vmap(tl.grad(sp.ber))(np.ones(2)), sp.berp(1.0))
    with pytest.raises(TypeError, match="berp has no derivative"):
        tl.hessian(sp.ber)(1.0)


def test_a_new_op_does_not_replace_a_built_in_one():
    tl.elementwise(np.sin, lambda g, y, x: 7 * g)
    assert tl.grad(np.sin)(0.0) == 1


@pytest.mark.parametrize("n", [2, 10_000])
def test_a_rule_that_changes_its_gradient_harms_no_other(n):
    def rule(g, y, x):
        g *= 2
        return g

    double = tl.elementwise(lambda x: 2 * x, rule)
    da, db = tl.grad(lambda a, b: np.sum(a + double(b)), (0, 1))(np.ones(n), np.ones(n))
    assert (set(da), set(db)) == ({1}, {2})


def test_an_op_that_reuses_its_buffers():
    out, back = np.zeros(2), np.zeros(2)
    exp = tl.primitive(lambda x: np.exp(x, out=out), lambda g, y, x: np.multiply(g, y, out=back))
    a, b = tl.Value([0.0, 1.0]), tl.Value([2.0, 3.0])
    np.sum(exp(a) + exp(b)).backward()
    assert_allclose([a.grad, b.grad], np.exp([[0, 1], [2, 3]]))


def test_rules_get_numpy_scalars():
    root = tl.elementwise(math.sqrt, lambda g, y, x: g / (2 * y))
    assert tl.grad(root)(0.0) == np.inf


@pytest.mark.parametrize(
    ("make", "forward", "rule", "message"),
    [
        (
            tl.primitive,
            lambda x: x,
            lambda g, y, x: g.T,
            r"argument 0 of mine returned shape \(3, 2",
        ),
        (tl.primitive, lambda x: x.sum(), lambda g, y, x: g, r"mine returned shape \(\)"),
        (tl.elementwise, lambda x: x, lambda g, y, x: g.ravel(), r"mine returned shape \(6,\)"),
        (tl.elementwise, lambda x: x, lambda g, y, x: None, "mine returned None"),
        (tl.elementwise, lambda x: x, None, "mine has no derivative"),
        (tl.elementwise, lambda x: x.sum(), lambda g, y, x: g, "use tl.primitive"),
        (tl.primitive, lambda x: (x, x), lambda g, y, x: g, "use tl.custom_gradient"),
        (tl.primitive, lambda x: "1", lambda g, y, x: g, "mine must return one array"),
        (tl.primitive, lambda x: x, lambda g, y, x: int("typo"), "typo"),
        (tl.primitive, lambda x: x, 3, "a rule or None"),
        (tl.elementwise, np.hypot, lambda g, y, x: g, "takes 2 argument"),
    ],
)
def test_mistakes_are_named(make, forward, rule, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make(forward, rule, name="mine")(tl.Value(np.ones((2, 3)))).sum().backward()


def test_arrays_go_by_position():
    x = tl.Value(1.0)
    for call in (lambda: scaled(x, x, 3), lambda: scaled(x, 1, k=x)):
        with pytest.raises(TypeError, match="by position"):
            call()
    with pytest.raises(ValueError, match="empty batch"):
        tl.vmap(squares)(np.ones((0, 2)))


def test_graphs_with_new_ops_pickle():
    x = tl.Value(0.5)
    x, y = pickle.loads(pickle.dumps((x, cube(x) + sp.erf(x))))
    y.backward()
    assert_allclose(x.grad, 0.75 + 2 / np.sqrt(np.pi) * np.exp(-0.25))
    assert repr(cube) == "<op cube>"
