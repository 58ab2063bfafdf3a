"""The stops of a page: one for each step or closed layer, going forward and then going back."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from ..core.node import Node
from .cards import Card
from .notation import describe, number
from .reading import Use, spare_names
from .scene import Scene
from .working import Working

Json = dict[str, Any]

HINT = "Click a card to see its entries and its source line, or a layer to open it."
LONGEST_CARD = 40  # steps; a card with more is passed in one stop, as a layer is
MOST_LINES = 100
OUTSIDE = -1  # stands for the part that a step is in, if that lies beyond the scene


class Stops:
    """Cuts a scene into parts, each a step or a closed layer, and says what happens in them."""

    def __init__(self, scene: Scene, top: str) -> None:
        self.scene, self.graph = scene, scene.graph
        self.parts: list[tuple[Card, list[Node]]] = []
        for card in scene.cards:
            is_whole = card.layer or len(card.steps) > LONGEST_CARD
            self.parts += [(card, card.steps)] if is_whole else [(card, [x]) for x in card.steps]
        self.parts.sort(key=lambda part: part[1][-1].order)
        self.part_of = {x: k for k, (_, steps) in enumerate(self.parts) for x in steps}
        self.shape_of = {x: key for key, shape in scene.shapes.items() for x in shape.nodes}

        spare = spare_names(scene.names)
        for card, steps in self.parts:
            inputs = [x for x in card.uses if x in self.graph.grads]
            for node in (*inputs, steps[-1], *card.outputs):
                scene.names[node] = scene.names.get(node) or next(spare)
        self.working = Working(self.graph, scene.names, top)
        self.settled: dict[Node, int] = {}  # the stop at which a gradient is complete
        self.all: list[Json] = []
        self.add("start", "Press → to take a step.", [[HINT]])
        for card, steps in self.parts:
            results = [
                f"{self.working.name(x)} = {describe(self.graph.data[x])}" for x in card.outputs
            ]
            is_step = len(steps) == 1 and not card.layer
            lines = [self.working.in_numbers(steps[0])] if is_step else results
            self.add_part("forward", card, steps, [[line] for line in lines])
        if self.graph.grads:
            self.go_back()

    def add(self, phase: str, heading: str, lines: list[list[str]], **more: object) -> None:
        rest = [[f"and {len(lines) - MOST_LINES:,} more"]] if len(lines) > MOST_LINES else []
        lines = lines[:MOST_LINES] + rest
        self.all.append({"phase": phase, "heading": heading, "lines": lines, **more})

    def add_part(self, phase: str, card: Card, steps: list[Node], lines: list[list[str]]) -> Json:
        """A stop that lights a card, its sources, and the piece of its formula that is at work."""
        within = None
        if card.layer or len(steps) > 1:
            heading = card.layer.heading if card.layer else f"{len(steps):,} steps"
        else:
            heading, terms = self.working.step(steps[0]), self.scene.faces.terms(card)
            if len(card.steps) > 1:
                within = self.working.name(card.node), terms[card.node].text, terms[steps[0]].text
        used = {x for step in steps for x in step.inputs}.difference(steps, card.parameters)
        sources = sorted({self.shape_of[x] for x in used if x in self.shape_of})
        self.add(phase, heading, lines, card=self.scene.ids[card], sources=sources, within=within)
        return self.all[-1]

    def paths(self, x: Node) -> dict[tuple[int, int], list[Use]]:
        """The uses of a node, by the part that they are in and, for a step, by the argument."""
        paths = defaultdict(list)
        for node, i in reversed(self.graph.uses[x]):
            k = self.part_of.get(node, OUTSIDE)
            if node in self.graph.grads and i in node.wanted:
                is_step = k != OUTSIDE and len(self.parts[k][1]) == 1
                paths[k, i if is_step else 0].append((node, i))
        return paths

    def go_back(self) -> None:
        graph, working = self.graph, self.working
        paths = {x: self.paths(x) for x in self.scene.names if x in graph.grads}
        reached: dict[int, list[tuple[Node, list[Use]]]] = defaultdict(list)  # by each part
        for x, ways in paths.items():
            for (k, _), uses in ways.items():
                reached[k].append((x, uses))

        def totals(nodes: list[Node]) -> list[list[str]]:
            return [[f"{working.slope(x)} = {describe(graph.grad(x))}"] for x in nodes]

        ends = [x for x in paths if x in self.part_of and paths[x].keys() <= {(OUTSIDE, 0)}]
        self.settled |= dict.fromkeys(ends, len(self.all))
        lit = self.shape_of.get(ends[-1]) if ends else None
        self.add("backward", "The gradient starts here.", totals(ends), card=lit)

        arrived = {x: [graph.share(uses)] for x, uses in reached[OUTSIDE]}
        for k, (card, steps) in reversed([*enumerate(self.parts)]):
            lines, sums, so_far = [], [], {}
            for x, uses in sorted(reached[k], key=lambda way: way[1][0][1]):
                arrived.setdefault(x, []).append(share := graph.share(uses))
                is_step = len(steps) == 1 and not card.layer
                cells = working.edge(*uses[0]) if is_step else [describe(share)]
                lines.append([f"to {working.slope(x)}", *cells])
                self.settled[x] = len(self.all)
                if len(arrived[x]) == len(paths[x]) > 1:
                    sums.append(working.meeting(x, list(paths[x].values())))
                elif len(paths[x]) > 1 and np.isscalar(share):
                    so_far[working.name(x)] = f"∂ {number(sum(arrived[x]))} + …"
            self.settled |= {x: len(self.all) for x in steps if x not in self.settled}
            if lines:
                stop = self.add_part("backward", card, steps, lines)
                stop.update(sums=sums[:MOST_LINES], so_far=so_far)
        leaves = [x for x in paths if x in self.settled and x not in self.part_of]
        self.add("done", "Every gradient is complete.", totals(leaves))
