"""How long a graph stays after `backward()`.

Students draw it and run it again, so it should stay. But a training loop that keeps each loss
would then keep every graph. So graphs stay up to a limit, and beyond it the oldest are let go.
"""

from __future__ import annotations

import operator
import os
import weakref
from collections.abc import Sequence
from typing import Never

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
_graphs: list[list[weakref.ref[Node]]] = []  # oldest first; weak, so that dropping a loss frees it
_allowance = 0  # bytes that may be added before the next count


def expire_later(steps: Sequence[Node]) -> None:
    """Note a graph that has been through `backward()`, and let go of what exceeds the limit."""
    global _allowance
    with_arrays = [node.saved for node in steps if type(node.saved) is list]
    with adding_up:
        _graphs.append(list(map(weakref.ref, steps)))
        _allowance -= len(steps) * NODE_BYTES + sum(map(_most_bytes, with_arrays))
        if _allowance < 0:
            kept = _release_the_excess()
            # Counting takes as long as the kept graphs are large, so wait for as much again.
            _allowance = min(max(kept, LIMIT // 200), LIMIT - kept)


def _most_bytes(saved: Sequence[Array]) -> int:
    """A quick bound on what a Node keeps, with room for its gradient."""
    return 2 * sum([x.nbytes + ARRAY_BYTES for x in _arrays(saved)])


def retain(steps: Sequence[Node]) -> None:
    """Keep this graph, even if an earlier pass has noted it."""
    spared = set(steps)
    with adding_up:
        _graphs[:] = [[ref for ref in graph if ref() not in spared] for graph in _graphs]


def _release_the_excess() -> int:
    """Keep the newest graph up to the limit, and older ones up to half of it. Return their size."""
    kept, counted, newer = 0, set[int](), set[Node]()
    survivors: list[list[weakref.ref[Node]]] = []
    for age, graph in enumerate(reversed(_graphs)):
        alive = filter(None, map(operator.call, graph))
        steps = [node for node in alive if node.inputs and node not in newer]
        arrays = {id(x): x for node in steps for x in _arrays(node.saved) if id(x) not in counted}
        size = len(steps) * NODE_BYTES + sum(x.nbytes + ARRAY_BYTES for x in arrays.values())
        size += sum(_gradient_bytes(node) for node in steps)
        if kept + size > (LIMIT // 2 if age else LIMIT):
            for node in steps:
                node.op, node.inputs, node.saved, node.params = released, (), NO_NUMBERS, {}
                node.call = None
        elif steps:
            kept += size
            counted.update(arrays)
            newer.update(steps)
            survivors.append(list(map(weakref.ref, steps)))
    _graphs[:] = survivors[::-1]
    return kept


def _gradient_bytes(node: Node) -> int:
    y = node.saved[0]
    return y.nbytes if type(y) is np.ndarray and y.size <= Op.small else 0


def _arrays(saved: Sequence[Array]) -> list[np.ndarray]:
    """The arrays whose memory a Node holds. An op with several results may name some more."""
    if isinstance(saved[0], tuple):
        saved = [*saved[0], *getattr(saved[0], "held", ()), *saved[1:]]
    return [x.base if type(x.base) is np.ndarray else x for x in saved if type(x) is np.ndarray]
