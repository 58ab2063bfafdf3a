"""A constant sparse matrix times a Value, against the same product with a dense matrix."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import tinygrad_lite as tl
from tests.ops import checks

DENSE = np.array([[2.0, 0, 1], [0, 0, -3]])


@pytest.mark.parametrize(
    ("kind", "product", "shape"),
    [
        (sparse.csr_array, lambda a, x: a @ x, (3,)),
        (sparse.csc_matrix, lambda a, x: a @ x, (3, 4)),
        (sparse.dia_array, lambda a, x: x @ a, (4, 2)),
        (sparse.coo_matrix, lambda a, x: a.T.dot(x), (2,)),
    ],
)
def test_every_mode(kind, product, shape):
    matrix = kind(DENSE)
    args, others = ([np.random.default_rng(seed).normal(size=shape)] for seed in (0, 1))

    def f(x):
        return np.sin(product(matrix, x))

    assert_allclose(f(tl.Value(*args)).data, np.sin(product(DENSE, *args)))
    checks.check_reverse(f, args)
    checks.check_forward(f, args)
    checks.check_second_order(f, args)
    checks.check_vmap(f, [args, others])
    compiled = tl.jit(checks.gradient(f, 1))
    for _ in range(2):
        checks.assert_same(compiled(*others), checks.gradient(f, 1)(*others), 1e-12)
        matrix.data *= 2


def test_the_star_means_what_it_does_in_scipy():
    x = tl.Value([1.0, 2.0, 3.0])
    matrix = sparse.csr_matrix(DENSE)
    y = matrix * x
    matrix.data[:] = 0
    y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([5, -9], [2, 0, -2])
    with pytest.raises(TypeError, match="toarray"):
        x * sparse.csr_array(DENSE)
    with pytest.raises(ValueError, match="does not fit"):
        matrix @ x[:2]


def test_a_constant_scalar_scales_a_sparse_matrix():
    def f(x):
        step = tl.Value([0.0, 0.5], requires_grad=False)[1]
        return np.sum((sparse.csr_array(DENSE) * step) @ x + (step * sparse.csr_matrix(DENSE)) @ x)

    assert_allclose(tl.grad(f)(np.ones(3)), DENSE.sum(0))
    with pytest.raises(TypeError, match="toarray"):
        sparse.csr_array(DENSE) * tl.Value(2.0)
