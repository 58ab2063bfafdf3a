"""An entry is unused, or not, whether its steps are in the graph itself or inside one op."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def overwrite(y):
    y = y * 1
    y[1] = 2
    return y


def in_a_scan(f):
    return lambda x: tl.scan(lambda carry, _: (f(carry), None), x, length=1)[0]


def in_a_branch(f):
    return lambda x: tl.cond(x[0] < 9, f, f, x)


def grad(f):
    return tl.grad(lambda x: f(x).sum())


def jvp(f):
    return lambda x: tl.jvp(f, (x,), (np.ones(2),))[1]


def hvp(f):
    return lambda x: tl.hvp(lambda x: f(x).sum())(x, np.ones(2))


# Three functions in a row, of which the second is wrapped; where; and the derivative.
CASES = [
    (np.sqrt, overwrite, np.positive, [4.0, -4.0], grad, [0.25, 0]),
    (np.positive, np.sqrt, overwrite, [4.0, -4.0], hvp, [-1 / 32, 0]),
    (np.positive, overwrite, lambda y: y * [1, np.inf], [4.0, -4.0], jvp, [1, 0]),
    # These zeros are not unused. To clear their NaN would give 0, where the slope is 1.
    (np.positive, np.sqrt, np.square, [0.0, 1.0], grad, [np.nan, 1]),
    (np.square, np.sqrt, np.positive, [0.0, 1.0], jvp, [np.nan, 1]),
]


@pytest.mark.parametrize("wrap", [tl.recompute, tl.jit, in_a_scan, in_a_branch])
@pytest.mark.parametrize("before, inside, after, x, derivative, expected", CASES)
def test_across_the_border_of_an_op(before, inside, after, x, derivative, expected, wrap):
    inner = wrap(inside)
    f = derivative(lambda x: after(inner(before(x))))
    f = tl.jit(f) if wrap in (in_a_scan, in_a_branch) else f
    for _ in range(3):  # the first call may run plain, and the next compile with more care
        assert_allclose(f(np.array(x)), expected)


def test_a_compiled_call_keeps_a_large_constant_for_forward_mode():
    shifted = tl.jit(lambda x: np.sin(x + np.ones(5000)))
    _, slopes = tl.jvp(lambda x: shifted(x), (np.zeros(5000),), (np.ones(5000),))
    assert_allclose(slopes, np.cos(1))
