"""Cholesky and QR; eigenvalues and singular values, with their vectors.

For complex matrices, each rule is the textbook's formula applied to the conjugate matrix, which
turns it into the plain transpose that the engine expects (see `complex_parts`).
"""

from __future__ import annotations

import functools
import math
import operator
from collections import namedtuple

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import TABLE
from ..graph.bundles import Bundle, Several, or_zeros, unpack
from .choosing import holds_now
from .complex_parts import conj, is_complex
from .define import primitive
from .dispatch import implements, only
from .elementwise import where
from .linalg import adjoint, eye_like, inv, live_matrices, per_matrix, solve
from .shape import concatenate

QRResult = namedtuple("QRResult", "Q R")
EigResult = namedtuple("EigResult", "eigenvalues eigenvectors")
SVDResult = namedtuple("SVDResult", "U S Vh")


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


def _live_matrices_of(live: Bundle, a: Array) -> Array:
    """In a stack, a matrix matters if any entry of any of its results does."""
    each = (part.any(tuple(range(a.ndim - 2, part.ndim))) for part in live if part is not None)
    return per_matrix(functools.reduce(operator.or_, each))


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
    top = np.nan_to_num(q[..., :n, :]) - eye_like(q)
    x = np.linalg.pinv(top, 4 * np.finfo(q.dtype).eps) @ y[..., :n, :]
    turn = adjoint(y) @ g - adjoint(g) @ y
    return (y - q @ x / 2) @ turn @ adjoint(x) - y @ (adjoint(g) @ q)


qr = primitive(
    lambda a: Bundle(np.linalg.qr(a)),
    _qr_rule,
    name="qr",
    kind=Several,
    reads=("y",),
    restrict=lambda live, i, y, a: (_live_matrices_of(live, a), (y, a)),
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


# Eigenvalues and singular values


def _live_vectors(live: Bundle, i: int, y: Bundle, a: Array) -> tuple[Array, tuple[Array, ...]]:
    """Equal values leave their vectors undefined. Tell the rule which vectors are used."""
    used = [np.any(part, -2, keepdims=True) for part in live[1:] if part is not None]
    return _live_matrices_of(live, a), (y, a, functools.reduce(operator.or_, used, False))


def _over_gaps(numerator: Array, gaps: Array, values: Array, used: Array) -> Array:
    """numerator / gaps where `used`. A gap between `values` that is only rounding gives NaN."""
    # The matrix was rounded to its dtype, and LAPACK then worked in float64.
    noise = 4 * np.finfo(values.dtype).eps + 8 * values.shape[-1] * math.ulp(1)
    gaps = where(abs(gaps) > noise * abs(values).max(-1, keepdims=True, initial=0), gaps, np.nan)
    return where(used, numerator, 0) / where(used, gaps, 1)


def _pairs(values: Array, used: Array) -> Array:
    """The pairs of different vectors of which at least one is used."""
    return ~np.eye(values.shape[-1], dtype=bool) & (used if used is True else used | used.mT)


def _with_phase(g: Array, v: Array, twist: Array, row: Array) -> Array:
    """A complex vector may be turned by any phase, and LAPACK picks the one that makes its entry
    in `row` real. Add to `g` what that choice does to a loss that changes by `twist` per radian."""
    entry = where(row, v.real, 0).sum(-2, keepdims=True)
    entry = where(abs(entry) > np.finfo(v.dtype).eps ** 0.5, entry, np.inf)  # 0 fixes no phase
    return g - where(row, 1j * twist / entry, 0)


def _twist(g: Array, v: Array) -> Array:
    """How much the loss changes per radian, as each vector is turned by a phase."""
    return (conj(v) * g).sum(-2, keepdims=True).imag


def _row(v: Array, k: int) -> Array:
    """A mask that is true in row `k`."""
    return np.roll(np.arange(v.shape[-2]) == 0, k)[:, None]


def _eigh_rule(g: Bundle, y: Bundle, a: Array, used: Array = True, *, UPLO: str) -> Array:
    (gw, gv), w, v = g, y[0][..., None, :], conj(y[1])
    scaled = v * or_zeros(gw, y[0])[..., None, :]
    if gv is None:
        return scaled @ adjoint(v)
    if is_complex(v):
        gv = _with_phase(gv, v, _twist(gv, v), _row(v, 0 if UPLO == "L" else -1))
    turn = adjoint(v) @ gv
    turned = v @ _over_gaps((turn - adjoint(turn)) / 2, w - w.mT, w, _pairs(w, used))
    return (scaled + turned) @ adjoint(v)


def _eig(a: Array) -> Bundle:
    return Bundle(part.astype(np.result_type(part, 1j)) for part in np.linalg.eig(a))


def _eig_rule(g: Bundle, y: Bundle, a: Array, used: Array = True) -> Array:
    (gw, gv), w, v = g, conj(y[0])[..., None, :], conj(y[1])
    inner = eye_like(v) * or_zeros(gw, y[0])[..., None, :]
    if gv is not None and v.size:
        largest_real = np.argmax(where(v.imag == 0, abs(v), 0), -2, keepdims=True)
        gv = _with_phase(gv, v, _twist(gv, v), np.arange(v.shape[-2])[:, None] == largest_real)
        gv = gv - v * (conj(v) * gv).sum(-2, keepdims=True).real  # each vector keeps its length
        pairs = ~np.eye(v.shape[-1], dtype=bool) & used
        inner = inner + _over_gaps(adjoint(v) @ gv, conj(w - w.mT), w, pairs)
    # Where vectors coincide but for rounding, as in a Jordan block, their inverse is only noise.
    inverse = inv(v)
    inverse = where(abs(inverse) * np.finfo(v.dtype).eps < 1e-3, inverse, np.nan)
    return adjoint(inverse) @ inner @ adjoint(v)


def _svd(a: Array) -> Bundle:
    """The singular values, and the left and the right vectors as columns."""
    infinite = np.isinf(a).any((-2, -1), keepdims=True)  # on these, LAPACK may never return
    u, s, vh = np.linalg.svd(np.where(infinite, 0, a), full_matrices=False)
    parts = (s, infinite[..., 0]), (u, infinite), (adjoint(vh), infinite)
    return Bundle(np.where(undefined, np.nan, part) for part, undefined in parts)


def _svd_rule(g: Bundle, y: Bundle, a: Array, used: Array = True) -> Array:
    s, u, v = y[0][..., None, :], conj(y[1]), conj(y[2])
    gs, gu, gv = map(or_zeros, g, y)
    if g[1] is None and g[2] is None:
        return u * gs[..., None, :] @ adjoint(v)
    (m, n), pairs = a.shape[-2:], _pairs(s, used)
    if is_complex(a):  # the two vectors of a pair can only be turned together
        twist = _twist(gu, u) + _twist(gv, v)
        gu = gu if m >= n else _with_phase(gu, u, twist, _row(u, 0))
        gv = _with_phase(gv, v, twist, _row(v, 0)) if m >= n else gv
    left, right = adjoint(u) @ gu, adjoint(v) @ gv
    left_turn, right_turn = (left - adjoint(left)) / 2, (right - adjoint(right)) / 2
    together = _over_gaps(left_turn + right_turn, s - s.mT, s, pairs)
    apart = _over_gaps(
        left_turn - right_turn, s + s.mT, s, pairs | used if is_complex(a) else pairs
    )
    result = u @ (eye_like(s) * gs[..., None, :] + together + apart) @ adjoint(v)
    if m > n:  # the part of the gradient outside the span of u, or of v
        return result + _over_gaps(gu - u @ left, s, s, used) @ adjoint(v)
    return result + u @ adjoint(_over_gaps(gv - v @ right, s, s, used)) if m < n else result


eigh = primitive(
    lambda a, UPLO: Bundle(np.linalg.eigh(a, UPLO)),
    _eigh_rule,
    name="eigh",
    kind=Several,
    reads=("y",),
    restrict=_live_vectors,
)
eig = primitive(_eig, _eig_rule, kind=Several, reads=("y",), restrict=_live_vectors)
svd = primitive(_svd, _svd_rule, kind=Several, reads=("y",), restrict=_live_vectors)


def _other_vectors(u: Array, a: Array, left: bool) -> Array:
    full = np.linalg.svd(a)
    return (full.U if left else adjoint(full.Vh))[..., u.shape[-1] :]


def _other_vectors_rule(g: Array, y: Array, u: Array, a: Array, left: bool) -> Array:
    """The extra vectors are any basis of what the others leave out. They move just enough to stay
    perpendicular to those. A result that changes as they turn among themselves has no derivative.
    """
    turn = y.mT @ g
    noise = np.sqrt(np.finfo(y.dtype).eps) * abs(g).max((-2, -1), keepdims=True)
    depends = (abs(turn - adjoint(turn)) > noise).any((-2, -1), keepdims=True)
    return np.where(depends, np.nan, -conj(y) @ adjoint(g) @ conj(u))


other_vectors = primitive(
    _other_vectors,
    _other_vectors_rule,
    lambda g, y, u, a, left: np.zeros(a.shape, y.dtype),
    name="other singular vectors",
)


@implements(np.linalg.eigh)
def _eigh(a: Array, UPLO: str = "L") -> EigResult:
    UPLO = UPLO.upper()
    only(UPLO=(UPLO, ["L", "U"]))
    return EigResult(*unpack(eigh(from_triangle(a, UPLO == "U"), UPLO=UPLO)))


@implements(np.linalg.eig)
def _eig_as_numpy(a: Array) -> EigResult:
    w, v = unpack(eig(a))
    real = not is_complex(a) and holds_now(w.imag == 0)
    return EigResult(w.real, v.real) if real else EigResult(w, v)


@implements(np.linalg.svd)
def _svd_as_numpy(
    a: Array, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> SVDResult | Array:
    if hermitian:
        w, u = _eigh(a)
        order = np.argsort(abs(w))[..., ::-1]
        w, u = np.take_along_axis(w, order, -1), np.take_along_axis(u, order[..., None, :], -1)
        s, v = abs(w), where(w[..., None, :] < 0, -u, u)
    else:
        s, u, v = unpack(svd(a))
    if not compute_uv:
        return s
    if full_matrices and a.shape[-2] > a.shape[-1]:
        u = concatenate([u, other_vectors(u, a, left=True)], -1)
    elif full_matrices and a.shape[-2] < a.shape[-1]:
        v = concatenate([v, other_vectors(v, a, left=False)], -1)
    return SVDResult(u, s, adjoint(v))


TABLE[np.linalg.eigvalsh] = lambda a, UPLO="L": _eigh(a, UPLO).eigenvalues
TABLE[np.linalg.eigvals] = lambda a: _eig_as_numpy(a).eigenvalues
TABLE[np.linalg.svdvals] = lambda x: unpack(svd(x))[0]
