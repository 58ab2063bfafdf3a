"""The graph: a Node for each step of a computation, which points at the steps that it used."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from operator import attrgetter
from typing import TypeVar

from ..arrays.callers import Call, Line
from ..arrays.data import Array
from .op import Op, Params

next_order = itertools.count().__next__
by_order, requires_grad = attrgetter("order"), attrgetter("requires_grad")


class Node:
    """One step: `result = op(*arguments, **params)`. A leaf has no op.

    A Node is plain data and points only at older Nodes, so a graph is freed as soon as its last
    Value is. Assigning into a Value changes no Node: it points the Value at a new one.
    """

    __slots__ = (
        *("op", "inputs", "saved", "params", "wanted", "requires_grad", "order"),
        *("grad", "name", "holder", "call", "line", "__weakref__"),
    )
    grad: Array | None
    name: str | None
    holder: Callable[[], object]  # a weak reference to the Value that was made with this Node
    call: Call | None  # this and the next say where in the user's program the step was made
    line: Line | None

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
        self.grad = self.name = self.call = self.line = None


N = TypeVar("N")  # a Node, or anything else that has its `inputs` and `order`


def history(roots: Iterable[N], include: Callable[[N], object] | None = None) -> list[N]:
    """The roots and all that they were computed from, oldest first: a topological sort.

    The walk does not enter a Node that fails `include`. It is a loop and not a recursion, since a
    graph may be a million steps deep.
    """
    nodes = list(dict.fromkeys(roots))
    seen = set(nodes)
    for node in nodes:  # the list grows as the loop runs
        for x in node.inputs:  # type: ignore[attr-defined]
            if x is not None and x not in seen:
                seen.add(x)
                if include is None or include(x):
                    nodes.append(x)
    nodes.sort(key=by_order)
    return nodes
