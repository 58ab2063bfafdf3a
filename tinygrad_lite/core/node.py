"""Recording: apply an op to some nodes, and make a node of the result."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar

import numpy as np
from numpy import float64, ndarray

from . import blocks
from .chain import passes
from .data import LARGE, Overwritten, freeze, hollow, lift, snapshot
from .modes import current_mode
from .op import Op, elementwise
from .operand import Operand

clock = itertools.count()
next_order = clock.__next__
new = object.__new__

identity = elementwise(lambda x: x, passes, name="identity", linear=True)
handle = elementwise(lambda x: x, passes, name="identity", linear=True)


class Node(Operand):
    """The part of a `Value` that is a place in the graph. It is plain data, with no cycles."""

    __slots__ = (
        *("_data", "_grad", "name", "requires_grad"),
        *("op", "inputs", "saved", "params", "order", "uses", "__weakref__"),
    )
    _rank = 1
    _kind: ClassVar[Any]  # the class of what is computed from this node
    _data: Any
    _grad: Any
    name: str | None
    requires_grad: bool
    op: Op | None  # None for a leaf
    inputs: tuple[Any, ...]  # a node for each argument, or None where it was a constant
    saved: tuple[Any, ...]  # the result and the arguments as they were, which is what rules get
    params: dict[str, Any] | None  # the op's keywords; None if `saved` is all Python floats
    order: int  # counts up, so a node comes after its inputs
    uses: int  # how often it has been an input


def make(
    kind: Any,
    data: Any,
    op: Op | None = None,
    inputs: tuple[Any, ...] = (),
    saved: tuple[Any, ...] = (),
    params: dict[str, Any] | None = None,
    requires_grad: bool = True,
) -> Any:
    """A new node that takes `data` as it is."""
    node = new(kind)
    node._data = data
    node._grad = node.name = None
    node.requires_grad = requires_grad
    node.op = op
    node.inputs = inputs
    node.saved = saved
    node.params = params
    node.order = next(clock)
    node.uses = 0
    for x in inputs:
        if x is not None:
            x.uses += 1
    return node


def record(op: Op, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
    """Compute `op(*args, **params)`, of which some are nodes, and remember how."""
    mode = current_mode()
    trace = mode.trace
    inputs: list[Any] = []
    data: list[Any] = []
    kind: Any = None
    size = 0  # of the largest array
    requires_grad = shown = foreign = False
    for x in args:
        node = None
        if isinstance(x, Node):
            node, x = x, (x if trace is None else trace.holder(x))._data
            if type(x) is float:
                x = float64(x)
            elif type(x) is not ndarray or x.base is not None:
                check_not_overwritten(node)
            if node.requires_grad:
                requires_grad = True
            elif node.name is not None or node.inputs:
                shown = True  # no gradient is wanted, but a picture would miss it
            if kind is None or node._traced:
                kind = node._kind
        elif (lifted := lift(x)) is not x:
            return record(op, tuple([lifted if arg is x else arg for arg in args]), params)
        if type(x) is ndarray:
            foreign = foreign or node is None or x.flags.writeable  # the user can change it
            size = size if size > x.size else x.size
        elif trace is not None and isinstance(x, Operand):
            x = x.copy()  # a stand-in for an array can be changed in place too
        inputs.append(node)
        data.append(x)

    if trace is not None:
        y = op.apply(data, params)
    elif size >= blocks.SHORT and op.elementwise and op.builtin and op is not identity:
        y = blocks.compute(op, data, params)
    else:
        y = op.compute(*data, **params)
    if foreign and type(y) is ndarray and (y is data[0] or y.base is not None and _shares(y, data)):
        y = y.copy("K")  # a view of an array that the user may change
    if y.dtype.kind != "f":  # comparisons and indices leave the graph
        if not kind._traced:
            return y
        requires_grad = False
    y = freeze(y)

    if not mode.recording:
        requires_grad = shown = False
    if not (requires_grad or shown or kind._traced or op.view or mode.observer):
        return make(kind, y, None, (), (), None, False)
    saved = [float64(y) if type(y) is float else y, *data]
    lean = (
        mode.lean and not kind._traced and (size >= LARGE or type(y) is ndarray and y.size >= LARGE)
    )
    if foreign or lean:
        _protect(op, inputs, saved, lean, kind._traced)
    if lean and not op.view:
        inputs = [x.inputs[0] if x is not None and x.op is handle else x for x in inputs]
    node = make(kind, y, op, tuple(inputs), tuple(saved), params, requires_grad)
    if mode.observer:
        mode.observer.created(node)
    if lean and not op.view and y is not saved[0] and type(y) is ndarray:
        # No rule reads `y`, so only a handle holds it, and it is freed when the user lets go.
        node._data = saved[0]
        return make(kind, y, handle, (node,), (saved[0], saved[0]), {}, requires_grad)
    return node


def _shares(y: ndarray, data: list[Any]) -> bool:
    return any(type(x) is ndarray and np.may_share_memory(x, y) for x in data)


def _protect(op: Op, inputs: list[Any], saved: list[Any], lean: bool, keep_all: bool) -> None:
    """Copy the arrays that rules will read and the user can change. If `lean`, drop the unread."""
    read = op.reads(inputs, len(saved))
    for k, x in enumerate(saved):
        if type(x) is ndarray:
            if k in read or keep_all or x.size < LARGE:
                if k and (inputs[k - 1] is None or x.flags.writeable):
                    saved[k] = snapshot(x)
            elif lean:
                saved[k] = hollow(x.shape, x.dtype)


def holder_of(node: Node) -> Any:
    """What holds this node's `_data` and `_grad`: itself, or its stand-in while `jit` traces."""
    trace = current_mode().trace
    return node if trace is None else trace.holder(node)


def base_of(node: Any) -> Any:
    """The node whose memory NumPy would share with this one."""
    while node.op is not None and node.op.view:
        node = node.inputs[0]
    return node


def check_not_overwritten(node: Node) -> None:
    data = base_of(node)._data  # what existed before a `jit` trace is never overwritten in it
    if type(data) is Overwritten:
        data._thaw()


def operands_of(node: Node) -> list[Any]:
    """`node.saved` with nodes in place of numbers, so that rules run on it are recorded too."""

    def as_it_was(x: Any, data: Any) -> Any:
        if x is None:
            return data
        now = holder_of(x)._data
        if now is data or (type(now) is float and not isinstance(data, Operand) and now == data):
            return x
        return make(x._kind, freeze(data), identity, (x,), (data, data), {}, x.requires_grad)

    return [as_it_was(x, data) for x, data in zip((node, *node.inputs), node.saved, strict=True)]
