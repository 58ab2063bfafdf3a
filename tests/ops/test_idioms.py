"""Each quicker form gives what NumPy's plain one does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_lite.ops import idioms

SPECIAL = np.resize([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e30, -2.5, 3.0], 600)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [2, 3, 4.0, 5, 6.0, 7, 3.5, -3])
def test_powers(dtype, n):
    x = SPECIAL.astype(dtype)
    with np.errstate(all="ignore"):
        got, want = idioms.raised(x, n), np.power(x, n)
    assert got.dtype == dtype
    assert_allclose(got, want, 3 * np.finfo(dtype).eps)


def test_a_float_power_of_integers_does_not_overflow():
    assert_array_equal(idioms.raised(np.full(64, 100, np.int8), 3.0), 1e6)


@pytest.mark.parametrize("axis", [(-1,), (-2,), (-3,), (-3, -2), (-2, -1), (-3, -1)])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions(axis, keepdims):
    x = np.random.default_rng(0).normal(size=(20, 9, 3))
    x[4, 2, 1] = np.nan
    assert_allclose(idioms.add_up(x, axis, keepdims), x.sum(axis, keepdims=keepdims), 0, 1e-13)
    largest = idioms.extreme(np.maximum, x, axis, keepdims)
    assert_array_equal(largest, x.max(axis, keepdims=keepdims), strict=True)


def test_a_mask_removes_nan_and_inf():
    keep = np.arange(600) % 2 == 0
    assert_array_equal(idioms.masked(SPECIAL, keep), np.where(keep, SPECIAL, 0))
