"""Ops along an axis: sums, products, extremes and running totals.

The primitives count their axes from the end, so a batch axis in front changes nothing.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..core.op import Op, primitive
from ..core.operand import TABLE
from .dispatch import array, implements
from .elementwise import outwards
from .idioms import Axes, add_up, extreme, masked
from .shape import broadcast, concatenate


def from_end(axis: Any, ndim: int) -> Axes:
    """NumPy's `axis` argument as a sorted tuple of negative axes."""
    if axis is None:
        return tuple(range(-ndim, 0))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis - ndim if axis >= 0 else axis,)
    if not ndim and axis in (0, -1):
        return ()
    return tuple(sorted(k - ndim for k in normalize_axis_tuple(axis, ndim)))


def count(x: Any, axes: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def kept(reduced: Any, x: Any, axis: Axes) -> Any:
    """A reduction of `x`, shaped so that it broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if k in axis else x.shape[k] for k in range(-x.ndim, 0)])


def reduction(op: Op, x: Any, axis: Any, keepdims: bool, dtype: Any = None) -> Any:
    x = array(x) if dtype is None else array(x).astype(dtype)
    return op(x, axis=from_end(axis, x.ndim), keepdims=bool(keepdims))


total = TABLE["sum"] = primitive(
    add_up,
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis), shape=x.shape),
    name="sum",
    linear=True,
)


def _extreme_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    chosen = (x == kept(y, x, axis)) | (x != x)
    ties = total(chosen.astype(y.dtype), axis=axis, keepdims=True)
    return masked(kept(g, x, axis) / ties, chosen)


largest = primitive(partial(extreme, np.maximum), _extreme_rule, name="max", selects=True)
smallest = primitive(partial(extreme, np.minimum), _extreme_rule, name="min", selects=True)


def shifted(x: Any, by: int, fill: int) -> Any:
    """`x` moved `by` places to the right along its last axis."""
    by = min(by, x.shape[-1])
    return concatenate(
        [np.full((*x.shape[:-1], by), fill, x.dtype), x[..., : x.shape[-1] - by]], -1
    )


def _prod_rule(g: Any, y: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    # The product of the others is (all before) * (all after). Dividing y by x would fail at 0.
    last = range(-len(axis), 0)
    moved = np.moveaxis(x, axis, last)
    flat = moved.reshape(*moved.shape[: x.ndim - len(axis)], count(x, axis))
    before = cumprod(shifted(flat, 1, 1), axis=-1)
    after = cumprod(shifted(flat[..., ::-1], 1, 1), axis=-1)[..., ::-1]
    return kept(g, x, axis) * np.moveaxis((before * after).reshape(moved.shape), last, axis)


def _cumprod_rule(g: Any, y: Any, x: Any, axis: int) -> Any:
    # Entry i gets y[i-1] * s[i], where s[i] = g[i] + x[i+1] * s[i+1]. Doubling the reach of that
    # recurrence solves it in log(n) steps, with no division.
    g, y, x = (np.moveaxis(v, axis, -1) for v in (g, y, x))
    s, factor, reach = g[..., ::-1], shifted(x[..., ::-1], 1, 0), 1
    while reach < x.shape[-1]:
        s, factor = s + factor * shifted(s, reach, 0), factor * shifted(factor, reach, 0)
        reach *= 2
    return np.moveaxis(shifted(y, 1, 1) * s[..., ::-1], -1, axis)


cumsum: Op = primitive(
    lambda x, axis: x.cumsum(axis),
    lambda g, y, x, axis: np.flip(cumsum(np.flip(g, axis), axis=axis), axis),
    name="cumsum",
    linear=True,
)
cumprod: Op = primitive(
    lambda x, axis: x.cumprod(axis), _cumprod_rule, name="cumprod", pattern=cumsum
)
product = primitive(
    lambda x, axis, keepdims: np.multiply.reduce(x, axis, keepdims=keepdims),
    _prod_rule,
    name="prod",
    pattern=total,
)


def _length(x: Any, axis: Axes, keepdims: bool) -> Any:
    """The Euclidean norm. Huge and tiny entries are rescaled, as their squares would not fit."""
    limits = np.finfo(x.dtype)
    huge, tiny = (2.0 ** (sign * limits.maxexp * 5 // 8) for sign in (1, -1))
    with np.errstate(over="ignore", under="ignore"):
        squares = total(x * x, axis=axis, keepdims=keepdims)
        under, over = squares < limits.tiny / limits.eps, squares == np.inf
        if not hasattr(squares, "_rank") and not (under | over).any():
            return np.sqrt(squares)
        scale = np.where(under, huge, np.where(over, tiny, 1)).astype(x.dtype)
        scaled = x * kept(scale, x, axis)
        return np.sqrt(total(scaled * scaled, axis=axis, keepdims=keepdims)) / scale


length = primitive(
    _length,
    lambda g, y, x, axis, keepdims: outwards(kept(g, x, axis), x, kept(y, x, axis)),
    name="norm",
    pattern=total,
    composite=True,
)


argmax = primitive(lambda x, axis: x.argmax(axis), None, name="argmax")
argmin = primitive(lambda x, axis: x.argmin(axis), None, name="argmin")


@implements(np.sum)
def _sum(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(total, a, axis, keepdims, dtype)


@implements(np.prod)
def _prod(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(product, a, axis, keepdims, dtype)


@implements(np.max, np.amax)
def _max(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(largest, a, axis, keepdims)


@implements(np.min, np.amin)
def _min(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(smallest, a, axis, keepdims)


mean = primitive(
    lambda x, axis, keepdims: total(x, axis=axis, keepdims=keepdims) / count(x, axis),
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis) / count(x, axis), shape=x.shape),
    name="mean",
    linear=True,
    composite=True,
)


@implements(np.mean)
def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduction(mean, a, axis, keepdims, dtype)


def one_axis(a: Any, axis: int | None) -> tuple[Any, int]:
    a = array(a)
    if axis is None or not a.ndim:
        return a.ravel(), -1
    return a, normalize_axis_index(axis, a.ndim) - a.ndim


def _running(op: Op) -> Any:
    def implementation(a: Any, axis: int | None = None, dtype: Any = None) -> Any:
        a, axis = one_axis(a if dtype is None else a.astype(dtype), axis)
        return op(a, axis=axis)

    return implementation


def _position(op: Op) -> Any:
    def implementation(a: Any, axis: int | None = None, *, keepdims: bool = False) -> Any:
        flat, last = one_axis(a, axis)
        index = op(flat, axis=last)
        if not keepdims:
            return index
        return np.expand_dims(index, last) if flat is a else index.reshape((1,) * a.ndim)

    return implementation


@implements(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _sum(a if a.dtype == bool else a != 0, axis, keepdims=keepdims)


TABLE.update(
    {
        np.cumsum: _running(cumsum),
        np.cumprod: _running(cumprod),
        np.argmax: _position(argmax),
        np.argmin: _position(argmin),
        np.any: lambda a, axis=None, *, keepdims=False: (
            _count_nonzero(a, axis, keepdims=keepdims) > 0
        ),
        np.all: lambda a, axis=None, *, keepdims=False: _sum(a == 0, axis, keepdims=keepdims) == 0,
        np.ptp: lambda a, axis=None, *, keepdims=False: (
            _max(a, axis, keepdims=keepdims) - _min(a, axis, keepdims=keepdims)
        ),
    }
)
