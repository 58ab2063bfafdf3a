import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.testing import assert_allclose, assert_array_equal

import tinygrad_lite as tl
from tests.ops import checks
from tests.ops.programs import programs


def quick(examples):
    return settings(max_examples=examples, derandomize=True, deadline=None, database=None)


def sample(shape, seed=0):
    return np.random.default_rng(seed).uniform(0.5, 2, shape)


def check_derivatives(f, args, other):
    checks.check_value(f, args)
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_second_order(f, args)
    checks.check_vmap(f, [args, other])


@quick(100)
@given(programs())
def test_compositions(program):
    check_derivatives(program.f, program.args(), program.args(1))


@quick(30)
@given(programs())
def test_compositions_of_large_arrays(program):
    """A batch large enough for the graph to drop what it can gives what small ones give."""
    gradient, pair = checks.gradient(program.f, 2), (program.args(), program.args(1))
    batches = [np.stack(xs * 4200) for xs in zip(*pair, strict=True)]
    got = tl.grad(lambda xs: np.sum(tl.vmap(checks.mixed(program.f))(*xs)))(batches)
    checks.assert_same([g[-1] for g in got], gradient(*pair[1]), 1e-9)


@quick(60)
@given(
    hnp.mutually_broadcastable_shapes(num_shapes=3, min_side=0, max_side=3, max_dims=3),
    st.sampled_from([np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.hypot]),
)
def test_broadcasting(shapes, op):
    args, other = ([sample(s, k + n) for k, s in enumerate(shapes.input_shapes)] for n in (0, 3))
    check_derivatives(lambda a, b, c: np.where(c > 1, op(a, b), c), args, other)


@quick(50)
@given(hnp.mutually_broadcastable_shapes(signature=np.matmul.signature, max_side=3, max_dims=2))
def test_matmul_broadcasting(shapes):
    args, other = ([sample(s, k + n) for k, s in enumerate(shapes.input_shapes)] for n in (0, 3))
    check_derivatives(np.matmul, args, other)


@st.composite
def keys(draw, shapes=hnp.array_shapes(max_dims=4, max_side=3)):  # noqa: B008
    """A shape, and a key that mixes integers, slices, arrays, masks, None and `...`."""
    shape, key = draw(shapes), []
    for n in shape:
        index = st.integers(-n, n - 1)
        arrays = hnp.arrays(np.intp, st.sampled_from([(), (1,), (2,), (2, 1)]), elements=index)
        one_true = index.map(lambda k, n=n: np.arange(n) == k % n)
        key.append(draw(index | st.slices(n) | arrays | one_true))
    start = draw(st.integers(0, len(key)))
    key[start : draw(st.integers(start, len(key)))] = draw(st.sampled_from([[...], [...], []]))
    if not any(k is ... for k in key):
        key = key[:start]
    for _ in range(draw(st.integers(0, 1))):
        key.insert(draw(st.integers(0, len(key))), None)
    return shape, tuple(key)


def check_indexing(shape, key):
    x = sample(shape)
    weights = sample(x[key].shape, 1)
    expected = np.zeros(shape)
    np.add.at(expected, key, weights)
    checks.check_value(lambda x: x[key], [x])
    assert_allclose(tl.grad(lambda x: np.sum(x[key] * weights) + np.sum(x[key]) * 0)(x), expected)
    assert_array_equal(tl.jvp(lambda x: x[key], (x,), (2 * x,))[1], 2 * x[key])
    assert_array_equal(tl.vmap(lambda x: x[key])(np.stack([x, -x])), [x[key], -x[key]])


@quick(250)
@given(keys())
def test_indexing(case):
    check_indexing(*case)


@quick(100)
@given(keys(st.permutations([2, 70, 70]).map(tuple)))
def test_indexing_a_large_array(case):
    check_indexing(*case)


@quick(120)
@given(keys(), st.booleans())
def test_at(case, one_number):
    shape, key = case
    x = sample(shape)
    v = sample(() if one_number else x[key].shape, 1)

    def assigned(x, v):
        x = x.copy()
        x[key] = v
        return x

    def added(x, v):
        x = x.copy()
        np.add.at(x, key, v)
        return x

    for how, reference in (("set", assigned), ("add", added)):

        def f(x, v, how=how):
            return getattr(tl.at(x)[key], how)(v)

        assert_allclose(f(x, v), reference(x, v))
        checks.check_value(f, [x, v])
        checks.check_reverse(f, [x, v])
        checks.check_forward(f, [x, v])
        assert_allclose(tl.vmap(f, (None, 0))(x, np.stack([v, -v]))[1], reference(x, -v))
