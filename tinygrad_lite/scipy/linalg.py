"""`scipy.linalg`. The options that only tune SciPy, `overwrite_*` and `check_finite`, are idle."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
import scipy.linalg

from ..arrays.data import Array
from ..core.op import Op
from ..mirror import instead_of, mirror
from ..ops.define import primitive
from ..ops.dispatch import array, double, only
from ..ops.factorisations import from_triangle
from ..ops.linalg import live_matrices

if TYPE_CHECKING:
    from scipy.linalg import *  # noqa: F403


def _triangle(a: Array, lower: bool) -> Array:
    return np.tril(a) if lower else np.triu(a)


def _substitute(a: np.ndarray, b: np.ndarray, lower: bool) -> np.ndarray:
    if a.ndim > 2 or b.ndim > 2:  # SciPy would go through a stack in Python
        return np.linalg.solve(_triangle(a, lower), b)
    return scipy.linalg.solve_triangular(a, b, lower=lower, check_finite=False)


substitute: Op = primitive(
    _substitute,
    lambda g, y, a, b, lower: _triangle(-substitute(a.mT, g, lower=not lower) @ y.mT, lower),
    lambda g, y, a, b, lower: substitute(a.mT, g, lower=not lower),
    name="solve_triangular",
    reads=("y a", "a"),
    restrict=live_matrices,
)


@instead_of(scipy.linalg.solve_triangular)
def solve_triangular(
    a: Array,
    b: Array,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *_: bool,
    **__: bool,
) -> Array:
    only(trans=(trans, [0, 1, 2, "N", "T", "C"]))
    a, b = array(a), array(b)
    if unit_diagonal:
        a = np.where(np.eye(a.shape[-1], dtype=bool), 1, a)
    if trans not in (0, "N"):
        a, lower = (a.mT if trans in (1, "T") else a.mT.conj()), not lower
    x = substitute(a, b[:, None] if b.ndim == 1 else b, lower=bool(lower))
    return x[..., 0] if b.ndim == 1 else x


@instead_of(scipy.linalg.cholesky)
def cholesky(a: Array, lower: bool = False, *_: bool, **__: bool) -> Array:
    return np.linalg.cholesky(np.atleast_2d(array(a)), upper=not lower)


@instead_of(scipy.linalg.cho_factor)
def cho_factor(a: Array, lower: bool = False, *_: bool, **__: bool) -> tuple[Array, bool]:
    return cholesky(a, lower), lower


@instead_of(scipy.linalg.cho_solve)
def cho_solve(c_and_lower: tuple[Array, bool], b: Array, *_: bool, **__: bool) -> Array:
    c, lower = c_and_lower
    first, second = ("N", "C") if lower else ("C", "N")
    return solve_triangular(c, solve_triangular(c, b, first, lower), second, lower)


@instead_of(scipy.linalg.solve)
def solve(
    a: Array,
    b: Array,
    lower: bool = False,
    overwrite_a: bool = False,
    overwrite_b: bool = False,
    check_finite: bool = True,
    assume_a: str | None = None,
    transposed: bool = False,
) -> Array:
    a = _as_assumed(np.atleast_2d(array(a)), assume_a, lower)
    return np.linalg.solve(a.mT if transposed else a, np.atleast_1d(array(b)))


def _as_assumed(a: Array, assume_a: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes `a` for. Of a symmetric one, it reads one triangle."""
    hermitian, general = ["her", "hermitian", "pos", "positive definite"], [None, "gen", "general"]
    only(assume_a=(assume_a, [*general, "sym", "symmetric", *hermitian]))
    if assume_a in general:
        return a
    if assume_a in hermitian:
        return from_triangle(a, upper=not lower)
    return np.where(_triangle(np.ones(a.shape[-2:], bool), lower), a, a.mT)


@instead_of(scipy.linalg.inv)
def inv(a: Array, *_: bool, assume_a: str | None = None, lower: bool = False, **__: bool) -> Array:
    return np.linalg.inv(_as_assumed(array(a), assume_a, lower))


@instead_of(scipy.linalg.det)
def det(a: Array, *_: bool, **__: bool) -> Array:
    return np.linalg.det(double(a))  # as in SciPy, since it would soon overflow in float32


@instead_of(scipy.linalg.norm)
def norm(
    a: Array, ord: Array = None, axis: Array = None, keepdims: bool = False, *_: bool, **__: bool
) -> Array:
    return np.linalg.norm(array(a), ord, axis, keepdims)


def _corner(a: Array, e: Array) -> Array:
    """[[a, e], [0, a]]. Its exponential has the derivative of expm(a) along e in place of e."""
    a, e = np.broadcast_arrays(a, e)
    return np.block([[a, e], [np.zeros(a.shape, a.dtype), a]])


def _expm_slope(a: np.ndarray, e: np.ndarray) -> np.ndarray:
    n, size = a.shape[-1], abs(e).max((-2, -1), keepdims=True, initial=0)
    unit = e / np.where(size == 0, 1, size)  # a large e would cost `expm` its accuracy
    return scipy.linalg.expm(_corner(a, unit))[..., :n, n:] * size


def _expm_slope_rule(g: Array, y: Array, a: Array, e: Array) -> Array:
    n = a.shape[-1]
    both = expm_slope(_corner(a, e).mT, _corner(np.zeros(g.shape, g.dtype), g))
    return both[..., :n, :n] + both[..., n:, n:]


expm_slope: Op = primitive(_expm_slope, _expm_slope_rule, lambda g, y, a, e: expm_slope(a.mT, g))
exponential = primitive(
    scipy.linalg.expm, lambda g, y, a: expm_slope(a.mT, g), name="expm", restrict=live_matrices
)


@instead_of(scipy.linalg.expm)
def expm(A: Array) -> Array:
    return exponential(np.atleast_2d(array(A)))


mirror(__name__)
