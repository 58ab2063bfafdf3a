"""Whatever runs eagerly gives the same under jit, on the first call and on later ones."""

import numpy as np
import pytest
from hypothesis import given, settings
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.programs import programs
from tests.ops.table import ROWS
from tinygrad_lite.compiler.running import program
from tinygrad_lite.transforms.tree import flatten


def agree(f, calls, rtol=1e-10):
    compiled = tl.jit(f)
    for args in calls:
        got, expected = flatten(compiled(*args))[0], flatten(f(*args))[0]
        assert len(got) == len(expected)
        for a, b in zip(got, expected, strict=True):
            assert (type(a) is float, np.shape(a)) == (type(b) is float, np.shape(b))
            assert np.asarray(a).dtype == np.asarray(b).dtype
            finite = np.abs(np.asarray(b, float))[np.isfinite(b)]
            assert_allclose(a, b, rtol, rtol * finite.max(initial=1))
    assert "not compiled" not in compiled.report()


def with_derivatives(f, count):
    return lambda *xs: (f(*xs), checks.gradient(f, count)(*xs), tl.jvp(f, xs, xs)[1])


@pytest.mark.parametrize("row", ROWS, ids=str)
def test_table(row):
    agree(with_derivatives(row.f, len(row.shapes)), [row.args(0), row.args(1)])


@pytest.mark.parametrize("backend", ["numpy"], indirect=True)
@pytest.mark.parametrize("row", ROWS[::5], ids=str)  # here each op is just its forward function
def test_table_without_llvmlite(row, backend):
    test_table(row)


@pytest.mark.parametrize("row", [row for row in ROWS[::7] if row.static], ids=str)
def test_table_in_float32_batched_and_to_second_order(row):
    gradient = checks.gradient(row.f, len(row.shapes))
    f = tl.vmap(lambda *xs: tl.jvp(gradient, xs, xs))
    samples = [row.args(seed, np.float32) for seed in range(10)]
    calls = [list(map(np.stack, zip(*part, strict=True))) for part in (samples[:5], samples[5:])]
    agree(f, calls, 1e-3)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(programs())
def test_random_compositions(composition):
    f, calls = with_derivatives(composition.f, 2), [composition.args(0), composition.args(1)]
    agree(f, calls)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(program, "llvm", lambda: None)
        agree(f, calls)
