"""The structure of a graph: the calls that its steps were made in, and the runs that repeat."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..arrays.callers import Call
from ..core.node import Node
from ..nn.module import Module
from .notation import op_name, printable
from .reading import Graph, is_op

DEEPEST = 24  # calls inside calls; a recursive function's deeper ones count as their caller's
LONGEST_PERIOD = 256  # ops and calls in one repeat
ACTIVATIONS = ("tanh", "sigmoid", "relu", "softplus")


@dataclass(eq=False)
class Layer:
    """Steps that can be shown as one card."""

    kind: str  # "call"; "run", whose items are each a "repeat", a call or a step; "gap"; "graph"
    title: str
    items: list[Item] = field(default_factory=list)  # oldest first
    name: str = ""
    call: Call | None = None
    states: list[Node] = field(default_factory=list)  # the largest thing that each repeat hands on
    is_sum: bool = False  # the repeats only add to a total, as the losses of a batch's samples do

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for item in self.items for node in nodes_in(item)]

    @property
    def layers(self) -> list[Layer]:
        return [item for item in self.items if isinstance(item, Layer)]

    @cached_property
    def module(self) -> Module | None:
        return self.call.owner if self.call and isinstance(self.call.owner, Module) else None

    @cached_property
    def is_basic(self) -> bool:
        """Whether this is one of the library's own layers or functions, with no module in it."""
        owner = self.call and self.call.owner
        ours = str(getattr(owner, "__module__", "")).startswith("tinygrad_lite.")
        return ours and not self.holds_modules

    @cached_property
    def holds_modules(self) -> bool:
        return any(layer.module is not None or layer.holds_modules for layer in self.layers)

    @property
    def holds_calls(self) -> bool:
        return any(layer.call or layer.holds_calls for layer in self.layers)

    @property
    def label(self) -> str:
        return printable(f"layer {self.name}" if self.name.isdigit() else self.name)

    @property
    def heading(self) -> str:
        return ": ".join(filter(None, [self.label, printable(self.title)]))


Item = Layer | Node


def nodes_in(item: Item) -> list[Node]:
    return item.nodes if isinstance(item, Layer) else [item]


def title_of(item: Item) -> str:
    return item.title if isinstance(item, Layer) else op_name(item)


def find_layers(graph: Graph) -> Layer:
    """The whole graph as a layer, with the others inside it."""
    top = Layer("graph", "graph")
    layers: dict[Call, Layer] = {}
    paths: dict[int, str] = {}  # of modules, as in `state_dict`
    for node in graph.nodes:
        if node.op is None:
            continue
        calls, call, layer = [], node.call, top
        while call is not None:
            calls.append(call)
            call = call.parent
        for call in calls[::-1][:DEEPEST]:
            if call not in layers:
                if isinstance(call.owner, Module) and id(call.owner) not in paths:
                    paths = {id(m): path for path, m in call.owner.named_modules()} | paths
                name = paths.get(id(call.owner)) or graph.variables.get(id(call.owner), "")
                layers[call] = Layer("call", call.name, name=name, call=call)
                layer.items.append(layers[call])
            layer = layers[call]
        layer.items.append(node)
    for layer in [*reversed(layers.values()), top]:
        first = layer.items[0] if len(layer.items) == 1 else None
        if layer.module is not None and isinstance(first, Layer) and first.is_basic:
            layer.items = layer.items if first.module is not None else first.items  # Linear, linear
        layer.items = _rolled(layer.items, graph)
    return top


def _rolled(items: list[Item], graph: Graph) -> list[Item]:
    """`items`, with each stretch that does the same three times or more made into a run."""
    if len(items) < 3:
        return items
    kinds: dict[object, int] = {}
    codes = np.array([kinds.setdefault(_kind(x, graph), len(kinds)) for x in items])
    stretches = []
    for period in range(1, min(len(items) // 3, LONGEST_PERIOD) + 1):
        same = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        ends = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2)
        for start, stop in ends[ends[:, 1] - ends[:, 0] >= 2 * period].tolist():
            stretches.append((start, period, (stop - start) // period + 1))

    runs: dict[int, tuple[int, Layer]] = {}
    taken = np.zeros(len(items), bool)
    for start, period, count in sorted(stretches, key=lambda s: (-s[1] * (s[2] - 1), s[1])):
        stop = start + period * count
        if not taken[start:stop].any() and (run := _run(items[start:stop], period, graph)):
            runs[start], taken[start:stop] = (stop, run), True
    return [
        runs[k][1] if k in runs else x for k, x in enumerate(items) if k in runs or not taken[k]
    ]


def _kind(item: Item, graph: Graph) -> object:
    """What repeats have in common. Scalars have no shape to tell layers apart, so sizes do."""
    if not isinstance(item, Layer):
        return item.op, np.shape(graph.data[item])
    return item.title, np.shape(graph.data[item.nodes[-1]]) or len(item.nodes)


def _run(items: list[Item], period: int, graph: Graph) -> Layer | None:
    """A run of these items, if each repeat builds on the one before."""
    first, count = items[:period], len(items) // period
    if count < 20 and all(
        not isinstance(x, Layer) and not np.ndim(graph.data[x]) and not is_op(x, *ACTIVATIONS)
        for x in first
    ):
        return None  # such as a neuron's sum, which reads better as a formula
    title = ", ".join(map(title_of, first))
    if period > 2 or (period > 1 and len(title) > 24):
        title = "step"

    def repeat(k: int) -> Item:
        part = items[k * period : (k + 1) * period]
        return Layer("repeat", f"{title} {k + 1:,}", part) if period > 1 else part[0]

    if not all(_carried(repeat(k), repeat(k + 1)) for k in range(2)):
        return None
    return run_of([repeat(k) for k in range(count)], title, graph)


def run_of(repeats: list[Item], title: str, graph: Graph) -> Layer:
    """One layer for all of `repeats`, named as "blocks.0 … 23" if they are modules."""
    first, last = (
        x.name if isinstance(x, Layer) and x.call else "" for x in (repeats[0], repeats[-1])
    )
    shared = os.path.commonprefix([first, last]).rfind(".") + 1
    name = first if first == last else f"{first} … {last[shared:]}"
    run = Layer("run", f"{title} × {len(repeats):,}", repeats, name)

    nodes = nodes_in(repeats[0])
    handed = _carried(*repeats[:2]) or nodes[-1:]
    state = max(handed, key=lambda node: np.size(graph.data[node]))
    from_end = sum(node.order >= state.order for node in nodes)
    run.states = [nodes_in(repeat)[-from_end:][0] for repeat in repeats]
    run.is_sum = len(nodes) > 4 and all(
        not np.ndim(graph.data[x]) and all(is_op(user, "add") for user, _ in graph.uses[x])
        for x in handed
    )
    return run


def _carried(repeat: Item, following: Item) -> list[Node]:
    """What one repeat hands to the next."""
    used = {x for node in nodes_in(following) for x in node.inputs}
    return [node for node in nodes_in(repeat) if node in used]
