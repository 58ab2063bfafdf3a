"""A constant sparse matrix of SciPy's, times a Value."""

from __future__ import annotations

import sys
from collections.abc import Callable

import numpy as np

from ..arrays.data import Array, Shape
from ..arrays.operand import Operand
from ..core.arithmetic import multiply
from ..core.op import Op
from .define import primitive
from .dispatch import implements


def _sparse_product(x: Array, *indices: Array, shape: Shape, transposed: bool) -> Array:
    """The matrix times each vector along the last axis. `indices` are its three CSR arrays."""
    matrix = sys.modules["scipy.sparse"].csr_array(indices, shape)
    matrix = matrix.T if transposed else matrix
    if x.shape[-1:] != matrix.shape[1:]:
        raise ValueError(f"a sparse matrix of shape {matrix.shape} does not fit {x.shape[-1:]}")
    y = matrix @ (x if x.ndim == 1 else x.reshape(-1, x.shape[-1]).T)
    return y.T.reshape(*x.shape[:-1], matrix.shape[0])


sparse_product: Op = primitive(
    _sparse_product,
    lambda g, y, x, *indices, shape, transposed: sparse_product(
        g, *indices, shape=shape, transposed=not transposed
    ),
    linear=True,
)


@implements(Operand._with_sparse)
def _with_sparse(x: Array, function: Callable[..., Array], matrix: Array, on_left: bool) -> Array:
    # SciPy's older classes, such as csr_matrix, multiply as matrices with `*` too.
    star = function in (multiply, np.multiply) and sys.modules["scipy.sparse"].isspmatrix(matrix)
    if not (function is np.matmul or star) or not x.ndim or matrix.ndim != 2:
        raise TypeError(
            "a sparse matrix can only multiply a vector or a matrix with @; for other arithmetic, "
            "convert it with .toarray()"
        )
    rows = matrix.tocsr()
    by_columns = on_left and x.ndim > 1
    parts = x.mT if by_columns else x, rows.data, rows.indices, rows.indptr
    y = sparse_product(*parts, shape=rows.shape, transposed=not on_left)
    return y.mT if by_columns else y
