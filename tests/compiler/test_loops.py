"""Under `jit`, loops and branches are native. The reference is the same code without `jit`, whose
loops are Python's, or a formula."""


import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.transforms.tree import flatten

rng = np.random.default_rng(0)
W, XS = rng.normal(size=(9, 9)) / 3, rng.normal(size=(5, 9))


def agree(f, *args, rtol=1e-10):
    compiled = tl.jit(f)
    expected = flatten(f(*args))[0]
    for _ in range(2):
        for x, y in zip(flatten(compiled(*args))[0], expected, strict=True):
            assert_allclose(np.asarray(x), np.asarray(y), rtol=rtol, atol=1e-13, strict=True)
    assert "not compiled" not in compiled.report()
    return compiled


def recurrent(w, xs, reverse=False):
    def step(h, x):
        return (h := np.tanh(h @ w + x)), {"h": h, "first": x[0] * h[0]}

    last, ys = tl.scan(step, np.zeros(9), xs, reverse=reverse)
    return np.sum(last) + np.sum(ys["h"] ** 2 * xs) + ys["first"][1]


def few_numbers(w, xs):
    def step(carry, x):
        t, v = carry
        return (t + 1, w[0, 0] ** 2 + 0.5 * v + x**2 / (t + 1)), np.log(v) + x / v

    return tl.scan(step, (0, 1.0), xs.ravel())[1].sum()


def nested(w, xs):
    def outer(u, x):
        u, ys = tl.scan(lambda u, row: (np.sin(u + row * x), u[0]), u, w, reverse=True)
        return u, ys.sum()

    return tl.scan(outer, xs[0], xs)[1] @ np.arange(5.0)


def swapping(w, xs):
    def step(carry, x):
        old, u, matrix = carry
        return (u, np.roll(u, 1) * x - old @ matrix, matrix), None

    return np.sum(tl.scan(step, (xs[0], xs[1], w), xs)[0][1] ** 2)


def writing(w, xs):
    def step(u, i):
        u[i + 1] = np.sin(u[i]) * w[i, i] + u[0]
        return u, None

    return np.sum(tl.scan(step, w[0] * xs[0], np.arange(8))[0] ** 2)


def converging(w, xs):
    def moves(carry):
        return abs(carry[0] - carry[1]).max() > 1e-3

    start = np.ones(9), np.zeros(9)
    return tl.while_loop(moves, lambda c: (c[1], np.tanh(w @ c[1] / 2 + xs[0])), start)[1].sum()


def branching(w, xs):
    def step(h, x):
        return tl.cond(x[0] > 0, lambda h: np.exp(w @ h / 9), lambda h: h * x, h), None

    return tl.scan(step, w[0], xs)[0].sum()


def with_numpy_calls(w, xs):
    def step(u, x):
        return np.linalg.solve(w + 3 * np.eye(9), scipy.special.erf(u + x)), np.sort(u)[2]

    return tl.scan(step, xs[0], xs)[1].sum()


PROGRAMS = [recurrent, few_numbers, nested, swapping, writing, converging, branching]


@pytest.mark.parametrize("f", [*PROGRAMS, with_numpy_calls])
def test_values_and_gradients(f, backend):
    agree(tl.value_and_grad(f, argnums=(0, 1)), W, XS)


TRANSFORMS = {
    "jvp": lambda f: lambda w, xs: tl.jvp(f, (w, xs), (w.T, xs**2)),
    "hvp": lambda f: lambda w, xs: tl.hvp(lambda w: f(w, xs))(w, w.T),
    "jacobian": lambda f: tl.jacobian(lambda w, xs: f(w, xs) * xs[0]),
    "vmap of grad": lambda f: (
        lambda w, xs: tl.vmap(tl.grad(f), (None, 0))(w, np.stack([xs, -xs / 9]))
    ),
    "grad of vmap": lambda f: tl.grad(
        lambda w, xs: tl.vmap(f, (None, 0))(w, np.stack([xs, -xs / 9])).sum()
    ),
}


@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.parametrize("transform", TRANSFORMS)
def test_transforms(transform, f):
    agree(TRANSFORMS[transform](f), W, XS)
