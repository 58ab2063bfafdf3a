"""Pickling and copying a graph, without recursion: it may be a million steps deep."""

from __future__ import annotations

import copy
import copyreg
import weakref
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from ..arrays.data import Array, freeze
from ..arrays.operand import TABLE, Operand
from ..core.node import Node, history
from ..core.value import Value, data_of
from .facts import OPENED
from .inspection import open_up
from .modes import current_mode
from .whole import Argument, ExampleNode, nobody, value_of
from .zero_d import ZeroD


class _Listed(set[Node]):
    """The Nodes that the running pickler has listed. Its memo keeps this alive until it ends."""

    def __reduce__(self) -> tuple[object, ...]:
        return tuple, ()


_listed: ContextVar[Callable[[], _Listed | None]] = ContextVar("listed", default=lambda: None)


def _ancestors(node: Node) -> tuple[object, ...]:
    """What to pickle ahead of `node`, so that each Node finds its inputs in the pickler's memo."""
    if not node.inputs:
        return ()
    listed = _listed.get()()
    if listed is None:
        listed = _Listed()
        _listed.set(weakref.ref(listed))
    if node in listed:
        return ()
    nodes = history([node], lambda x: x not in listed)
    if any(type(x.op) in OPENED for x in nodes):  # machine code cannot be pickled
        open_up([node])
        return _ancestors(node)
    listed.update(nodes)
    return listed, nodes[:-1]


def _is_in_use(node: Node) -> bool:
    """Whether a transform depends on this very Node, so that a twin would lose the gradient."""
    return isinstance(node, ExampleNode) or (isinstance(node, Argument) and node.in_use)


def _reduce_node(node: Node) -> tuple[object, ...]:
    if _is_in_use(node):
        raise TypeError(
            "inside a transform, a pickled Value would lose its gradient; use .copy() to keep it, "
            "or pickle its .data"
        )
    ancestors = _ancestors(node)
    step = node.op, node.inputs, node.saved, node.params, node.wanted
    return _rebuild_node, (ancestors, step, node.requires_grad, node.grad, node.name)


def _rebuild_node(_: object, step: tuple, requires_grad: bool, grad: Array, name: str) -> Node:
    node = Node(*step)
    node.requires_grad, node.grad, node.name = requires_grad, freeze(grad), name
    node.holder = nobody
    for x in node.saved:
        freeze(x)
    return node


for _kind in (Node, Argument, ExampleNode):
    copyreg.pickle(_kind, _reduce_node)  # type: ignore[arg-type]


def reduce_value(value: Value) -> tuple:
    if not isinstance(value, Value):
        return np.asarray(value._plain("pickling")).__reduce__()  # type: ignore[return-value]
    if value.zero_d and type(value) is not ZeroD:  # a view, whose twin has to stand alone
        value = value_of(value.node, data_of(value))
    state = getattr(value, "__dict__", None) or None  # a subclass may have one
    return _rebuild_value, (type(value), value.node, value._look("pickling")), state


def _rebuild_value(kind: type[Value], node: Node, data: Array) -> Value:
    value = object.__new__(kind)
    value._data, value.node, node.holder = data, node, weakref.ref(value)
    return value


def deepcopy_value(value: Value, memo: dict[int, object]) -> Value:
    """A twin with a graph of its own; but inside a transform, a copy that keeps the gradient."""
    mode = current_mode()
    inside = mode.in_transform or mode.trace
    if (inside and value.op) or any(map(_is_in_use, history([value.node]))):
        return value.copy("K")
    rebuild, args, state = reduce_value(value)
    twin = memo[id(value)] = rebuild(*copy.deepcopy(args, memo))
    if state:
        vars(twin).update(copy.deepcopy(state, memo))
    return twin


TABLE[Operand.__reduce__], TABLE[Operand.__deepcopy__] = reduce_value, deepcopy_value
