"""Views: slices, transposes and reshapes share memory with their base, as NumPy's do.

A view keeps a Link to its base. Once the base has changed, the view applies its op to it again.
A write goes the other way along the Link (see `assignment`).
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import numpy as np

from ..arrays.calling import call_op
from ..arrays.data import Array, Shape, boxed, freeze, is_array
from ..arrays.operand import Operand, StandIn
from ..core.node import Node
from ..core.op import Op, Params, Shares
from ..core.value import FAMILIAR, Value, current, data_of
from ..graph.modes import Mode, current_mode, reset_mode, set_mode
from ..graph.whole import hand_over
from .define import elementwise, primitive
from .pieces import OnPart, Pieces, Place, broadcast, sliced_from

FEW = 64  # one entry in this many


def are_few(count: int, size: int) -> bool:
    """Whether so few of a view's entries are quicker to follow to its base one by one."""
    return count * FEW < size and size > FEW * FEW


class Sharing(OnPart):
    """An op whose result shares memory with its argument."""

    @staticmethod
    def own(y: Array, args: Sequence[Array]) -> Array:
        """A view of a buffer is left as it is: to copy it would cost all of its size."""
        if type(y) is not np.ndarray or not y.ndim:
            return y[()] if type(y) is np.ndarray else y
        if y.flags.writeable and not args[0].flags.writeable:
            y.setflags(write=False)  # it is a reshaped copy
        return y


class ViewOp(Sharing):
    def __call__(self, x: Array, **params: object) -> Array:  # type: ignore[override]
        return linked(self, x, params)

    def backward(
        self, g: Array, saved: Sequence[Array], params: Params, wanted: Sequence[int]
    ) -> Shares:
        y, x = saved
        if type(g) is Pieces and g.rest is None:
            count = sum([piece.size for _, piece in g.pieces])
            if are_few(count, y.size):
                moved = [(in_base(p, y.shape, self, params, x.shape), h) for p, h in g.pieces]
                return {0: Pieces(x, moved)}
        return super().backward(g, saved, params, wanted)


@functools.cache
def _undoing(axes: Shape) -> Shape:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


reshape = primitive(
    lambda x, shape: x.reshape(shape),
    lambda g, y, x, shape: g.reshape(x.shape),
    name="reshape",
    kind=ViewOp,
    linear=True,
)
transpose = primitive(
    lambda x, axes: x.transpose(axes),
    lambda g, y, x, axes: g.transpose(_undoing(axes)),
    name="transpose",
    kind=ViewOp,
    linear=True,
)
# `key` is a tuple of integers, slices and Nones.
select = primitive(
    lambda x, key: x[key],
    lambda g, y, x, key: Pieces(x, [(Place(key), g)]),
    name="index",
    kind=ViewOp,
    linear=True,
    selects=True,
)


def in_base(place: Place, shape: Shape, op: Op, params: Params, base_shape: Shape) -> Place:
    """The place in its base of a place in a view, which has `shape` and was made by `op`."""
    found = place.coordinates(shape)
    if op is select:
        found = sliced_from(found, base_shape, params["key"])  # type: ignore[arg-type]
    elif op is transpose:
        found = [found[k] for k in _undoing(params["axes"])]
    else:
        position = 0  # in C order, which a reshape keeps
        for n, k in zip(shape, found, strict=True):
            position = position * n + k
        found = []
        for n in reversed(base_shape):
            position, found = position // n, [position % n, *found]
    picked = place.shape_in(shape)
    if not picked and all(type(k) in (np.intp, np.ndarray) for k in found):
        return Place(tuple(map(int, found)))
    return Place((), (broadcast(found[0], shape=picked), *found[1:]))


class Picking(Op):
    """`x[key]`, where an integer in the key is traced. Calling it gathers a copy, which a Link
    then keeps up to date. `forward` only shows how NumPy's view would lie in memory."""


class Link:
    """How a view is made from its base."""

    __slots__ = ("base", "op", "params", "only_if_dense", "_shares", "_base_shape")

    def __init__(self, base: Array, op: Op, params: Params) -> None:
        self.base, self.op, self.params = base, op, params
        self._base_shape = base.shape
        self.only_if_dense = False  # `ravel` copies even where `reshape` need not
        self._shares = None if op is reshape and base.shape else True

    def shares_memory(self) -> bool:
        """NumPy's `reshape` copies if it has to. Only a program that writes can tell."""
        if self.base.shape != self._base_shape:
            raise RuntimeError(
                "this is a view of an array that has since been given another shape; write "
                "`v = v.reshape(...)` in place of `v.shape = ...`"
            )
        if self._shares is None:
            base = layout(self.base)
            result = base.ravel() if self.only_if_dense else reshape.forward(base, **self.params)
            self._shares = np.may_share_memory(base, result)
        return self._shares


def root_of(x: Array) -> Array:
    """The array whose memory `x` shows."""
    while x._link and x._link.shares_memory():
        x = x._link.base
    return x


def layout(x: Array) -> Array:
    """An array that lies in memory as `x` does."""
    if isinstance(x, Value) and type(x._data) is np.ndarray:
        return x._data
    if x._link and x._link.shares_memory():
        return x._link.op.forward(layout(x._link.base), **x._link.params)
    x = x._data if isinstance(x, Value) else x
    return np.empty(x.shape, bool) if x.ndim < 2 else x._sample()


def _in_order_of(y: np.ndarray, x: np.ndarray) -> np.ndarray:
    copy = np.empty_like(x, np.result_type(y))
    copy[...] = y
    return copy


in_order_of = elementwise(_in_order_of, None, None)  # the compiler has its own order, and drops it


def lying_as(y: Array, x: Array) -> Array:
    """A fresh result `y`, in the order in memory that `x` has. A later `reshape` can tell."""
    mould = data_of(x)
    if y.ndim < 2 or y.shape != x.shape or not isinstance(mould, np.ndarray):
        return y
    if isinstance(mould, StandIn) and y.dtype.kind in "biu":
        mould = layout(x)  # a table of flags or counts must not seem to depend on the data
    if type(mould) is np.ndarray and mould.flags.c_contiguous:
        return y
    if not isinstance(y, Value):
        return in_order_of(y, mould)
    y._data = freeze(in_order_of(data_of(y), mould))
    return y


def linked(op: Op, x: Array, params: Params, as_array: bool = False) -> Array:
    """`op(x)` as a view of `x`. A result with no axes is a scalar, unless `as_array` is true."""
    y = x._apply(op, (x,), params) if isinstance(x, Operand) else call_op(op, x, **params)
    return as_view(y, op, x, params, as_array)


def as_view(y: Array, op: Op, x: Array, params: Params, as_array: bool = False) -> Array:
    """`y`, which is `op(x)`, tied to `x`."""
    if not (isinstance(y, Operand) and (y.shape or as_array) and is_array(x)):
        return y  # scalars are never shared
    if isinstance(y, Value):
        mode = current_mode()
        return (BatchedView if mode.examples or y._batched else View)(op, x, params, y, mode)
    if isinstance(y, StandIn):
        y._follow(Link(x, op, params))
    return y


class View(Value):
    """A Value that shows part of another. It passes each question on to its latest result."""

    __slots__ = ("_link", "_latest", "_base_data", "_base_node", "_mode")
    zero_d = True

    def __init__(self, op: Op, base: Value, params: Params, result: Value, mode: Mode) -> None:
        base = current().resolve(base) if mode.trace else base
        self._link, self._mode, self._latest = Link(base, op, params), mode, result
        self._base_node, result.node.holder = base.node, weakref.ref(self)
        # A copy or a scalar must be made again each time, to show a change in the base's buffer.
        lasts = result._batched or (isinstance(op, Sharing) and result._data.shape)
        self._base_data = base._data if lasts else None

    def _refreshed(self) -> Value:
        link = self._link
        if link:
            base = link.base
            if base._data is not self._base_data or base.node is not self._base_node:
                self._refresh(link)
        return self._latest

    def _refresh(self, link: Link) -> None:
        if not link.shares_memory():
            self._link = self._base_data = None
            return
        base, old = link.base, self._latest.node
        if base._batched and type(self) is View:
            raise RuntimeError("under vmap, this view's array has changed; take the view inside")
        tokens = set_mode(self._mode)  # a view that was recorded must stay so under `no_grad`
        try:
            if base.node is self._base_node and not self._latest._batched:
                self._latest._data = link.op(boxed(base._data), **link.params)
            else:
                call = link.op if isinstance(link.op, Picking) else partial(call_op, link.op)
                self._latest = call(base, **link.params)
                hand_over(self, old, self._latest.node)
        finally:
            reset_mode(tokens)
        self._base_data = None if self._base_data is None else base._data
        self._base_node = base.node

    @property
    def _data(self) -> Array:
        return self._refreshed()._data

    @_data.setter
    def _data(self, data: Array) -> None:
        self._latest._data = data

    @property
    def node(self) -> Node:
        return self._refreshed().node

    @node.setter
    def node(self, node: Node) -> None:
        self._latest.node = node

    @property
    def data(self) -> Array:
        self = current().resolve(self)  # type: ignore[assignment]
        if not isinstance(self, View):
            return self.data
        link = self._link
        if not (link and self.shape and link.base.shape) or self._batched:
            return self._refreshed().data
        if not ((isinstance(link.op, Sharing) or link.op.elementwise) and link.shares_memory()):
            return self._refreshed().data
        return link.op(link.base.data, **link.params)  # the base's buffer becomes the user's

    @data.setter
    def data(self, data: Array) -> None:
        self._look("assigning to .data")
        self.data[...] = data.data if isinstance(data, Value) else data

    shape = property(attrgetter("_latest._data.shape"))  # type: ignore[assignment]
    dtype = property(attrgetter("_latest._data.dtype"))  # type: ignore[assignment]


def _of_latest(name: str) -> Array:
    return property(lambda view: getattr(view._refreshed(), name))


class BatchedView(View):
    """A View under `vmap`, where a write may turn its base into an Example at any time."""

    __slots__ = ()
    _rank, _batched, _apply = map(_of_latest, ("_rank", "_batched", "_apply"))
    _look, detach, backward = map(_of_latest, ("_look", "detach", "backward"))


FAMILIAR.add(View)
