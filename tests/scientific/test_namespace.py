"""`tinygrad_lite.numpy` is NumPy, except that inside a transform its new arrays hold gradients."""

import importlib
import inspect
import pickle
import subprocess
import sys

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
import tinygrad_lite.numpy as np
from tests.ops import checks

PLAIN = numpy.array([1.0, 2.0, 4.0])
X = numpy.array([0.5, -1.5, 2.0])


def on_both(source):
    """The function with this body, as it reads on NumPy and on ours."""
    functions = []
    for module in (numpy, np):
        names = {"np": module, "PLAIN": PLAIN}
        exec(f"def f(x): a, b, c = x; {source}", names)
        functions.append(names["f"])
    return functions


def agree(source):
    plain, ours = on_both(source)
    slope = checks.slope(plain, [X], [PLAIN])
    checks.assert_near(tl.jvp(ours, [X], [PLAIN])[1], slope)
    checks.assert_same(tl.vmap(ours)(numpy.stack([X, -X])), numpy.stack([plain(X), plain(-X)]))
    compiled = tl.jit(ours)
    for x in (X, -X):
        assert type(compiled(x)) is not tl.Value
        checks.assert_same(compiled(x), plain(x))
    return plain, ours


@pytest.mark.parametrize(
    "name",
    [
        "numpy",
        "numpy.linalg",
        "numpy.fft",
        "numpy.random",
        "scipy.special",
        "scipy.stats",
        "scipy.linalg",
    ],
)
def test_every_name_is_the_original_or_stands_for_it(name):
    ours, theirs = importlib.import_module(f"tinygrad_lite.{name}"), importlib.import_module(name)
    assert set(theirs.__all__) <= set(dir(ours))
    for public in theirs.__all__:
        found, original = getattr(ours, public), getattr(theirs, public)
        assert found is original or found == original or inspect.ismodule(found), public
        assert inspect.ismodule(found) or found.__doc__ == original.__doc__


def test_outside_a_transform_it_is_numpy():
    for made in (np.zeros(2), np.ndarray(2), np.r_[1.0, 2], np.sin(X), np.random.rand(2)):
        assert type(made) is numpy.ndarray
    assert np.asarray(X) is X and type(np.random.default_rng()) is numpy.random.Generator
    assert isinstance(np.add, np.ufunc) and np.add.reduce(PLAIN) == 7 and np.add.nin == 2
    assert inspect.signature(np.linspace) == inspect.signature(numpy.linspace)
    assert all(
        pickle.loads(pickle.dumps(f)) is f for f in (np.sin, np.array, np.linalg.norm, np.r_)
    )


def test_imports_of_every_form_and_numpy_is_not_patched():
    script = """
import sys, numpy, numpy.lib.stride_tricks
before = dict(vars(numpy)), dict(vars(numpy.lib))
import tinygrad_lite
assert not {"tinygrad_lite.mirror", "tinygrad_lite.numpy", "scipy"} & set(sys.modules)
from tinygrad_lite.numpy.lib.stride_tricks import sliding_window_view
from tinygrad_lite.numpy.typing import NDArray
from tinygrad_lite.numpy import *
assert "scipy" not in sys.modules and linalg.norm(ones(4)) == 2
for old, module in zip(before, (numpy, numpy.lib)):
    for name, found in old.items():
        assert vars(module)[name] is found
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize(
    "buffer",
    """np.zeros(3); np.ndarray((3,), dtype=float); np.eye(3)[1]; np.copy(PLAIN); np.sqrt(PLAIN)
    np.zeros_like(PLAIN); np.array([0.0, 1, 2]); np.meshgrid(PLAIN, PLAIN)[0][0]; np.r_[0:1:3j]
    np.mgrid[0:1:3j]; np.add.outer(PLAIN, PLAIN)[0]; np.linalg.eigh(np.eye(3)).eigenvalues
    np.fft.fftfreq(3); np.random.default_rng(0).random(3); np.ones(3, np.float32).astype(float)
    np.fromiter(range(3), float); np.array(x); np.empty_like(x); 2 * np.ones(3) + PLAIN
    """.strip()
    .replace("\n", ";")
    .split(";"),
)
def test_a_new_float_array_can_be_filled(buffer):
    agree(f"out = {buffer}; view = out[1:]; out[:2] = a; view[1] = b; out += x * x; return out")


@pytest.mark.parametrize(
    "expression",
    """np.array([[a, 1], [2, b]]); np.mean([a, b]); np.asarray(x, float); np.exp((a, 1.0))
    np.array(x, ndmin=2); np.asanyarray([x, PLAIN]); np.ascontiguousarray(a); np.full((2, 3), x)
    np.full_like(PLAIN, a); np.r_[0, x, a, 1:3, [b, 2]]; np.c_[x, PLAIN]; np.r_["0,2", x, PLAIN]
    np.r_["1,2,0", x, x]; np.concatenate([[a], x, (1, b)]); np.block([[a, 1], [2, b]])
    np.average(PLAIN, weights=[a, 1, c]); np.diag([a, 1])
    np.linalg.det([[a, 1], [2, b]]); np.maximum.reduce([x, PLAIN]); np.multiply.outer([a, b], PLAIN)
    np.vstack([x, [a, 0, 1]]); np.isscalar(a) * x + np.isscalar(x)
    isinstance(x, np.ndarray) * x + isinstance(a, np.ndarray)""".replace("\n", ";").split(";"),
)
def test_calls_that_numpy_would_not_hand_over(expression):
    agree(f"return {expression}")


def test_asarray_shares_and_array_copies():
    agree("y = x * 1; np.asarray(y, float)[0] = b * b; np.array(y)[1] = 0; return y")


def test_a_contiguous_array_is_a_copy_unless_it_was_one():
    for view in ("y", "y.T", "y[::2]"):
        agree(f"y = np.outer(x, PLAIN); np.ascontiguousarray({view})[0] = a * b; return y")


def test_masks_and_indices_can_be_changed():
    plain, ours = on_both("m = x > 0; m &= x < 1; i = np.argsort(x); i[0] = 0; return x[i] * m")
    checks.assert_near(tl.jvp(ours, [X], [PLAIN])[1], checks.slope(plain, [X], [PLAIN]))


def test_a_shape_can_be_set_while_no_view_depends_on_it():
    plain, ours = on_both("y = np.outer(x, x); same = y; y.shape = -1; y[1] = a; return same * 2")
    checks.assert_near(
        tl.jit(lambda x: tl.jvp(ours, [x], [PLAIN])[1])(X), checks.slope(plain, [X], [PLAIN])
    )
    _, f = on_both("y = np.outer(x, x); row = y[0]; y.shape = -1; return row.sum()")
    with pytest.raises(RuntimeError, match="v = v.reshape"):
        tl.grad(f)(X)


def test_an_array_from_outside_is_still_written_through_its_views():
    outside = numpy.zeros(4)

    def f(x):
        np.asarray(outside)[0] = 1
        np.reshape(outside, (2, 2))[1] = 2
        np.add(outside, 1, out=outside)[1] = 5
        return x

    tl.grad(f)(1.0)
    assert_array_equal(outside, [2, 5, 3, 3])


def test_an_ops_own_code_gets_plain_arrays():
    def forward(x):
        out = np.empty(len(x))
        assert type(out) is numpy.ndarray
        out[:] = x.cumsum()
        return out

    op = tl.primitive(forward, lambda g, y, x: np.cumsum(g[::-1])[::-1])
    assert_allclose(tl.grad(lambda x: op(x) @ PLAIN)(X), [7, 6, 4])


def test_ndarray_in_annotations_and_as_a_base_class():
    class Tagged(np.ndarray):
        pass

    assert type(Tagged(2)) is Tagged and isinstance(Tagged(2), np.ndarray)
    assert not isinstance(X, Tagged) and issubclass(numpy.matrix, np.ndarray)
    assert isinstance(X, np.ndarray | None) and np.ndarray[int, float]


def test_shuffling_a_buffer_draws_as_numpy_does():
    source = "y = np.outer(x, PLAIN); r = np.random.default_rng(1); r.shuffle(y)"
    plain, ours = on_both(
        f"{source}; np.random.seed(2); np.random.shuffle(y); return r.permutation(y)"
    )
    checks.assert_near(tl.jvp(ours, [X], [PLAIN])[1], checks.slope(plain, [X], [PLAIN]))


@pytest.mark.parametrize("same", ["require", "asfortranarray", "asarray_chkfinite"])
def test_a_function_that_returns_its_argument_still_does(same):
    agree(f"y = np.ones(3); z = np.{same}(y); z[0] = 2; y += x; return y * z")


def test_a_view_that_cannot_follow_its_base_does_not_go_stale():
    def f(x):
        y = np.array([0.0, 1, 2])
        tail = np.trim_zeros(y)
        y += x
        return np.sum(tail * x[1:])

    for transform in (tl.grad, tl.jit):
        with pytest.raises(RuntimeError, match="would not see the change"):
            transform(f)(X)
