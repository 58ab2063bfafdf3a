import re
import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.table import NAMES, ROWS
from tinygrad_lite.core.operand import TABLE
from tinygrad_lite.ops.dispatch import SCIPY


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_every_mode(row):
    f, args = row.f, row.args()
    checks.check_value(f, args)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_second_order(f, args)
    if row.static:
        checks.check_vmap(f, [args, row.args(1)])
    else:
        with pytest.raises(TypeError, match="under vmap"):
            tl.vmap(f)(*[x[None] for x in args])


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_float32_scalars_and_empty_arrays(row):
    f, single = row.f, row.args(dtype=np.float32)
    checks.check_value(f, single, 2e-5)
    gradient = checks.gradient(f, len(single))
    for got, double in zip(gradient(*single), gradient(*row.args()), strict=True):
        assert got.dtype == np.float32
        assert_allclose(got, double, 1e-3, 1e-4 * max(1, np.max(np.abs(double))))
    y, tangent = tl.jvp(f, single, single)
    for a, b in zip(checks.parts(y), checks.parts(tangent), strict=True):
        assert np.asarray(b).dtype == np.result_type(np.asarray(a).dtype, 1.0)

    # Wherever NumPy has an answer for 0-d or empty arguments, we have the same one.
    for cut in (lambda x: np.array(x.flat[0]), lambda x: x[:0], lambda x: x[..., :0]):
        args = [cut(x) if x.ndim else x for x in row.args()]
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = f(*args)
            except (ValueError, IndexError, TypeError, ZeroDivisionError):
                continue
            checks.check_value(f, args)
            if all(np.isfinite(y).all() for y in checks.parts(expected)):
                checks.check_reverse(f, args)
                checks.check_forward(f, args)


def test_every_supported_function_has_a_row():
    called = {
        eval(name, NAMES) for row in ROWS for name in re.findall(r"\b[ns]p\.[\w.]+(?=\()", row.name)
    }
    supported = {f for f, how in TABLE.items() if callable(f) and getattr(how, "builtin", True)}
    supported |= {getattr(scipy.special, name) for name in SCIPY}
    assert not {f.__name__ for f in supported - called}
