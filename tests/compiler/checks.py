"""What the tests of `tl.jit` ask of a function."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl

X = np.array([1.0, 2.0, 3.0])


def follows(f, *changes, args=(X,)):
    """After each change, the compiled function gives a new result: that of the plain one."""
    compiled = tl.jit(f)
    before = compiled(*args)
    assert_allclose(before, f(*args))
    assert_allclose(compiled(*args), before)
    for change in changes:
        change()
        after = compiled(*args)
        assert_allclose(after, f(*args))
        assert_allclose(compiled(*args), after)
        assert not np.array_equal(after, before)
        before = after
    assert "not compiled" not in compiled.report(), compiled.report()


def refuses(f, *args, match, line):
    with pytest.raises(TypeError, match=match) as caught:
        tl.jit(f)(*args)
    assert f.__code__.co_filename in str(caught.value) and line in str(caught.value)


def counting_compiles(monkeypatch):
    module, traces = sys.modules[tl.jit.__module__], []
    trace = module.Trace
    monkeypatch.setattr(module, "Trace", lambda *args: traces.append(1) or trace(*args))
    return traces
