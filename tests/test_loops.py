"""Without `jit`, loops and branches are Python's, with checks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl


def test_scan_stacks_results_at_the_index_of_their_row():
    xs = np.arange(1.0, 5.0)
    total, sums = tl.scan(lambda s, x: (s + x, s + x), 0.0, xs)
    assert total == 10
    assert_array_equal(sums, np.cumsum(xs))
    _, sums = tl.scan(lambda s, x: (s + x, s + x), 0, xs, reverse=True)
    assert_array_equal(sums, np.cumsum(xs[::-1])[::-1])


def test_scan_takes_trees_and_may_have_no_steps():
    def step(c, _):
        return {"b": c["a"] + c["b"], "a": c["b"]}, (c["a"], None)

    last, (numbers, nothing) = tl.scan(step, {"a": 0, "b": 1}, length=6)
    assert (last, list(numbers), nothing) == ({"a": 8, "b": 13}, [0, 1, 1, 2, 3, 5], None)
    last, ys = tl.scan(lambda c, x: (c + x, np.outer(c, x)), np.ones(2), np.ones((0, 2)))
    assert (list(last), ys.shape) == ([1, 1], (0, 2, 2))


def test_a_body_may_write_into_what_it_is_given():
    def step(c, i):
        c[i] = 1
        return c, c

    init = np.zeros(3)
    assert_array_equal(tl.scan(step, init, np.arange(3))[1], np.tri(3))
    assert not init.any()


def test_gradients_reach_values_that_a_body_closes_over():
    a = tl.Value(1.5)
    tl.scan(lambda c, _: (c * a, None), 1.0, length=4)[0].backward()
    assert_allclose(a.grad, 4 * 1.5**3)

    def root(a):
        return tl.while_loop(lambda x: abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    assert_allclose(tl.grad(root)(2.0), 0.5 / np.sqrt(2))


def test_each_example_takes_its_own_branch():
    def f(x):
        return tl.cond(x > 0, np.sqrt, lambda x: x * x, x)

    with np.errstate(invalid="ignore"):
        assert_allclose(tl.vmap(tl.grad(f))(np.array([4.0, -3.0])), [0.25, -6])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tl.scan(lambda c, x: c, 0.0, np.ones(2)), "a pair"),
        (lambda: tl.scan(lambda c, x: (c + x, None), 0.0, np.ones((2, 3))), r"shape \(3,\)"),
        (lambda: tl.scan(lambda c, x: (c + x, None), np.float32(0), np.ones(2)), "float32"),
        (lambda: tl.scan(lambda c, x: ((c, c), None), 0.0, np.ones(2)), r"\* and then \(\*, \*\)"),
        (lambda: tl.scan(lambda c, x: (c, x), 0.0), "length="),
        (lambda: tl.scan(lambda c, x: (c, x), 0.0, np.ones(2), length=3), r"\[2, 3\]"),
        (lambda: tl.scan(lambda c, x: (c, x), 0.0, [1.0, 2.0]), "np.array"),
        (lambda: tl.while_loop(lambda x: x < 1, np.exp, np.zeros(2)), r"\.any\(\)"),
        (lambda: tl.while_loop(lambda x: x < 1, lambda x: None, 0.0), "then None"),
        (lambda: tl.cond(True, 1.0, 2.0), "np.where"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
