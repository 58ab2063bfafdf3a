"""The graph: a Node for each step of a computation, which points at the steps that it used."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import Protocol, Self, TypeVar

from ..arrays.callers import Call, Line
from ..arrays.data import Array
from .op import Op, Params

next_order = itertools.count().__next__
by_order = attrgetter("order")


class Node:
    """One step: `result = op(*arguments, **params)`. A leaf has no op.

    A Node is plain data and points only at older Nodes, so a graph is freed as soon as its last
    Value is. Assigning into a Value changes no Node: it points the Value at a new one.
    """

    __slots__ = (
        *("op", "inputs", "saved", "params", "wanted", "requires_grad", "order"),
        *("grad", "name", "holder", "call", "line", "__weakref__"),
    )
    holder: Callable[[], object]  # a weak reference to the Value that was made with this Node

    def __init__(
        self,
        op: Op | None,
        inputs: Sequence[Node | None],
        saved: Sequence[Array],
        params: Params,
        wanted: Sequence[int],
    ) -> None:
        self.op = op
        self.inputs = inputs  # the Node of each argument, or None for a plain number or array
        self.saved = saved  # the result and the arguments, as they were: what the rules get
        self.params = params
        self.wanted = wanted  # the positions of the arguments that require a gradient
        self.requires_grad = bool(wanted)
        self.order = next_order()  # counts up, so a Node comes after its inputs
        self.grad: Array | None = None
        self.name: str | None = None
        # For people who read the graph: where in their program the step was made.
        self.call: Call | None = None
        self.line: Line | None = None


class HasInputs(Protocol):
    """All that `history` needs of a Node."""

    @property
    def inputs(self) -> Sequence[Self | None]: ...


N = TypeVar("N", bound=HasInputs)


def history(roots: Iterable[N], include: Callable[[N], object] | None = None) -> list[N]:
    """The roots and all that they were computed from, oldest first: a topological sort.

    The walk does not enter a Node that fails `include`. It is a loop and not a recursion, since a
    graph may be a million steps deep.
    """
    nodes = list(dict.fromkeys(roots))
    seen = set(nodes)
    for node in nodes:  # the list grows as the loop runs
        for x in node.inputs:
            if x is not None and x not in seen:
                seen.add(x)
                if include is None or include(x):
                    nodes.append(x)
    nodes.sort(key=by_order)
    return nodes
