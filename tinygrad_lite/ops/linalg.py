"""Inverses, determinants, linear systems and norms. LAPACK computes them, on stacks too."""

from __future__ import annotations

import math
import operator
from collections import namedtuple
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from ..arrays.data import Array
from ..arrays.idioms import Axes
from ..arrays.operand import TABLE
from ..core.op import Op, unbroadcast
from .complex_parts import conj, is_complex
from .define import primitive
from .dispatch import array, implements, inexact
from .elementwise import where
from .reductions import Axis, as_rows, from_end, length, reduction

SlogdetResult = namedtuple("SlogdetResult", "sign logabsdet")


def eye_like(a: Array) -> np.ndarray:
    return np.eye(a.shape[-1], dtype=a.dtype)


def adjoint(a: Array) -> Array:
    """The conjugate transpose."""
    return conj(a).mT


def per_matrix(x: Array) -> Array:
    return array(x)[..., None, None]


def live_matrices(live: Array, i: int, y: Array, *args: Array) -> tuple[Array, Array]:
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
def _tensorsolve(a: Array, b: Array, axes: Sequence[int] | None = None) -> Array:
    a, b = array(a), array(b)
    a = a if axes is None else np.moveaxis(a, axes, range(-len(axes), 0))
    return _solve(a.reshape(b.size, -1), b.ravel()).reshape(a.shape[b.ndim :])


TABLE[np.linalg.inv], TABLE[np.linalg.det] = lambda a: inv(a), lambda a: det(a)  # `a=` works too

# Norms

Order: TypeAlias = Array  # a number, "fro", "nuc" or None


def _p_norm(x: Array, p: float, axes: Axes) -> Array:
    """sum(|x| ** p) ** (1 / p), with the axes kept."""
    if p in (0, 1):
        return (abs(x) if p else (x != 0).astype(x.real.dtype)).sum(axes, keepdims=True)
    scale = (np.max if p > 0 else np.min)(abs(x), axes, keepdims=True)  # keeps the powers in range
    if abs(p) == math.inf:
        return scale
    decided = (scale == 0) | np.isinf(scale)
    if p % 2 == 0 and x.dtype.kind == "f":  # an even power has no kink at 0
        ratios = x / where(decided, 1, scale)
    else:
        ratios = abs(x) / where(decided, 1, scale)
        if not 1 < p < 2:  # at 0 the kink of `abs` is flattened by the power, or is a cusp
            ratios = where(x == 0, 0, ratios)
    if p < 0:
        ratios = where(np.isinf(x), np.inf, ratios)
    return scale * (where(decided, 1, ratios) ** p).sum(axes, keepdims=True) ** (1 / p)


@implements(np.linalg.norm)
def _norm(x: Array, ord: Order = None, axis: Axis = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    axes = from_end(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2), ("f", 2)):
        return reduction(length, x, axis, keepdims)
    if not x.size:
        constant = np.linalg.norm(np.zeros(x.shape, x.dtype), ord, axis, keepdims)
        return abs(x).sum(axes, keepdims=keepdims) + constant
    if len(axes) == 1 and not isinstance(ord, str):
        result = _p_norm(x, float(ord), axes)
        return result if keepdims else result.squeeze(axes)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    m = np.moveaxis(x, axis or (0, 1), (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = abs(np.linalg.svdvals(m))  # with abs, the gradient at 0 is 0
    else:
        sizes = abs(m).sum(-2 if abs(ord) == 1 else -1)
    result = sizes.sum(-1) if ord == "nuc" else sizes.max(-1) if ord > 0 else sizes.min(-1)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.vector_norm)
def _vector_norm(
    x: Array, /, *, axis: Axis = None, keepdims: bool = False, ord: Order = 2
) -> Array:
    axes = from_end(axis, x.ndim)
    result = _norm(as_rows(x, axes), ord, -1)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.matrix_norm)
def _matrix_norm(x: Array, /, *, keepdims: bool = False, ord: Order = "fro") -> Array:
    return _norm(x, ord, (-2, -1), keepdims)


@implements(np.linalg.cond)
@np.errstate(all="ignore")
def _cond(x: Array, p: Order = None) -> Array:
    if p not in (None, 2, -2):
        ratio = _matrix_norm(x, ord=p) * _matrix_norm(inv(x), ord=p)
    else:
        s = np.linalg.svdvals(x)
        ratio = s[..., -1] / s[..., 0] if p == -2 else s[..., 0] / s[..., -1]
    return where(np.isnan(ratio) & ~np.isnan(x).any((-2, -1)), np.inf, ratio)
