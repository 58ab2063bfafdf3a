"""Programs as scientists write them. With only the imports changed, they have exact gradients."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import tinygrad_lite as tl


def programs_in(path, prefix):
    text = path.read_text(encoding="utf-8")
    text = re.sub(r"^(import|from) (numpy|scipy)\b", rf"\1 {prefix}\2", text, flags=re.M)
    namespace = {"__name__": path.stem}
    exec(compile(text, path, "exec"), namespace)
    return namespace["STARTS"]


CASES = [
    pytest.param(plain, ours, start, id=plain.__name__)
    for path in sorted(Path(__file__).with_name("programs").glob("*.py"))
    for (plain, start), ours in zip(
        programs_in(path, "").items(), programs_in(path, "tinygrad_lite."), strict=True
    )
]


def weighted(program, x):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, np.shape(program(x.copy())))
    return lambda x: np.sum(weights * program(x))


def differences(f, x, h=1e-6):
    steps = h * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + step) - f(x - step)) / (2 * h) for step in steps], x.shape)


@pytest.mark.parametrize(("plain", "ours", "start"), CASES)
@pytest.mark.parametrize("compiled", [False, True], ids=["eager", "jit"])
def test_gradients_agree_with_finite_differences_on_numpy(plain, ours, start, compiled):
    # `gravity` seeds the global generator. jit allows that only as this run left the same state.
    assert np.array_equal(ours(start.copy()), plain(start.copy()))
    f, both = weighted(plain, start), tl.value_and_grad(weighted(ours, start))
    both = tl.jit(both) if compiled else both
    for x in (start, start * 1.01):
        value, gradient = both(x)
        expected = differences(f, x)
        assert_allclose(value, f(x.copy()), 1e-10)
        assert_allclose(gradient, expected, 1e-6, 1e-7 * abs(expected).max())
    assert not compiled or "not compiled" not in both.report()
