"""`np.linalg`. LAPACK does the forward work, on stacks of matrices too.

An op has one result, so a decomposition returns one array: a row of values above their vectors.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..core.chain import unbroadcast
from ..core.op import Op, primitive
from ..core.operand import TABLE
from .dispatch import array, implements, only
from .elementwise import where
from .reductions import from_end, length, reduction
from .shape import concatenate


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


class SlogdetResult(NamedTuple):
    sign: Any
    logabsdet: Any


def _eye(a: Any) -> np.ndarray:
    return np.eye(a.shape[-1], dtype=a.dtype)


def _symmetric(a: Any) -> Any:
    return (a + a.mT) / 2


def _per_matrix(x: Any) -> Any:
    return x[..., None, None]


def _live_matrices(live: Any, i: int, y: Any, *args: Any) -> tuple[Any, Any]:
    """In a stack, a matrix matters if any entry of its own result does."""
    live = np.any(live, (-2, -1), keepdims=True) if y.ndim >= args[i].ndim else _per_matrix(live)
    return unbroadcast(live, (*args[i].shape[:-2], 1, 1)) != 0, (y, *args)


inv = primitive(np.linalg.inv, lambda g, y, a: -y.mT @ g @ y.mT, restrict=_live_matrices)
solve: Op = primitive(
    np.linalg.solve,
    lambda g, y, a, b: -solve(a.mT, g) @ y.mT,
    lambda g, y, a, b: solve(a.mT, g),
    restrict=_live_matrices,
)
log_abs_det = primitive(
    lambda a: np.linalg.slogdet(a)[1],
    lambda g, y, a: _per_matrix(g) * inv(a).mT,
    name="slogdet",
    restrict=_live_matrices,
)
det_sign = primitive(lambda a: np.linalg.slogdet(a)[0].astype(np.int8), None, name="sign of det")


def _cofactors(a: Any) -> Any:
    """det(a) * inv(a).T; near a singular matrix by way of the SVD, which needs no division."""
    d = np.linalg.det(a)
    if np.all(np.isfinite(d) & (abs(d) > np.finfo(d.dtype).eps)):
        return _per_matrix(d) * np.linalg.inv(a).mT
    finite = _per_matrix(np.isfinite(a).all((-2, -1)))
    u, s, vh = np.linalg.svd(np.where(finite, a, 0))
    others = np.where(_eye(a), 1, s[..., None, :]).prod(-1)
    sign = np.sign(np.linalg.det(u @ vh))
    return np.where(finite, _per_matrix(sign) * (u * others[..., None, :]) @ vh, np.nan)


def _cofactors_rule(g: Any, y: Any, a: Any) -> Any:
    # Replacing one row of a matrix is linear in that row, so the derivative along g is the sum
    # over k of the cofactors of (a with g's row k). Row k of those does not depend on row k.
    row = np.eye(a.shape[-1], dtype=bool)[:, :, None]
    replaced = where(row, g[..., None, :, :], a[..., None, :, :])
    return where(row, 0, cofactors(replaced)).sum(-3)


cofactors: Op = primitive(_cofactors, _cofactors_rule, restrict=_live_matrices)
det = primitive(
    np.linalg.det, lambda g, y, a: _per_matrix(g) * cofactors(a), restrict=_live_matrices
)


def _cholesky_rule(g: Any, y: Any, a: Any) -> Any:
    lower = np.tril(np.ones(y.shape[-2:], y.dtype)) - _eye(y) / 2
    inverse = inv(y)
    return _symmetric(inverse.mT @ (lower * (y.mT @ g)) @ inverse)


cholesky = primitive(np.linalg.cholesky, _cholesky_rule, restrict=_live_matrices)


def _live_vectors(live: Any, i: int, y: Any, a: Any) -> tuple[Any, Any]:
    """Equal eigenvalues leave their vectors undefined. Tell the rule which vectors are used."""
    used = np.any(live[..., 1:, :], -2, keepdims=True)
    return _live_matrices(live, i, y, a)[0], (y, a, used)


def _over(a: Any, b: Any, used: Any) -> Any:
    return where(used, a, 0) / where(used, b, 1)


def _over_gaps(numerator: Any, row: Any, used: Any) -> Any:
    """numerator[i, j] / (row[j] - row[i]), for each pair of vectors of which one is used."""
    pairs = ~np.eye(row.shape[-1], dtype=bool)
    return _over(numerator, row - row.mT, pairs if used is True else pairs & (used | used.mT))


def _eigh(a: Any) -> Any:
    w, v = np.linalg.eigh(a)
    return np.concatenate([w[..., None, :], v], -2)


def _eigh_rule(g: Any, y: Any, a: Any, used: Any = True) -> Any:
    w, v = y[..., :1, :], y[..., 1:, :]
    turn = v.mT @ g[..., 1:, :]
    return v @ (_eye(v) * g[..., :1, :] + _over_gaps((turn - turn.mT) / 2, w, used)) @ v.mT


def _svd(a: Any) -> Any:
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    return np.concatenate([s[..., None, :], u, vh.mT], -2)


def _svd_rule(g: Any, y: Any, a: Any, used: Any = True) -> Any:
    m = a.shape[-2]
    (s, u, v), (gs, gu, gv) = (np.split(x, [1, m + 1], -2) for x in (y, g))
    left, right = u.mT @ gu, v.mT @ gv
    turns = (left - left.mT) * s + s.mT * (right - right.mT)
    result = u @ (_eye(s) * gs + _over_gaps(turns, s**2, used)) @ v.mT
    if m > a.shape[-1]:  # the part of the gradient outside the span of u, or of v
        return result + _over(gu - u @ left, s, used) @ v.mT
    return result + u @ _over(gv - v @ right, s, used).mT if m < a.shape[-1] else result


eigh = primitive(_eigh, _eigh_rule, restrict=_live_vectors)
svd = primitive(_svd, _svd_rule, restrict=_live_vectors)


@implements(np.linalg.solve)
def _solve(a: Any, b: Any) -> Any:
    b = array(b)
    return solve(a, b[:, None])[..., 0] if b.ndim == 1 else solve(a, b)


@implements(np.linalg.slogdet)
def _slogdet(a: Any) -> SlogdetResult:
    size = log_abs_det(a)
    return SlogdetResult(det_sign(a).astype(size.dtype), size)


@implements(np.linalg.eigh)
def _unpack_eigh(a: Any, UPLO: str = "L") -> EighResult:
    only(UPLO=(UPLO, ["L", "U"]))
    packed = eigh(a if UPLO == "L" else a.mT)
    return EighResult(packed[..., 0, :], packed[..., 1:, :])


@implements(np.linalg.svd)
def _unpack_svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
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


@implements(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = x if x.dtype.kind == "f" else x.astype(float)
    axes = from_end(axis, x.ndim)
    if ord is None or (ord, len(axes)) in ((2, 1), ("fro", 2)):
        return reduction(length, x, axis, keepdims)
    if not x.size:
        return x.sum(axes, keepdims=keepdims) + np.linalg.norm(
            np.zeros(x.shape, x.dtype), ord, axis, keepdims
        )
    if len(axes) == 1 and not isinstance(ord, str):
        if abs(ord) == math.inf:
            return (np.max if ord > 0 else np.min)(abs(x), axes, keepdims=keepdims)
        if ord in (0, 1):
            return (abs(x) if ord else (x != 0).astype(x.dtype)).sum(axes, keepdims=keepdims)
        scale = abs(x).max(axes, keepdims=True)  # keeps the powers in range
        extreme = (scale == 0) | np.isinf(scale)
        powers = where(extreme, 1, abs(x) / where(extreme, 1, scale)) ** ord
        result = scale * powers.sum(axes, keepdims=True) ** (1 / ord)
        return result if keepdims else result.squeeze(axes)
    if len(axes) != 2 or ord not in (1, -1, 2, -2, math.inf, -math.inf, "nuc"):
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    m = np.moveaxis(x, axis or (0, 1), (-2, -1))
    if ord in (2, -2, "nuc"):
        sizes = abs(_unpack_svd(m, compute_uv=False))  # with abs, the gradient at 0 is 0
    else:
        sizes = abs(m).sum(-2 if abs(ord) == 1 else -1)
    result = sizes.sum(-1) if ord == "nuc" else sizes.max(-1) if ord > 0 else sizes.min(-1)
    return np.expand_dims(result, axes) if keepdims else result


@implements(np.linalg.matrix_power)
def _matrix_power(a: Any, n: int) -> Any:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"only square matrices have powers: got shape {a.shape}")
    if n < 0:
        return _matrix_power(inv(a), -n)
    if n < 2:
        return a if n else np.broadcast_to(_eye(a), a.shape).copy()
    half = _matrix_power(a @ a, n // 2)
    return half @ a if n % 2 else half


TABLE[np.linalg.inv], TABLE[np.linalg.det] = lambda a: inv(a), lambda a: det(a)  # `a=` works too
TABLE[np.linalg.cholesky] = lambda a, *, upper=False: cholesky(a.mT).mT if upper else cholesky(a)
TABLE[np.linalg.eigvalsh] = lambda a, UPLO="L": _unpack_eigh(a, UPLO).eigenvalues
TABLE[np.linalg.svdvals] = lambda x: _unpack_svd(x, compute_uv=False)
