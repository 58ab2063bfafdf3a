"""The structure of a graph: the calls that its steps were made in, and the runs that repeat."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from ..arrays.callers import Call
from ..core.node import Node
from ..nn.module import Module
from .notation import op_name, printable
from .reading import Graph, calls_around, is_op

DEEPEST = 24  # calls inside calls; a recursive function's deeper ones count as their caller's
LONGEST_PERIOD = 256  # ops and calls in one repeat
LONGEST_SUM = 20  # terms; a shorter sum of scalars, such as a neuron's, reads best as a formula
ACTIVATIONS = ("tanh", "sigmoid", "relu", "softplus")


class Layer:
    """Steps that can be shown as one card: those of a call, or of the whole graph."""

    def __init__(self, title: str, items: list[Item], name: str = "", call: Call | None = None):
        self.title, self.name, self.call = title, name, call
        self.items = items  # oldest first
        self.module = call.owner if call and isinstance(call.owner, Module) else None

    @cached_property
    def nodes(self) -> list[Node]:
        return [node for item in self.items for node in nodes_in(item)]

    @property
    def layers(self) -> list[Layer]:
        return [item for item in self.items if isinstance(item, Layer)]

    @cached_property
    def calls(self) -> list[Layer]:
        """The calls inside, at any depth."""
        return [x for layer in self.layers for x in (layer, *layer.calls) if x.call]

    @cached_property
    def is_basic(self) -> bool:
        """Whether this is one of the library's own layers or functions, with no module in it."""
        home = getattr(self.call.owner, "__module__", "") if self.call else ""
        return str(home).startswith("tinygrad_lite.") and all(x.module is None for x in self.calls)

    @property
    def label(self) -> str:
        return printable(f"layer {self.name}" if self.name.isdigit() else self.name)

    @property
    def heading(self) -> str:
        return ": ".join(filter(None, [self.label, printable(self.title)]))


Item = Layer | Node


class Gap(Layer):
    """The middle of a graph that is too large to show."""


class Repeat(Layer):
    """One turn of a loop that does several things."""


class Run(Layer):
    """Repeats that each build on the one before. Each is a step, a call or a `Repeat`."""

    def __init__(self, each: str, repeats: list[Item], graph: Graph) -> None:
        first, last = (x.name if isinstance(x, Layer) else "" for x in (repeats[0], repeats[-1]))
        shared = os.path.commonprefix([first, last]).rfind(".") + 1
        name = first if first == last else f"{first} … {last[shared:]}"  # as in "blocks.0 … 23"
        super().__init__(f"{each} × {len(repeats):,}", repeats, name)
        self.each = each

        # A repeat's state is the largest thing that it hands on.
        nodes = nodes_in(repeats[0])
        handed = _handed_on(repeats[0], repeats[1]) or nodes[-1:]
        state = max(handed, key=lambda node: np.size(graph.data[node]))
        from_end = len(nodes) - nodes.index(state)
        self.states = [nodes_in(repeat)[-from_end:][0] for repeat in repeats]
        # The repeats may only add to a total, as the losses of a batch's samples do.
        self.is_sum = all(
            not np.ndim(graph.data[x]) and all(is_op(user, "add") for user, _ in graph.uses[x])
            for x in handed
        )


def nodes_in(item: Item) -> list[Node]:
    return item.nodes if isinstance(item, Layer) else [item]


def title_of(item: Item) -> str:
    return item.title if isinstance(item, Layer) else op_name(item)


def find_layers(graph: Graph) -> Layer:
    """The whole graph as a layer, with the others inside it."""
    top = Layer("graph", [])
    layers: dict[Call, Layer] = {}
    paths: dict[int, str] = {}  # of modules, as in `state_dict`
    # A step made in a transform or by `jit` may not know its call. So a layer takes in all the
    # steps up to its last one, and the arrows between layers cannot run in a circle.
    around = [calls_around(node)[:DEEPEST] for node in graph.steps]
    last: dict[Call | None, int] = {call: k for k, calls in enumerate(around) for call in calls}
    running = [top]
    for k, node in enumerate(graph.steps):
        while last.get(running[-1].call, k) < k:
            running.pop()
        for call in around[k]:
            if call not in layers:
                if isinstance(call.owner, Module) and id(call.owner) not in paths:
                    paths = {id(m): path for path, m in call.owner.named_modules()} | paths
                name = paths.get(id(call.owner)) or graph.variables.get(id(call.owner), "")
                layers[call] = Layer(call.name, [], name, call)
                running[-1].items.append(layers[call])
                running.append(layers[call])
        running[-1].items.append(node)
    for layer in [*reversed(layers.values()), top]:
        match layer.items:
            case [Layer(module=None, is_basic=True) as function] if layer.module is not None:
                layer.items = function.items  # `Linear` only calls `linear`, so one card will do
        layer.items = _rolled(layer.items, graph)
    return top


def _rolled(items: list[Item], graph: Graph) -> list[Item]:
    """`items`, with each stretch that does the same three times or more made into a Run."""
    rolled: list[Item | None] = list(items)
    taken = np.zeros(len(items), bool)
    # Those that save the most cards come first, and of those the ones with the shortest repeat.
    stretches = sorted(_stretches(items, graph), key=lambda s: s.step - (s.stop - s.start))
    for stretch in stretches:
        place = slice(stretch.start, stretch.stop)
        if not taken[place].any() and (run := _run(items[place], stretch.step, graph)):
            rolled[place] = [run] + [None] * (stretch.stop - stretch.start - 1)
            taken[place] = True
    return [item for item in rolled if item is not None]


def _stretches(items: list[Item], graph: Graph) -> Iterator[range]:
    """For each stretch of three repeats or more, the positions at which its repeats start."""
    kinds: dict[object, int] = {}
    codes = np.array([kinds.setdefault(_kind(x, graph), len(kinds)) for x in items])
    for period in range(1, min(len(items) // 3, LONGEST_PERIOD) + 1):
        recurs = np.concatenate([[False], codes[period:] == codes[:-period], [False]])
        ends = np.flatnonzero(np.diff(recurs)).reshape(-1, 2)
        for start, stop in ends[ends[:, 1] - ends[:, 0] >= 2 * period].tolist():
            count = (stop - start) // period + 1
            yield range(start, start + count * period, period)


def _kind(item: Item, graph: Graph) -> object:
    """What repeats have in common. Scalars have no shape to tell layers apart, so sizes do."""
    if not isinstance(item, Layer):
        return item.op, np.shape(graph.data[item])
    return item.title, np.shape(graph.data[item.nodes[-1]]) or len(item.nodes)


def _run(items: list[Item], period: int, graph: Graph) -> Run | None:
    """A run of these items, if each repeat builds on the one before."""
    first, count = items[:period], len(items) // period
    is_arithmetic = not any(
        isinstance(x, Layer) or np.ndim(graph.data[x]) or is_op(x, *ACTIVATIONS) for x in first
    )
    if is_arithmetic and count < LONGEST_SUM:
        return None
    title = ", ".join(map(title_of, first))
    if period > 2 or (period > 1 and len(title) > 24):
        title = "step"

    def repeat(k: int) -> Item:
        part = items[k * period : (k + 1) * period]
        return Repeat(f"{title} {k + 1:,}", part) if period > 1 else part[0]

    if not all(_handed_on(repeat(k), repeat(k + 1)) for k in range(2)):
        return None
    return Run(title, [repeat(k) for k in range(count)], graph)


def _handed_on(repeat: Item, following: Item) -> list[Node]:
    used = {x for node in nodes_in(following) for x in node.inputs}
    return [node for node in nodes_in(repeat) if node in used]
