"""How much of a graph to show: the most detail that fits a screen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..core.node import Node
from .cards import Boxes, Card, Placed, Style, fold
from .debug import Harm
from .layers import DEEPEST, Gap, Item, Layer, Repeat, Run, find_layers, nodes_in
from .notation import counted
from .reading import Graph
from .scene import Scene

SLIDE, WINDOW = (1520, 900), (1900, 700)  # in points: the room for a picture, and on a page
CARDS = 60  # on one screen; a larger `limit` is a larger screen
STRETCH = 3  # screens that a scene may take if the reader asked for its detail, or can pan it


@dataclass
class Detail:
    """Chooses scenes by the reader's wishes, which are the arguments of `draw`."""

    graph: Graph
    depth: int | None = None
    every_op: bool = False
    limit: int = CARDS
    is_page: bool = False

    def __post_init__(self) -> None:
        self.harm, self.top = Harm(self.graph), find_layers(self.graph)
        self.is_asked = self.depth is not None or self.every_op

    def scene(self, scope: Layer, names: dict[Node, str]) -> Scene:
        """The most detailed scene of a layer that fits."""
        for cards, screens in self.attempts(scope, names):
            edges = sum(len(card.sources) for card in cards)
            if len(cards) <= self.limit and edges <= 2 * self.limit:
                scene = Scene(self.harm, cards, names, self.is_page)
                if self.fits(scene, screens):
                    return scene
        return Scene(self.harm, cards, names, self.is_page)

    def attempts(self, scope: Layer, names: dict[Node, str]) -> Iterator[tuple[list[Card], int]]:
        """Ever fewer cards, and how many screens they may take. The last show only the two ends."""
        wanted, too_large = {*names, *self.harm.alarms}, []
        for outline in self.outlines(scope):
            for style in self.styles(outline, prefer_formulas=scope is self.top and bool(names)):
                too_large.append(fold(self.graph, outline.items, wanted | outline.states, style))
                yield too_large[-1], STRETCH if self.every_op else 1
        if self.is_asked or self.is_page:
            yield from ((cards, STRETCH) for cards in too_large)
        style = Style.EVERY_OP if self.every_op else Style.COMPACT
        cards = [card for card in fold(self.graph, outline.items, wanted, style) if card.steps]
        for keep in (self.limit // 6, self.limit // 15, self.limit // 30):
            yield fold(self.graph, _with_gap(cards, keep), wanted, style), 1
        yield fold(self.graph, _with_gap(cards, 0), wanted, Style.COMPACT), 1

    def outlines(self, scope: Layer) -> Iterator[Outline]:
        """The ways to open a layer, from the most detailed to the least."""
        if self.is_asked:
            depths = [DEEPEST if self.depth is None else self.depth]
        else:
            wide_open = Outline(self, scope, DEEPEST, roll=False)
            depths = [*range(max((len(boxes) for _, boxes in wide_open.items), default=0), -1, -1)]
        seen = []
        for depth in depths:
            for roll in (False, True):
                outline = Outline(self, scope, depth, roll)
                if outline.items not in seen:
                    seen.append(outline.items)
                    yield outline

    def styles(self, outline: Outline, prefer_formulas: bool) -> Iterator[Style]:
        """The styles that suit an outline, from the most detailed to the least."""
        innermost = {boxes[-1] for _, boxes in outline.items if boxes}
        has_layers = innermost or any(isinstance(x, Layer) for x, _ in outline.items)
        is_bare = not (has_layers or prefer_formulas)
        if (self.every_op or is_bare) and len(outline.items) <= self.limit:
            yield Style.EVERY_OP
        if not self.every_op and len(outline.states) <= self.limit // 10:
            yield Style.FOLDED
            # Opening a layer of plain ops shows nothing new if its parameters stay hidden.
            if self.is_asked or all(box.layers for box in innermost):
                yield Style.COMPACT

    def fits(self, scene: Scene, screens: int) -> bool:
        """Whether it can be made to fit, if need be by stacking layers that follow each other."""
        scale = screens * max(self.limit / CARDS, 1)
        room = WINDOW if self.is_page else SLIDE
        for tallest, by_stage in ((1, True), (3, True), (2, False), (3, False), (4, False)):
            scene.stack(tallest, by_stage)
            if all(size <= scale * most for size, most in zip(scene.size(), room, strict=True)):
                return True
        return False


class Outline:
    """The steps and closed layers that show when `depth` levels of calls are opened."""

    def __init__(self, detail: Detail, scope: Layer, depth: int, roll: bool) -> None:
        self.graph, self.is_asked, self.roll = detail.graph, detail.is_asked, roll
        self.items: list[Placed] = []
        self.states: set[Node] = set()  # of the runs that are unrolled
        if isinstance(scope, Run):  # the reader has opened it to see a card for each repeat
            self.items = [(x, ()) for x in scope.items]
        else:
            self.add(scope.items, depth, ())

    def add(self, items: list[Item], depth: int, boxes: Boxes) -> None:
        for x in items:
            if isinstance(x, Run):
                self.add_run(x, depth, boxes)
            elif isinstance(x, Repeat):
                self.add(x.items, depth, boxes)
            elif isinstance(x, Layer) and depth and (self.is_asked or not x.is_basic):
                self.add(x.items, depth - 1, (*boxes, x))
            else:
                self.items.append((x, boxes))

    def add_run(self, run: Run, depth: int, boxes: Boxes) -> None:
        first, *rest = run.items
        is_batch = run.is_sum and len(nodes_in(first)) > 4  # each term is the net on one sample
        if not self.roll:
            self.states.update(run.states)
            self.add(run.items, depth, boxes)
        elif is_batch or (self.is_asked and depth and run.calls):
            self.add([first], depth, boxes)  # the first shows what is inside them all
            self.items.append((Run(run.each, rest, self.graph), boxes))
        else:
            self.items.append((run, boxes))


def _with_gap(cards: list[Card], keep: int) -> list[Placed]:
    """The items of these cards, with all but `keep` cards at each end closed in one layer."""

    def items(some: list[Card]) -> Iterator[Placed]:
        for card in some:
            loose = card.steps[: -len(card.layer.nodes)] if card.layer else card.steps
            yield from ((x, card.boxes) for x in (*loose, card.layer) if x)

    middle = cards[keep : len(cards) - keep]
    if len(middle) < (2 if keep else 1):  # to leave out one card would save nothing
        return [*items(cards)]
    gap = Gap(f"{counted(len(middle), 'card')} left out", [x for x, _ in items(middle)])
    return [*items(cards[:keep]), (gap, ()), *items(cards[keep + len(middle) :])]
