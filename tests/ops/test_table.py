import re
import sys
import warnings

import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.table import NAMES, ROWS
from tinygrad_lite.core.op import Op
from tinygrad_lite.ops import views
from tinygrad_lite.ops.dispatch import SCIPY
from tinygrad_lite.ops.pieces import OnPart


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

    # Wherever NumPy has an answer for 0-d or empty arguments, it has derivatives.
    if re.search("nanquantile|bincount|dirichlet", row.name):
        return  # see DIFFERENCES in test_against_numpy
    for cut in (lambda x: np.array(x.flat[0]), lambda x: x[:0], lambda x: x[..., :0]):
        args = [cut(x) if x.ndim else x for x in row.args()]
        with warnings.catch_warnings(action="ignore"):
            try:
                expected = f(*args)
            except (ValueError, IndexError, RuntimeError, TypeError, ZeroDivisionError):
                continue
            if all(np.isfinite(y).all() for y in checks.parts(expected)):
                checks.check_reverse(f, args)
                checks.check_forward(f, args)


def test_each_op_keeps_the_arrays_that_its_rules_read(monkeypatch):
    """Here every array counts as large, so those that an op does not ask for become NaN."""
    monkeypatch.setattr("tinygrad_lite.core.saving.SMALL_OFF_SHOW", 0)
    for kind in (Op, OnPart):
        monkeypatch.setattr(kind, "small", 0)
    for name, module in list(sys.modules.items()):
        if name.startswith("tinygrad_lite.") and "LARGE" in vars(module):
            monkeypatch.setattr(module, "LARGE", 2)
    monkeypatch.setattr(views, "FEW", 1)
    for row in ROWS:
        gradient, args = checks.gradient(row.f, len(row.shapes)), row.args()
        checks.check_reverse(row.f, args)
        checks.check_forward(row.f, args)
        direction = checks.directions(args)
        checks.assert_near(
            tl.vjp(gradient, *args)[1](direction), checks.slope(gradient, args, direction)
        )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unused_example_of_nans_contributes_nothing():
    for row in ROWS:
        if not row.static:
            continue
        args, batched = row.args(), tl.vmap(checks.mixed(row.f))
        batches = [np.stack([x, x * np.nan]) for x in args]
        try:
            row.f(*(x[1, ...] for x in batches))
        except ValueError:  # LAPACK or SciPy refuses NaN
            continue
        got = tl.grad(lambda xs, f=batched: f(*xs)[0])(batches)
        for g, expected in zip(got, checks.gradient(row.f, len(args))(*args), strict=True):
            assert_allclose(g, [expected, np.zeros_like(expected)], 1e-9, 1e-12, err_msg=str(row))


def test_every_supported_function_has_a_row():
    called = {
        eval(name, NAMES)
        for row in ROWS
        for name in re.findall(r"\b(?:np|sp|tl)\.[\w.]+(?=\()", row.name)
    }
    supported = set(checks.supported())
    supported |= {getattr(scipy.special, name) for name in SCIPY}
    assert not {f.__name__ for f in supported - called}
