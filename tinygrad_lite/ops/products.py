"""Products of arrays. All but convolution come down to one primitive, `matmul`."""

from __future__ import annotations

import functools
import itertools
import math
import string
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from ..core.chain import unbroadcast
from ..core.data import LARGE
from ..core.op import Op, primitive
from ..core.operand import TABLE
from .dispatch import Unsupported, array, implements, only
from .elementwise import where
from .indexing import gather
from .shape import atleast_1d, atleast_2d, concatenate, diagonal, stack


def as_matrices(a: Any, b: Any, y: Any = None) -> tuple[Any, Any, Any]:
    """In `y = a @ b`, a vector on the left is a row and a vector on the right is a column."""
    if b.ndim == 1:
        b, y = b[:, None], None if y is None else y[..., None]
    if a.ndim == 1:
        a, y = a[None], None if y is None else y[..., None, :]
    return a, b, y


def _rows(x: Any) -> Any:
    return x if x.ndim == 2 else x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _matmul(a: Any, b: Any) -> Any:
    try:
        if 0 < a.ndim <= 2 and 0 < b.ndim <= 2 and a.size + b.size < LARGE:
            return a.dot(b)  # the same, with less to set up
        if a.ndim > 2 and b.ndim == 2:  # one large product beats a stack of small ones
            return np.matmul(_rows(a), b).reshape(*a.shape[:-1], b.shape[1])
        return np.matmul(a, b)
    except (ValueError, AttributeError):
        raise ValueError(
            f"cannot compute {np.shape(a)} @ {np.shape(b)}: the last axis on the left must be as "
            "long as the second to last (or only) axis on the right; use * for scalars"
        ) from None


def _product(a: Any, b: Any) -> Any:
    return _matmul(a, b) if type(a) is np.ndarray is type(b) else matmul(a, b)


def _matmul_left(g: Any, y: Any, a: Any, b: Any) -> Any:
    if b.ndim == 1:
        return g * b if a.ndim == 1 else g[..., None] * b
    return _product(b, g[..., None])[..., 0] if a.ndim == 1 < g.ndim else _product(g, b.mT)


def _matmul_right(g: Any, y: Any, a: Any, b: Any) -> Any:
    if a.ndim == 1:
        return g * a if b.ndim == 1 else a[:, None] * g[..., None, :]
    if b.ndim == 1:
        return _product(g if g.ndim == 1 else g.ravel(), _rows(a))
    if b.ndim > 2:
        return _product(a.mT, g)
    # Lay the gradient out as `b` is, which in `x @ weight.T` keeps the weight's update quick.
    if type(b) is np.ndarray and not b.flags.c_contiguous:
        return _product(_rows(g).T, _rows(a)).T
    return _product(_rows(a).T, _rows(g))


def _only_used(used: list[Any], i: int, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    """In a product, zero the other factor's unused entries, which may be NaN."""
    return used[i], (y, where(used[0], a, 0), b) if i else (y, a, where(used[1], b, 0))


def _live_in_matmul(live: Any, i: int, y: Any, a: Any, b: Any) -> tuple[Any, Any]:
    live = as_matrices(a, b, live)[2]
    rows, columns = np.any(live, -1, keepdims=True), np.any(live, -2, keepdims=True)
    used = []
    for x, reaches in ((a, rows), (b, columns)):
        reaches = np.any(reaches) if x.ndim == 1 else reaches
        shape = x.shape[:-2] + reaches.shape[-2:]
        used.append(unbroadcast(reaches, shape) != 0)
    return _only_used(used, i, y, a, b)


matmul: Op = primitive(
    _matmul, _matmul_left, _matmul_right, bilinear=True, restrict=_live_in_matmul
)
TABLE[np.matmul] = matmul


@implements(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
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
def dot(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@implements(np.inner)
def _inner(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.kron)
def _kron(a: Any, b: Any) -> Any:
    a, b = array(a), array(b)
    ndim = max(a.ndim, b.ndim)
    left, right = ((1,) * (ndim - x.ndim) + x.shape for x in (a, b))
    a, b = (
        a.reshape([k for n in left for k in (n, 1)]),
        b.reshape([k for n in right for k in (1, n)]),
    )
    return (a * b).reshape([m * n for m, n in zip(left, right, strict=True)])


@implements(np.cross)
def _cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None
) -> Any:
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


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelt out in unused letters."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(sorted(set(string.ascii_letters) - set(subscripts)))
    hidden = [
        n - len(term) + 3 if "..." in term else 0 for term, n in zip(terms, ranks, strict=True)
    ]
    dots = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    terms = [
        term.replace("...", dots[len(dots) - n :]) for term, n in zip(terms, hidden, strict=True)
    ]
    return terms, output.replace("...", dots)


def _keep(x: Any, have: str, want: str) -> Any:
    """Take diagonals and sums of `x` until its axes are `want`, in that order."""
    for c in sorted(set(have)):
        while have.count(c) > 1:
            x = diagonal(x, 0, have.index(c), have.index(c, have.index(c) + 1))
            have = have.replace(c, "", 2) + c
    if set(have) - set(want):
        x = x.sum(tuple(k for k, c in enumerate(have) if c not in want))
        have = "".join(c for c in have if c in want)
    return x if have == want else x.transpose([have.index(c) for c in want])


@implements(np.einsum)
def _einsum(subscripts: Any, *operands: Any, optimize: Any = False) -> Any:
    if not isinstance(subscripts, str):
        raise Unsupported("give the subscripts as a string, such as 'ij,jk->ik'")
    arrays = [array(x) for x in operands]
    # NumPy checks the subscripts, on one entry of each operand.
    np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in arrays))
    terms, output = _labels(subscripts, [x.ndim for x in arrays])
    sizes: dict[str, int] = {}
    for term, x in zip(terms, arrays, strict=True):
        for c, n in zip(term, x.shape, strict=True):
            sizes[c] = np.broadcast_shapes((sizes.get(c, 1),), (n,))[0]
    shapes = [tuple(sizes[c] for c in term) for term in terms]
    todo = [
        (x if x.shape == shape else np.broadcast_to(x, shape), term)
        for x, shape, term in zip(arrays, shapes, terms, strict=True)
    ]

    def size(letters: Any) -> int:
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
        a = _keep(a, left, batch + rows + inner).reshape(size(batch), size(rows), size(inner))
        b = _keep(b, right, batch + inner + columns).reshape(
            size(batch), size(inner), size(columns)
        )
        letters = batch + rows + columns
        product = matmul(a, b) if inner else a * b
        todo.append((product.reshape([sizes[c] for c in letters]), letters))
    return _keep(*todo[0], output)


def _slide(x: Any, kernel: Any) -> Any:
    """The dot product of `kernel` with each window of `x`, along the last axis."""
    if x.ndim == kernel.ndim == 1:
        return np.correlate(x, kernel, "valid")
    return np.einsum("...ij,...j->...i", sliding_window_view(x, kernel.shape[-1], -1), kernel)


def _padded(x: Any, before: int, after: int) -> Any:
    return np.pad(x, [(0, 0)] * (x.ndim - 1) + [(before, after)])


def _full_convolution(a: Any, b: Any) -> Any:
    short, long = sorted([a, b], key=lambda x: x.shape[-1])  # sliding the long one would cost n²
    return slide(_padded(long, short.shape[-1] - 1, short.shape[-1] - 1), short[..., ::-1])


def _live_in_slide(live: Any, i: int, y: Any, x: Any, k: Any) -> tuple[Any, Any]:
    covered = _full_convolution(live.astype(y.dtype), np.ones(k.shape[-1], y.dtype))
    return _only_used([unbroadcast(covered, x.shape) != 0, np.any(live)], i, y, x, k)


slide: Op = primitive(
    _slide,
    lambda g, y, x, k: _full_convolution(g, k),
    lambda g, y, x, k: slide(x, g),
    name="correlate",
    bilinear=True,
    restrict=_live_in_slide,
)


@implements(np.convolve)
def _convolve(a: Any, v: Any, mode: str = "full") -> Any:
    only(mode=(mode, ["full", "same", "valid"]))
    v, a = sorted([atleast_1d(v), atleast_1d(a)], key=len)
    if a.ndim != 1 or v.ndim != 1 or not len(v):
        raise ValueError(f"convolve takes two non-empty vectors: got {a.shape} and {v.shape}")
    extra = len(v) - 1
    ends = {"full": (extra, extra), "same": (len(v) // 2, extra // 2), "valid": (0, 0)}[mode]
    return slide(_padded(a, *ends), v[::-1])


@implements(np.correlate)
def _correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = array(a), array(v)
    return _convolve(a, v[::-1], mode) if len(a) >= len(v) else _convolve(v, a[::-1], mode)[::-1]


def _rank_among(edges: Any, x: Any) -> Any:
    """How many of the sorted `edges` each entry of `x` has reached. Leading axes are batches."""
    if edges.ndim == 1:
        return np.searchsorted(edges, x, "right")
    return (edges[..., None, :] <= x[..., None]).sum(-1)


rank_among = primitive(_rank_among, None, None)


@implements(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = (array(v).astype(float) for v in (x, xp, fp))
    if xp.ndim != 1 or xp.shape != fp.shape or not len(xp):
        raise ValueError(f"xp and fp must be vectors of one length: got {xp.shape}, {fp.shape}")
    i = np.clip(rank_among(xp, x.ravel()).reshape(x.shape) - 1, 0, max(len(xp) - 2, 0))
    j = np.minimum(i + 1, len(xp) - 1)
    x0, f0, run = gather(xp, i), gather(fp, i), gather(xp, j) - gather(xp, i)
    inside = f0 + (gather(fp, j) - f0) / where(run == 0, 1, run) * (x - x0)
    inside = where(x > xp[-1], fp[-1] if right is None else right, inside)
    return where(x < xp[0], fp[0] if left is None else left, inside)


@implements(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    p, x = array(p), array(x)
    y = np.zeros(x.shape, x.dtype)
    for coefficient in p:
        y = y * x + coefficient
    return y


@implements(np.cov)
def _cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    parts = [array(v) for v in (m, y) if v is not None]
    x = concatenate([atleast_2d(v if rowvar or v.ndim < 2 else v.T) for v in parts]).astype(float)
    x = x - x.mean(1, keepdims=True)
    freedom = x.shape[1] - (int(not bias) if ddof is None else ddof)
    return (x @ x.T / max(freedom, 0)).squeeze()


@implements(np.corrcoef)
def _corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    c = atleast_2d(_cov(x, y, rowvar))
    spread = np.sqrt(diagonal(c))
    return (c / spread[:, None] / spread).squeeze()


TABLE.update(
    {
        np.outer: lambda a, b: array(a).ravel()[:, None] * array(b).ravel(),
        np.linalg.cross: lambda a, b, *, axis=-1: _cross(a, b, axis=axis),
        np.vdot: lambda a, b: matmul(array(a).ravel(), array(b).ravel()),
        np.vecdot: lambda a, b: matmul(array(a)[..., None, :], array(b)[..., None])[..., 0, 0],
        np.trace: lambda a, offset=0, axis1=0, axis2=1: diagonal(a, offset, axis1, axis2).sum(-1),
        np.linalg.multi_dot: lambda arrays: functools.reduce(dot, arrays),
    }
)
