"""How much of a graph to show: the most detail that fits a screen."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from ..core.node import Node
from .blame import Harm
from .cards import COMPACT, EVERY_OP, FOLDED, Boxes, Card, Placed, fold
from .layers import Item, Layer, run_of
from .reading import Graph
from .scene import Scene

SLIDE, WINDOW = (1520, 900), (1900, 700)  # in points: the room for a picture, and on a page
CARDS = 60  # on one screen; a larger `limit` is a larger screen


@dataclass
class Detail:
    """The reader's wishes, which are the arguments of `draw`."""

    graph: Graph
    depth: int | None = None
    every_op: bool = False
    limit: int = CARDS
    is_page: bool = False

    @cached_property
    def harm(self) -> Harm:
        return Harm(self.graph)

    @property
    def is_asked(self) -> bool:
        return self.depth is not None or self.every_op

    def scene(self, scope: Layer, names: dict[Node, str]) -> Scene:
        """The most detailed scene of a layer that fits, or else its two ends."""
        wanted, too_large = {*names, *self.harm.alarms}, []
        for items, states, style in self.choices(scope, bool(names)):
            if len(items) <= self.limit if style == EVERY_OP else len(states) <= self.limit // 10:
                cards = fold(self.graph, items, wanted | states, style)
                if scene := self.within_limit(cards, names):
                    if self.fits(scene, 3 if self.every_op else 1):
                        return scene
                    too_large.append(scene)
        for scene in too_large if self.is_asked or self.is_page else ():
            if self.fits(scene, 3):  # a page can be panned
                return scene

        style = EVERY_OP if self.every_op else COMPACT
        cards = [card for card in fold(self.graph, items, wanted, style) if card.steps]
        for keep in (self.limit // 6, self.limit // 15, self.limit // 30):
            ends = fold(self.graph, _with_gap(cards, keep), wanted, style)
            if (scene := self.within_limit(ends, names)) and self.fits(scene, 1):
                return scene
        ends = fold(self.graph, _with_gap(cards, 0), wanted, COMPACT)
        return Scene(self.harm, ends, names, self.is_page)

    def within_limit(self, cards: list[Card], names: dict[Node, str]) -> Scene | None:
        edges = sum(len(card.sources) for card in cards)
        is_few = len(cards) <= self.limit and edges <= 2 * self.limit
        return Scene(self.harm, cards, names, self.is_page) if is_few else None

    def fits(self, scene: Scene, screens: int) -> bool:
        """Whether it can be made to fit, if need be by stacking layers that follow each other."""
        scale = screens * max(self.limit / CARDS, 1)
        room = WINDOW if self.is_page else SLIDE
        for tallest, by_stage in ((1, True), (3, True), (2, False), (3, False), (4, False)):
            scene.stack(tallest, by_stage)
            if all(size <= scale * most for size, most in zip(scene.size(), room, strict=True)):
                return True
        return False

    def choices(
        self, scope: Layer, has_names: bool
    ) -> Iterator[tuple[list[Placed], set[Node], int]]:
        """The ways to show a layer, from the most detailed to the least."""
        depths: list[float] = [math.inf if self.depth is None else self.depth]
        if not self.is_asked:
            depths = [*range(_depth(scope), -1, -1)]
        seen = []
        for depth in depths:
            for roll in (False, True):
                states: set[Node] = set()
                items = list(self.opened(scope, depth, roll, (), states))
                if items in seen or (scope.kind == "run" and not roll):
                    continue
                seen.append(items)
                is_flat = not any(isinstance(x, Layer) or boxes for x, boxes in items)
                if self.every_op or (is_flat and (scope.kind != "graph" or not has_names)):
                    yield items, states, EVERY_OP
                if not self.every_op:
                    yield items, states, FOLDED
                    # Opening a layer of plain ops shows nothing new if its parameters stay hidden.
                    around = {boxes[-1] for _, boxes in items if boxes}
                    if self.is_asked or all(box.layers for box in around):
                        yield items, states, COMPACT

    def opened(
        self, layer: Layer, depth: float, roll: bool, boxes: Boxes, states: set[Node]
    ) -> Iterator[Placed]:
        """The steps and closed layers in `layer`. Adds to `states` those of the unrolled runs."""
        for x in layer.items:
            if not isinstance(x, Layer) or (layer.kind == "run" and roll):
                yield x, boxes
            elif x.kind == "run" and not roll:
                states.update(x.states)
                yield from self.opened(x, depth, roll, boxes, states)
            elif x.kind == "run" and (x.is_sum or (self.is_asked and depth and x.holds_calls)):
                first, *rest = x.items  # the first shows what is inside them all
                yield from self.opened(Layer("graph", "", [first]), depth, roll, boxes, states)
                yield run_of(rest, x.title.rpartition(" × ")[0], self.graph), boxes
            elif x.kind == "repeat":
                yield from self.opened(x, depth, roll, boxes, states)
            elif x.kind == "call" and depth and (self.is_asked or not x.is_basic):
                yield from self.opened(x, depth - 1, roll, (*boxes, x), states)
            else:
                yield x, boxes


def _depth(layer: Layer) -> int:
    inner = [x for x in layer.layers if not x.is_basic]
    return max((_depth(x) + (x.kind == "call") for x in inner), default=0)


def _with_gap(cards: list[Card], keep: int) -> list[Placed]:
    """The items of these cards, with all but `keep` cards at each end closed in one layer."""

    def items(card: Card) -> list[Item]:
        return [*card.steps[: -len(card.layer.nodes)], card.layer] if card.layer else [*card.steps]

    middle = cards[keep : len(cards) - keep]
    gap = Layer("gap", f"{len(middle):,} cards left out", [x for c in middle for x in items(c)])
    first, last = (
        [(x, card.boxes) for card in end for x in items(card)]
        for end in (cards[:keep], cards[keep + len(middle) :])
    )
    return [*first, (gap, ()), *last] if middle else first + last
