"""Matrix decompositions.

An op has one result, so a decomposition returns one array: a row of values above their vectors.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from .define import primitive
from .dispatch import implements, only
from .elementwise import where
from .linalg import eye_like, inv, live_matrices, per_matrix
from .shape import concatenate


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


def _symmetric(a: Any) -> Any:
    return (a + a.mT) / 2


def from_triangle(a: Any, upper: bool) -> Any:
    """The symmetric matrix that NumPy sees in `a`, of which it reads only one triangle."""
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"this needs square matrices: got shape {a.shape}")
    lower = np.tri(a.shape[-1], dtype=bool)
    return where(lower.T if upper else lower, a, a.mT)


def _cholesky_rule(g: Any, y: Any, a: Any) -> Any:
    lower = np.tril(np.ones(y.shape[-2:], y.dtype)) - eye_like(y) / 2
    inverse = inv(y)
    return _symmetric(inverse.mT @ (lower * (y.mT @ g)) @ inverse)


cholesky = primitive(np.linalg.cholesky, _cholesky_rule, restrict=live_matrices)


def _live_vectors(live: Any, i: int, y: Any, a: Any) -> tuple[Any, Any]:
    """Equal eigenvalues leave their vectors undefined. Tell the rule which vectors are used."""
    used = np.any(live[..., 1:, :], -2, keepdims=True)
    return live_matrices(live, i, y, a)[0], (y, a, used)


def _over(a: Any, b: Any, used: Any) -> Any:
    return where(used, a, 0) / where(used, b, 1)


def _gap(difference: Any, values: Any) -> Any:
    """A difference of eigenvalues or singular values, or NaN where it is 0 but for rounding."""
    # The matrix was rounded to its dtype, and LAPACK then worked in float64.
    noise = 4 * np.finfo(values.dtype).eps + 8 * values.shape[-1] * math.ulp(1)
    largest = abs(values).max(-1, keepdims=True, initial=0)
    return where(abs(difference) > noise * largest, difference, np.nan)


def _over_pairs(numerator: Any, gaps: Any, row: Any, used: Any) -> Any:
    """numerator / gaps, for each pair of vectors of which one is used. `row` holds the values."""
    pairs = ~np.eye(row.shape[-1], dtype=bool)
    return _over(numerator, _gap(gaps, row), pairs if used is True else pairs & (used | used.mT))


def _eigh(a: Any) -> Any:
    w, v = np.linalg.eigh(a)
    return np.concatenate([w[..., None, :], v], -2)


def _eigh_rule(g: Any, y: Any, a: Any, used: Any = True) -> Any:
    w, v = y[..., :1, :], y[..., 1:, :]
    turn = v.mT @ g[..., 1:, :]
    return (
        v
        @ (eye_like(v) * g[..., :1, :] + _over_pairs((turn - turn.mT) / 2, w - w.mT, w, used))
        @ v.mT
    )


def _svd(a: Any) -> Any:
    infinite = per_matrix(np.isinf(a).any((-2, -1)))  # on these, LAPACK may never return
    u, s, vh = np.linalg.svd(np.where(infinite, 0, a), full_matrices=False)
    return np.where(infinite, np.nan, np.concatenate([s[..., None, :], u, vh.mT], -2))


def _svd_rule(g: Any, y: Any, a: Any, used: Any = True) -> Any:
    m = a.shape[-2]
    (s, u, v), (gs, gu, gv) = (np.split(x, [1, m + 1], -2) for x in (y, g))
    left, right = u.mT @ gu, v.mT @ gv
    left_turn, right_turn = (left - left.mT) / 2, (right - right.mT) / 2
    together = _over_pairs(left_turn + right_turn, s - s.mT, s, used)
    apart = _over_pairs(left_turn - right_turn, s + s.mT, s, used)
    result = u @ (eye_like(s) * gs + together + apart) @ v.mT
    s = _gap(s, s)
    if m > a.shape[-1]:  # the part of the gradient outside the span of u, or of v
        return result + _over(gu - u @ left, s, used) @ v.mT
    return result + u @ _over(gv - v @ right, s, used).mT if m < a.shape[-1] else result


eigh = primitive(_eigh, _eigh_rule, restrict=_live_vectors)


svd = primitive(_svd, _svd_rule, restrict=_live_vectors)


@implements(np.linalg.eigh)
def _unpack_eigh(a: Any, UPLO: str = "L") -> EighResult:
    only(UPLO=(UPLO := UPLO.upper(), ["L", "U"]))
    packed = eigh(from_triangle(a, UPLO == "U"))
    return EighResult(packed[..., 0, :], packed[..., 1:, :])


@implements(np.linalg.svd)
def _unpack_svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        w, v = _unpack_eigh(a)
        order = np.argsort(abs(w))[..., ::-1]
        w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, order[..., None, :], -1)
        vh = where(w[..., None] < 0, -u.mT, u.mT)
        return SVDResult(u, abs(w), vh) if compute_uv else abs(w)
    packed, m = svd(a), a.shape[-2]
    if not compute_uv:
        return packed[..., 0, :]
    s, u, v = packed[..., 0, :], packed[..., 1 : m + 1, :], packed[..., m + 1 :, :]
    if full_matrices and m > a.shape[-1]:
        u = concatenate([u, _other_columns(u, a)], -1)
    elif full_matrices and m < a.shape[-1]:
        v = concatenate([v, _other_columns(v, a.mT)], -1)
    return SVDResult(u, s, v.mT)


# The extra columns of a full SVD are any basis of what `u` leaves out. They move just enough to
# stay perpendicular to `u`, which is right for any result that does not depend on that choice.
_other_columns = primitive(
    lambda u, a: np.linalg.svd(a)[0][..., a.shape[-1] :],
    lambda g, y, u, a: -y @ g.mT @ u,
    lambda g, y, u, a: np.zeros(a.shape, y.dtype),
    name="other singular vectors",
)


@implements(np.linalg.cholesky)
def _cholesky(a: Any, /, *, upper: bool = False) -> Any:
    lower = cholesky(from_triangle(a, upper))
    return lower.mT if upper else lower


implements(np.linalg.eigvalsh)(lambda a, UPLO="L": _unpack_eigh(a, UPLO).eigenvalues)
implements(np.linalg.svdvals)(lambda x: _unpack_svd(x, compute_uv=False))
