"""The Cholesky and QR factorisations. Complex matrices are treated as in `spectral`."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..arrays.data import Array
from ..graph.bundles import Bundle, Several, or_zeros, unpack
from .complex_parts import conj, is_complex
from .define import primitive
from .dispatch import implements, only
from .elementwise import where
from .linalg import adjoint, eye_like, inv, live_matrices, solve
from .shape import concatenate


class QRResult(NamedTuple):
    Q: Array
    R: Array


def from_triangle(a: Array, upper: bool) -> Array:
    """The symmetric or Hermitian matrix that NumPy sees in `a`, as it reads one triangle."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"this needs square matrices: got shape {a.shape}")
    lower = np.tri(a.shape[-1], dtype=bool)
    whole = where(lower.T if upper else lower, a, adjoint(a))
    return where(lower & lower.T, a.real, whole) if is_complex(a) else whole


def _cholesky_rule(g: Array, y: Array, a: Array) -> Array:
    inverse = inv(conj(y))
    return adjoint(inverse) @ from_triangle(y.mT @ g / 2, upper=False) @ inverse


cholesky = primitive(np.linalg.cholesky, _cholesky_rule, reads=("y",), restrict=live_matrices)


@implements(np.linalg.cholesky)
def _cholesky(a: Array, /, *, upper: bool = False) -> Array:
    lower = cholesky(from_triangle(a, upper))
    return adjoint(lower) if upper else lower


def live_matrices_of(live: Bundle, a: Array) -> Array:
    """In a stack, a matrix matters if any entry of any of its results does."""
    parts = [
        part.reshape(*a.shape[:-2], 1, math.prod(part.shape[a.ndim - 2 :]))
        for part in live
        if part is not None
    ]
    return np.concatenate(parts, -1).any(-1, keepdims=True)


def _qr_rule(g: Bundle, y: Bundle, a: Array) -> Array:
    # `a` has at least as many rows as columns.
    (gq, gr), (q, r) = map(or_zeros, g, y), map(conj, y)
    middle = from_triangle(r @ adjoint(gr) - adjoint(gq) @ q, upper=False)
    # A column that depends on those before it, but for rounding, has no direction to turn from.
    noise = 4 * np.finfo(r.dtype).eps * np.linalg.norm(r, axis=-2, keepdims=True)
    r = where(np.eye(r.shape[-1], dtype=bool) & (abs(r) <= noise), np.nan, r)
    return adjoint(solve(r, adjoint(gq + q @ middle)))


def _other_columns_rule(g: Array, y: Array, q: Array, a: Array) -> Array:
    # They stay perpendicular to q. How they turn among themselves follows from the reflections
    # that made them: y is (q - the identity's first columns) @ x + its other columns.
    y, q, n = conj(y), conj(q), q.shape[-1]
    x = (
        np.linalg.pinv(np.nan_to_num(q[..., :n, :]) - eye_like(q), 4 * np.finfo(q.dtype).eps)
        @ y[..., :n, :]
    )
    turn = adjoint(y) @ g - adjoint(g) @ y
    return (y - q @ x / 2) @ turn @ adjoint(x) - y @ (adjoint(g) @ q)


qr = primitive(
    lambda a: Bundle(np.linalg.qr(a)),
    _qr_rule,
    name="qr",
    kind=Several,
    reads=("y",),
    restrict=lambda live, i, y, a: (live_matrices_of(live, a), (y, a)),
)
other_columns = primitive(
    lambda q, a: np.linalg.qr(a, "complete").Q[..., a.shape[-1] :],
    _other_columns_rule,
    lambda g, y, q, a: np.zeros(a.shape, y.dtype),
    name="other columns of Q",
    restrict=live_matrices,
)


@implements(np.linalg.qr)
def _qr(a: Array, mode: str = "reduced") -> QRResult | Array:
    only(mode=(mode, ["reduced", "complete", "r"]))
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"this needs matrices: got shape {a.shape}")
    m, n = a.shape[-2:]
    q, r = unpack(qr(a[..., :m]))
    if m < n:  # the first m columns decide q
        r = concatenate([r, adjoint(q) @ a[..., m:]], -1)
    elif m > n and mode == "complete":
        q = concatenate([q, other_columns(q, a)], -1)
        r = concatenate([r, np.zeros((*r.shape[:-2], m - n, n), r.dtype)], -2)
    return r if mode == "r" else QRResult(q, r)
