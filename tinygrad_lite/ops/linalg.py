"""Inverses, determinants and linear systems. LAPACK does the forward work, on stacks too."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from ..arrays.data import Array
from ..core.op import Op, unbroadcast
from .complex_parts import conj, is_complex
from .define import primitive
from .dispatch import array, implements
from .elementwise import where


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


def eye_like(a: Array) -> np.ndarray:
    return np.eye(a.shape[-1], dtype=a.dtype)


def adjoint(a: Array) -> Array:
    """The conjugate transpose."""
    return conj(a).mT


def per_matrix(x: Array) -> Array:
    return array(x)[..., None, None]


def live_matrices(live: Array, i: int, y: Array, *args: Any) -> tuple[Array, Array]:
    """In a stack, a matrix matters if any entry of its own result does."""
    live = np.any(live, (-2, -1), keepdims=True) if y.ndim >= args[i].ndim else per_matrix(live)
    return unbroadcast(live, (*args[i].shape[:-2], 1, 1)) != 0, (y, *args)


inv = primitive(
    np.linalg.inv, lambda g, y, a: -y.mT @ g @ y.mT, reads=("y",), restrict=live_matrices
)
solve: Op = primitive(
    np.linalg.solve,
    lambda g, y, a, b: -solve(a.mT, g) @ y.mT,
    lambda g, y, a, b: solve(a.mT, g),
    reads=("y a", "a"),
    restrict=live_matrices,
)
log_abs_det = primitive(
    lambda a: np.linalg.slogdet(a)[1],
    lambda g, y, a: per_matrix(g) * inv(a).mT,
    name="slogdet",
    restrict=live_matrices,
)
det_sign = primitive(lambda a: np.linalg.slogdet(a)[0].astype(np.int8), None, name="sign of det")
# The sign of a complex determinant lies on the unit circle, and has a derivative.
det_phase = primitive(
    lambda a: np.linalg.slogdet(a)[0],
    lambda g, y, a: per_matrix(1j * (g * y).imag) * inv(a).mT,
    name="phase of det",
    restrict=live_matrices,
)


def _cofactors(a: Array) -> Array:
    """det(a) * inv(a).T; near a singular matrix by way of the SVD, which needs no division."""
    d = np.linalg.det(a)
    if np.all(np.isfinite(d) & (abs(d) > np.finfo(d.dtype).eps)):
        return per_matrix(d) * np.linalg.inv(a).mT
    finite = per_matrix(np.isfinite(a).all((-2, -1)))
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    others = np.where(eye_like(s), 1, s[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(u @ vh))
    return np.where(finite, per_matrix(sign) * conj((u * others[..., None, :]) @ vh), np.nan)


def _cofactors_rule(g: Array, y: Array, a: Array) -> Array:
    # Replacing one row of a matrix is linear in that row, so the derivative along g is the sum
    # over k of the cofactors of (a with g's row k). Row k of those does not depend on row k.
    row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = where(row, g[..., None, :, :], a[..., None, :, :])
    return where(row, 0, cofactors(replaced)).sum(-3)


cofactors: Op = primitive(_cofactors, _cofactors_rule, restrict=live_matrices)
det = primitive(np.linalg.det, lambda g, y, a: per_matrix(g) * cofactors(a), restrict=live_matrices)


@implements(np.linalg.solve)
def _solve(a: Array, b: Array) -> Array:
    b = array(b)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


@implements(np.linalg.slogdet)
def _slogdet(a: Array) -> SlogdetResult:
    size = log_abs_det(a)
    return SlogdetResult(det_phase(a) if is_complex(a) else det_sign(a).astype(size.dtype), size)


@implements(np.linalg.matrix_power)
def _matrix_power(a: Array, n: int) -> Array:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"only square matrices have powers: got shape {a.shape}")
    if not hasattr(n, "__index__"):
        raise TypeError(f"the exponent of matrix_power must be an integer: got {n!r}")
    n = operator.index(n)
    if n < 0:
        return _matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.zeros_like(a) + eye_like(a)
    half = _matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


@implements(np.linalg.tensorsolve)
def _tensorsolve(a: Array, b: Array, axes: Any = None) -> Array:
    a, b = array(a), array(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return _solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


implements(np.linalg.inv)(lambda a: inv(a))  # so that `a=` works too
implements(np.linalg.det)(lambda a: det(a))
