"""Graphs that will be run again or inspected, and so keep every step with all its numbers."""

from __future__ import annotations

import weakref
from collections.abc import Sequence

from ..arrays.data import Array, boxed, differentiable, snapshot
from ..arrays.operand import NotPlain
from ..core.node import Node
from ..core.op import Op, Params
from ..core.value import Value, current, leaf


def record_whole(op: Op, args: Sequence[Array], params: Params, kind: type[Node] = Node) -> Value:
    """`record`, also for steps on constants and on integers, and with nothing left out."""
    recorder, inputs, data = current(), [], []
    for x in args:
        value = recorder.resolve(x) if isinstance(x, Value) else None
        inputs.append(None if value is None else value.node)
        data.append(snapshot(x) if value is None else snapshot(boxed(value._data), ours=True))
    y = snapshot(op.own(op(*data, **params), data), ours=True)
    follows = recorder.recording and differentiable(y.dtype)
    wanted = [i for i, x in enumerate(inputs) if follows and x is not None and x.requires_grad]
    return holder_for(kind(op, inputs, [y, *data], params, wanted), y)


class Argument(Node):
    """A leaf that a transform made. Unlike a parameter, it may be assigned into."""

    in_use = True  # until the transform's function has returned


class Example(Value):
    """Under `vmap`, stands for every entry of a batch. Whatever is computed from it is recorded."""

    __slots__ = ()
    _rank, _batched = 2, True

    @staticmethod
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Value:
        return record_whole(op, args, params, ExampleNode)

    @property
    def data(self) -> Array:
        return self.detach()

    @data.setter
    def data(self, data: Array) -> None:
        self._look("assigning to .data")

    def detach(self) -> Value:
        constant = detach(self)
        constant.node.wanted, constant.node.requires_grad = (), False
        return constant

    def backward(self, gradient: Array = None, retain_graph: bool = False) -> None:
        raise RuntimeError("backward() cannot run under vmap; use tl.vmap(tl.grad(f))")

    def _look(self, purpose: str) -> Array:
        raise NotPlain(
            f"under vmap, {purpose} would see only the first example. Use np.where in place of "
            "a branch or a mask, and pass an array that you index as a Value (tl.Value(a)[i])."
        )

    def __index__(self) -> int:
        return self._look("use as a Python integer")


class ExampleNode(Node):
    """A step whose numbers are only those of the first example."""

    __slots__ = ()


detach = Op(lambda x: x, (None,), "detach", elementwise=True)


def new_example(data: Array, requires_grad: bool) -> Value:
    return holder_for(leaf(requires_grad, ExampleNode), data)


def value_of(node: Node, data: Array) -> Value:
    """One more Value for a Node that exists."""
    value: Value = object.__new__(Example if type(node) is ExampleNode else Value)
    value._data, value.node = data, node
    return value


def holder_for(node: Node, data: Array) -> Value:
    """The first Value for a new Node."""
    value = value_of(node, data)
    node.holder = weakref.ref(value)
    return value


def hand_over(value: Value, old: Node, new: Node) -> None:
    """`value` moves on to a new Node, so nobody is left to ask for the old one's gradient."""
    new.name, new.holder = old.name, weakref.ref(value)
    if old.holder() is value:
        old.holder = nobody


def nobody() -> None:
    return None


def is_example(node: Node | None) -> bool:
    return type(node) is ExampleNode


def matters(node: Node) -> bool:
    """Whether a backward pass or a `vmap` may depend on what is computed from this Node."""
    return node.requires_grad or type(node) is ExampleNode
