"""Products of arrays. All but the sparse ones come down to one primitive, `matmul`."""

from __future__ import annotations

import itertools
import math
import string
import sys
from collections.abc import Iterable

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from ..arrays.data import Array, Shape
from ..arrays.operand import TABLE, Operand
from ..core.arithmetic import multiply
from ..core.op import Op, unbroadcast
from .complex_parts import conj
from .define import primitive
from .dispatch import DType, Function, array, cast, implements
from .elementwise import where
from .patterns import diagonal
from .shape import stack


def as_matrices(a: Array, b: Array, y: Array = None) -> tuple[Array, Array, Array]:
    """In `y = a @ b`, a vector on the left is a row and a vector on the right is a column."""
    if b.ndim == 1:
        b, y = b[:, None], None if y is None else y[..., None]
    if a.ndim == 1:
        a, y = a[None], None if y is None else y[..., None, :]
    return a, b, y


def _rows(x: Array) -> Array:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _matmul(a: Array, b: Array) -> Array:
    try:
        if a.ndim > 2 and b.ndim == 2:  # one large product beats a stack of small ones
            return np.matmul(_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
        return np.matmul(a, b)
    except (ValueError, AttributeError):
        raise ValueError(
            f"cannot compute {np.shape(a)} @ {np.shape(b)}: the last axis on the left must be as "
            "long as the second to last (or only) axis on the right; use * for scalars"
        ) from None


def _product(a: Array, b: Array) -> Array:
    return _matmul(a, b) if type(a) is np.ndarray is type(b) else matmul(a, b)


def _matmul_left(g: Array, y: Array, a: Array, b: Array) -> Array:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    return _product(b, g[..., None])[..., 0] if a.ndim == 1 < g.ndim else _product(g, b.mT)


def _matmul_right(g: Array, y: Array, a: Array, b: Array) -> Array:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return _product(g if g.ndim == 1 else g.ravel(), _rows(a))
    if b.ndim == 2:
        a, g = _rows(a), _rows(g)
    # Lay the gradient out as `b` is: in `x @ weight.T`, what comes next is then quicker.
    # That view may not have been kept, and then its strides are 0.
    if type(b) is np.ndarray and b.strides[-2] <= b.strides[-1]:
        return _product(g.mT, a).mT
    return _product(a.mT, g)


def only_used(used: list[Array], i: int, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    """In a product, zero the other factor's unused entries, which may be NaN."""
    return used[i], (y, where(used[0], a, 0), b) if i else (y, a, where(used[1], b, 0))


def _live_in_matmul(live: Array, i: int, y: Array, a: Array, b: Array) -> tuple[Array, Array]:
    live = as_matrices(a, b, array(live))[2]
    rows, columns = np.any(live, -1, keepdims=True), np.any(live, -2, keepdims=True)
    used = []
    for x, reaches in ((a, rows), (b, columns)):
        reaches = np.any(reaches) if x.ndim == 1 else reaches
        shape = x.shape[:-2] + reaches.shape[-2:]
        used.append(unbroadcast(reaches, shape) != 0)
    return only_used(used, i, y, a, b)


matmul: Op = primitive(
    _matmul, _matmul_left, _matmul_right, reads=("b", "a"), bilinear=True, restrict=_live_in_matmul
)
TABLE[np.matmul] = matmul


@implements(np.tensordot)
def tensordot(a: Array, b: Array, axes: Array = 2) -> Array:
    a, b = array(a), array(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[k] for k in left] != [b.shape[k] for k in right]:
        raise ValueError(f"axes {left} of {a.shape} do not match axes {right} of {b.shape}")
    a = np.moveaxis(a, left, range(-len(left), 0))
    b = np.moveaxis(b, right, range(len(right)))
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    inner = math.prod(b.shape[: len(right)])
    product = matmul(a.reshape(math.prod(rows), inner), b.reshape(inner, math.prod(columns)))
    return product.reshape(rows + columns)


@implements(np.dot)
def dot(a: Array, b: Array) -> Array:
    a, b = array(a), array(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Array, b: Array) -> Array:
    a, b = array(a), array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.kron)
def _kron(a: Array, b: Array) -> Array:
    a, b = array(a), array(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    a = a.reshape([k for n in left for k in (n, 1)])
    b = b.reshape([k for n in right for k in (1, n)])
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross)
def _cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = list(np.moveaxis(array(a), axisa, 0)), list(np.moveaxis(array(b), axisb, 0))
    if len(u) not in (2, 3) or len(v) not in (2, 3):
        raise ValueError(f"a cross product needs 2 or 3 components: got {len(u)} and {len(v)}")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = [*u, 0], [*v, 0]
    parts = [u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))]
    return stack(parts, axisc)


@implements(np.linalg.multi_dot)
def _multi_dot(arrays: Array) -> Array:
    arrays = [array(a) for a in arrays]
    if len(arrays) < 2:
        raise ValueError("multi_dot takes at least two arrays")
    # Factor k has sizes[k] rows and sizes[k + 1] columns. A vector at either end has one.
    rows, columns = math.prod(arrays[0].shape[:-1]), math.prod(arrays[-1].shape[1:])
    sizes = [rows, *(len(a) for a in arrays[1:]), columns]
    # For the product of arrays[i:j], the fewest multiplications, and where to split it for that.
    best = {(i, i + 1): (0, i) for i in range(len(arrays))}
    for j in range(2, len(sizes)):
        for i in reversed(range(j - 1)):
            best[i, j] = min(
                (best[i, k][0] + best[k, j][0] + sizes[i] * sizes[k] * sizes[j], k)
                for k in range(i + 1, j)
            )

    def product(i: int, j: int) -> Array:
        k = best[i, j][1]
        return arrays[i] if k == i else dot(product(i, k), product(k, j))

    return product(0, len(arrays))


@implements(np.trace)
def _trace(a: Array, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType = None) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


@implements(np.outer, np.linalg.outer)
def _outer(a: Array, b: Array) -> Array:
    return array(a).ravel()[:, None] * array(b).ravel()


@implements(np.vecdot, np.linalg.vecdot)
def _vecdot(a: Array, b: Array, /, *, axis: int = -1) -> Array:
    a, b = (array(x) if axis == -1 else np.moveaxis(array(x), axis, -1) for x in (a, b))
    return matmul(conj(a)[..., None, :], b[..., None]).squeeze((-2, -1))


TABLE[np.vdot] = lambda a, b: matmul(conj(array(a)).ravel(), array(b).ravel())
TABLE[np.linalg.cross] = lambda a, b, *, axis=-1: _cross(a, b, axis=axis)
TABLE[np.linalg.matmul] = lambda a, b: matmul(a, b)
TABLE[np.linalg.tensordot] = lambda a, b, *, axes=2: tensordot(a, b, axes)
TABLE[np.linalg.trace] = lambda x, *, offset=0, dtype=None: _trace(x, offset, -2, -1, dtype)
if hasattr(np, "matvec"):  # from NumPy 2.2
    TABLE[np.matvec] = lambda a, v: matmul(a, array(v)[..., None])[..., 0]
    TABLE[np.vecmat] = lambda v, a: matmul(conj(array(v))[..., None, :], a)[..., 0, :]


# A constant sparse matrix of SciPy's, times a Value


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
def _with_sparse(x: Array, function: Function, matrix: Array, on_left: bool) -> Array:
    star = function in (multiply, np.multiply)
    if star and not x.ndim and not getattr(x, "requires_grad", False):
        return matrix * x._plain("scaling a sparse matrix")
    # SciPy's older classes, such as csr_matrix, multiply as matrices with `*` too.
    star = star and sys.modules["scipy.sparse"].isspmatrix(matrix)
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


# `np.einsum` is a series of matrix products.


def _from_lists(operands: tuple[Array, ...]) -> tuple[Array, ...]:
    """`einsum(a, [0, 1], b, [1, 2], [0, 2])` as `einsum("AB,BC->AC", a, b)`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelt(labels: Array) -> str:
        if not all(k is ... or 0 <= k < len(letters) for k in labels):
            raise ValueError(f"the labels of axes must lie in range({len(letters)}): got {labels}")
        return "".join("..." if k is ... else letters[k] for k in labels)

    output = "->" + spelt(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spelt, operands[1::2])) + output, *operands[:-1:2]


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelt out in unused letters."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(sorted(set(string.ascii_letters) - set(subscripts)))
    hidden = [n - len(term.replace("...", "")) for term, n in zip(terms, ranks, strict=True)]
    dots = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    # Broadcasting lines axes up from the right.
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", dots)


def _keep(x: Array, have: str, want: str) -> Array:
    """Take diagonals and sums of `x` until its axes are `want`, in that order."""
    for c in sorted(set(have)):
        while have.count(c) > 1:
            x = diagonal(x, 0, have.index(c), have.index(c, have.index(c) + 1), writeable=True)
            have = have.replace(c, "", 2) + c
    if set(have) - set(want):
        x = x.sum(tuple(k for k, c in enumerate(have) if c not in want), x.dtype)
        have = "".join(c for c in have if c in want)
    return x if have == want else x.transpose([have.index(c) for c in want])


@implements(np.einsum)
def _einsum(*operands: Array, optimize: object = False, dtype: DType = None) -> Array:
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_lists(operands)
    arrays = [array(x) for x in arrays]
    dtype = dtype or np.result_type(*(x.dtype for x in arrays))
    arrays = [cast(x, dtype) for x in arrays]
    # NumPy checks the subscripts, on arrays whose long axes are empty, so that it has no work.
    np.einsum(subscripts, *(np.ones([int(n == 1) for n in x.shape]) for x in arrays))
    terms, output = _labels(subscripts, [x.ndim for x in arrays])
    sizes: dict[str, int] = {}
    for term, x in zip(terms, arrays, strict=True):
        for c, n in zip(term, x.shape, strict=True):
            sizes[c] = np.broadcast_shapes((sizes.get(c, 1),), (n,))[0]
    todo = []
    for term, x in zip(terms, arrays, strict=True):
        shape = tuple(sizes[c] for c in term)
        todo.append((x if x.shape == shape else np.broadcast_to(x, shape), term))

    def size(letters: Iterable[str]) -> int:
        return math.prod(sizes[c] for c in letters)

    def needed(*pair: int) -> set[str]:
        return set(output).union(*(term for k, (_, term) in enumerate(todo) if k not in pair))

    while len(todo) > 1:  # contract the pair with the smallest result, as one batched matmul
        pairs = itertools.combinations(range(len(todo)), 2)
        i, j = min(pairs, key=lambda p: size(set(todo[p[0]][1] + todo[p[1]][1]) & needed(*p)))
        later = needed(i, j)
        (b, right), (a, left) = todo.pop(j), todo.pop(i)
        both = set(left) & set(right)
        groups = both & later, (set(left) - both) & later, both - later, (set(right) - both) & later
        batch, rows, inner, columns = ("".join(sorted(g, key=(left + right).index)) for g in groups)
        a = _keep(a, left, batch + rows + inner)
        a = a.reshape(size(batch), size(rows), size(inner))
        b = _keep(b, right, batch + inner + columns)
        b = b.reshape(size(batch), size(inner), size(columns))
        letters = batch + rows + columns
        product = matmul(a, b) if inner else a * b
        todo.append((product.reshape([sizes[c] for c in letters]), letters))
    return _keep(*todo[0], output)
