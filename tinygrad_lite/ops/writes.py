"""Assignment as three ops. In each, `values` is shaped as the place that it goes to.

As ops, they return a changed copy. But each can also change a buffer in place, and that is how
both passes use them whenever nobody else can see the buffer. So a write costs what it touches.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from ..arrays.data import Array, dtype_of, shape_of, zeros_view
from ..arrays.operand import Operand, StandIn
from ..core.op import Op, Params, Shares, dense
from ..core.value import Value, current, leaf, value_at
from ..graph.whole import Example, hand_over
from ..graph.zero_d import ZeroDExample
from .define import primitive
from .pieces import Key, OnPart, Pieces, Place, add_into, gather
from .views import View


class Write(OnPart):
    in_place: Callable[..., np.ndarray]

    @staticmethod
    def own(y: Array, args: Sequence[Array]) -> Array:
        return y  # it stays writable, ready for the next write

    def backward(
        self, g: Array, saved: Sequence[Array], params: Params, wanted: Sequence[int]
    ) -> Shares:
        """The same as the rules give, but the gradient of the whole array is changed in place."""
        _, x, values, *indices = saved
        g, shares = _buffer(g), {}
        if 1 in wanted:
            shares[1] = super().backward(g, saved, params, [1])[1].copy("K")
        if 0 in wanted:
            if self is not add_at:
                g = overwrite(self, g, _zeros(values, g), *indices, **params)
            shares[0] = Pieces(x, [], g)
        return shares


def _buffer(g: Array) -> Array:
    """A gradient as a dense array that nobody else holds."""
    if not (type(g) is Pieces and g.owned and issubclass(type(g.rest), Value | np.ndarray)):
        return dense(g).copy("K")
    total = g.rest
    for place, piece in g.pieces:
        if place.indices:
            total = overwrite(add_at, total, piece, *place.indices)
        else:
            total = overwrite(put, total, place.read(total) + piece, key=place.key)
    return total


def overwrite(op: Op, x: Array, *args: Array, **params: object) -> Array:
    """`op(x, *args)`, in the memory of `x` if possible. `x` itself must not be used again."""
    assert isinstance(op, Write)
    if type(x) is np.ndarray and x.flags.writeable:
        if not any(isinstance(arg, Operand) for arg in args):
            return op.in_place(x, *args, **params)
    elif isinstance(x, Value) and all(map(_holds_numbers, (x, *args))):
        buffer = current().resolve(x)._data
        if type(buffer) is np.ndarray and buffer.flags.writeable and buffer.size > op.small:
            return current().record(op, (x, *args), params, op.in_place)
    return op(x, *args, **params)


def _holds_numbers(x: Array) -> bool:
    if isinstance(x, Value):
        return not x._batched and not isinstance(current().resolve(x)._data, Operand)
    return not isinstance(x, Operand)


def become(x: Array, new: Array) -> None:
    """Let every name for `x` mean `new`, a fresh result of the same shape and dtype."""
    if not isinstance(x, Value):
        return x._become(new)
    if not isinstance(new, Value):
        new = value_at(leaf(requires_grad=False), new)
    # A parameter that is updated under `no_grad` keeps its leaf, and so does a constant.
    is_update = x.node.op is None and x.node.requires_grad and not current().recording
    keeps_its_leaf = is_update or not (x.node.op or new.node.op)
    if new._batched or not keeps_its_leaf:
        hand_over(x, x.node, new.node)
        x.node = new.node
    if new._batched and not x._batched:
        holder = x._latest if isinstance(x, View) else x
        holder.__class__ = ZeroDExample if holder.zero_d else Example
    x._data = _in_place_of(x._data, new._data)


def _in_place_of(old: Array, new: Array) -> Array:
    """The numbers `new`, in the memory of `old` if the user may hold that through `.data`.

    In any case they keep its layout, which decides what is a view of them.
    """
    if isinstance(old, StandIn) and (old._thaw() is old or isinstance(new, Operand)):
        target = old if old._thaw() is old else old.copy("K")
        target._become(new)
        return target
    if type(old) is np.ndarray and type(new) is np.ndarray and new is not old:
        has_other_layout = old.strides != new.strides and all(old.strides)
        if old.flags.writeable or has_other_layout:
            buffer = old if old.flags.writeable else np.empty_like(old)
            buffer[...] = new
            return buffer
    return float(new) if type(new) is np.float64 else new


def _put(x: np.ndarray, values: Array, key: Key) -> np.ndarray:
    x[key] = values
    return x


def _put_at(x: np.ndarray, values: Array, *indices: Array) -> np.ndarray:
    # Along a single axis, NumPy writes in order, so the last of repeated indices wins.
    flat = tuple(index.ravel() for index in np.broadcast_arrays(*indices))
    x[flat] = np.array(values).reshape(flat[0].shape + x.shape[len(flat) :])
    return x


def _add_at(x: np.ndarray, values: Array, *indices: Array) -> np.ndarray:
    return add_into(x, np.array(values), *indices)


def _zeros(values: Array, g: Array) -> np.ndarray:
    return zeros_view(shape_of(values), dtype_of(g))


def _is_last(x: Array, indices: Sequence[Array]) -> Array:
    """For each index, whether no later one repeats it."""
    picked = np.broadcast_shapes(*map(shape_of, indices))
    turns, axes = np.arange(math.prod(picked)).reshape(picked), x.shape[: len(indices)]
    if any(isinstance(index, Operand) for index in indices):
        return gather(put_at(zeros_view(axes, turns.dtype), turns, *indices), *indices) == turns
    positions = np.ravel_multi_index(np.broadcast_arrays(*indices), axes, mode="wrap").ravel()
    last = np.zeros(turns.size, bool)
    last[::-1][np.unique(positions[::-1], return_index=True)[1]] = True
    return last.reshape(picked)


def _to_the_last(g: Array, y: Array, x: Array, values: Array, *indices: Array) -> Array:
    """Values that a repeated index overwrote get no gradient."""
    share = gather(g, *indices)
    if not share.size:
        return share
    stays = _is_last(x, indices)[(..., *[None] * (x.ndim - len(indices)))]
    return share if type(stays) is np.ndarray and stays.all() else np.where(stays, share, 0)


def _write(in_place: Callable[..., np.ndarray], *rules: Callable[..., Array]) -> Op:
    def forward(x: Array, *args: Array, **params: object) -> Array:
        copy = np.array(x, order="K" if all(np.asarray(x).strides) else "C")
        in_place(copy, *args, **params)
        return copy if copy.ndim else copy[()]

    name = in_place.__name__.strip("_")
    op = primitive(forward, *rules, name=name, kind=Write, linear=True, selects=True)
    op.in_place = in_place  # type: ignore[attr-defined]
    return op


# `x[key] = values`, where `key` is a tuple of integers, slices and Nones.
put: Op = _write(
    _put,
    lambda g, y, x, values, key: put(g, _zeros(values, g), key=key),
    lambda g, y, x, values, key: Place(key).read(g),
)
# `x[indices] = values`, where integer arrays index the leading axes.
put_at: Op = _write(
    _put_at,
    lambda g, y, x, values, *indices: put_at(g, _zeros(values, g), *indices),
    _to_the_last,
)
# `np.add.at(x, indices, values)`.
add_at: Op = _write(
    _add_at,
    lambda g, y, x, values, *indices: g,
    lambda g, y, x, values, *indices: gather(g, *indices),
)
