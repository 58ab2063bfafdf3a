"""Run a function once on fresh nodes; then carry derivatives through its graph, either way.

Each transform has its own fresh nodes and keeps its derivatives to itself, so nested transforms
cannot confuse theirs, and `.grad` is never touched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..core.backward import carefully, gradients, route, spoilt, sweep
from ..core.chain import dense
from ..core.data import as_data, dtype_of, freeze, lift, shape_of
from ..core.graph import history
from ..core.modes import EAGER, IN_TRANSFORM, changed, current_mode, reset_mode, set_mode, switch
from ..core.node import identity, make, next_order, operands_of
from ..core.operand import Operand
from ..core.shortcuts import quick_sweep
from ..core.unused import Partial
from ..core.value import Value, data_of
from ..ops.elementwise import astype
from .base import export, to_plain
from .batching import Batch
from .forward import Pusher
from .tree import flatten, leaves_like, unflatten


def _followed(x: Any) -> bool:
    """Whether a backward pass or a `vmap` further out depends on what happens to `x`."""
    return isinstance(x, Value) and (x._traced or x._carries_gradient())


def _fresh(x: Any) -> Value:
    if type(x) is float:
        return make(Value, x)
    if type(x) is np.ndarray and x.dtype.kind == "f":
        return make(Value, freeze(x.copy("K")))
    x = lift(x)
    if not _followed(x):
        return make(Value, as_data(data_of(x) if isinstance(x, Value) else x))
    x = x if x._carries_gradient() else x.detach()
    with switch(lean=False):
        fresh = identity(x if x.dtype.kind == "f" else x.astype(float))
    fresh.requires_grad = True
    return fresh


class Plan(NamedTuple):
    """How to sweep a recording."""

    steps: list[Value]  # the nodes between the results and the inputs, newest first
    wanted: set[Value] | None  # those and the inputs, if the graph has other nodes too
    nested: bool  # something further out follows what the sweep computes


class Recording:
    """The graph of `f(primals)`, where `primals` and the result are trees of arrays."""

    def __init__(self, f: Callable[[Any], Any], primals: Any, has_aux: bool = False) -> None:
        self.start = next_order()
        leaves, self.in_structure = flatten(primals)
        self.inputs = list(map(_fresh, leaves))
        mode = current_mode()
        inside = IN_TRANSFORM if mode is EAGER else changed(recording=True, lean=not mode.observer)
        token = set_mode(inside)
        try:
            result = f(unflatten(self.in_structure, self.inputs))
            if has_aux:
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                result, self.aux = result
            outputs, self.out_structure = flatten(result)
            self.outputs = list(map(lift, outputs))
        finally:
            reset_mode(token)

        self._plain = mode is EAGER  # so far, nothing speaks against `quick_sweep`
        self._alone = False  # the graph is known to have no leaves but the inputs
        self._plan: Plan | None = None

    @property
    def plan(self) -> Plan:
        if self._plan is None:
            self._plan = self._make_plan()
        return self._plan

    def _make_plan(self) -> Plan:
        start, wanted, nested = self.start, set(self.inputs), False
        roots = [y for y in self.outputs if isinstance(y, Value)]
        steps, ends = route(roots, start)
        if self._plain and wanted.issuperset(ends) and not any(x.inputs for x in wanted):
            self._alone = True
            return Plan(steps, None, False)
        steps = []
        for node in history(roots, lambda x: x.order > start and (x.requires_grad or x._traced)):
            if node.requires_grad and not wanted.isdisjoint(node.inputs):
                wanted.add(node)
                steps.append(node)
            for x in node.inputs:
                if x is not None and x.order < start and _followed(x):
                    nested = True
        return Plan(steps[::-1], wanted, nested)

    def result(self) -> Any:
        outputs = self.outputs
        found = to_plain(outputs, outputs) if self._alone else export(outputs, self.start, outputs)
        return unflatten(self.out_structure, found)

    def auxiliary(self) -> Any:
        leaves, structure = flatten(self.aux)
        exported = iter(export([x for x in leaves if isinstance(x, Value)], self.start))
        return unflatten(structure, [next(exported) if isinstance(x, Value) else x for x in leaves])

    def _follows(self, y: Any) -> bool:
        """Whether this output depends on the inputs."""
        return isinstance(y, Value) and (self.plan.wanted is None or y in self.plan.wanted)

    def seeds(self, tree: Any, forward: bool) -> list[Any]:
        """A user's tangents or cotangents, checked against what they belong to."""
        what = "the tangents" if forward else "the cotangents"
        given = leaves_like(self.in_structure if forward else self.out_structure, tree, what)
        seeds = []
        for seed, x in zip(map(lift, given), self.inputs if forward else self.outputs, strict=True):
            if shape_of(seed) != shape_of(x):
                raise ValueError(f"one of {what} has shape {shape_of(seed)}, not {shape_of(x)}")
            dtype = np.result_type(dtype_of(x), 1.0)
            if _followed(seed):
                seeds.append(astype(seed, dtype=dtype))
            else:
                seeds.append(as_data(data_of(seed) if isinstance(seed, Value) else seed, dtype))
        return seeds

    def pull(self, cotangents: Sequence[Any], quick: bool = False) -> list[Any]:
        """Reverse mode. With `quick`, the caller looks for NaN itself (see `core.unused`)."""
        if self._plain and current_mode() is EAGER and len(cotangents) == 1:
            (y,), (g,) = self.outputs, cotangents
            if type(y) is Value and y.inputs and y.requires_grad and not isinstance(g, Operand):
                grads = quick_sweep(y, g, False, self.start)
                if grads is not None:
                    found = [grads.pop(x) if x in grads else _zeros(x) for x in self.inputs]
                    if not grads:
                        self._alone = True
                        return found
                self._plain = False
        seeds: dict[Any, Any] = {}
        steps, wanted, nested = self.plan
        careful = nested
        for y, g in zip(self.outputs, cotangents, strict=True):
            if self._follows(y):
                seeds[y] = seeds[y] + g if y in seeds else g
                careful = careful or isinstance(g, Value)
        if quick:
            grads = sweep(steps, seeds, wanted)
        elif careful:
            grads = carefully(steps, seeds, wanted, False, operands_of if nested else None)
        else:
            grads = gradients(steps, self.inputs, seeds, wanted)
        return [dense(grads[x]) if x in grads else _zeros(x) for x in self.inputs]

    def show_observer(self, tangents: Sequence[Any] | None = None) -> None:
        """An observer can follow only a plain backward sweep, so run one for it: from all the
        entries of the result, or from those whose tangent is not finite."""
        if current_mode().observer:
            seeds = {
                y: _zeros(y) + (1 if tangents is None else ~np.isfinite(tangents[k]))
                for k, y in enumerate(self.outputs)
                if self._follows(y)
            }
            carefully(self.plan.steps, seeds, self.plan.wanted)

    @np.errstate(all="ignore")
    def push(self, tangents: Sequence[Any], quick: bool = False) -> list[Any]:
        """Forward mode, with the same care for unused entries as `pull` takes."""
        if quick or not (self.plan.nested or any(isinstance(t, Value) for t in tangents)):
            results = self._push(tangents, Pusher.push)
            if quick or not spoilt(results):
                return results
        partials = self._push([Partial.seed(t).settled() for t in tangents], Pusher.push_partial)
        return [t.value if type(t) is Partial else t for t in partials]

    def _push(self, seeds: Sequence[Any], step: Callable[..., Any]) -> list[Any]:
        tangents = dict(zip(self.inputs, seeds, strict=True))
        nodes, nested = self.plan.steps[::-1], self.plan.nested
        last_use: dict[Any, Any] = {x: node for node in nodes for x in node.inputs}
        last_use.update({y: None for y in self.outputs if isinstance(y, Value)})
        for node in nodes:
            given = {i: tangents[x] for i, x in enumerate(node.inputs) if x in tangents}
            operands = operands_of(node) if nested else node.saved
            tangents[node] = step(Pusher(node, operands, _transpose), given)
            for x in node.inputs:
                if last_use[x] is node:
                    tangents.pop(x, None)
        return [
            tangents[y] if isinstance(y, Value) and y in tangents else _zeros(y)
            for y in self.outputs
        ]


def _zeros(like: Any) -> Any:
    return np.zeros(shape_of(like), np.result_type(dtype_of(like), 1.0))[()]


def _transpose(f: Callable[[Any], Any], like: Any, t: Any) -> Any:
    recording = Recording(f, _zeros(like))
    return export(recording.pull([t], quick=type(t) is Batch), recording.start)[0]
