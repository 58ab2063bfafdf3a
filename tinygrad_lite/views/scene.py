"""A scene: some cards and the arrows between them, as Graphviz is to lay them out."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..graph.bundles import Bundle
from . import notation
from .blame import Harm
from .cards import Card
from .faces import Faces, Row
from .layers import Layer
from .reading import spare_names, trouble
from .render import Picture

ACROSS, DOWN = 26, 20  # points between cards
RED, LINE, OUTLINE = "#c4161c", "#6e7781", "#b6bec6"
FONT = "DejaVu Sans,Verdana,sans-serif"  # equally wide, so an SVG made with one fits the other


class Shape(NamedTuple):
    """A card, or the label of the weights on an edge, as Graphviz is to place it."""

    kind: str  # "leaf", "step", "result", "layer", "run", "gap" or "weight"
    rows: list[Row]
    card: Card

    @property
    def nodes(self) -> list[Node]:
        """Those whose numbers it shows."""
        shown = dict.fromkeys(x for row in self.rows for x in row.nodes)
        outputs = [] if self.kind == "weight" else self.card.outputs
        return outputs + [x for x in shown if x.op is None and x not in outputs]

    @property
    def size(self) -> tuple[float, float]:
        sizes = [row.size for row in self.rows]
        return max(56, *(w for w, _ in sizes)), sum(h for _, h in sizes) + 6


class Scene:
    """Users' text goes only into rows and titles, so it cannot change the structure."""

    def __init__(
        self, harm: Harm, cards: list[Card], names: dict[Node, str], is_page: bool
    ) -> None:
        self.graph, self.harm, self.cards = harm.graph, harm, cards
        self.names = _names(cards, names, name_all=is_page)
        self.faces = Faces(harm, self.names)
        self.ids = {card: f"n{k}" for k, card in enumerate(cards)}
        self.shapes: dict[str, Shape] = {}
        self.boxes: dict[str, Layer] = {}
        self.above: dict[Card, Card] = {}  # the card that another is stacked under
        for card in cards:
            kind = "result" if card.node in self.graph.roots else "step" if card.steps else "leaf"
            if card.layer:
                kind = card.layer.kind if card.layer.kind in ("run", "gap") else "layer"
            self.shapes[self.ids[card]] = Shape(kind, self.faces.of(card), card)
            for source, weights in card.weights.items():
                rows = [row for w in weights for row in self.faces.weight(w)]
                self.shapes[f"{self.ids[source]}_{self.ids[card]}"] = Shape("weight", rows, card)

    def stack(self, tallest: int, by_stage: bool) -> None:
        """Put layers that follow each other in one column. A stage is Conv2d, ReLU, MaxPool2d."""
        users = Counter(source for card in self.cards for source in card.sources)
        self.above, height = {}, dict.fromkeys(self.cards, 1)
        for card in self.cards:
            before = [source for source in card.sources if source.steps]
            top = before[0] if len(before) == 1 else card
            follows = top is not card and users[top] == 1 and top.boxes == card.boxes
            starts = card.weights or (by_stage and card.parameters) or height[top] >= tallest
            if follows and not starts and (card.layer or top.layer or card.boxes):
                self.above[card], height[card] = top, height[top] + 1

    def columns(self) -> dict[Card, int]:
        """Each step as far left as it can be, and each input just before its first use."""
        column: dict[Card, int] = {}
        for card in self.cards:
            gap = 0 if card in self.above else 2 if card.weights else 1
            column[card] = max((column[x] + gap for x in card.sources if x.steps), default=0)
        for card in sorted(self.cards, key=column.__getitem__, reverse=True):
            inputs = [x for x in card.sources if not x.steps]
            column |= {x: column[card] - 1 - (x in card.weights) for x in inputs}
        return column

    def size(self) -> tuple[float, float]:
        """An estimate of the picture's width and height."""
        column, sizes = self.columns(), defaultdict(list)
        for shape in self.shapes.values():
            sizes[column[shape.card] - (shape.kind == "weight")].append(shape.size)
        boxes = len({box for card in self.cards for box in card.boxes})
        width = sum(max(w for w, _ in shapes) + ACROSS for shapes in sizes.values())
        height = max(sum(h + DOWN for _, h in shapes) for shapes in sizes.values())
        return width + 14 * boxes, height + 40 * max(len(card.boxes) for card in self.cards)

    def is_net(self) -> bool:
        """Whether the cards stand in columns that fan into each other, as neurons do."""
        column = self.columns()
        spans = {column[card] - column[x] for card in self.cards for x in card.sources}
        return spans == {1} and sum(len(card.sources) > 2 for card in self.cards) > 2

    def dot(self, style: Callable[[Shape], dict[str, str]], title: Callable[[str], str]) -> Picture:
        """The scene for Graphviz. `style` gives a shape's attributes, and `title` a box's label."""
        picture = Picture("graph", format="svg")
        # Columns move apart if there is room to spare, and further where many edges cross.
        spare = max(1100 - self.size()[0], 0) / len(set(self.columns().values()))
        across = ACROSS + min(spare, 60 if self.is_net() else 14)
        picture.attr(rankdir="LR", nodesep=f"{DOWN / 72:.2f}", ranksep=f"{across / 72:.2f}")
        picture.attr(splines="line" if self.is_net() else "spline")
        picture.attr(newrank="true")  # or an edge that leaves a box and returns runs backwards
        picture.attr(fontname=FONT, fontsize="13")
        picture.attr("node", fontname=FONT)
        picture.attr("edge", color=LINE, arrowsize="0.7")

        def place(graph: Picture, shapes: dict[str, Shape], level: int) -> None:
            inner: dict[Layer, dict[str, Shape]] = defaultdict(dict)
            for key, shape in shapes.items():
                if len(shape.card.boxes) > level:
                    inner[shape.card.boxes[level]][key] = shape
                    continue
                graph.node(key, **style(shape))
                if shape.kind != "weight" and shape.card in self.above:
                    graph.body.append(f"\t{{rank=same {self.ids[self.above[shape.card]]} {key}}}\n")
            for layer, members in inner.items():
                box = Picture(f"cluster_{next(iter(members))}_{level}")
                self.boxes[box.name] = layer
                box.attr(label=title(layer.heading), labelloc="t", style="rounded", color=OUTLINE)
                place(box, members, level + 1)
                graph.subgraph(box)

        place(picture, self.shapes, 0)
        if self.is_net():  # keep each column's cards in their order
            column = self.columns()
            for a, b in pairwise(sorted(self.cards, key=column.__getitem__)):
                if column[a] == column[b] and a.boxes == b.boxes:
                    ends = " -> ".join([self.ids[a], self.ids[b]][:: -1 if a.boxes else 1])
                    picture.body.append(f"\t{ends} [minlen=0 style=invis]\n")
        self.connect(picture)
        return picture

    def connect(self, picture: Picture) -> None:
        edges = [(x, card, *self.flow(x, card)) for card in self.cards for x in card.sources]
        largest = max((size for _, _, size, _ in edges if not trouble(size)), default=0) or 1
        below, is_net, column = set(self.above.values()), self.is_net(), self.columns()
        for x, card, size, red in edges:
            width = 2 if trouble(size) else 0.7 + 2.3 * (size / largest) ** 0.5
            style = {"penwidth": f"{width:.2f}"}
            if red:
                style.update(color=RED, style="dashed")  # the dashes survive in greyscale
            tail, head = self.ids[x], self.ids[card]
            if x in card.weights:
                # A label beside crossing edges is ambiguous, so the weight sits on its edge.
                picture.edge(tail, f"{tail}_{head}:w", arrowhead="none", **style)
                picture.edge(f"{tail}_{head}:e", head, **style)
            elif self.above.get(card) is x and card.boxes:  # in a box, Graphviz points these up
                picture.edge(head, tail, dir="back", **style)
            elif x in self.above and self.above.get(card) is not x:
                # From the foot of one stack to the top of the next. The tops stay level.
                top = x
                while top in self.above:
                    top = self.above[top]
                picture.edge(self.ids[top], head, style="invis", weight="20")
                picture.edge(f"{tail}:e", f"{head}:w" if card in below else head, **style)
            elif is_net:
                picture.edge(f"{tail}:e", f"{head}:w", **style)
            else:  # the path through the steps is kept straighter than the edges from leaves
                span = str(column[card] - column[x])  # as `size` has assumed
                picture.edge(tail, head, weight="8" if x.steps else "1", minlen=span, **style)

    def flow(self, source: Card, card: Card) -> tuple[float, bool]:
        """The largest entry of the gradient along an edge, and whether harm travels along it."""
        nodes = card.sources[source] + card.weights.get(source, [])
        shares = [g for x in nodes if (g := self.graph.share(card.uses[x])) is not None]
        shares = [part for g in shares for part in (g if isinstance(g, Bundle) else [g])]
        size = np.max([np.max(np.abs(g), initial=0) for g in shares if g is not None], initial=0)
        hurt = not self.harm.nodes.isdisjoint(card.steps)
        numbers = [size, *(self.graph.data[x] for x in nodes)]
        return size, hurt and any(self.harm.touches(nodes, x) for x in numbers)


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
