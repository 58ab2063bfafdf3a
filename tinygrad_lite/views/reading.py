"""Reading a recorded graph: its nodes, their names, and the numbers and gradients they had."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from functools import cached_property, reduce
from operator import add

import numpy as np

from ..arrays.callers import Call
from ..arrays.data import Array, conjugate, is_placeholder
from ..core.backward import backward
from ..core.node import Node, history
from ..core.op import Op, dense
from ..core.value import Value, data_of
from ..graph.bundles import Bundle
from ..graph.careful import Partial, pull_partial
from ..graph.facts import is_builtin
from ..graph.inspection import arguments_of, open_up, result_of
from ..graph.lifetime import check_not_gone
from ..graph.modes import current_mode
from ..graph.whole import is_example
from ..nn.module import Module
from ..ops.writes import Write

Use = tuple[Node, int]  # a step, and the position of one of its arguments
Variables = Mapping[str, object]

MOST_VERSIONS = 50_000_000  # bytes; a loop that fills an array makes a version with each write


class Graph:
    """All that some Values were computed from, oldest first."""

    def __init__(self, values: Sequence[Value], caller: str, variables: Variables | None) -> None:
        for value in values:
            if not isinstance(value, Value):
                raise TypeError(
                    f"tl.{caller} needs a Value, not a {type(value).__name__}: pass the result "
                    "itself (not its .data), computed from at least one tl.Value"
                )
        self.roots = {value.node: value for value in values}
        open_up(self.roots)
        self.nodes = history(self.roots)
        if current_mode().trace or any(map(is_example, self.nodes)):
            raise RuntimeError(
                f"tl.{caller} cannot see the numbers while jit or vmap is tracing; call the plain "
                "function, and look at its result"
            )
        check_not_gone(self.nodes)
        self.steps = [node for node in self.nodes if node.op]
        self.variables = _variables(variables or {})
        self.names = {node: name for node in self.nodes if (name := self.name_of(node))}
        self.uses: dict[Node, list[Use]] = defaultdict(list)
        for node in self.steps:
            for i, x in enumerate(node.inputs):
                if x is None:
                    continue
                self.uses[x].append((node, i))
                if x.op and x.name and x.name == node.name:
                    self.names.pop(x, None)  # of an array's versions, the last keeps the name
        self.is_own_pass = False  # see `start_from`
        self.skipped: set[Node] = set()  # versions of an array that there is no room for
        self.data: dict[Node, Array] = {}
        self.saved: dict[Node, Sequence[Array]] = {}  # a step's result, then its arguments
        self.recover_numbers()

    def recover_numbers(self) -> None:
        """Find the numbers that each step saw, or compute them again. Some are lost for good."""
        known: dict[Node, Array | None] = {}
        room = MOST_VERSIONS
        for node in self.nodes:
            copies = [*node.saved[:1], *(user.saved[i + 1] for user, i in self.uses[node])]
            if not self.uses[node]:
                copies.append(data_of(self.roots[node]))
            y = next((x for x in copies if not is_placeholder(x)), copies[0])
            if isinstance(node.op, Write) and y.size > node.op.small and is_placeholder(y):
                room -= y.nbytes
                if room < 0:
                    self.skipped.add(node)
            if node in self.skipped:
                known[node] = None
            else:
                known[node] = result_of(node, known) if is_placeholder(y) else y
            found, kept = [known[node], *arguments_of(node, known)], [y, *node.saved[1:]]
            self.saved[node] = [b if a is None else a for a, b in zip(found, kept, strict=True)]
            self.data[node] = self.saved[node][0]

    @cached_property
    def owned(self) -> set[Node]:
        """The leaves that belong to a module that ran: its parameters and buffers."""
        owners = {id(c.owner): c.owner for node in self.steps for c in calls_around(node)}
        modules = [owner for owner in owners.values() if isinstance(owner, Module)]
        held = [x for m in modules for _, x in m.named_parameters() + m.named_buffers()]
        return {x.node for x in held if isinstance(x, Value)}

    def name_of(self, node: Node) -> str:
        """A node's `.name`, or else the variable that holds it, or else ""."""
        return str(node.name or self.variables.get(id(node), ""))

    def dependents(self, wrt: Value) -> set[Node]:
        """The nodes whose gradient can reach `wrt`."""
        if not isinstance(wrt, Value):
            raise TypeError(f"wrt must be one Value, not a {type(wrt).__name__}")
        wanted = {wrt.node}
        for node in self.nodes:
            if any(node.inputs[i] in wanted for i in node.wanted):
                wanted.add(node)
        return wanted

    @np.errstate(all="ignore")
    def sweep(
        self, seeds: Mapping[Node, Array], wanted: Container[Node] | None = None
    ) -> dict[Node, Partial]:
        """Run a backward pass of our own, and return every node's gradient, newest first."""
        grads: dict[Node, Partial] = {}

        def keep_and_pull(node: Node, g: Partial) -> dict[int, Partial]:
            if node not in self.skipped:
                g = grads[node] = g.dense()
            chosen = [i for i in node.wanted if wanted is None or node.inputs[i] in wanted]
            return pull_partial(node, g, self.saved[node], chosen)

        start = {x: Partial.seed(conjugate(g)) for x, g in seeds.items() if x.requires_grad}
        leaves = backward(self.nodes[::-1], start, pull=keep_and_pull)
        grads |= {leaf: g.dense() for leaf, g in leaves.items()}
        return {node: grads[node] for node in reversed(self.nodes) if node in grads}

    @cached_property
    def grads(self) -> dict[Node, Partial]:
        """The gradients of the last backward pass from the roots, if there was one."""
        ends = [x for x in self.roots if not self.uses[x]]
        return self.sweep({x: x.grad for x in ends if x.grad is not None})

    @cached_property
    def paths(self) -> dict[Node, list[Use]]:
        return paths_in(self.grads)

    def start_from(self, seeds: dict[Node, Array], wanted: Container[Node] | None = None) -> None:
        """Show the gradients of a new backward pass, whatever `.grad` holds."""
        self.grads, self.is_own_pass = self.sweep(seeds, wanted), True

    def grad(self, node: Node) -> Array:
        """What `.grad` says, or None. That of a large array was not kept, and is recomputed."""
        if node.grad is not None and not self.is_own_pass:
            return node.grad
        return conjugate(self.grads[node].value) if node in self.grads else None

    @np.errstate(all="ignore")
    def share(self, uses: Sequence[Use]) -> Array | None:
        """The part of a node's gradient that comes from these of its uses."""
        x = input_of(*uses[0])
        if x not in self.grads:
            return None
        if len(uses) == len(self.uses[x]) and x not in self.roots:
            return conjugate(self.grads[x].value)
        parts = [
            pull_partial(node, self.grads[node], self.saved[node], [i])[i].value
            for node, i in uses
            if node in self.grads and i in node.wanted
        ]
        return conjugate(dense(reduce(add, parts))) if parts else None


def op_of(step: Node) -> Op:
    assert step.op is not None, "a leaf is not a step"
    return step.op


def input_of(step: Node, i: int) -> Node:
    x = step.inputs[i]
    assert x is not None, "a constant has no Node"
    return x


def calls_around(node: Node) -> list[Call]:
    """The modules and groups that were running when a node was made, outermost first."""
    calls, call = [], node.call
    while call is not None:
        calls.append(call)
        call = call.parent
    return calls[::-1]


def paths_in(grads: Mapping[Node, Partial]) -> dict[Node, list[Use]]:
    """For each node, the uses by which a backward pass came to it, in the order of `grads`."""
    paths: dict[Node, list[Use]] = defaultdict(list)
    for node in grads:
        for i in node.wanted:
            paths[input_of(node, i)].append((node, i))
    return paths


def is_op(node: Node | None, *names: str) -> bool:
    """Whether one of these built-in ops made `node`. A user's op may have any name."""
    return bool(node and node.op and node.op.name in names and is_builtin(node.op))


def _variables(variables: Variables) -> dict[int, str]:
    """The variable that holds each node or module, by its `id`, also in a list or a dict."""
    found: dict[int, str] = {}
    # IPython keeps earlier results in `_`, `_3` and `Out`, which nobody means as names.
    level = [(str(k), x) for k, x in variables.items() if k != "Out" and str(k)[:1] != "_"]
    for depth in range(3):  # the plainest name wins: `h` before `hidden[0]`
        if depth:
            level = [(f"{name}[{key}]", x) for name, held in level for key, x in _contents(held)]
        for name, x in level:
            if isinstance(x, Value | Module):
                found.setdefault(id(x.node if isinstance(x, Value) else x), name)
    return found


def _contents(held: object) -> list[tuple[object, object]]:
    """The keys and items of a container, but not those that are plain numbers or text."""
    if isinstance(held, np.ndarray) and held.dtype == object and held.ndim:
        held = list(held)
    if not isinstance(held, list | tuple | dict):
        return []
    items = held.items() if isinstance(held, dict) else enumerate(held)
    return [(key, x) for key, x in items if not isinstance(x, float | int | str)]


def spare_names(taken: Mapping[Node, str]) -> Iterator[str]:
    """v1, v2, ... for steps that have no name."""
    used = set(taken.values())
    return (name for k in itertools.count(1) if (name := f"v{k}") not in used)


def trouble(x: Array | None) -> str:
    """Gives "NaN" or "inf" if `x` holds one, and "" if it is finite, None or was not kept."""
    if isinstance(x, Bundle):
        return min(filter(None, map(trouble, x)), default="")
    if x is None or is_placeholder(x):
        return ""
    if math.isfinite(x) if isinstance(x, float) else np.isfinite(x).all():
        return ""
    return "NaN" if np.isnan(x).any() else "inf"
