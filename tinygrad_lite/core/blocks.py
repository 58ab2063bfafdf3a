"""Elementwise work on large arrays: a block at a time, so that temporaries stay in the cache,
and on all cores. The blocks depend on the shapes alone, so the results do not vary."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .data import shape_of
from .operand import Operand
from .threads import share_out

HUGE = 4_000_000  # bytes; for less, waking a thread costs more than it saves
BLOCK = 500_000  # bytes
SHORT = 8  # NumPy is slow along a last axis that is shorter than this
_size = operator.attrgetter("size")


@functools.lru_cache(maxsize=1024)
def spread(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """What these shapes broadcast to, if that is sizeable and none of them: an outer product."""
    shape = np.broadcast_shapes(*shapes)
    return shape if math.prod(shape) >= max(512, 2 * max(map(math.prod, shapes))) else None


def is_huge(args: Sequence[Any]) -> bool:
    """Whether these are plain numbers and arrays, of which one is worth working on in blocks."""
    huge = False
    for x in args:
        if isinstance(x, Operand):
            return False
        huge = huge or (type(x) is np.ndarray and x.nbytes >= HUGE)
    return huge


def compute(op: Any, args: Sequence[Any], params: dict[str, Any]) -> Any:
    """`op.compute`, for a built-in elementwise op of which some arguments are arrays."""
    arrays = [x for x in args if type(x) is np.ndarray]
    guide = arrays[0] if len(arrays) == 1 else max(arrays, key=_size)
    shape = spread(*[x.shape for x in arrays]) if len(arrays) > 1 else None
    if shape and shape[-1] < SHORT <= shape[-2]:
        # No argument dictates the layout, so make the short axis the outermost in memory.
        axes = (len(shape) - 1, *range(len(shape) - 1))
        planes = [_padded(x, len(shape)).transpose(axes).copy() if shape_of(x) else x for x in args]
        return compute(op, planes, params).transpose(*range(1, len(shape)), 0)
    if (math.prod(shape) if shape else guide.size) * guide.itemsize < HUGE:
        return op.forward(*args, **params)
    shape = np.broadcast(*arrays).shape
    with np.errstate(all="ignore"):
        corner = [x.flat[:1] if type(x) is np.ndarray else x for x in args]
        dtype = op.forward(*corner, **params).dtype
    out = np.empty_like(guide, dtype) if _fills(guide, shape) else np.empty(shape, dtype)
    if isinstance(op.forward, np.ufunc):
        _in_blocks(lambda y, *xs: op.forward(*xs, out=y), out, [out, *args], 4 * BLOCK)
    else:
        _in_blocks(lambda y, *xs: np.copyto(y, op.forward(*xs, **params)), out, [out, *args], BLOCK)
    return out


def add_up(f: Callable[..., Any], args: Sequence[Any], shape: tuple[int, ...], like: int) -> Any:
    """`f(*args)`, which works entry by entry over `shape` and sums up to that of `args[like]`."""
    guide = next((x for x in args if _fills(x, shape)), None)
    if guide is None or not is_huge(args):
        return f(*args)
    target = args[like]
    if not _is_cut(target, _outer_axis(guide, BLOCK)):
        return sum(_in_blocks(f, guide, args, BLOCK))
    out = np.empty_like(guide, target.dtype, shape=target.shape)
    _in_blocks(lambda y, *xs: np.copyto(y, f(*xs)), guide, [out, *args], BLOCK)
    return out


def _fills(x: Any, shape: tuple[int, ...]) -> bool:
    return type(x) is np.ndarray and x.shape == shape and 0 not in x.strides


def _padded(x: np.ndarray, ndim: int) -> np.ndarray:
    return x[(None,) * (ndim - x.ndim)]


def _is_cut(x: Any, axis: int) -> bool:
    return len(shape_of(x)) >= -axis and x.shape[axis] > 1


def _outer_axis(guide: Any, size: int) -> int:
    """The outermost axis in memory that is long enough to cut up, counted from the end."""
    enough = max(guide.nbytes // size, 4)
    return max(
        range(-guide.ndim, 0), key=lambda k: (min(guide.shape[k], enough), abs(guide.strides[k]))
    )


def _in_blocks(f: Callable[..., Any], guide: Any, args: Sequence[Any], size: int) -> Any:
    """Call `f` on the part of `args` that broadcasts to each block of `guide`."""
    axis = _outer_axis(guide, size)
    step = math.ceil(guide.shape[axis] / (2 * math.ceil(guide.nbytes / size / 2)))
    cut = [_is_cut(x, axis) for x in args]

    def block(start: int) -> Any:
        key = (..., slice(start, start + step), *[slice(None)] * (-axis - 1))
        return f(*[x[key] if c else x for x, c in zip(args, cut, strict=True)])

    return share_out(block, range(0, guide.shape[axis], step))
