"""What a Value holds, and the ways in and out of the graph."""

import copy
import math
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl

SIZES = pytest.mark.parametrize("n", [2, 10_000])


def test_dtypes():
    assert type(tl.Value(2).data) is float
    assert tl.Value(Fraction(1, 4)).data == 0.25
    assert tl.Value([1, 2]).dtype == tl.Value(np.array([True])).dtype == np.float64
    x = tl.Value(2, dtype=np.float32)
    y = 2.5 * x**2 + 1
    y.backward()
    assert (type(y.data), type(x.grad), x.grad) == (np.float32, np.float32, 10)
    with pytest.raises(TypeError, match="floating-point"):
        tl.Value(2, dtype=int)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("f", "x", "y"),
    [
        (lambda x: 1 / x, 0, np.inf),
        (lambda x: x**0.5, -1, np.nan),
        (lambda x: x**400, 10, np.inf),
        (np.log, 0, -np.inf),
        (np.exp, 900, np.inf),
    ],
)
def test_scalars_follow_ieee_rules(f, x, y):
    assert_array_equal(f(tl.Value(x)).data, y)


def test_comparisons_and_formatting_are_plain():
    a, b, v = tl.Value(1.0, name="a"), tl.Value(2.0), tl.Value([3, 1], dtype=np.float32)
    assert max(a, b) is b and sorted([b, a])[0] is a and len({a, tl.Value(1.0)}) == 2
    assert type(v > 2) is np.ndarray and v.argmax() == 0 and a != "a" and not tl.Value(0)
    assert (f"{a:.2f}", a.item(), v.tolist(), round(b / 3, 1).data) == ("1.00", 1, [3, 1], 0.7)
    assert f"{a}" == "Value(name='a', data=1.0, grad=None)"
    assert repr(v) == "Value(data=[3., 1.], grad=None, dtype=float32)"
    with pytest.raises(ValueError, match="ambiguous"):
        bool(v)
    with pytest.raises(TypeError, match="scalar"):
        list(a)


def test_rounding_gives_integers_to_count_and_index_with():
    def f(x):
        grid = np.zeros_like(x) + [0.0, 0.4, 0.8]
        count = round(1.1 / grid[1])
        return x[:count].sum() * x[math.floor(x[0])] * x[math.ceil(x[0])] * grid.searchsorted(x[0])

    for gradient in tl.grad(f), tl.jit(tl.grad(f)):
        assert gradient(np.array([0.5, 2.0, 4.0])).tolist() == [28, 8.5, 2]
    assert round(tl.Value(2.6)).data == 3


@pytest.mark.parametrize(
    "leave",
    [
        *(math.exp, float, int, tl.Value, np.float64),
        lambda x: np.asarray(x, float),
        lambda x: np.ma.array([3.0, 2.0], mask=[0, 1]) * x,
        lambda x: np.ma.log(x),
        lambda x: np.asarray(x * np.ones(200_000)),
        lambda x: np.zeros(2).__setitem__(0, x),
        lambda x: np.zeros(2).__setitem__(slice(None), x * np.ones(2)),
    ],
)
def test_losing_a_gradient_is_an_error(leave):
    with pytest.raises((TypeError, ValueError)) as error:
        leave(tl.Value(1.0))
    assert ".detach()" in f"{error.value} {error.value.__cause__}"  # NumPy may wrap our error
    leave(tl.Value(1.0).detach())
    x = tl.Value(1.0)
    with tl.no_grad():
        leave(x)


@pytest.mark.parametrize("left", [np.ones(2), np.float32(1), np.int64(1), np.array(1.0), [1, 1]])
def test_a_constant_on_the_left_gives_a_value(left):
    x = tl.Value([1.0, 2.0])
    assert all(type(y) is tl.Value for y in (left + x, left - x, left * x, left / x, left**x))


def test_object_arrays_and_lists_keep_the_gradient():
    x = np.array([0.5, 2.0])
    assert_allclose(tl.grad(lambda x: np.sum(np.asarray(x) * x))(x), 2 * x)
    assert_allclose(tl.grad(lambda x: np.exp(np.array(x)).sum())(x), np.exp(x))
    assert_allclose(tl.grad(lambda x: tl.logsumexp([x[0], x[1]]))(x), np.exp(x) / np.exp(x).sum())
    rhs = tl.jacobian(lambda p: np.array([p[0] * p[1], np.sin(p[0]), 1.0]))
    assert_allclose(rhs(x), [[2, 0.5], [np.cos(0.5), 0], [0, 0]])
    assert_allclose(tl.vmap(rhs)(x[None])[0], rhs(x))


@pytest.mark.parametrize("c", [pd.Series([2, 3], index=[7, 5]), pd.DataFrame([[2.0, 3.0]])])
@pytest.mark.parametrize("f", [lambda c, x: c * x, lambda c, x: x * c, np.multiply, np.dot])
def test_pandas_constants(c, f):
    assert_allclose(tl.grad(lambda x: np.sum(f(c, x)))(np.ones(2)), [2, 3])


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
@pytest.mark.parametrize(
    "make",
    [
        lambda: np.ma.array([1.0, 2.0], mask=[0, 1]),
        lambda: [np.ma.array([1.0, 2.0], mask=[0, 1])],
        lambda: np.matrix(np.eye(2)),
        lambda: [[1, 2], [3]],
        lambda: "12",
        lambda: None,
        lambda: [1.0, None],
    ],
)
def test_data_that_is_not_plain_numbers_is_refused(make):
    x, odd = tl.Value([1.0, 2.0]), make()
    for use in (tl.Value, lambda c: x * c, lambda c: c @ x, lambda c: x + c * x):
        with pytest.raises((TypeError, ValueError)):
            use(odd)


def test_accumulating_in_place_builds_the_graph():
    x, total, vector = (
        tl.Value(3.0),
        tl.Value(0.0),
        tl.Value(np.zeros(2, np.float32), requires_grad=False),
    )
    for _ in range(2):
        total += x * x
        vector += x
    assert vector.dtype == np.float32
    (total + vector.sum()).backward()
    assert x.grad == 16
    with pytest.raises(ValueError, match="does not fit"):
        vector += np.ones((3, 2))


@pytest.mark.parametrize("start", [3.0, [3.0, 3.0]])
def test_updating_a_parameter(start):
    p = alias = tl.Value(start)
    np.sum(p * p).backward()
    p.data -= 0.1 * p.grad
    with tl.no_grad():
        p -= 0.1 * p.grad
    assert p is alias
    assert_allclose(p.data, 1.8)
    with pytest.raises(RuntimeError, match="no_grad"):
        p -= 0.1 * p.grad


def test_assigning_data_and_grad():
    x = tl.Value([1.0, 2.0], dtype=np.float32)
    x.grad = 0
    x.grad[0] = 5
    x.sum().backward()
    assert x.grad.tolist() == [6, 1] and x.grad.dtype == np.float32
    with pytest.raises(ValueError, match="shape"):
        x.grad = np.ones(3)
    x.data = tl.Value([1, 2, 3])
    assert (x.shape, x.dtype, x.grad) == ((3,), np.float32, None)
    twin, constant = copy.copy(x), x.detach()
    x.data[0] = 9
    assert twin.data[0] == constant.data[0] == 1


def test_float16_data_becomes_float32():
    x = tl.Value(np.full(2000, 50, np.float16))
    assert x.dtype == np.float32 and np.mean(x).data == 50
    assert tl.value_and_grad(np.mean)(np.full(2000, 50, np.float16))[0] == 50


def test_a_ufuncs_dtype_is_that_of_its_result():
    x = tl.Value([0.1, 0.9])
    assert np.less(x, 0.5, dtype=bool).tolist() == [True, False]
    assert np.add(x, 1, dtype=np.float32).dtype == np.float32
    assert 1.0 in tl.Value(np.eye(2)) and 2.0 not in tl.Value(np.eye(2))


@pytest.mark.parametrize("wrap", [lambda f: f, tl.jit])
def test_functions_with_integer_results_need_no_rule(wrap):
    edges = np.array([0.0, 1.0, 2.0])

    def f(x):
        return np.sum(x * np.searchsorted(edges, x) + x * np.digitize(x, edges[:2]))

    assert wrap(tl.grad(f))(np.array([0.5, 1.5])).tolist() == [2, 4]
    assert wrap(tl.vmap(tl.grad(f)))(np.array([[0.5], [1.5]])).tolist() == [[2], [4]]


def test_grad_takes_any_result_with_one_entry():
    assert tl.grad(lambda x: x[None] ** 2)(np.array([3.0])).tolist() == [6]


def test_no_grad_on_a_generator_holds_only_while_that_runs():
    @tl.no_grad()
    def doubles(x):
        yield 2 * x
        yield 4 * x

    x = tl.Value(1.0)
    seen = [(y.item(), y.requires_grad, (y * x).requires_grad) for y in doubles(x)]
    assert seen == [(2, False, True), (4, False, True)]
