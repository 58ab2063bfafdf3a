"""Which nodes get a card, and what folds into each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from ..arrays.data import is_placeholder
from ..core.node import Node, by_order
from .layers import ACTIVATIONS, Item, Layer
from .reading import Graph, Use, is_op

FEW, CROWD = 8, 12  # arrows at one card: so few are easy to follow, and so many are not

Boxes = tuple[Layer, ...]  # the open layers around a card, outermost first
Placed = tuple[Item, Boxes]


class Style(Enum):
    EVERY_OP = auto()  # a card for each op
    FOLDED = auto()  # formulas, with weights on the edges, as one draws a neuron on a board
    COMPACT = auto()  # formulas, with the parameters only counted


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
    counted: list[Node] = field(default_factory=list)  # the leaves that have no card of their own

    @property
    def node(self) -> Node:
        return self.outputs[-1]

    def taken_from(self, source: Card) -> list[Node]:
        """All that an arrow from `source` stands for."""
        return self.sources[source] + self.weights.get(source, [])


def fold(
    graph: Graph, items: Sequence[Placed], wanted: Collection[Node], style: Style
) -> list[Card]:
    """The cards for some steps and closed layers, after those of their inputs; oldest first."""
    activations = [x for x, _ in items if isinstance(x, Node) and is_op(x, *ACTIVATIONS)]
    wanted = {*wanted, *graph.roots, *(activations if len(activations) > 1 else ())}
    cards = _step_cards(graph, items, wanted, style)
    inputs = _input_cards(graph, cards, wanted, style)
    home = inputs | {x: card for card in cards for x in card.outputs}
    for card in cards:
        for x in card.uses:
            if x in home:
                card.sources.setdefault(home[x], []).append(x)
        if style is Style.FOLDED and not card.layer:
            for x in _absorb_weights(graph, card, home):
                del card.sources[inputs.pop(x)]
    return [*inputs.values(), *cards]


def _step_cards(
    graph: Graph, items: Sequence[Placed], wanted: Collection[Node], style: Style
) -> list[Card]:
    """Going from the newest to the oldest, a step joins the card that uses it, if it may."""
    cards: list[Card] = []
    home: dict[Node, Card] = {}

    def host_of(step: Node, boxes: Boxes) -> Card | None:
        users = {home.get(user) for user, _ in graph.uses[step]}
        host = users.pop() if len(users) == 1 else None
        if host is None or style is Style.EVERY_OP or step in wanted or is_op(step, "softmax"):
            return None
        if host.layer:  # it takes in only what rearranges its arguments
            return host if is_op(step, "reshape", "transpose", "astype") else None
        return host if host.boxes == boxes else None

    for item, boxes in reversed(items):
        if isinstance(item, Layer):
            card = Card(_outputs(graph, item), boxes, item, item.nodes[::-1])
            home.update(dict.fromkeys(item.nodes, card))
            cards.append(card)
        elif host := host_of(item, boxes):
            host.steps.append(item)
            home[item] = host
        else:
            home[item] = Card([item], boxes, steps=[item])
            cards.append(home[item])

    for card in cards:
        card.steps.reverse()
        for step in card.steps:
            for i, x in enumerate(step.inputs):
                if x is not None and home.get(x) is not card:
                    card.uses.setdefault(x, []).append((step, i))
    return cards[::-1]


def _outputs(graph: Graph, layer: Layer) -> list[Node]:
    """The steps of a layer that are used outside it, or not at all."""
    inside = set(layer.nodes)
    users = {x: {user for user, _ in graph.uses[x]} for x in layer.nodes}
    return [x for x in layer.nodes if not users[x] or not users[x] <= inside]


def _input_cards(
    graph: Graph, cards: list[Card], wanted: Collection[Node], style: Style
) -> dict[Node, Card]:
    """Give each input a card, unless it is a plain number or its users only count it."""
    made_here = {x for card in cards for x in card.outputs}
    users: dict[Node, list[Card]] = defaultdict(list)
    for card in cards:
        for x in card.uses.keys() - made_here:
            users[x].append(card)
    users |= {x: [] for x in graph.roots if x.op is None and not graph.uses[x]}

    inputs = {}
    for x in sorted(users, key=by_order):
        if x.op is None and x not in graph.roots:
            is_array = np.ndim(graph.data[x]) and not is_placeholder(graph.data[x])
            if not (x.requires_grad or x in wanted or is_array or style is Style.EVERY_OP):
                continue  # formulas show its number
            has_room = max(len(users), len(users[x])) <= FEW and x not in graph.owned
            if not (has_room and x in graph.names) and _is_counted(graph, x, users[x], style):
                for card in users[x]:
                    card.counted.append(x)
                continue
        around = {card.boxes for card in users[x]}
        inputs[x] = Card([x], around.pop() if x in graph.owned and len(around) == 1 else ())
    return inputs


def _is_counted(graph: Graph, leaf: Node, users: list[Card], style: Style) -> bool:
    """Whether a leaf gets no card. A closed layer hides its parameters, and COMPACT hides all."""
    in_closed_layers = all(card.layer for card in users)
    is_compact = style is Style.COMPACT
    if leaf in graph.owned:
        return is_compact or in_closed_layers
    if _is_data(graph, leaf, users):
        return is_compact and all(len(card.uses) > CROWD for card in users)
    is_minor = not np.ndim(graph.data[leaf]) and leaf not in graph.names
    return is_compact or (in_closed_layers and (is_minor or len(users) > FEW))


def _is_data(graph: Graph, leaf: Node, users: list[Card]) -> bool:
    """Whether a leaf that no module owns looks like a net's input, and not like a parameter."""
    if not leaf.requires_grad or any(c.layer and c.layer.module is not None for c in users):
        return True
    # In `w * x`, where both are leaves, many neurons use `x` and only one uses `w`.
    uses = graph.uses[leaf]
    factors = (step.inputs[1 - i] if is_op(step, "multiply") else None for step, i in uses)
    return all(w and not w.op and len(graph.uses[w]) < len(uses) for w in factors)


def _absorb_weights(graph: Graph, card: Card, home: dict[Node, Card]) -> list[Node]:
    """Draw a neuron as one does on a board: weights on the edges, the bias inside."""

    def is_weight(x: Node) -> bool:
        is_shown = x in home and x in graph.names and x not in graph.roots
        is_scalar = not np.ndim(graph.data[x])
        return is_shown and is_scalar and not x.op and x.requires_grad and len(graph.uses[x]) == 1

    absorbed = []
    for step in card.steps[:-1]:
        if is_op(step, "multiply"):
            for w, x in (step.inputs, step.inputs[::-1]):
                if w and x and x in home and is_weight(w) and not is_weight(x):
                    on_edge = card.weights.setdefault(home[x], [])
                    if len(on_edge) < 2:
                        on_edge.append(w)
                        absorbed.append(w)
    added = [x for step in card.steps if is_op(step, "add") for x in step.inputs if x]
    biases = list(filter(is_weight, added))
    if absorbed and len(biases) == 1:
        card.bias = biases[0]
        absorbed.append(card.bias)
    return absorbed
