"""The pseudo-inverse, and least squares. The rank is taken to stay as it is."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..arrays.data import Array
from .choosing import holds_now
from .complex_parts import abs_squared, conj
from .define import primitive
from .dispatch import implements
from .elementwise import inexact, where
from .linalg import adjoint, live_matrices
from .reductions import cast
from .triangular import from_triangle


def _pinv_rule(g: Array, y: Array, a: Array, rcond: float) -> Array:
    # `a` is tall, and the products are ordered so that none has rows x rows entries.
    y, a = conj(y), conj(a)  # as in `spectral`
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
    return (
        result
        + u @ (weight * (ratio * b + adjoint(b)) + adjoint(weight * (b + ratio * adjoint(b)))) @ vh
    )


def _pseudo_inverse(a: Array, rcond: float) -> Array:
    # On an inf, LAPACK may never return. On a NaN it raises.
    return np.linalg.pinv(np.where(np.isinf(a), np.nan, a), rcond)


pinv = primitive(_pseudo_inverse, _pinv_rule, name="pinv", restrict=live_matrices)


@implements(np.linalg.pinv)
def _pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Any = ...) -> Array:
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
        raise np.linalg.LinAlgError(
            f"lstsq needs a matrix, and as many rows in b: got {a.shape} and {b.shape}"
        )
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
