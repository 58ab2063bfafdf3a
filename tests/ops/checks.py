"""Checks of one function in each mode, against NumPy and against finite differences."""

import numpy as np
from numpy.testing import assert_allclose

import tinygrad_lite as tl
from tinygrad_lite.arrays.operand import TABLE
from tinygrad_lite.graph.facts import is_builtin


def parts(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def plain(x):
    return np.asarray(x.data if isinstance(x, tl.Value) else x)


def assert_same(got, expected, tolerance=1e-11):
    """Equal in shape, dtype and value."""
    for a, b in zip(map(plain, parts(got)), map(plain, parts(expected)), strict=True):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)


def mixed(f):
    """`f`'s results as one scalar. The sine makes the gradient that reaches `f` a variable."""

    def scalar(*args):
        total = 0.0
        for k, y in enumerate(parts(f(*args))):
            weights = np.random.default_rng(k).uniform(0.5, 1.5, np.shape(y))
            total = total + np.sum(weights * (y + np.sin(y / 64) * 32))
        return total

    return scalar


def directions(args, seed=1):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, np.shape(x)) for x in args]


def slope(f, args, direction, h=1e-6):
    """The derivative of each of `f`'s results along a direction, by central differences."""
    right, left = (
        parts(f(*[np.asarray(x + step * v) for x, v in zip(args, direction, strict=True)]))
        for step in (h, -h)
    )
    pairs = zip(right, left, strict=True)
    return [(np.asarray(a, float) - np.asarray(b, float)) / (2 * h) for a, b in pairs]


def assert_near(got, expected):
    for a, b in zip(parts(got), parts(expected), strict=True):
        assert np.shape(a) == np.shape(b)
        assert_allclose(a, b, 1e-5, 1e-6 * max(1, np.max(abs(b), initial=0)), equal_nan=False)


def gradient(f, count):
    return tl.grad(mixed(f), tuple(range(count)))


def check_value(f, args, tolerance=1e-11):
    assert_same(f(*map(tl.Value, args)), f(*args), tolerance)


def check_reverse(f, args):
    grads = gradient(f, len(args))(*args)
    assert [np.shape(g) for g in grads] == [x.shape for x in args]
    for i, g in enumerate(grads):
        direction = [v * (k == i) for k, v in enumerate(directions(args))]
        assert_near(np.sum(g * direction[i]), slope(mixed(f), args, direction))
    values = [tl.Value(x) for x in args]
    (mixed(f)(*values) + sum(0 * v.sum() for v in values)).backward()
    assert_same([v.grad for v in values], grads)


def check_forward(f, args):
    direction = directions(args)
    assert_near(tl.jvp(f, args, direction)[1], slope(f, args, direction))


def check_second_order(f, args):
    direction, first = directions(args), gradient(f, len(args))
    expected = slope(first, args, direction)
    assert_near(tl.jvp(first, args, direction)[1], expected)
    assert_near(tl.vjp(first, *args)[1](direction), expected)
    along = tl.grad(lambda xs: tl.jvp(mixed(f), xs, direction)[1])
    assert_near(along(args), expected)


def check_vmap(f, examples):
    """Batches of the results and of the gradient, also with only one argument batched."""
    count = len(examples[0])
    for batched in {tuple(range(count)), *((k,) for k in range(count))}:
        axes = [0 if k in batched else None for k in range(count)]
        calls = [[(e if k in batched else examples[0])[k] for k in range(count)] for e in examples]
        args = [
            np.stack(xs) if k in batched else xs[0] for k, xs in enumerate(zip(*calls, strict=True))
        ]
        for g in (f, gradient(f, count)):
            singly = [parts(g(*call)) for call in calls]
            expected = [np.stack(ys) for ys in zip(*singly, strict=True)]
            assert_same(tl.vmap(g, axes)(*args), expected, 1e-9)
        through = tl.grad(lambda xs, axes=axes: np.sum(tl.vmap(mixed(f), axes)(*xs)))(args)
        totals = [g if k in batched else g.sum(0) for k, g in enumerate(expected)]
        assert_same(through, totals, 1e-9)


def supported():
    """Our version of each NumPy or SciPy function. Those that write are tested with assignment."""
    return {
        function: ours
        for function, ours in TABLE.items()
        if getattr(function, "__module__", None) not in ("_operator", *OUR_CLASSES)
        and getattr(ours, "__module__", None) != "tinygrad_lite.ops.mutators"
        and is_builtin(ours)
    }


OUR_CLASSES = "tinygrad_lite.arrays.operand", "tinygrad_lite.core.value"
