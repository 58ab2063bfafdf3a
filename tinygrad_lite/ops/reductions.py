"""Ops along an axis: sums, products, extremes and running totals.

The primitives count their axes from the end, so a batch axis in front changes nothing.
"""

from __future__ import annotations

import itertools
import math
from functools import partial

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from ..arrays.data import Array
from ..arrays.idioms import Axes, add_up, extreme, masked
from ..arrays.operand import TABLE, Operand
from ..core.op import Op
from .complex_parts import abs_squared, conj, is_complex, join
from .define import primitive
from .dispatch import DType, array, cast, implements, inexact
from .elementwise import outwards
from .pieces import broadcast
from .shape import concatenate, stack

Axis = int | tuple[int, ...] | None


def from_end(axis: Axis, ndim: int) -> Axes:
    """NumPy's `axis` argument as a sorted tuple of negative axes."""
    if axis is None:
        return tuple(range(-ndim, 0))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis - ndim if axis >= 0 else axis,)
    if not ndim and axis in (0, -1):
        return ()
    return tuple(sorted(k - ndim for k in normalize_axis_tuple(axis, ndim)))


def count(x: Array, axes: Axes) -> int:
    return math.prod(map(x.shape.__getitem__, axes))


def kept(reduced: Array, x: Array, axis: Axes) -> Array:
    """A reduction of `x`, shaped so that it broadcasts against `x`."""
    if reduced.ndim in (0, x.ndim):
        return reduced
    return reduced.reshape([1 if k in axis else x.shape[k] for k in range(-x.ndim, 0)])


def reduction(op: Op, x: Array, axis: Axis, keepdims: bool) -> Array:
    x = array(x)
    return op(x, axis=from_end(axis, x.ndim), keepdims=bool(keepdims))


def as_rows(x: Array, axes: Axes) -> Array:
    """`x` with these axes joined into one, which comes last."""
    moved = np.moveaxis(x, axes, range(-len(axes), 0))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], count(x, axes))


total = primitive(
    add_up,
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis), shape=x.shape),
    name="sum",
    linear=True,
)


def _extreme_rule(g: Array, y: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    chosen = (x == kept(y, x, axis)) | (x != x)
    ties = total(chosen.astype(y.dtype), axis=axis, keepdims=True)
    return masked(kept(g, x, axis) / ties, chosen)


largest = primitive(partial(extreme, np.maximum), _extreme_rule, name="max", selects=True)
smallest = primitive(partial(extreme, np.minimum), _extreme_rule, name="min", selects=True)


def shifted(x: Array, by: int, fill: int) -> Array:
    """`x` moved `by` places to the right along its last axis."""
    by = min(by, x.shape[-1])
    front = np.full((*x.shape[:-1], by), fill, x.dtype)
    return concatenate([front, x[..., : x.shape[-1] - by]], -1)


def _balancing_powers(x: Array) -> Array:
    """A power of 2 for each entry. Divided by these, the running products stay near 1 in size."""
    sizes = np.log2(abs(np.where(np.isfinite(x) & (x != 0), x, 1)), dtype=float)
    return np.diff(np.rint(sizes.cumsum(-1)), prepend=0).astype(np.int32)


balancing_powers = primitive(_balancing_powers, None)


def _scaled(x: Array, powers: Array) -> Array:
    """`np.ldexp`, for complex numbers too."""
    if is_complex(x):
        return join(np.ldexp(x.real, powers), np.ldexp(x.imag, powers))
    return np.ldexp(x, powers)


def _product_of_others(x: Array, axis: Axes) -> Array:
    """For each entry, (all before it) * (all after it)."""
    flat = as_rows(x, axis)
    powers = balancing_powers(flat)  # either part may overflow where their product does not
    flat = _scaled(flat, -powers)
    before = cumprod(shifted(flat, 1, 1), axis=-1)
    after = cumprod(shifted(flat[..., ::-1], 1, 1), axis=-1)[..., ::-1]
    others = _scaled(before * after, powers.sum(-1, keepdims=True) - powers)
    others = others.reshape(flat.shape[:-1] + tuple(x.shape[k] for k in axis))
    return np.moveaxis(others, range(-len(axis), 0), axis)


def _divided_out(x: Array, y: Array, axis: Axes) -> Array:
    """The same from the whole product `y`: far quicker, but it fails at 0 and out of range."""
    in_range = (abs(y) > np.finfo(y.dtype).tiny) & np.isfinite(y)
    return y / x if in_range.all() else _product_of_others(x, axis)


divided_out = primitive(_divided_out, None, None)


def _prod_rule(g: Array, y: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    if getattr(x, "requires_grad", False):  # this gradient will be differentiated in turn
        return kept(g, x, axis) * _product_of_others(x, axis)
    return kept(g, x, axis) * divided_out(x, kept(y, x, axis), axis=axis)


def _times(a: Array, b: Array) -> Array:
    """a * b, where 0 times a product that has overflowed is 0."""
    return np.where(np.isinf(a) & (b == 0), 0, a) * np.where(np.isinf(b) & (a == 0), 0, b)


def _cumprod_rule(g: Array, y: Array, x: Array, axis: int) -> Array:
    # Entry i gets y[i-1] * s[i], where s[i] = g[i] + x[i+1] * s[i+1]. Doubling the reach of that
    # recurrence solves it in log(n) steps, with no division.
    g, y, x = (np.moveaxis(v, axis, -1) for v in (g, y, x))
    s, factor, reach = g[..., ::-1], shifted(x[..., ::-1], 1, 0), 1
    while reach < x.shape[-1]:
        s = s + _times(factor, shifted(s, reach, 0))
        factor = _times(factor, shifted(factor, reach, 0))
        reach *= 2
    return np.moveaxis(_times(shifted(y, 1, 1), s[..., ::-1]), -1, axis)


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


def _length(x: Array, axis: Axes, keepdims: bool) -> Array:
    """The Euclidean norm. Huge and tiny entries are rescaled, as their squares would not fit."""
    limits = np.finfo(x.dtype)
    huge, tiny = (2.0 ** (sign * limits.maxexp * 5 // 8) for sign in (1, -1))
    with np.errstate(over="ignore", under="ignore"):
        squares = total(abs_squared(x), axis=axis, keepdims=keepdims)
        under, over = squares < limits.tiny / limits.eps, squares == np.inf
        if not isinstance(squares, Operand) and not (under | over).any():
            return np.sqrt(squares)
        scale = np.where(under, huge, np.where(over, tiny, 1)).astype(limits.dtype)
        scaled = x * kept(scale, x, axis)
        return np.sqrt(total(abs_squared(scaled), axis=axis, keepdims=keepdims)) / scale


length = primitive(
    _length,
    lambda g, y, x, axis, keepdims: outwards(kept(g, x, axis), conj(x), kept(y, x, axis)),
    name="norm",
    pattern=total,
    composite=True,
)
mean = primitive(
    lambda x, axis, keepdims: total(x, axis=axis, keepdims=keepdims) / count(x, axis),
    lambda g, y, x, axis, keepdims: broadcast(kept(g, x, axis) / count(x, axis), shape=x.shape),
    name="mean",
    linear=True,
    composite=True,
)
argmax = primitive(lambda x, axis: x.argmax(axis), None, name="argmax")
argmin = primitive(lambda x, axis: x.argmin(axis), None, name="argmin")


# NumPy's functions, which add keywords to those primitives


@implements(np.sum, using=(total, np.add))
@implements(np.prod, using=(product, np.multiply))
def _sum_or_product(
    op: Op,
    combine: np.ufunc,
    a: Array,
    axis: Axis = None,
    dtype: DType = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    result = reduction(op, _filled(cast(a, dtype), where, combine.identity), axis, keepdims)
    result = result if initial is None else combine(result, cast(initial, result.dtype))
    return cast(result, dtype)


_sum = TABLE[np.sum]


@implements(np.max, np.amax, using=(largest, np.maximum))
@implements(np.min, np.amin, using=(smallest, np.minimum))
def _max_or_min(
    op: Op,
    combine: np.ufunc,
    a: Array,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    if initial is None:
        if where is not True:
            raise ValueError("with where=, give initial=: the result if no entry is chosen")
        return reduction(op, a, axis, keepdims)
    a = array(a)
    if not a.size:
        return _sum(a, axis, a.dtype, keepdims=keepdims, initial=initial)
    result = reduction(op, _filled(a, where, initial), axis, keepdims)
    return combine(result, cast(initial, a.dtype))


def _filled(a: Array, where: Array, others: Array) -> Array:
    """`a`, with `others` in place of the entries that a reduction's `where=` leaves out."""
    if where is True:
        return a
    return np.where(np.broadcast_to(where, a.shape), a, cast(others, a.dtype))


def count_chosen(a: Array, axis: Axis, keepdims: bool, where: Array) -> Array:
    """How many entries of `a` each result of a reduction comes from."""
    if where is True:
        return count(a, from_end(axis, a.ndim))
    return _sum(np.broadcast_to(where, a.shape), axis, keepdims=keepdims).astype(a.real.dtype)


@implements(np.mean)
def _mean(
    a: Array, axis: Axis = None, dtype: DType = None, *, keepdims: bool = False, where: Array = True
) -> Array:
    a = inexact(cast(a, dtype))  # a sum of integers could overflow
    if a.dtype == np.float16:  # and so could this
        return _mean(a, axis, np.float32, keepdims=keepdims, where=where).astype(np.float16)
    if where is True:
        return cast(reduction(mean, a, axis, keepdims), dtype)
    sums = _sum(a, axis, keepdims=keepdims, where=where)
    return cast(sums / count_chosen(a, axis, keepdims, where), dtype)


def one_axis(a: Array, axis: int | None) -> tuple[Array, int]:
    """For a function of one axis, that axis counted from the end. None means all of `a`, flat."""
    a = array(a)
    if axis is None or not a.ndim:
        a = a.ravel()
    return a, normalize_axis_index(axis or 0, a.ndim) - a.ndim


@implements(np.cumsum, using=(cumsum,))
@implements(np.cumprod, using=(cumprod,))
def _running(op: Op, a: Array, axis: int | None = None, dtype: DType = None) -> Array:
    a, axis = one_axis(cast(a, dtype), axis)
    return cast(op(a, axis=axis), dtype)


def _cumulative(
    op: Op, x: Array, *, axis: int | None = None, dtype: DType = None, include_initial: bool = False
) -> Array:
    if axis is None and x.ndim > 1:
        raise ValueError(f"an array of shape {x.shape} needs axis=")
    y = _running(op, x, axis, dtype)
    widths = [(int(k == (axis or 0) % y.ndim), 0) for k in range(y.ndim)]
    return np.pad(y, widths, constant_values=0 if op is cumsum else 1) if include_initial else y


if hasattr(np, "cumulative_sum"):  # from NumPy 2.1
    TABLE[np.cumulative_sum] = partial(_cumulative, cumsum)
    TABLE[np.cumulative_prod] = partial(_cumulative, cumprod)


@implements(np.argmax, using=(argmax,))
@implements(np.argmin, using=(argmin,))
def _position(op: Op, a: Array, axis: int | None = None, *, keepdims: bool = False) -> Array:
    flat, last = one_axis(a, axis)
    index = op(flat, axis=last)
    if not keepdims:
        return index
    return np.expand_dims(index, last) if flat is a else index.reshape((1,) * a.ndim)


@implements(np.count_nonzero)
def _count_nonzero(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return _sum(a if a.dtype == bool else a != 0, axis, keepdims=keepdims)


@implements(np.any)
def _any(a: Array, axis: Axis = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return _sum(cast(a, bool), axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
def _all(a: Array, axis: Axis = None, *, keepdims: bool = False, where: Array = True) -> Array:
    return _sum(array(a) == 0, axis, keepdims=keepdims, where=where) == 0


@implements(np.ptp)
def _ptp(a: Array, axis: Axis = None, *, keepdims: bool = False) -> Array:
    return reduction(largest, a, axis, keepdims) - reduction(smallest, a, axis, keepdims)


# The methods of ufuncs, such as `np.add.reduce`


ASSOCIATIVE = (
    *(np.add, np.multiply, np.maximum, np.minimum, np.fmax, np.fmin, np.hypot),
    *(np.logaddexp, np.logaddexp2, np.logical_and, np.logical_or, np.logical_xor),
)


def _accumulate(ufunc: np.ufunc, x: Array, axis: int = 0, dtype: DType = None) -> Array:
    rows = np.moveaxis(cast(x, dtype), axis, 0)
    rows = rows.astype(ufunc.accumulate(np.zeros(0, rows.dtype), dtype=dtype).dtype)
    if ufunc in ASSOCIATIVE:  # each pass doubles the number of entries that a result covers
        reach = 1
        while reach < len(rows):
            rows = concatenate([rows[:reach], ufunc(rows[:-reach], rows[reach:])])
            reach *= 2
    elif len(rows):
        rows = stack(list(itertools.accumulate(rows, ufunc)))
    return np.moveaxis(rows, 0, axis)


def _reduce(
    ufunc: np.ufunc, x: Array, axis: int | None = 0, dtype: DType = None, *, keepdims: bool = False
) -> Array:
    axes = normalize_axis_tuple(range(x.ndim) if axis is None else axis, x.ndim)
    if not x.size:
        return ufunc.reduce(np.zeros(x.shape, x.dtype), axis, dtype, keepdims=keepdims)
    if len(axes) > 1 and ufunc not in ASSOCIATIVE:
        raise ValueError(f"{ufunc.__name__} depends on the order, so it reduces one axis at a time")
    for k in axes:
        x = _accumulate(ufunc, x, k, dtype).take([-1], k)
    x = x if ufunc.identity is None else ufunc(x, ufunc.identity)
    return x if keepdims else x.squeeze(axes)


for _ufunc in (*ASSOCIATIVE, np.subtract, np.divide):
    TABLE[_ufunc.accumulate] = partial(_accumulate, _ufunc)
    TABLE[_ufunc.reduce] = partial(_reduce, _ufunc)

# Some have primitives of their own, which are quicker.
for _method, _function in (
    *((np.add.reduce, np.sum), (np.add.accumulate, np.cumsum)),
    *((np.multiply.reduce, np.prod), (np.multiply.accumulate, np.cumprod)),
    *((np.maximum.reduce, np.max), (np.minimum.reduce, np.min)),
    *((np.logical_or.reduce, np.any), (np.logical_and.reduce, np.all)),
):
    TABLE[_method] = partial(TABLE[_function], axis=0)
