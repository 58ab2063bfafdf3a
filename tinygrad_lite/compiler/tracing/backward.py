"""Trace the backward pass of a function whose results carry a graph, for a `backward` to come."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container

import numpy as np

from ...arrays.data import Array
from ...core.backward import backward
from ...core.node import Node, history
from ...core.op import dense
from ...core.value import Value
from ...graph.careful import Partial, puller
from ...graph.modes import current_mode, unwatched
from .errors import RunPlain
from .loops.bodies import term_of
from .shadows import DATA, Shadow, ShadowNode
from .terms import Term, either

MAX_GROUPS = 16


class BackwardPass:
    """For some results: the steps that led to them, and the gradients of the Values they used."""

    def __init__(self, results: list[Value], earlier: list[Value], name: str) -> None:
        """`earlier` are the other results that these were computed from. The pass ends at them."""
        trace, self.results, self.earlier, self.name = current_mode().trace, results, earlier, name
        nodes = _behind(results, {y.node for y in earlier})
        self.steps = [node for node in nodes if node.op]
        self.sources: list[Shadow] = [n.shadow for n in nodes if type(n) is ShadowNode]
        for node in self.steps:
            for i in node.wanted:
                x = node.inputs[i]
                if type(x) is ShadowNode and node.saved[i + 1].term is not x.shadow.first.get(DATA):
                    raise RunPlain("its result carries a graph through a Value that it has changed")

        # The backward pass is a program of its own, and so has checks of its own.
        doings = trace.doings
        with trace.own_alarms() as alarms:
            self.inputs, self.outputs = self._trace(nodes[::-1])
        self.doubts = either(alarms.failures + alarms.nans)
        if trace.doings != doings:
            raise RunPlain("its backward pass prints, or looks at data")

    @unwatched
    @np.errstate(all="ignore")
    def _trace(self, steps: list[Node]) -> tuple[list[Term], list[Term]]:
        """From the gradients of the results to those of the sources.

        In a careful trace, the masks of the live entries follow both (see `graph.careful`).
        """
        trace = current_mode().trace
        inputs = seeds = [trace.input(np.ones(y.shape, y.dtype)[()]) for y in self.results]
        if trace.careful:
            masks = [trace.input(np.ones(y.shape, bool)[()]) for y in self.results]
            inputs, seeds = inputs + masks, list(map(Partial, inputs, masks))
        given = {y.node: g for y, g in zip(self.results, seeds, strict=True)}
        grads = backward(steps, given, pull=puller(None, careful=trace.careful))
        outputs = [dense(grads[x.node]) for x in (*self.sources, *self.earlier)]
        if trace.careful:
            outputs = [g.value for g in outputs] + [g.mask() for g in outputs]
        return [x.term for x in inputs], list(map(term_of, outputs))


def _behind(results: list[Value], ends: Container[Node]) -> list[Node]:
    return history([y.node for y in results], lambda node: node.requires_grad and node not in ends)


def backward_passes(results: list[Array], name: str) -> list[BackwardPass]:
    """One for each group of results that use the same Values, each after those that it uses.

    So, as without `jit`, a Value that is not used gets no `.grad`, and a result that another was
    computed from gets its share of that one's gradient.
    """
    trace = current_mode().trace
    groups: dict[frozenset[Node], list[Value]] = defaultdict(list)
    owned = [y for y in results if isinstance(y, Value) and trace.owns(y) and y.requires_grad]
    by_node = {y.node: y for y in owned}
    if trace.ran_backward or not any(y.op for y in owned):
        return []
    for y in by_node.values():
        inputs = (node.inputs[i] for node in _behind([y], by_node) for i in node.wanted)
        used = frozenset(x for x in inputs if x and (type(x) is ShadowNode or x in by_node))
        if not used:
            raise RunPlain("its result carries a graph that starts at a Value made inside")
        groups[used].append(y)
        if len(groups) > MAX_GROUPS:
            raise RunPlain(f"over {MAX_GROUPS} of its results have graphs from different Values")
    return [
        BackwardPass(groups[used], [y for node, y in by_node.items() if node in used], name)
        for used in sorted(groups, key=lambda used: max(node.order for node in used))
    ]
