"""Reading a recorded graph: its nodes, their names, and the numbers and gradients they had."""

from __future__ import annotations

import itertools
import linecache
import math
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import add
from typing import Any

import numpy as np

from ..core.backward import sweep
from ..core.chain import dense
from ..core.data import Overwritten
from ..core.graph import history
from ..core.modes import current_mode
from ..core.unused import Partial, pull_partial
from ..core.value import Value, grad_of, no_graph
from ..nn.module import Module

Node = Any
Array = Any
Use = tuple[Node, int]  # a step, and the position of one of its arguments


def node_of(value: Value) -> Node:
    return value


def call_of(node: Node) -> Any:
    return None


def source_of(item: Any) -> list[str] | None:
    """The place that a call was made from, and the code on that line."""
    call = getattr(item, "call", None) or (None if hasattr(item, "items") else call_of(item))
    if call is None:
        return None
    return [
        f"{os.path.basename(call.file)}:{call.line}",
        linecache.getline(call.file, call.line).strip(),
    ]


class Graph:
    """All that some Values were computed from, oldest first."""

    def __init__(
        self, values: Sequence[Value], caller: str, variables: Mapping[str, Any] | None = None
    ) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise TypeError(
                    f"tl.{caller} needs a Value, not a {type(value).__name__}: pass the result "
                    "itself (not its .data), computed from at least one tl.Value"
                )
        self.roots = dict.fromkeys(map(node_of, values))
        self.nodes: list[Node] = history(self.roots)
        if current_mode().trace or any(node._traced for node in self.nodes):
            raise RuntimeError(
                f"tl.{caller} cannot see the numbers while jit or vmap is tracing; call the plain "
                "function, and look at its result"
            )
        if any(node.op is no_graph for node in self.nodes):
            raise RuntimeError(
                f"tl.{caller} has no graph to show: this Value comes from a compiled step that ran "
                "backward() itself; compute it once more without tl.jit"
            )
        self.is_own_pass = False
        self.variables = _variables(variables or {})
        self.names = {node: name for node in self.nodes if (name := self.name_of(node))}
        self.uses: dict[Node, list[Use]] = defaultdict(list)
        self.saved: dict[Node, tuple[Array, ...]] = {}  # a step's result, then its arguments
        self.data: dict[Node, Array] = {}  # as it was used: a weight may have been updated since
        for node in self.nodes:
            data = node.saved[0] if node.op else node._data
            self.data[node] = data.data if type(data) is Overwritten else data
            self.saved[node] = node.saved
            for i, x in enumerate(node.inputs):
                if x is not None:
                    self.uses[x].append((node, i))
                    if x.op is None:
                        self.data[x] = node.saved[i + 1]

    @cached_property
    def owned(self) -> set[Node]:
        """The leaves that belong to a module that ran: its parameters and buffers."""
        calls = {id(call): call for node in self.nodes if (call := call_of(node))}
        owners = {}
        for call in calls.values():
            while call is not None:
                owners[id(call.owner)], call = call.owner, call.parent
        modules = [owner for owner in owners.values() if isinstance(owner, Module)]
        held = [x for m in modules for _, x in m.named_parameters() + m.named_buffers()]
        return {node_of(x) for x in held if isinstance(x, Value)}

    def name_of(self, node: Node) -> str:
        """A node's `.name`, or else the variable that holds it, or else ""."""
        return str(node.name or self.variables.get(id(node), ""))

    def paths_to(self, wrt: Value) -> dict[Node, bool]:
        """The nodes whose gradient can reach `wrt`, and whether a sweep goes on past them."""
        if not isinstance(wrt, Value):
            raise TypeError(f"wrt must be one Value, not a {type(wrt).__name__}")
        wanted = {node_of(wrt): False}
        for node in self.nodes:
            if node.requires_grad and any(x in wanted for x in node.inputs):
                wanted[node] = True
        return wanted

    @np.errstate(all="ignore")
    def sweep(
        self, seeds: dict[Node, Array], wanted: dict[Node, bool] | None = None
    ) -> dict[Node, Partial]:
        """Run a backward pass of our own, and return every node's gradient, newest first."""
        wanted = wanted or {x: x.op is not None for x in self.nodes if x.requires_grad}
        steps = [node for node in reversed(wanted) if wanted[node]]
        seeds = {node: Partial.seed(g) for node, g in seeds.items() if node in wanted}
        found = sweep(steps, seeds, wanted, keep=True, operands_of=self.saved.__getitem__)
        return {node: found[node].settled() for node in reversed(wanted) if node in found}

    @cached_property
    def grads(self) -> dict[Node, Partial]:
        """The gradients of the last backward pass from the roots, if there was one."""
        ends = [node for node in self.roots if not self.uses[node]]
        return self.sweep({node: grad_of(node) for node in ends if grad_of(node) is not None})

    def start_from(self, seeds: dict[Node, Array], wanted: dict[Node, bool] | None = None) -> None:
        """Show the gradients of a new backward pass, whatever `.grad` holds."""
        self.grads, self.is_own_pass = self.sweep(seeds, wanted), True

    def grad(self, node: Node) -> Array | None:
        """What `.grad` says. The graph keeps none for a large array, so that one is recomputed."""
        held = None if self.is_own_pass else grad_of(node)
        return self.grads[node].value if held is None and node in self.grads else held

    @np.errstate(all="ignore")
    def share(self, uses: Iterable[Use]) -> Array | None:
        """The part of a node's gradient that comes from these of its uses."""
        parts = [
            pull_partial(node, i, self.grads[node], self.saved[node]).value
            for node, i in uses
            if node in self.grads and node.inputs[i] in self.grads
        ]
        return dense(reduce(add, parts)) if parts else None


def is_op(node: Node, *names: str) -> bool:
    """Whether one of these built-in ops made `node`. A user's op may have any name."""
    return bool(node is not None and node.op and node.op.builtin and node.op.name in names)


def _variables(variables: Mapping[str, Any]) -> dict[int, str]:
    """The variable that holds each node or module, by its `id`, also in a list or a dict."""
    found: dict[int, str] = {}
    # IPython keeps earlier results in `_`, `_3` and `Out`, which nobody means as names.
    public = {k: v for k, v in variables.items() if k != "Out" and str(k)[:1] != "_"}
    for depth in range(3):  # the plainest name wins: `h` before `hidden[0]`
        for variable, held in public.items():
            for name, x in _values_at(depth, str(variable), held):
                found.setdefault(id(node_of(x) if isinstance(x, Value) else x), name)
    return found


def _values_at(depth: int, name: str, held: Any) -> Iterator[tuple[str, Any]]:
    if not depth:
        if isinstance(held, Value | Module):
            yield name, held
    elif isinstance(held, list | tuple | dict) or _is_object_array(held):
        for key, item in held.items() if isinstance(held, dict) else enumerate(held):
            if not isinstance(item, float | int | str):
                yield from _values_at(depth - 1, f"{name}[{key}]", item)


def _is_object_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype == object and x.ndim > 0


def spare_names(taken: Mapping[Node, str]) -> Iterator[str]:
    """v1, v2, ... for steps that have no name."""
    used = set(taken.values())
    return (name for k in itertools.count(1) if (name := f"v{k}") not in used)


def trouble(x: Any) -> str:
    """Gives "NaN" or "inf" if `x` holds one, and "" if it is finite or None."""
    if x is None or (math.isfinite(x) if isinstance(x, float) else np.isfinite(x).all()):
        return ""
    return "NaN" if np.isnan(x).any() else "inf"
