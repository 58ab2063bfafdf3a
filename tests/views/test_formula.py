import itertools
import sys

import numpy as np
import pytest
import scipy.special
import sympy

import tinygrad_lite as tl

A, B = sympy.symbols("a b")


def leaves(a=0.3, b=0.6):
    return tl.Value(a, name="a"), tl.Value(b, name="b")


def test_named_leaves_are_symbols_and_the_rest_numbers():
    a, b = leaves()
    y = 0.5 * np.sin(a) * b**2 + tl.Value(3.0)
    assert tl.formula(y) == sympy.sin(A) * B**2 / 2 + 3
    assert tl.formula(y, wrt=b) == sympy.sin(A) * B
    assert tl.formula(y, wrt=tl.Value(1.0)) == 0
    assert a.grad is None


def test_names_can_come_from_variables():
    a = tl.Value(1.0)
    assert tl.formula(a * a, a, names=locals()) == 2 * A


SMOOTH = """negative positive square reciprocal sqrt cbrt exp exp2 expm1 log log2 log10 log1p sin
    cos tan arcsin arccos arctan sinh cosh tanh arcsinh arctanh sum mean"""
UNARY = [
    *(getattr(np, name) for name in SMOOTH.split()),
    *(tl.sigmoid, tl.softplus, tl.gelu, scipy.special.erf, scipy.special.gammaln),
    lambda a: np.arccosh(a + 1),
]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.power, np.hypot, np.arctan2, np.logaddexp]
KINKED = [
    *(np.maximum, np.minimum),
    lambda a, b: tl.relu(a) * b,
    lambda a, b: abs(a - b),
    lambda a, b: np.clip(a, -1, b),
    lambda a, b: np.floor(a) * b + np.sign(b) * a,
    lambda a, b: a % (b + 4),
]


def check(f, points):
    """A formula made at one point must give the engine's numbers at all the others."""
    a, b = leaves()
    y = f(a, b)
    formulas = [tl.formula(y), tl.formula(y, a), tl.formula(y, b)]
    for p, q in points:
        value, grads = tl.value_and_grad(f, (0, 1))(p, q)
        at = {A: sympy.Rational(p), B: sympy.Rational(q)}
        found = [float(formula.subs(at)) for formula in formulas]
        np.testing.assert_allclose(found, [value, *grads], rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("f", UNARY)
def test_functions_of_one_argument(f):
    check(lambda a, b: f(a * b), [(0.5, 1.5)])


@pytest.mark.parametrize("f", BINARY)
def test_functions_of_two_arguments(f):
    check(f, [(0.5, 1.5), (2.0, -0.75)])


@pytest.mark.parametrize("f", KINKED)
def test_kinks_are_right_on_both_sides_and_at_the_kink(f):
    check(f, itertools.product([-2.0, 0.0, 1.5], repeat=2))


def test_the_derivative_comes_from_the_ops_own_rule():
    wrong_sine = tl.elementwise(lambda x: np.sin(x), lambda g, y, x: g * 7 * x, name="sin")
    a, _ = leaves()
    assert tl.formula(wrong_sine(a)) != sympy.sin(A)
    assert tl.formula(wrong_sine(a), a) == 7 * A


def test_a_rules_condition_is_kept_and_its_if_is_not_decided_at_the_sample_point():
    a, _ = leaves()
    masked = tl.elementwise(lambda x: max(x, 0), lambda g, y, x: g * (x > 0))
    assert tl.formula(masked(a), a) == sympy.Piecewise((1, A > 0), (0, True))
    branching = tl.elementwise(lambda x: max(x, 0), lambda g, y, x: g if x > 0 else 0 * g)
    assert isinstance(tl.formula(branching(a), a), sympy.core.function.AppliedUndef)


@pytest.mark.parametrize("name", ['<b>&"x"', r"a|{b}\N", "θ₁", "a + b", "pi", "1/0"])
def test_a_name_is_one_symbol_whatever_it_says(name):
    x = tl.Value(1.0, name=name)
    assert tl.formula(x * x, x) == 2 * sympy.Symbol(name)


def test_what_would_be_wrong_or_endless_is_refused():
    a, b = leaves()
    with pytest.raises(ValueError, match="np.maximum"):
        tl.formula(np.where(a > 0, a, b))
    with pytest.raises(ValueError, match="two different leaves are named 'a'"):
        tl.formula(a + leaves()[0])
    with pytest.raises(ValueError, match="up to 64 entries"):
        tl.formula(np.sum(a * np.ones(65)))
    for _ in range(100):
        a = a * np.sin(a)
    with pytest.raises(ValueError, match="smaller part"):
        tl.formula(a)


def test_without_sympy_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sympy", None)
    with pytest.raises(ImportError, match=r"tinygrad-lite\[all\]"):
        tl.formula(leaves()[0])


def test_a_named_step_is_a_symbol_when_the_derivative_is_by_it():
    a, b = leaves()
    p = tl.sigmoid(a * b)
    loss = -np.log(p) * b
    assert tl.formula(loss, wrt=p, names=locals()) == -B / sympy.Symbol("p")
    assert tl.formula(loss, names=locals()).free_symbols == {A, B}


def assigned(x):
    y = np.zeros_like(x)
    y[1:] = x[0] * x[1:]
    y[[0, 0], 1] += 2
    return y


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.tanh(x @ x.T + [1, 2]).mean(),
        lambda x: -tl.log_softmax(x)[[0, 1], [1, 0]].sum(),
        lambda x: tl.softmax(x, axis=0) * np.linalg.norm(x),
        lambda x: np.concatenate([x.max(1), x.prod(0), x.ravel().cumsum()]),
        assigned,
    ],
)
def test_small_arrays_give_formulas_that_hold_at_another_point(f):
    x, point = tl.Value(np.ones((2, 2)), name="x"), np.array([[0.5, -1.0], [2.0, 0.25]])
    at = {sympy.Symbol(f"x[{i}, {j}]"): point[i, j] for i, j in np.ndindex(2, 2)}
    for wrt, expected in ((None, f(point)), (x, tl.jacobian(f)(point))):
        found = tl.formula(f(x), wrt).subs(at)
        found = np.array(found.tolist() if np.ndim(expected) else found, float)
        np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-14)


def test_an_op_of_arrays_that_has_no_formula_is_named():
    with pytest.raises(ValueError, match="no formula for inv"):
        tl.formula(np.linalg.inv(tl.Value(np.eye(2))))
