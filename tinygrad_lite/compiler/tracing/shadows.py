"""While a function is traced, each Value from outside has a shadow, which takes its reads and
writes. The first read of `.data` or `.grad` makes it an input of the program."""

from __future__ import annotations

from collections.abc import Callable

from ...arrays.data import Array, shape_of
from ...core.node import Node
from ...core.value import NO_PARAMS, Value
from ...graph.modes import current_mode
from ...graph.whole import nobody
from .errors import JitError, RunPlain
from .terms import Term
from .tracer import Tracer

DATA, GRAD = "_data", "node.grad"  # the fields, as a compiled call finds them on a Value
Field = tuple["Shadow", str]


def field_of(value: Value, name: str) -> Array:
    return value._data if name == DATA else value.node.grad


def is_large(data: Array) -> bool:
    """Whether to use an array's memory again is worth the checks that this needs."""
    return type(data) is Tracer and data.nbytes >= 2**16


class Shadow(Value):
    def __init__(self, value: Value, make_input: Callable[[Array], Tracer]) -> None:
        self.value, self.make_input, self.required_grad = value, make_input, value.requires_grad
        self.now: dict[str, Array] = {}
        self.first: dict[str, Term | None] = {}  # the inputs, for fields read before any write
        self.arrays: dict[str, Tracer] = {}  # those inputs that the user could write into
        self.always_drops_grad = False  # unread, before anything that could end the call early
        self._node = ShadowNode(self)

    def read(self, name: str) -> Array:
        if name not in self.now:
            real = field_of(self.value, name)
            self.now[name] = None if real is None else self.make_input(real)
            self.first[name] = None if real is None else self.now[name].term
            if shape_of(real):
                self.arrays[name], self.now[name].exposed = self.now[name], True
        return self.now[name]

    def written(self, name: str) -> Tracer | None:
        """The array that a field began with, if it has been changed in place."""
        array = self.arrays.get(name)
        return None if array is None or array.term is self.first[name] else array

    def may_write_over(self, name: str) -> bool:
        return name in self.arrays and (is_large(self.now[name]) or self.written(name) is not None)

    def changes(self) -> dict[str, Array]:
        def is_as_read(name: str, x: Array) -> bool:
            return name in self.first and self.first[name] is getattr(x, "term", x)

        return {name: x for name, x in self.now.items() if not is_as_read(name, x)}

    def undo(self, before: dict[Field, Array]) -> list[Field]:
        """Put back what the fields held earlier. Returns those that had changed."""
        changed = []
        for name, x in list(self.now.items()):
            if (self, name) in before:
                old = before[self, name]
            elif name in self.first:
                old = (term := self.first[name]) and Tracer(current_mode().trace, term)
            else:
                del self.now[name]
                old = self.read(name)
            if getattr(x, "_term", x) is not getattr(old, "_term", old):
                self.now[name] = old
                changed.append((self, name))
        return changed

    shape = property(lambda self: self.value.shape)  # type: ignore[assignment]
    dtype = property(lambda self: self.value.dtype)  # type: ignore[assignment]

    @property
    def _data(self) -> Array:
        return self.read(DATA)

    @_data.setter
    def _data(self, data: Array) -> None:
        if shape_of(data) != self.shape:
            raise JitError("under jit, a Value from outside keeps its shape; assign .data of that")
        self.now[DATA] = data

    @property
    def node(self) -> Node:
        return self._node

    @node.setter
    def node(self, node: Node) -> None:
        if node.requires_grad or self.value.op:
            raise RunPlain("it leaves a graph in a Value from outside, by assigning into it")


class ShadowNode(Node):
    """To the trace, whatever came from outside is a leaf."""

    def __init__(self, shadow: Shadow) -> None:
        self.shadow, real = shadow, shadow.value.node
        self.op, self.inputs, self.saved, self.params, self.wanted = None, (), (), NO_PARAMS, ()
        self.order, self.name, self.holder = real.order, real.name, nobody

    requires_grad = property(lambda self: self.shadow.value.requires_grad)  # type: ignore[assignment]

    @property
    def grad(self) -> Array:
        return self.shadow.read(GRAD)

    @grad.setter
    def grad(self, grad: Array) -> None:
        if grad is not None and self.shadow.value.op:
            raise RunPlain("its backward pass goes on into a graph that was made outside")
        if GRAD not in self.shadow.now:
            trace = current_mode().trace
            self.shadow.always_drops_grad = not (trace.may_end_early or trace.in_body)
        self.shadow.now[GRAD] = grad
