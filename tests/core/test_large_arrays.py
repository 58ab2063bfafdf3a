"""Arrays that are large enough for blocks and threads, against formulas."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.core.threads import share_out


@pytest.mark.parametrize("order", "CF")
def test_broadcast_gradients_add_up_over_blocks(order):
    rng = np.random.default_rng(0)
    x = np.asarray(rng.normal(size=(1001, 603)), order=order)
    row, column = rng.normal(size=603), rng.normal(size=(1001, 1))
    f = tl.value_and_grad(lambda x, r, c, s: np.sum(np.sin(x * r + c) * s), (0, 1, 2, 3))
    value, (dx, d_row, d_column, ds) = f(x, row, column, 2.0)
    z = x * row + column
    slope = 2 * np.cos(z)
    assert_allclose([value, ds], np.sin(z).sum() * np.array([2, 1]), 1e-10)
    assert_allclose(dx, slope * row, 1e-12)
    assert_allclose(d_row, (slope * x).sum(0), 0, 1e-10)
    assert_allclose(d_column, slope.sum(1, keepdims=True), 0, 1e-10)


def test_numpys_error_state_reaches_every_block():
    x = np.ones(10**6)
    x[-1] = 0  # a helper thread starts from the back
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        np.log(tl.Value(x))


def test_shared_work_keeps_its_order_and_its_errors():
    assert share_out(lambda k: k * k, range(50)) == [k * k for k in range(50)]
    with pytest.raises(IndexError):
        share_out([1, 2].__getitem__, range(3))
