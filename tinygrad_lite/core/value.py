"""`Value`, a number or an array that remembers how it was computed; and `record`, which is how.

Read `record`, then `Value` as far as `backward`. The rest gives access to what those two store.
"""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Never

import numpy as np
from numpy import float64
from numpy.typing import ArrayLike, DTypeLike

from ..arrays import hints
from ..arrays.callers import calling_line, current_call
from ..arrays.data import (
    SCALARS,
    Array,
    Shape,
    as_data,
    boxed,
    conjugate,
    differentiable,
    dtype_of,
    freeze,
    lift,
    one,
    shape_of,
    snapshot,
    thaw,
)
from ..arrays.operand import Operand, binary, provided, refuse_to_lose_gradient
from .arithmetic import add, divide, multiply, subtract
from .backward import steps_behind
from .node import Node
from .op import Op, Params
from .recorder import Recorder
from .saving import to_save

NO_PARAMS: Params = {}
adding_up = threading.RLock()  # threads may send gradients to the same leaf


def record(
    op: Op, args: Sequence[Array], params: Params, forward: Callable[..., Array] | None = None
) -> Value:
    """Compute `op(*args, **params)`, of which some are Values, and remember how.

    `forward` is another way to compute the same result, such as in place.
    """
    data: list[Array] = []
    inputs: list[Node | None] = []
    wanted: list[int] = []
    has_arrays = False
    for x in args:
        if isinstance(x, Value):
            source = x.node
            if source.requires_grad:
                wanted.append(len(inputs))
            inputs.append(source)
            x = x._data
            if type(x) is float:
                x = float64(x)  # Python's floats raise errors where NumPy's give inf and NaN
        else:
            inputs.append(None)
        data.append(x)
        if type(x) not in SCALARS:
            has_arrays = True

    y = (forward or op.forward)(*data, **params)
    if type(y) is not float64:
        if not differentiable(dtype_of(y)):  # comparisons and indices leave the graph
            return thaw(y)
        y, has_arrays = op.own(y, data), True

    recorder = current()
    if not (recorder.recording and (wanted or any(map(_is_named, inputs)))):
        return value_at(leaf(requires_grad=False), y)
    saved = to_save(op, [y, *data], inputs, wanted, recorder.on_show) if has_arrays else (y, *data)
    node = Node(op, inputs, saved, params, wanted)
    if recorder.on_show:
        node.call, node.line = current_call(), calling_line(3)
    return value_at(node, y)


def _is_named(node: Node | None) -> bool:
    """A constant needs no graph, but whoever has named it wants to see its uses, and theirs."""
    return node is not None and (node.name is not None or bool(node.inputs))


DEFAULT: Recorder[Value] = Recorder(record)
in_charge = ContextVar("recorder", default=DEFAULT)  # each thread has its own
current = in_charge.get


def leaf(requires_grad: bool, kind: type[Node] = Node) -> Node:
    node = kind(None, (), (), NO_PARAMS, ())
    node.requires_grad = requires_grad
    return node


def value_at(node: Node, data: Array) -> Value:
    """A Value for a new Node. It takes `data` as it is, with no copy."""
    value = object.__new__(Value)
    value._data, value.node = data, node
    node.holder = weakref.ref(value)
    return value


def _operator(op: Op, reflected: bool = False) -> Callable[[Value, ArrayLike | Value], Value]:
    """The method for `value * other` or one of its kin; if `reflected`, for `other * value`."""
    in_general = binary(op, reflected)  # it converts lists, and lets other classes have their say

    def method(value: Value, other: ArrayLike | Value) -> Value:
        if type(value) in FAMILIAR and type(other) in FAMILIAR:
            return current().record(op, (other, value) if reflected else (value, other), NO_PARAMS)
        return in_general(value, other)

    return method


@hints.with_hints(hints.VALUE)
class Value(Operand):
    """A scalar or an array that records what is computed from it, to backpropagate later.

    x = tl.Value(3.0, name="x")
    y = np.sin(x) * x
    y.backward()
    x.grad  # sin(3) + 3 cos(3)

    `Operand` adds the rest of ndarray's operators and methods. Each finds its op, and calls it.
    """

    __slots__ = ("_data", "node", "__weakref__")
    _data: Array
    node: Node  # the step that computed `_data`
    _rank = 1  # when an op is called on Operands, the one of highest rank applies it

    def __init__(
        self,
        data: ArrayLike | Value,
        *,
        name: str | None = None,
        requires_grad: bool = True,
        dtype: DTypeLike | None = None,
        **unknown: Never,
    ) -> None:
        if unknown:
            raise TypeError(f"Value() takes name=, requires_grad= and dtype=, not {min(unknown)}=")
        data = lift(data)
        if isinstance(data, Value):
            data = data._plain("Value(), which starts a new graph,")
        self._data, self.node = as_data(data, dtype), leaf(requires_grad)
        self.node.name, self.node.holder = name, weakref.ref(self)

    __add__, __radd__ = _operator(add), _operator(add, reflected=True)
    __sub__, __rsub__ = _operator(subtract), _operator(subtract, reflected=True)
    __mul__, __rmul__ = _operator(multiply), _operator(multiply, reflected=True)
    __truediv__, __rtruediv__ = _operator(divide), _operator(divide, reflected=True)

    @staticmethod
    def _apply(op: Op, args: Sequence[Array], params: Params) -> Value:
        return current().record(op, args, params)

    def backward(self, gradient: ArrayLike | None = None, retain_graph: bool = False) -> None:
        """Add to each leaf's `.grad` the derivative of this Value with respect to that leaf.

        The Values in between show this pass's gradient. A non-scalar needs `gradient`, which
        weights its entries. A large or an old graph is let go, unless `retain_graph` is true.
        """
        root = current().resolve(self).node
        if not root.requires_grad:
            raise RuntimeError(
                "this Value has no graph: it comes from constants, from tl.no_grad() or from "
                ".detach(); compute it from a Value that requires a gradient"
            )
        dtype = self.dtype
        if gradient is not None:
            seed = boxed(conjugate(self._like_self(gradient, "gradient")))
        elif self.size == 1 and dtype.kind != "c":
            seed = one(self.shape, dtype)  # the derivative of a number with respect to itself
        else:
            raise ValueError(
                f"backward() needs a scalar that is real, but this Value is {dtype} of shape "
                f"{self.shape}; reduce it with .sum() or abs(), or pass a `gradient` of that shape"
            )
        steps = steps_behind(root)
        on_the_way: dict[Node, Array] = {}
        at_the_leaves = current().backward(steps, {root: seed}, on_the_way)
        for node, g in on_the_way.items():
            node.grad = g if type(g) is float64 else freeze(conjugate(g))
        with adding_up:  # a leaf's gradient adds up, from pass to pass
            for node, g in at_the_leaves.items():
                g = float(g) if type(g) is float64 else freeze(conjugate(g))
                if node.requires_grad:
                    node.grad = g if node.grad is None else freeze(node.grad + g)
        current().finished(steps, retain_graph)

    # The graph may share `_data` and `node.grad`, so users get a copy that is theirs to change.

    @property
    def data(self) -> Array:
        """The numbers: a float for a scalar, an ndarray for a tensor. Can be assigned."""
        self = current().resolve(self)
        data = thaw(self._data, "K")
        if type(data) is not float and data.shape:
            self._data = data
        return data

    @data.setter
    def data(self, data: ArrayLike | Value) -> None:
        self = current().resolve(self)
        if data is not self._data:
            data = as_data(numbers_of(data), self.dtype, "C")
            if shape_of(data) != self.shape:
                self.node.grad = None
            self._data = data

    @property
    def grad(self) -> Array | None:
        """The gradient, shaped like `.data`; None until a backward pass reaches this Value."""
        node = current().resolve(self).node
        grad = thaw(node.grad)
        if shape_of(grad):
            node.grad = grad
        return grad

    @grad.setter
    def grad(self, grad: ArrayLike | Value | None) -> None:
        node = current().resolve(self).node
        if grad is None or grad is not node.grad:
            node.grad = None if grad is None else self._like_self(grad, ".grad")

    def _like_self(self, x: ArrayLike | Value, what: str) -> Array:
        x = numbers_of(x)
        if shape_of(x) not in ((), self.shape):
            raise ValueError(f"{what} has shape {shape_of(x)}; it needs this Value's, {self.shape}")
        return as_data(np.broadcast_to(x, self.shape) if self.shape else x, self.dtype)

    @property
    def requires_grad(self) -> bool:
        return self.node.requires_grad

    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None:
        if wanted and self.node.inputs and not self.node.wanted:
            name, self.node = self.name, leaf(True)  # it was computed from constants alone
            self.node.name, self.node.holder = name, weakref.ref(self)
        self.node.requires_grad = wanted

    @property
    def name(self) -> str | None:
        return self.node.name

    @name.setter
    def name(self, name: str | None) -> None:
        self.node.name = name

    @property
    def op(self) -> Op | None:
        """The op that computed this Value; None for a leaf."""
        return self.node.op

    @property
    @provided  # by a higher layer, which has its body
    def inputs(self) -> tuple[Value | None, ...]:
        """The op's arguments, with None for a plain number or array."""

    @property
    def shape(self) -> Shape:
        return getattr(self._data, "shape", ())

    @shape.setter
    @provided
    def shape(self, shape: Shape) -> None: ...

    @property
    def dtype(self) -> np.dtype:
        return dtype_of(self._data)

    def __repr__(self) -> str:
        def show(x: Array) -> str:
            return np.array2string(x, separator=", ") if isinstance(x, np.ndarray) else str(x)

        name = "" if self.name is None else f"name={self.name!r}, "
        dtype = "" if self.dtype == np.float64 else f", dtype={self.dtype}"
        return f"Value({name}data={show(data_of(self))}, grad={show(grad_of(self))}{dtype})"

    # Leaving the graph

    def detach(self) -> Value:
        """The same numbers as a constant, through which no gradient flows."""
        return value_at(leaf(requires_grad=False), snapshot(data_of(self), ours=True))

    def _look(self, purpose: str) -> Array:
        """The numbers, for a use that is not meant to carry a gradient, such as `.item()`."""
        return data_of(self)

    def _carries_gradient(self) -> bool:
        return self.requires_grad and current().recording

    def _plain(self, purpose: str) -> Array:
        if self._carries_gradient():
            refuse_to_lose_gradient(purpose)
        self._look(purpose)
        return self.data


FAMILIAR = {Value, float, int, float64}


def data_of(x: Value | Array) -> Array:
    """A Value's `.data` without the copy that makes it safe to change, or a plain `x` itself."""
    return current().resolve(x)._data if isinstance(x, Value) else x


def grad_of(value: Value) -> Array | None:
    """`value.grad` without the copy that makes it safe to change. Only read it."""
    return current().resolve(value).node.grad


def assign(value: Value, data: Array) -> None:
    """`value.data = data` without the copy, for a fresh array of the right shape and dtype."""
    current().resolve(value)._data = freeze(data)


def numbers_of(x: ArrayLike | Value) -> Array:
    """The numbers in anything array-like, Values included."""
    x = lift(x)
    return x._look("assignment") if isinstance(x, Value) else x
