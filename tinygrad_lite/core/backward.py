"""The backward sweep: the chain rule, applied to each node from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from typing import Any

import numpy as np

from .chain import Pieces, dense, pull
from .modes import current_mode
from .unused import Partial, has_nan, pull_partial

Gradients = dict[Any, Any]  # node -> gradient
Wanted = dict[Any, bool] | None  # node -> whether to go on to its inputs


def sweep(
    seeds: Gradients,
    wanted: Wanted = None,
    visited: Gradients | None = None,
    operands_of: Callable[[Any], Any] | None = None,
) -> Gradients:
    """Carry gradients from `seeds` back to the leaves, and return the leaves' gradients.

    Only `wanted` nodes get a gradient; by default, all that require one. `visited` collects the
    gradients of the nodes in between. Rules get saved numbers, or `operands_of(node)`.
    """
    grads = dict(seeds)
    # A node is newer than its inputs, so by the time it is the newest one waiting, every node
    # that uses it has added its share.
    waiting = sorted(
        [(-node.order, node) for node in seeds if (node.op if wanted is None else wanted[node])]
    )
    while waiting:
        node = heappop(waiting)[1]
        g = grads.pop(node)
        operands = node.saved
        floats = node.params is None and type(g) is float
        if floats:
            rules, arguments = node.op.rules, (g, *operands)
        elif type(g) is Pieces:
            g = dense(g)
        elif type(g) is Partial:
            g = g.settled()
            if operands_of:
                operands = operands_of(node)
        if visited is not None:
            visited[node] = g
        i = -1
        for x in node.inputs:
            i += 1  # noqa: SIM113 (this is the engine's hottest loop, and `enumerate` shows)
            if x is None or not (x.requires_grad if wanted is None else x in wanted):
                continue
            if floats:
                try:
                    share: Any = float(rules[i](*arguments))
                except (ArithmeticError, TypeError):  # Python's 1/0; NumPy will give inf
                    share = pull(node, i, g, operands)
            else:
                share = (pull_partial if type(g) is Partial else pull)(node, i, g, operands)
            if x in grads:
                grads[x] = grads[x] + share
            else:
                grads[x] = share
                if x.op if wanted is None else wanted[x]:
                    heappush(waiting, (-x.order, x))
    return grads


def spoilt(results: Iterable[Any], seeds: Gradients | None = None) -> bool:
    """Whether a quick sweep ended in NaN, which a careful one may avoid (see `unused`)."""
    trace = current_mode().trace
    return trace.may_have_nan(results, seeds) if trace else any(map(has_nan, results))


@np.errstate(all="ignore")
def gradients(seeds: Gradients, wanted: Wanted = None, visited: Any = None) -> Gradients:
    """`sweep` on plain numbers: quickly, and again with care if that ends in NaN."""
    if not current_mode().observer:
        grads = sweep(seeds, wanted, visited)
        for node, g in grads.items():
            if type(g) is Pieces:
                grads[node] = dense(g)
        if not spoilt(grads.values(), seeds):
            return grads
    return carefully(seeds, wanted, visited)


@np.errstate(all="ignore")
def carefully(
    seeds: Gradients, wanted: Wanted = None, visited: Any = None, operands_of: Any = None
) -> Gradients:
    """`sweep`, such that entries that were never used contribute nothing."""
    observer = current_mode().observer
    if observer and visited is None:
        visited = {}
    partials = {node: Partial.seed(g) for node, g in seeds.items()}
    leaves = {x: g.settled() for x, g in sweep(partials, wanted, visited, operands_of).items()}
    if observer:
        observer.swept(visited | leaves)
    if visited:
        visited.update({node: g.value for node, g in visited.items()})
    return {node: g.value for node, g in leaves.items()}
