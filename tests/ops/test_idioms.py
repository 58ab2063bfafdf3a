"""Each quicker form gives what NumPy's plain one does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tinygrad_lite.arrays import idioms

SPECIAL = np.resize([np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-30, -1e30, -2.5, 3.0], 600)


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
