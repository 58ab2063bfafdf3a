"""Pieces that each cover a box of an array, as the slices of a stencil do, in one pass over it.

A box is a range on each axis. Adding the pieces in turn would take a pass for each. Instead the
array is cut into regions that each have a sum of their own, or, where that makes too many, each
piece is stretched over the whole array and masked.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from ..rewriting.writes import Box
from .statements import Expr, Shape, View, dense, load, loads_in, move, number, part_of

MASKED_FROM = 16  # entries


def extent(box: Box) -> Shape:
    return tuple(map(len, box))


def slices_of(box: Box) -> list[slice]:
    return [slice(r.start, r.stop if r.stop >= 0 else None, r.step) for r in box]


def regions(shape: Shape, pieces: dict[Box, Expr], dtype: np.dtype) -> dict[Box, Expr] | None:
    """Cut a large array where boxes begin and end, so that each part is written once, as a sum."""
    if math.prod(shape) < 4096 or len(pieces) > 8 or any(r.step != 1 for b in pieces for r in b):
        return None
    cuts = [
        sorted({0, n}.union(*((box[k].start, box[k].stop) for box in pieces)))
        for k, n in enumerate(shape)
    ]
    ranges = [list(map(range, ends, ends[1:])) for ends in cuts]
    if math.prod(map(len, ranges)) > 9:
        return None
    sums = {}
    for region in itertools.product(*ranges):
        parts = [
            _part(expr, box, region)
            for box, expr in pieces.items()
            if all(r.start in b for r, b in zip(region, box, strict=True))
        ]
        sums[region] = sum(parts[1:], parts[0]) if parts else number(0, dtype)
    return sums


def _part(expr: Expr, box: Box, region: Box) -> Expr:
    key = [slice(r.start - b.start, r.stop - b.start) for r, b in zip(region, box, strict=True)]
    return part_of(expr, extent(box), key)


def is_column(box: Box) -> bool:
    return len(box[-1]) < 4 < math.prod(extent(box))


def is_most(box: Box, shape: Shape, dtype: np.dtype) -> bool:
    """Whether a box is so much of the array that a mask wastes little."""
    large = 2 * math.prod(extent(box)) >= math.prod(shape) >= MASKED_FROM
    return large and dtype.kind == "f" and all(r.step == 1 for r in box)


def can_mask(expr: Expr, box: Box, shape: Shape) -> bool:
    """Whether `masked` is worth it, and its stray loads would stay inside our own memory."""
    safe = all(e.view.buffer.is_padded or not e.view.strides for e in loads_in([expr]))
    return is_most(box, shape, expr.dtype) and (safe or extent(box) == shape)


def masked(expr: Expr, box: Box, shape: Shape, outside: Expr | None = None) -> Expr:
    """An array of `shape` that is `expr` in the box, and elsewhere `outside`, or else 0.

    Beyond the box, the loads of `expr` go astray, into the margin that their buffers get here.
    """

    def stretch(view: View) -> View:
        axes = list(zip(box, shape, view.full(len(shape)), strict=True))
        if reach := sum((n - len(r)) * abs(stride) for r, n, stride in axes):
            view.buffer.margin = max(view.buffer.margin, reach)
        return view.moved(view.strides, -sum(r.start * stride for r, _, stride in axes))

    integer = np.dtype(f"i{expr.dtype.itemsize}")
    masks = [
        load(_mask(r, n, len(shape) - k - 1)).cast(integer)
        for k, (r, n) in enumerate(zip(box, shape, strict=True))
        if len(r) < n
    ]
    if not masks:
        return expr
    mask = functools.reduce(lambda a, b: a.op("and", b), masks)
    parts = [] if expr is number(0, expr.dtype) else [(move(expr, stretch), mask)]
    parts += [(outside, mask.op("xor", -1))] if outside else []
    bits = [x.op("bits", dtype=integer).op("and", m) for x, m in parts] or [number(0, integer)]
    return functools.reduce(lambda a, b: a.op("or", b), bits).op("bits", dtype=expr.dtype)


@functools.lru_cache(maxsize=32)  # so that a kernel loads a mask once for all its pieces
def _mask(inside: range, n: int, axes_after: int) -> View:
    bits = np.zeros(n, np.int8)
    bits[inside.start : inside.stop] = -1
    return dense((n, *[1] * axes_after), bits.dtype, array=bits)
