"""A scene: the cards and arrows that show a graph, or a layer of it, in as much detail as fits."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..graph.bundles import Bundle
from . import notation
from .cards import COMPACT, EVERY_OP, FOLDED, Boxes, Card, fold
from .faces import Faces, Harm, Row, layer_name
from .layers import Layer, run_of
from .reading import Graph, spare_names, trouble
from .render import Picture

SCREEN, CARDS_ON_SCREEN = (1520, 900), 60  # in points; a larger `limit` is a larger screen
ACROSS, DOWN = 26, 20  # points between cards
FONT = "DejaVu Sans,Verdana,sans-serif"  # equally wide, so an SVG made with one fits the other

Items = list[tuple[Layer | Node, Boxes]]


class Shape(NamedTuple):
    """A card, or the label of the weights on an edge, as Graphviz is to place it."""

    kind: str  # "leaf", "step", "result", "layer", "run", "gap" or "weight"
    rows: list[Row]
    card: Card

    @property
    def size(self) -> tuple[float, float]:
        sizes = [row.size for row in self.rows]
        return max(56, *(w for w, _ in sizes)), sum(h for _, h in sizes) + 6


class Scene:
    """Users' text goes only into rows and titles, so it cannot change the structure."""

    def __init__(self, graph: Graph, harm: Harm, cards: list[Card], given: dict[Node, str]) -> None:
        self.graph, self.harm, self.cards = graph, harm, cards
        self.names = _names(cards, given, name_all=graph.is_own_pass)  # its working needs them
        self.faces = Faces(graph, harm, self.names)
        self.ids = {card: f"n{k}" for k, card in enumerate(cards)}
        self.shapes: dict[str, Shape] = {}
        self.boxes: dict[str, Layer] = {}
        self.above: dict[Card, Card] = {}  # the card that another is stacked under
        for card in cards:
            kind = "result" if card.node in graph.roots else "step" if card.steps else "leaf"
            if card.layer:
                kind = card.layer.kind if card.layer.kind in ("run", "gap") else "layer"
            self.shapes[self.ids[card]] = Shape(kind, self.faces.of(card), card)
            for source, weights in card.weights.items():
                rows = [row for w in weights for row in self.faces.weight(w)]
                self.shapes[f"{self.ids[source]}_{self.ids[card]}"] = Shape("weight", rows, card)

    def fits(self, screens: float) -> bool:
        """Whether it can be made to fit, if need be by stacking layers that follow each other."""
        for tallest, stages in ((1, True), (3, True), (2, False), (3, False), (4, False)):
            self.stack(tallest, stages)
            if all(size <= screens * most for size, most in zip(self.size(), SCREEN, strict=True)):
                return True
        return False

    def stack(self, tallest: int, stages: bool) -> None:
        """With `stages`, each layer with parameters starts a column: Conv2d, ReLU, MaxPool2d."""
        users = Counter(source for card in self.cards for source in card.sources)
        self.above, height = {}, dict.fromkeys(self.cards, 1)
        for card in self.cards:
            before = [source for source in card.sources if source.steps]
            top = before[0] if len(before) == 1 else card
            follows = top is not card and users[top] == 1 and top.boxes == card.boxes
            starts = card.weights or (stages and card.parameters) or height[top] >= tallest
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
        picture.attr(rankdir="LR", nodesep=f"{DOWN / 72:.2f}", ranksep=f"{ACROSS / 72:.2f}")
        if self.is_net():
            picture.attr(splines="line", ranksep="1.2" if self.size()[0] < 1100 else "0.4")
        picture.attr(newrank="true")  # or an edge that leaves a box and returns runs backwards
        picture.attr(fontname=FONT, fontsize="13")
        picture.attr("node", fontname=FONT)
        picture.attr("edge", color="#6e7781", arrowsize="0.7")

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
                label = title(": ".join(filter(None, [layer_name(layer), layer.title])))
                box.attr(label=label, labelloc="t", style="rounded", color="#b6bec6")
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
        below, is_net = set(self.above.values()), self.is_net()
        for x, card, size, red in edges:
            style = {
                "penwidth": f"{2 if trouble(size) else 0.7 + 2.3 * (size / largest) ** 0.5:.2f}"
            }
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
                picture.edge(tail, head, weight="8" if x.steps else "1", **style)

    def flow(self, source: Card, card: Card) -> tuple[float, bool]:
        """The largest entry of the gradient along an edge, and whether harm travels along it."""
        nodes = card.sources[source] + card.weights.get(source, [])
        shares = [g for x in nodes if (g := self.graph.share(card.uses[x])) is not None]
        shares = [part for g in shares for part in (g if isinstance(g, Bundle) else [g])]
        size = np.max([np.max(np.abs(g), initial=0) for g in shares if g is not None], initial=0)
        hurt = not self.harm.nodes.isdisjoint(card.steps)
        numbers = [size, *(self.graph.data[x] for x in nodes)]
        return size, hurt and any(self.harm.touches(nodes, x) for x in numbers)


RED = "#c4161c"


def _names(cards: list[Card], given: dict[Node, str], name_all: bool) -> dict[Node, str]:
    """A name for each node that a title or a formula mentions."""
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


def arrange(
    graph: Graph,
    harm: Harm,
    scope: Layer,
    names: dict[Node, str],
    depth: int | None = None,
    every_op: bool = False,
    limit: int = CARDS_ON_SCREEN,
) -> Scene:
    """The most detailed scene of `scope` that fits a screen, or else `limit`, or else its ends."""
    wanted = {*names, *harm.alarms}
    screens = max(limit / CARDS_ON_SCREEN, 1)
    too_large = []
    for items, ends, style in _choices(graph, scope, bool(names), depth, every_op):
        if style == EVERY_OP and len(items) > limit:
            continue
        cards = fold(graph, items, wanted | ends, style)
        if len(cards) <= limit and sum(len(card.sources) for card in cards) <= 2 * limit:
            scene = Scene(graph, harm, cards, names)
            if scene.fits(screens):
                return scene
            if every_op and scene.fits(3 * screens):
                return scene
            too_large.append(scene)
    if depth is not None or every_op:
        for scene in too_large:
            if scene.fits(3 * screens):
                return scene

    style = EVERY_OP if every_op else COMPACT
    cards = [card for card in fold(graph, items, wanted, style) if card.steps]
    for keep in (limit // 6, limit // 15, limit // 30, 0):
        middle = [x for card in cards[keep : len(cards) - keep] for x in _items_of(card)]
        gap = Layer("gap", f"{len(cards) - 2 * keep:,} cards left out", middle)
        first, last = (
            [(x, card.boxes) for card in part for x in _items_of(card)]
            for part in (cards[:keep], cards[len(cards) - keep :])
        )
        if middle or not keep:
            shown = fold(graph, [*first, *[(gap, ())] * bool(middle), *last], wanted, COMPACT)
            if len(shown) <= limit or not keep:
                scene = Scene(graph, harm, shown[-max(limit, 1) :] if not middle else shown, names)
                if scene.fits(screens):
                    break
    return scene


def _items_of(card: Card) -> list[Layer | Node]:
    return [card.layer] if card.layer else card.steps


def _choices(
    graph: Graph, scope: Layer, named: bool, depth: int | None, every_op: bool
) -> Iterator[tuple[Items, set[Node], int]]:
    """The ways to show `scope`, from the most detailed to the least."""
    asked = depth is not None or every_op

    def opened(
        items: list[Layer | Node], depth: float, roll: bool, boxes: Boxes, ends: set[Node]
    ) -> Iterator[tuple[Layer | Node, Boxes]]:
        for x in items:
            if not isinstance(x, Layer):
                yield x, boxes
            elif x.kind == "run" and not roll:
                ends.update(x.states)
                yield from opened(x.items, depth, roll, boxes, ends)
            elif x.kind == "run" and (x.is_sum or (asked and depth and _has_calls(x))):
                first, *rest = x.items  # the first shows what is inside them all
                yield from opened([first], depth, roll, boxes, ends)
                yield run_of(rest, first.title, graph), boxes
            elif x.kind == "repeat" and scope.kind != "run":
                yield from opened(x.items, depth, roll, boxes, ends)
            elif x.kind == "call" and depth and (asked or not x.is_basic):
                yield from opened(x.items, depth - 1, roll, (*boxes, x), ends)
            else:
                yield x, boxes

    seen: list[list[int]] = []
    deepest = math.inf if every_op else 0 if scope.kind == "run" else _depth(scope)
    for level in [deepest if depth is None else depth] if asked else range(int(deepest), -1, -1):
        for roll in (False, True):
            ends: set[Node] = set()
            items = list(opened(scope.items, level, roll, (), ends))
            if (key := [id(x) for x, _ in items] + [len(b) for _, b in items]) not in seen:
                seen.append(key)
                plain = not any(isinstance(x, Layer) or boxes for x, boxes in items)
                if every_op or (plain and (scope.kind != "graph" or not named)):
                    yield items, ends, EVERY_OP
                if not every_op:
                    yield items, ends, FOLDED
                    # Opening a layer of plain ops shows nothing new if its parameters stay hidden.
                    innermost = [boxes[-1] for _, boxes in items if boxes]
                    if asked or all(
                        any(isinstance(x, Layer) for x in box.items) for box in set(innermost)
                    ):
                        yield items, ends, COMPACT


def _has_calls(run: Layer) -> bool:
    return any(a.call is not b.call for a, b in pairwise(run.nodes))


def _depth(layer: Layer) -> int:
    inner = [x for x in layer.items if isinstance(x, Layer) and not x.is_basic]
    return max((_depth(x) + (x.kind == "call") for x in inner), default=0)
