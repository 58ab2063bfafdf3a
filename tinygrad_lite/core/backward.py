"""The backward sweep: the chain rule, applied to each node from the newest to the oldest."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np

from .chain import dense, pull
from .graph import by_order
from .modes import current_mode
from .unused import Partial, has_nan, pull_partial

Gradients = dict[Any, Any]  # node -> gradient
Wanted = Collection[Any] | None  # the nodes that get a gradient; by default, all that require one


def route(roots: Iterable[Any], since: int = -1) -> tuple[list[Any], list[Any]]:
    """The nodes that a gradient passes through from `roots`, newest first, and those it ends at.

    It ends at a leaf, a constant, or a node made before `since`.
    """
    steps: list[Any] = []
    ends: list[Any] = []
    seen = {None}  # None is the input that stands for a plain number or array
    todo = [roots]
    for nodes in todo:
        for x in nodes:
            if x not in seen:
                seen.add(x)
                if x.inputs and x.requires_grad and x.order > since:
                    steps.append(x)
                    todo.append(x.inputs)
                else:
                    ends.append(x)
    steps.sort(key=by_order, reverse=True)
    return steps, ends


def sweep(
    steps: list[Any],
    seeds: Gradients,
    wanted: Wanted = None,
    keep: bool = False,
    operands_of: Callable[[Any], Any] | None = None,
) -> Gradients:
    """Carry gradients from `seeds` through `steps`, and return those of the nodes they end at.

    A node is newer than its inputs, so by its turn, every node that uses it has added its share.
    With `keep`, the steps' gradients are returned too. Rules get `operands_of(node)`, by default
    the saved numbers.
    """
    grads = dict(seeds)
    take = grads.get if keep else grads.pop
    for node in steps:
        g = take(node, None)
        if g is None:
            continue
        careful = type(g) is Partial
        g = g.settled() if careful else dense(g)
        if keep:
            grads[node] = g
        operands = operands_of(node) if operands_of else node.saved
        for i, x in enumerate(node.inputs):
            if x is not None and (x.requires_grad if wanted is None else x in wanted):
                share = (pull_partial if careful else pull)(node, i, g, operands)
                grads[x] = grads[x] + share if x in grads else share
    return grads


def spoilt(results: Iterable[Any], seeds: Gradients | None = None) -> bool:
    """Whether a quick sweep ended in NaN, which a careful one may avoid (see `unused`)."""
    trace = current_mode().trace
    return trace.may_have_nan(results, seeds) if trace else any(map(has_nan, results))


@np.errstate(all="ignore")
def gradients(
    steps: list[Any], ends: list[Any], seeds: Gradients, wanted: Wanted = None, keep: bool = False
) -> Gradients:
    """`sweep` on plain numbers: quickly, and again with care if `ends` get a NaN."""
    if not current_mode().observer:
        grads = sweep(steps, seeds, wanted, keep)
        results = {node: dense(grads[node]) for node in ends if node in grads}
        if not spoilt(results.values(), seeds):
            return grads | results
    return carefully(steps, seeds, wanted, keep)


@np.errstate(all="ignore")
def carefully(
    steps: list[Any],
    seeds: Gradients,
    wanted: Wanted = None,
    keep: bool = False,
    operands_of: Any = None,
) -> Gradients:
    """`sweep`, such that entries that were never used contribute nothing."""
    observer = current_mode().observer
    partials = {node: Partial.seed(g) for node, g in seeds.items()}
    partials = sweep(steps, partials, wanted, keep or bool(observer), operands_of)
    between = {node: partials.pop(node) for node in steps if node in partials}
    partials = between | {node: g.settled() for node, g in partials.items()}
    if observer:
        observer.swept(partials)
    return {node: g.value for node, g in partials.items()}
