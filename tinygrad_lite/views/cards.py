"""Which nodes get a card, and what folds into each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np

from ..arrays.data import is_placeholder
from ..core.node import Node
from .layers import ACTIVATIONS, Item, Layer
from .reading import Graph, Use, is_op

# How much a picture shows: a card for each op; formulas, with weights on the edges as one draws
# a neuron on a board; or formulas, with the parameters only counted.
EVERY_OP, FOLDED, COMPACT = range(3)

Boxes = tuple[Layer, ...]  # the open layers around a card, outermost first
Placed = tuple[Item, Boxes]


@dataclass(eq=False)
class Card:
    """A closed layer, or a node with the unnamed steps that only it uses."""

    outputs: list[Node]
    boxes: Boxes = ()
    layer: Layer | None = None
    steps: list[Node] = field(default_factory=list)  # oldest first
    uses: dict[Node, list[Use]] = field(default_factory=dict)  # of what comes from outside
    sources: dict[Card, list[Node]] = field(default_factory=dict)  # what each other card gives it
    weights: dict[Card, list[Node]] = field(default_factory=dict)  # drawn on the edge from a source
    bias: Node | None = None
    parameters: list[Node] = field(default_factory=list)  # the leaves that are only counted

    @property
    def node(self) -> Node:
        return self.outputs[-1]


def fold(graph: Graph, items: Sequence[Placed], wanted: Collection[Node], style: int) -> list[Card]:
    """The cards for some steps and closed layers, after those of their inputs; oldest first."""
    activations = [x for x, _ in items if not isinstance(x, Layer) and is_op(x, *ACTIVATIONS)]
    wanted = {*wanted, *graph.roots, *(activations if len(activations) > 1 else ())}
    cards: list[Card] = []
    home: dict[Node, Card] = {}
    for item, boxes in reversed(items):
        if isinstance(item, Layer):
            card = Card([], boxes, item, item.nodes[::-1])
            home.update(dict.fromkeys(item.nodes, card))
            card.outputs = [
                node
                for node in item.nodes
                if not graph.uses[node] or any(home.get(u) is not card for u, _ in graph.uses[node])
            ]
            cards.append(card)
            continue
        homes = {home.get(user) for user, _ in graph.uses[item]}
        user = homes.pop() if len(homes) == 1 else None
        alone = item in wanted or is_op(item, "softmax")
        alone = alone or (style == EVERY_OP and not is_op(item, "identity"))
        if user and user.layer:  # it takes in only what rearranges its arguments
            alone = alone or not is_op(item, "reshape", "transpose", "astype")
        if alone or user is None or (not user.layer and user.boxes != boxes):
            cards.append(user := Card([item], boxes))
        home[item] = user
        user.steps.append(item)
    cards.reverse()

    for card in cards:
        card.steps.reverse()
        for step in card.steps:
            for i, x in enumerate(step.inputs):
                if x is not None and home.get(x) is not card:
                    card.uses.setdefault(x, []).append((step, i))
    inputs = _place_inputs(graph, cards, home, wanted, style)
    for card in cards:
        for x in card.uses:
            if x in home:
                card.sources.setdefault(home[x], []).append(x)
    if style == FOLDED:
        used_once = {x for x in inputs if x in graph.names and len(graph.uses[x]) == 1}
        used_once.difference_update(graph.roots)
        spare = {x for x in used_once if _is_parameter(x) and not np.ndim(graph.data[x])}
        for card in cards:
            for x in _absorb_weights(card, home, spare):
                del inputs[x]
    return [*inputs.values(), *cards]


def _place_inputs(
    graph: Graph, cards: list[Card], home: dict[Node, Card], wanted: Collection[Node], style: int
) -> dict[Node, Card]:
    """Give each input a card, unless it is a parameter of its users or a plain number."""
    users: dict[Node, list[Card]] = {}
    for card in cards:
        for x in card.uses:
            if x not in home:
                users.setdefault(x, []).append(card)
    users |= {x: [] for x in graph.roots if x.op is None and not graph.uses[x]}
    inputs = {}
    for x in sorted(users, key=lambda node: node.order):
        if x.op is None and x not in graph.roots:
            is_data = np.ndim(data := graph.data[x]) and not (x.call or is_placeholder(data))
            if not (style == EVERY_OP or x.requires_grad or x in wanted or is_data):
                continue  # a constant, which formulas show as such
            is_rare = len(users) <= 8 and len(users[x]) <= 8 and x not in graph.owned
            if not (is_rare and x in graph.names) and _is_counted(graph, x, users[x], style):
                for card in users[x]:
                    card.parameters.append(x)
                continue
        around = {card.boxes for card in users[x]}
        is_inside = x in graph.owned and len(around) == 1
        home[x] = inputs[x] = Card([x], around.pop() if is_inside else ())
    return inputs


def _is_counted(graph: Graph, x: Node, users: list[Card], style: int) -> bool:
    """Whether the leaf `x` is only counted, as one of its users' parameters."""
    closed = all(card.layer for card in users)
    if x in graph.owned:
        return closed or style == COMPACT
    if (closed and len(users) > 8) or (style == COMPACT and min(len(c.uses) for c in users) > 12):
        return True  # its edges would hide the rest
    if not x.requires_grad or any(card.layer and card.layer.module is not None for card in users):
        return False
    for step, i in graph.uses[x][:1]:  # of two leaves in a product, the data is used more often
        other = step.inputs[1 - i] if is_op(step, "multiply") else None
        if other and _is_parameter(other) and len(graph.uses[other]) < len(graph.uses[x]):
            return False
    if np.ndim(graph.data[x]):
        return style == COMPACT and (closed or len(users) > 3)
    return style == COMPACT or (closed and x not in graph.names)


def _is_parameter(x: Node) -> bool:
    return x.op is None and x.requires_grad


def _absorb_weights(card: Card, home: dict[Node, Card], spare: set[Node]) -> list[Node]:
    """Draw a neuron as one does on a board: weights on the edges, the bias inside."""
    absorbed = []
    for step in () if card.layer else card.steps[:-1]:
        if is_op(step, "multiply"):
            for w, x in (step.inputs, step.inputs[::-1]):
                is_edge = x in home and home[x] in card.sources and x not in spare
                if x and w in spare and is_edge and len(card.weights.get(home[x], ())) < 2:
                    card.weights.setdefault(home[x], []).append(w)
                    absorbed.append(w)
    added = [x for step in card.steps if is_op(step, "add") for x in step.inputs if x in spare]
    if absorbed and len(added) == 1:
        card.bias = added[0]
        absorbed.append(card.bias)
    for x in absorbed:
        del card.sources[home[x]]
    return absorbed
