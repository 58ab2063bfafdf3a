"""Recording: apply an op to some nodes, and make a node of the result."""

from __future__ import annotations

import itertools
from typing import Any, ClassVar

import numpy as np

from .data import LARGE, READY, Overwritten, freeze, hollow, lift, snapshot
from .modes import EAGER, IN_TRANSFORM, current_mode
from .op import Op, elementwise
from .operand import Operand

next_order = itertools.count().__next__
_new = object.__new__

identity = elementwise(lambda x: x, lambda g, y, x: g, name="identity", linear=True)
handle = elementwise(lambda x: x, lambda g, y, x: g, name="identity", linear=True)


class Node(Operand):
    """The part of a `Value` that is a place in the graph. It is plain data, with no cycles."""

    __slots__ = (
        *("_data", "_grad", "name", "requires_grad"),
        *("op", "inputs", "saved", "params", "order", "__weakref__"),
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
    node = _new(kind)
    node._data = data
    node._grad = node.name = None
    node.requires_grad = requires_grad
    node.op = op
    node.inputs = inputs
    node.saved = saved
    node.params = params
    node.order = next_order()
    return node


def record(op: Op, args: tuple[Any, ...], params: dict[str, Any]) -> Any:
    """Compute `op(*args, **params)`, of which some are nodes, and remember how."""
    mode = current_mode()
    if op.scalar and (mode is EAGER or mode is IN_TRANSFORM):
        x: Any = args[0]
        if isinstance(x, Node) and type(x._data) is float and x.requires_grad:
            try:  # the shortcut for a function of one Python float
                y: Any = op.scalar(x._data)
                return make(x._kind, y, op, args, (y, x._data))
            except (ArithmeticError, ValueError):
                pass  # NumPy knows the IEEE answer

    trace = mode.trace
    inputs: list[Any] = []
    data: list[Any] = []
    kind: Any = None
    requires_grad = shown = foreign = large = False
    for arg in args:
        if not isinstance(arg, Node) and type(arg) not in READY:
            arg = lift(arg)
        if isinstance(arg, Node):
            x = arg._data if trace is None else trace.holder(arg)._data
            if type(x) is np.ndarray:
                foreign = foreign or x.flags.writeable
                if x.base is not None:
                    check_not_overwritten(arg)
            elif type(x) is float:
                x = np.float64(x)
            elif type(x) not in READY:
                check_not_overwritten(arg)
            if arg.requires_grad:
                requires_grad = True
            elif arg.name is not None or arg.inputs:
                shown = True  # no gradient is wanted, but a picture would miss it
            if kind is None or arg._traced:
                kind = arg._kind
            inputs.append(arg)
        else:
            x = arg
            foreign = foreign or type(x) is np.ndarray
            inputs.append(None)
        if type(x) is np.ndarray:
            large = large or x.size >= LARGE
        elif isinstance(x, Operand):
            x = x.copy()  # a stand-in for an array can be changed in place too
        data.append(x)

    y = op.compute(*data, **params) if trace is None else op.apply(data, params)
    if type(y) is np.ndarray and foreign and (y.base is not None or y is data[0]):
        y = y.copy("K")  # a view of an array that the user may change
    if y.dtype.kind != "f":  # comparisons and indices leave the graph
        if not kind._traced:
            return y
        requires_grad = False
    y = freeze(y)

    if not mode.recording:
        requires_grad = shown = False
    if not (requires_grad or shown or kind._traced or op.view or mode.observer):
        return make(kind, y, requires_grad=False)
    saved = [np.float64(y) if type(y) is float else y, *data]
    lean = large and mode.lean and not kind._traced
    if foreign or lean:
        _protect(op, inputs, saved, lean, keep_all=kind._traced)
    if lean and not op.view:
        inputs = [x.inputs[0] if x is not None and x.op is handle else x for x in inputs]
    node = make(kind, y, op, tuple(inputs), tuple(saved), params, requires_grad)
    if mode.observer:
        mode.observer.created(node)
    if lean and not op.view and y is not saved[0] and type(y) is np.ndarray:
        # No rule reads `y`, so only a handle holds it, and it is freed when the user lets go.
        node._data = saved[0]
        return make(kind, y, handle, (node,), (saved[0], saved[0]), {}, requires_grad)
    return node


def _protect(op: Op, inputs: list[Any], saved: list[Any], lean: bool, keep_all: bool) -> None:
    """Copy the arrays that rules will read and the user can change. If `lean`, drop the unread."""
    for k, x in enumerate(saved):
        if type(x) is np.ndarray:
            if x.size < LARGE or keep_all or op.reads(k, inputs):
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
    while node.op and node.op.view:
        node = node.inputs[0]
    return node


def check_not_overwritten(node: Node) -> None:
    data = holder_of(base_of(node))._data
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
