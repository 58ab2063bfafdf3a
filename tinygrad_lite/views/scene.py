"""A scene: some cards and the arrows between them, as Graphviz is to lay them out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ..core.node import Node
from ..graph.bundles import Bundle
from . import notation
from .cards import Card
from .debug import Harm
from .faces import Face, FaceWriter, Kind
from .layers import Layer
from .reading import spare_names, trouble
from .render import Picture

ACROSS, DOWN = 26, 20  # points between cards
RED, LINE, OUTLINE = "#c4161c", "#6e7781", "#b6bec6"
FONT = "DejaVu Sans,Verdana,sans-serif"  # equally wide, so an SVG made with one fits the other

Attributes = dict[str, str]  # of a node or an edge, for Graphviz


class Scene:
    """Users' text goes only into faces and titles, so it cannot change the structure."""

    def __init__(
        self, harm: Harm, cards: list[Card], names: dict[Node, str], name_all: bool
    ) -> None:
        self.graph, self.harm, self.cards = harm.graph, harm, cards
        self.names = _names(cards, names, name_all)
        self.writer = FaceWriter(harm, self.names)
        self.ids = {card: f"n{k}" for k, card in enumerate(cards)}
        self.above: dict[Card, Card] = {}  # the card that another is stacked under
        self.boxes: dict[str, str] = {}  # the heading of each, by the id that `dot` gives it
        self.faces: dict[str, Face] = {}  # by their ids; "n1_n2" is on the edge from "n1" to "n2"
        for card, key in self.ids.items():
            self.faces[key] = self.writer.of_card(card)
            for source in card.weights:
                self.faces[f"{self.ids[source]}_{key}"] = self.writer.of_edge(source, card)

    def stack(self, tallest: int, by_stage: bool) -> None:
        """Put layers that follow each other in one column. A stage is Conv2d, ReLU, MaxPool2d."""
        users = Counter(source for card in self.cards for source in card.sources)
        self.above, height = {}, dict.fromkeys(self.cards, 1)
        for card in self.cards:
            before = [source for source in card.sources if source.steps]
            if len(before) != 1 or card.weights or (by_stage and card.counted):
                continue
            top = before[0]
            is_chain = users[top] == 1 and top.boxes == card.boxes
            if is_chain and height[top] < tallest and (card.layer or top.layer or card.boxes):
                self.above[card], height[card] = top, height[top] + 1

    def columns(self) -> dict[Card, int]:
        """Each step as far left as it can be, and each input just before its first use."""
        column: dict[Card, int] = {}
        for card in self.cards:
            gap = 0 if card in self.above else 2 if card.weights else 1
            column[card] = max((column[x] + gap for x in card.sources if x.steps), default=0)
        for card in sorted(self.cards, key=column.__getitem__, reverse=True):
            inputs = [x for x in card.sources if not x.steps]
            column |= {x: column[card] - (2 if x in card.weights else 1) for x in inputs}
        return column

    def size(self) -> tuple[float, float]:
        """An estimate of the picture's width and height."""
        column, sizes = self.columns(), defaultdict(list)
        for face in self.faces.values():
            sizes[column[face.card] - (1 if face.kind is Kind.WEIGHT else 0)].append(face.size)
        boxes = len({box for card in self.cards for box in card.boxes})
        width = sum(max(w for w, _ in stack) + ACROSS for stack in sizes.values())
        height = max(sum(h + DOWN for _, h in stack) for stack in sizes.values())
        return width + 14 * boxes, height + 40 * max(len(card.boxes) for card in self.cards)

    def arrows(self) -> dict[tuple[Card, Card], Attributes]:
        """How each arrow looks: as thick as its share of the gradient, and red if it does harm."""
        sizes = {(x, card): self.flow(x, card) for card in self.cards for x in card.sources}
        largest = max((size for size in sizes.values() if not trouble(size)), default=0) or 1
        arrows = {}
        for (source, card), size in sizes.items():
            width = 2 if trouble(size) else 0.7 + 2.3 * (size / largest) ** 0.5
            arrows[source, card] = {"penwidth": f"{width:.2f}"}
            nodes = card.taken_from(source)
            numbers = [size, *(self.graph.data[x] for x in nodes)]
            is_harmed = not self.harm.nodes.isdisjoint(card.steps)
            if is_harmed and any(self.harm.touches(nodes, x) for x in numbers):
                arrows[source, card].update(color=RED, style="dashed")  # dashes show in greyscale
        return arrows

    def flow(self, source: Card, card: Card) -> float:
        """The largest entry of the gradient that goes back along an arrow."""
        shares = [self.graph.share(card.uses[x]) for x in card.taken_from(source)]
        parts = [part for g in shares for part in (g if isinstance(g, Bundle) else [g])]
        return np.max([np.max(np.abs(g), initial=0) for g in parts if g is not None], initial=0)

    def dot(self, look: Callable[[Face], Attributes], label: Callable[[str], str]) -> Picture:
        """The scene for Graphviz. `look` gives a face's attributes, and `label` a box's text."""
        column = self.columns()
        # In a net, the cards stand in columns that fan into each other, as neurons do.
        spans = {column[card] - column[x] for card in self.cards for x in card.sources}
        is_net = spans == {1} and sum(len(card.sources) > 2 for card in self.cards) > 2
        # Columns move apart if there is room to spare, and further where many edges cross.
        spare = max(1100 - self.size()[0], 0) / len(set(column.values()))
        across = ACROSS + min(spare, 60 if is_net else 14)

        picture = Picture("graph", format="svg")
        picture.attr(rankdir="LR", nodesep=f"{DOWN / 72:.2f}", ranksep=f"{across / 72:.2f}")
        picture.attr(splines="line" if is_net else "spline")
        picture.attr(newrank="true")  # or an edge that leaves a box and returns runs backwards
        picture.attr(fontname=FONT, fontsize="13")
        picture.attr("node", fontname=FONT)
        picture.attr("edge", color=LINE, arrowsize="0.7")

        def place(part: Picture, faces: dict[str, Face], level: int) -> None:
            inner: dict[Layer, dict[str, Face]] = defaultdict(dict)
            for key, face in faces.items():
                if len(face.card.boxes) > level:
                    inner[face.card.boxes[level]][key] = face
                    continue
                part.node(key, **look(face))
                if face.card in self.above:
                    part.body.append(f"\t{{rank=same {self.ids[self.above[face.card]]} {key}}}\n")
            for layer, members in inner.items():
                box = Picture(f"cluster_{next(iter(members))}_{level}")
                self.boxes[box.name] = layer.heading
                box.attr(label=label(layer.heading), labelloc="t", style="rounded", color=OUTLINE)
                place(box, members, level + 1)
                part.subgraph(box)

        place(picture, self.faces, 0)
        for a, b in pairwise(sorted(self.cards, key=column.__getitem__)):
            if is_net and column[a] == column[b] and a.boxes == b.boxes:
                # An invisible edge keeps neurons in their order. In a box, it has to point up.
                tail, head = (self.ids[x] for x in ((b, a) if a.boxes else (a, b)))
                picture.body.append(f"\t{tail} -> {head} [minlen=0 style=invis]\n")
        for (x, card), style in self.arrows().items():
            self.connect(picture, x, card, None if is_net else column[card] - column[x], style)
        return picture

    def connect(
        self, picture: Picture, source: Card, card: Card, span: int | None, style: Attributes
    ) -> None:
        """Draw an arrow across `span` columns, or straight. ":e" and ":w" are a card's sides."""
        ids, above, edge = self.ids, self.above, picture.edge
        tail, head = ids[source], ids[card]
        goes_down = above.get(card) is source
        if source in card.weights:
            # A label beside crossing edges is ambiguous, so the weight sits on its edge.
            edge(tail, f"{tail}_{head}:w", arrowhead="none", **style)
            edge(f"{tail}_{head}:e", head, **style)
        elif goes_down and card.boxes:
            edge(head, tail, dir="back", **style)  # or Graphviz would build the stack upwards
        elif source in above and not goes_down:
            # It leaves the foot of a stack. An invisible edge keeps the two tops level.
            top = source
            while top in above:
                top = above[top]
            edge(ids[top], head, style="invis", weight="20")
            edge(f"{tail}:e", f"{head}:w" if card in above.values() else head, **style)
        elif span is None:
            edge(f"{tail}:e", f"{head}:w", **style)
        else:
            # The path through the steps is kept straighter than the edges from leaves.
            edge(tail, head, weight="8" if source.steps else "1", minlen=str(span), **style)


def _names(cards: list[Card], given: dict[Node, str], name_all: bool) -> dict[Node, str]:
    """A name for each node that a title or a formula mentions, or for all that cards share."""
    names, spare, taken = dict(given), spare_names(given), set(given.values())
    mentioned = {x for card in cards if name_all or not card.layer for x in card.uses}
    for card in cards:
        for x in card.outputs:
            if x not in names and (not card.layer or x in mentioned):
                name = card.layer.name if card.layer else ""
                usable = name not in taken and notation.symbol(name).text == name
                names[x] = name if usable else next(spare)
                taken.add(names[x])
    return names
