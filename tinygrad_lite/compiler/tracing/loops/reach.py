"""Which leaves a backward pass would reach from some results.

A leaf that is not reached keeps None as its `.grad`, and an optimiser skips it. Native code could
only give it zeros. So a choice that decides what is reached has to be made as Python's `if` is.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from operator import or_

from ....arrays.data import Array
from ....core.node import Node, history
from ....core.value import Value, current
from ....graph.modes import current_mode


class Reach:
    def __init__(self) -> None:
        self.known: dict[Node | None, int] = {}  # sets of leaves, with a bit for each
        self.count = 0  # of the leaves so far

    def differs(self, a: Sequence[Array], b: Sequence[Array]) -> bool:
        mode = current_mode()
        if mode.trace.in_body or mode.in_transform:  # one cannot look, the other gives zeros anyway
            return False
        return self._leaves(a) != self._leaves(b)

    def _leaves(self, results: Sequence[Array]) -> int:
        values = [current().resolve(x) for x in results if isinstance(x, Value)]
        roots, known = [x.node for x in values if x.requires_grad], self.known
        new = [node for node in roots if node not in known]
        for node in history(new, lambda x: x.requires_grad and x not in known):
            if node.inputs:
                known[node] = reduce(or_, (known.get(x, 0) for x in node.inputs))
            else:
                known[node], self.count = 1 << self.count, self.count + 1
        return reduce(or_, (known[node] for node in roots), 0)
