"""Run a function once on fresh nodes; then carry derivatives through its graph, either way.

Each transform has its own fresh nodes and keeps its derivatives to itself, so nested transforms
cannot confuse theirs, and `.grad` is never touched.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.backward import carefully, gradients, spoilt, sweep
from ..core.chain import dense
from ..core.data import as_data, dtype_of, lift, shape_of
from ..core.graph import history
from ..core.modes import current_mode, switch
from ..core.node import identity, make, next_order, operands_of
from ..core.unused import Partial
from ..core.value import Value, data_of
from ..ops.elementwise import astype
from .base import export
from .forward import Pusher
from .tree import flatten, leaves_like, unflatten


def _followed(x: Any) -> bool:
    """Whether a backward pass or a `vmap` further out depends on what happens to `x`."""
    return isinstance(x, Value) and (x._traced or x._carries_gradient())


def _fresh(x: Any) -> Value:
    x = lift(x)
    if not _followed(x):
        return make(Value, as_data(data_of(x) if isinstance(x, Value) else x))
    x = x if x._carries_gradient() else x.detach()
    with switch(lean=False):
        fresh = identity(x if x.dtype.kind == "f" else x.astype(float))
    fresh.requires_grad = True
    return fresh


class Recording:
    """The graph of `f(primals)`, where `primals` and the result are trees of arrays."""

    def __init__(self, f: Callable[[Any], Any], primals: Any, has_aux: bool = False) -> None:
        self.start = next_order()
        leaves, self.in_structure = flatten(primals)
        self.inputs = [_fresh(x) for x in leaves]
        with switch(recording=True, lean=not current_mode().observer):
            result = f(unflatten(self.in_structure, self.inputs))
            if has_aux:
                if not (isinstance(result, tuple | list) and len(result) == 2):
                    raise TypeError("with has_aux=True, the function must return (result, aux)")
                result, self.aux = result
            outputs, self.out_structure = flatten(result)
            self.outputs = [lift(y) for y in outputs]

        # `wanted` holds the nodes that depend on the inputs, and whether a sweep goes past them.
        self.wanted = wanted = dict.fromkeys(self.inputs, False)
        self.nested = False
        start = self.start
        roots = [y for y in self.outputs if isinstance(y, Value)]
        for node in history(roots, lambda x: x.order > start and (x.requires_grad or x._traced)):
            for x in node.inputs:
                if x in wanted:
                    if node.requires_grad:
                        wanted[node] = True
                elif x is not None and x.order < start and _followed(x):
                    self.nested = True

    def result(self) -> Any:
        return unflatten(self.out_structure, export(self.outputs, self.start, self.outputs))

    def auxiliary(self) -> Any:
        leaves, structure = flatten(self.aux)
        exported = iter(export([x for x in leaves if isinstance(x, Value)], self.start))
        return unflatten(structure, [next(exported) if isinstance(x, Value) else x for x in leaves])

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
        seeds: dict[Any, Any] = {}
        for y, g in zip(self.outputs, cotangents, strict=True):
            if isinstance(y, Value) and y in self.wanted:
                seeds[y] = seeds[y] + g if y in seeds else g
        if quick:
            grads = sweep(seeds, self.wanted)
        elif self.nested or any(isinstance(g, Value) for g in cotangents):
            grads = carefully(seeds, self.wanted, None, operands_of if self.nested else None)
        else:
            grads = gradients(seeds, self.wanted)
        return [dense(grads[x]) if x in grads else _zeros(x) for x in self.inputs]

    def show_observer(self, tangents: Sequence[Any] | None = None) -> None:
        """An observer can follow only a plain backward sweep, so run one for it: from all the
        entries of the result, or from those whose tangent is not finite."""
        if current_mode().observer:
            seeds = {
                y: _zeros(y) + (1 if tangents is None else ~np.isfinite(tangents[k]))
                for k, y in enumerate(self.outputs)
                if isinstance(y, Value) and y in self.wanted
            }
            carefully(seeds, self.wanted)

    @np.errstate(all="ignore")
    def push(self, tangents: Sequence[Any], quick: bool = False) -> list[Any]:
        """Forward mode, with the same care for unused entries as `pull` takes."""
        if quick or not (self.nested or any(isinstance(t, Value) for t in tangents)):
            results = self._push(tangents, Pusher.push)
            if quick or not spoilt(results):
                return results
        partials = self._push([Partial.seed(t).settled() for t in tangents], Pusher.push_partial)
        return [t.value if type(t) is Partial else t for t in partials]

    def _push(self, seeds: Sequence[Any], step: Callable[..., Any]) -> list[Any]:
        tangents = dict(zip(self.inputs, seeds, strict=True))
        nodes = [node for node, between in self.wanted.items() if between]
        last_use: dict[Any, Any] = {x: node for node in nodes for x in node.inputs}
        last_use.update({y: None for y in self.outputs if isinstance(y, Value)})
        for node in nodes:
            given = {i: tangents[x] for i, x in enumerate(node.inputs) if x in tangents}
            operands = operands_of(node) if self.nested else node.saved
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
    return export(recording.pull([t]), recording.start)[0]
