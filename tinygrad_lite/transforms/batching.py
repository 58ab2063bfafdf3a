"""How each op runs on a batch. A batched argument has one more axis, in front."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from ..arrays.data import Array, Shape, shape_of
from ..arrays.operand import Operand
from ..core.op import Op, Params
from ..graph.bundles import Bundle, Several, pick, unpack
from ..graph.facts import is_builtin
from ..ops.indexing import getitem
from ..ops.pieces import ALL, assemble, broadcast, gather, scatter
from ..ops.products import matmul
from ..ops.shape import stack
from ..ops.views import reshape, select, transpose
from ..ops.writes import add_at, put, put_at

Flags = list[bool]  # for each argument, whether it is batched


def batch(op: Op, args: list[Array], batched: Flags, params: Params, size: int) -> Array:
    """`op` applied to each of `size` examples."""
    if op in RULES:
        return RULES[op](size, batched, *args, **params)
    if op.elementwise or is_builtin(op):  # these take any leading axes, and broadcast them
        return op(*_aligned(args, batched), **params)
    # Of a user's op we know only that it works on one example.
    if not size:
        raise ValueError(f"vmap cannot run {op.name} on an empty batch")
    columns = [x if b else [x] * size for x, b in zip(args, batched, strict=True)]
    results = [op(*example, **params) for example in zip(*columns, strict=True)]
    if isinstance(op, Several):
        return Bundle(map(stack, zip(*map(unpack, results), strict=True)))
    return stack(results)


class Batch(Operand):
    """Looks like one example, and computes on all of `data` at once. Unlike `vmap`, it records
    nothing, so it can only stand for plain numbers: the many gradients that make up a Jacobian."""

    __slots__ = ("data", "shape", "dtype")
    _rank, _batched = 3, True

    def __init__(self, data: Array) -> None:
        self.data, self.shape, self.dtype = data, data.shape[1:], data.dtype  # type: ignore[misc]

    @staticmethod
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Batch | Bundle:
        batched = [type(x) is Batch for x in args]
        data = [x.data if type(x) is Batch else x for x in args]
        y = batch(op, data, batched, params, len(data[batched.index(True)]))
        return Bundle(map(Batch, y)) if isinstance(y, Bundle) else Batch(y)

    def _become(self, new: Batch) -> None:
        self.data = new.data

    def _plain(self, purpose: str) -> Array:
        raise TypeError(f"{purpose} cannot take many gradients at once")


def _widened(x: Array, ndim: int) -> Array:
    """Batched `x`, with axes of length 1 after the batch axis until an example has `ndim` axes."""
    return x if x.ndim > ndim else x[(ALL,) + (None,) * (ndim + 1 - x.ndim)]


def _aligned(args: Array, batched: Flags) -> list[Array]:
    if len(args) == 1:
        return args
    ndim = max([getattr(x, "ndim", 0) - b for x, b in zip(args, batched, strict=True)])
    return [_widened(x, ndim) if b else x for x, b in zip(args, batched, strict=True)]


def _matmul(size: int, batched: Flags, a: Array, b: Array) -> Array:
    row, column = a.ndim - batched[0] == 1, b.ndim - batched[1] == 1
    if not batched[1] and b.ndim <= 2:
        return matmul(a, b)
    if not batched[0] and a.ndim <= 2 and column:
        return matmul(b, a.T)
    y = matmul(*_aligned([a[..., None, :] if row else a, b[..., None] if column else b], batched))
    return y[..., 0 if row else ALL, 0 if column else ALL]


def _own_example(size: int, batched: Flags, indices: Array) -> list[Array]:
    """The indices, after one more with which each example picks from its own part."""
    return _aligned([np.arange(size), *indices], [True, *batched])


def _gather(size: int, batched: Flags, x: Array, *indices: Array) -> Array:
    if not any(batched[1:]):
        return getitem(x, (ALL, *indices))
    own, *indices = _own_example(size, batched[1:], indices)  # type: ignore[assignment]
    return gather(x, own, *indices) if batched[0] else gather(x, *indices)


def _each(size: int, batched: Flags, *args: Array) -> list[Array]:
    """The arguments with a batch axis each: one that the examples share is repeated."""
    pairs = zip(args, batched, strict=False)
    return [x if b else broadcast(x, shape=(size, *shape_of(x))) for x, b in pairs]


def _scatter(size: int, batched: Flags, values: Array, *indices: Array, shape: Shape) -> Array:
    own = _own_example(size, batched[1:], indices)
    return scatter(*_each(size, batched, values), *own, shape=(size, *shape))


def _write_at(op: Op, size: int, batched: Flags, x: Array, values: Array, *at: Array) -> Array:
    return op(*_each(size, batched, x, values), *_own_example(size, batched[2:], at))


def _assemble(size: int, batched: Flags, *pieces: Array, shape: Shape, **params: Array) -> Array:
    params["keys"] = [(ALL, *key) for key in params["keys"]]
    return assemble(*_each(size, batched, *pieces), shape=(size, *shape), **params)


def _reshape(size: int, _: Flags, x: Array, shape: Shape) -> Array:
    return reshape(x, shape=(size, *np.broadcast_to(0, x.shape[1:]).reshape(shape).shape))


RULES: dict[Op, Callable[..., Array]] = {
    pick: lambda size, _, bundle, k, count: pick(bundle, k, count),
    matmul: _matmul,
    gather: _gather,
    scatter: _scatter,
    put: lambda size, batched, *args, key: put(*_each(size, batched, *args), key=(ALL, *key)),
    put_at: functools.partial(_write_at, put_at),
    add_at: functools.partial(_write_at, add_at),
    assemble: _assemble,
    reshape: _reshape,
    select: lambda size, _, x, key: select(x, key=(ALL, *key)),
    transpose: lambda size, _, x, axes: transpose(x, axes=(0, *(k + 1 for k in axes))),
    broadcast: lambda size, _, x, shape: broadcast(_widened(x, len(shape)), shape=(size, *shape)),
}
