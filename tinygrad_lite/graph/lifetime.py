"""How long a graph stays after `backward()`.

Students draw it and run it again, so it should stay. But a training loop that keeps each loss
would then keep every graph. So graphs stay up to a limit, and beyond it the oldest are let go.
"""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Never

import numpy as np

from ..arrays.data import Array, placeholder
from ..core.node import Node
from ..core.op import Op, Params
from ..core.value import adding_up

LIMIT = 72_000_000  # bytes, for all the graphs that have been through `backward()`
NODE_BYTES = 650  # a Node with its lists and scalars
ARRAY_BYTES = 130  # an array without its entries
NO_NUMBERS = (placeholder((), np.dtype(float)),)  # what a Node without its graph has saved


class Gone(Op):
    """The op of a Node whose inputs are no longer known."""

    def __init__(self, name: str, remedy: str) -> None:
        super().__init__(self.refuse, (None,), name)
        self.remedy = remedy

    def refuse(self, *args: object) -> Never:
        raise RuntimeError(self.remedy)

    def backward(
        self, g: Array, saved: Sequence[Array], params: Params, wanted: Sequence[int]
    ) -> Never:
        self.refuse()


released = Gone(
    "released graph",
    "this Value's graph is gone: to save memory, backward() lets go of a large or an old one. To "
    "use it again, call backward(retain_graph=True); to use just its numbers, .detach() it",
)
no_graph = Gone(
    "compiled step",
    "this Value came from a tl.jit step that ran backward() itself, so it has no graph; call the "
    "function without tl.jit (`step.__wrapped__`), or use .detach() to make it a constant",
)


def check_not_gone(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if isinstance(node.op, Gone):
            node.op.refuse()


if hasattr(os, "register_at_fork"):  # another thread may hold the lock at that moment
    os.register_at_fork(after_in_child=adding_up._at_fork_reinit)  # type: ignore[attr-defined]


class _Graph(NamedTuple):
    steps: list[weakref.ref[Node]]  # weak, so that dropping a loss frees its graph
    size: int  # in bytes, when it was last counted

    def alive(self) -> Iterator[Node]:
        return filter(None, map(operator.call, self.steps))


_graphs: list[_Graph] = []  # oldest first
_total = 0  # of their sizes


def expire_later(nodes: Sequence[Node]) -> None:
    """Note a graph that has been through `backward()`, and let go of what exceeds the limit."""
    global _total
    steps = list(filter(operator.attrgetter("inputs"), nodes))
    size = _size(steps, _arrays(steps))
    with adding_up:
        for age in (2, 1):  # most loops have dropped their earlier losses by now
            if len(_graphs) >= age and not any(_graphs[-age].alive()):
                _total -= _graphs.pop(-age).size
        _graphs.append(_Graph(list(map(weakref.ref, steps)), size))
        _total += size
        if _total > LIMIT:
            _total = _release_the_excess()


def retain(steps: Sequence[Node]) -> None:
    """Keep this graph, even if an earlier pass has noted it."""
    spared = set(steps)
    with adding_up:
        for graph in _graphs:
            graph.steps[:] = [ref for ref in graph.steps if ref() not in spared]


def _release_the_excess() -> int:
    """Keep the newest graph up to the limit, and older ones up to half of it. Return their size."""
    kept, counted, newer = 0, set[int](), set[Node]()
    survivors = []
    for age, graph in enumerate(reversed(_graphs)):
        steps = [node for node in graph.alive() if node.inputs and node not in newer]
        arrays = {key: x for key, x in _arrays(steps).items() if key not in counted}
        size = _size(steps, arrays)
        if kept + size > (LIMIT // 2 if age else LIMIT):
            for node in steps:
                node.op, node.inputs, node.saved, node.params = released, (), NO_NUMBERS, {}
                node.call = None
        elif steps:
            kept += size
            counted.update(arrays)
            newer.update(steps)
            survivors.append(_Graph(list(map(weakref.ref, steps)), size))
    _graphs[:] = survivors[::-1]
    return kept


def _size(steps: Sequence[Node], arrays: dict[int, np.ndarray]) -> int:
    return len(steps) * NODE_BYTES + sum([x.nbytes + ARRAY_BYTES for x in arrays.values()])


def _arrays(steps: Sequence[Node]) -> dict[int, np.ndarray]:
    """The arrays whose memory these Nodes hold, by their `id`."""
    held: list[Array] = []
    for node in steps:
        if type(node.saved) is list:  # plain numbers are saved as a tuple
            y = node.saved[0]
            held += node.saved
            if isinstance(y, tuple):  # an op with several results may name some more
                held += *y, *getattr(y, "held", ())
            elif y.size <= Op.small:
                held.append(node.grad)
    owners = [x.base if type(x.base) is np.ndarray else x for x in held if type(x) is np.ndarray]
    return {id(x): x for x in owners}
