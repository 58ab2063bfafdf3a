"""The pseudo-inverse, least squares and polynomials. A rank is taken to stay as it is."""

from __future__ import annotations

import math
import warnings

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import Operand
from .choosing import holds_now
from .complex_parts import abs_squared, conj
from .define import primitive
from .dispatch import array, cast, implements, inexact
from .elementwise import where
from .factorisations import from_triangle
from .linalg import adjoint, inv, live_matrices
from .shape import stack


def _pinv_rule(g: Array, y: Array, a: Array, rcond: float) -> Array:
    # `a` is tall, and the products are ordered so that none has rows x rows entries.
    y, a = conj(y), conj(a)  # as in `factorisations`
    turn, gram = y @ adjoint(g), y @ adjoint(y)
    result = (adjoint(g) - a @ turn) @ gram + adjoint(y) @ (turn - turn @ (y @ a) - adjoint(turn))
    if rcond <= max(a.shape[-2:]) * np.finfo(y.dtype).eps:
        return result
    # That took the dropped singular values for 0. Add what each does to each of the kept ones.
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    dropped = s <= rcond * s[..., :1]
    pairs = ~dropped[..., None] & dropped[..., None, :]
    kept, small = where(pairs, s[..., None], 1), where(pairs, s[..., None, :], 0)
    b = adjoint(vh @ g @ u)
    ratio = small / kept
    weight = ratio / ((kept - small) * (kept + small))
    change = weight * (ratio * b + adjoint(b)) + adjoint(weight * (b + ratio * adjoint(b)))
    return result + u @ change @ vh


def _pseudo_inverse(a: Array, rcond: float) -> Array:
    # On an inf, LAPACK may never return. On a NaN it raises.
    return np.linalg.pinv(np.where(np.isinf(a), np.nan, a), rcond)


pinv = primitive(_pseudo_inverse, _pinv_rule, name="pinv", restrict=live_matrices)


@implements(np.linalg.pinv)
def _pinv(a: Array, rcond: Array = None, hermitian: bool = False, *, rtol: Array = ...) -> Array:
    a = inexact(from_triangle(a, upper=False) if hermitian else a)
    if rcond is None:
        noise = max(a.shape[-2:]) * np.finfo(a.dtype).eps
        rcond = 1e-15 if rtol is ... else noise if rtol is None else rtol
    if a.shape[-2] < a.shape[-1]:
        return pinv(a.mT, rcond=float(rcond)).mT
    return pinv(a, rcond=float(rcond))


@implements(np.linalg.lstsq)
def _lstsq(a: Array, b: Array, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    a, b = inexact(a), inexact(b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise np.linalg.LinAlgError(f"lstsq needs a matrix as long as b: got {a.shape}, {b.shape}")
    dtype = np.result_type(a.dtype, b.dtype)
    a = cast(a, np.result_type(dtype, float))  # as in NumPy, the work is done in float64
    rcond = max(a.shape) * math.ulp(1) if rcond is None else rcond
    rcond = rcond if 0 < rcond < 1 else math.ulp(1) / 2
    inverse, s = _pinv(a, rcond), np.linalg.svdvals(a)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # 0 but for rounding, which an ill-conditioned `a` magnifies
    rank = np.sum(s > rcond * s[:1], dtype=np.int32)
    residuals = np.ravel(np.sum(abs_squared(b - a @ x), 0))
    # NumPy gives no residuals unless the rank is full. Where shapes cannot vary, they are NaN.
    if len(a) <= a.shape[1] or holds_now(rank < a.shape[1]):
        residuals = residuals[:0]
    residuals = where(rank == a.shape[1], residuals, np.nan)
    real = np.finfo(dtype).dtype
    return cast(x, dtype), cast(residuals, real), rank, cast(s, real)


# Polynomials are vectors of coefficients, the highest power first.


@implements(np.polyval)
def _polyval(p: Array, x: Array) -> Array:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.vander)
def _vander(x: Array, N: int | None = None, increasing: bool = False) -> Array:
    np.vander(np.zeros((0,) * x.ndim), N)  # NumPy checks the arguments
    x = cast(x, np.result_type(x.dtype, int))
    n, powers = len(x) if N is None else N, [np.ones(x.shape, x.dtype)]
    for _ in range(1, n):
        powers.append(powers[-1] * x)
    return stack(powers if increasing else powers[::-1], 1) if n else x[:, None][:, :0]


@implements(np.polyfit)
def _polyfit(
    x: Array,
    y: Array,
    deg: int,
    rcond: float | None = None,
    full: bool = False,
    w: Array = None,
    cov: bool | str = False,
) -> Array:
    x, y, w = inexact(x), inexact(y), None if w is None else array(w)
    if deg < 0 or not x.size or x.shape != y.shape[:1]:
        raise ValueError(f"cannot fit degree {deg} to x of {x.shape} and y of {y.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    powers = np.vander(x, int(deg) + 1)
    if w is not None:
        powers, y = powers * w[:, None], (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)  # columns of one size are better conditioned
    powers = powers / scale
    scaled, residuals, rank, s = _lstsq(powers, y, rcond)
    coefficients = (scaled.T / scale).T
    if full:
        return coefficients, residuals, rank, s, rcond
    if not isinstance(rank, Operand) and rank < len(scale):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    spread = inv(powers.T @ powers) / np.outer(scale, scale)
    if cov != "unscaled" and len(x) <= len(scale):
        raise ValueError("to scale the covariance, there must be more points than coefficients")
    variance = 1 if cov == "unscaled" else residuals / (len(x) - len(scale))
    return coefficients, (spread if y.ndim == 1 else spread[..., None]) * variance
