"""The stops of a page: one for each step or closed layer, going forward and then going back."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from .cards import Card
from .notation import describe, number
from .reading import Use, spare_names
from .scene import Scene
from .working import Working

HINT = "Click a card to see its entries and its source line, or a layer to open it."
LONGEST_CARD = 40  # steps; a card with more is passed in one stop, as a layer is
MOST_LINES = 100
OUTSIDE = -1  # stands for the part that a step is in, if that lies beyond the scene


@dataclass
class Stop:
    """What the page's script shows at one position of its slider."""

    phase: str
    heading: str
    lines: list[list[str]]  # the cells of a table
    card: str | None = None  # the id of the card to light
    sources: list[str] | None = None  # and of those that it reads
    within: tuple[str, str, str] | None = None  # the card's name, its formula, and this step's
    sums: list[str] = field(default_factory=list)  # where paths meet
    so_far: dict[str, str] = field(default_factory=dict)  # the gradients that are still adding up

    def __post_init__(self) -> None:
        if len(self.lines) > MOST_LINES:
            self.lines[MOST_LINES:] = [[f"and {len(self.lines) - MOST_LINES:,} more"]]


class Part(NamedTuple):
    """What one stop passes: a single step, or else a whole card."""

    card: Card
    steps: list[Node]
    is_step: bool


class Stops:
    """Cuts a scene into parts, and says what happens in each."""

    def __init__(self, scene: Scene, top: str) -> None:
        self.scene, self.graph = scene, scene.graph
        self.parts: list[Part] = []
        for card in scene.cards:
            if card.layer or len(card.steps) > LONGEST_CARD:
                self.parts.append(Part(card, card.steps, False))
            else:
                self.parts += [Part(card, [x], True) for x in card.steps]
        self.parts.sort(key=lambda part: part.steps[-1].order)
        self.part_of = {x: k for k, part in enumerate(self.parts) for x in part.steps}
        self.face_of = {x: key for key, face in scene.faces.items() for x in face.nodes}

        spare = spare_names(scene.names)
        for card, steps, _ in self.parts:
            inputs = [x for x in card.uses if x in self.graph.grads]
            for node in (*inputs, steps[-1], *card.outputs):
                scene.names[node] = scene.names.get(node) or next(spare)
        self.working = Working(self.graph, scene.names, top)
        self.settled: dict[Node, int] = {}  # the stop at which a gradient is complete
        self.all = [Stop("start", "Press → to take a step.", [[HINT]])]
        self.go_forward()
        if self.graph.grads:
            self.go_back()

    def stop_at(self, part: Part, phase: str, lines: list[list[str]]) -> Stop:
        """A stop that lights a card, its sources, and the piece of its formula that is at work."""
        card, steps, is_step = part
        used = {x for step in steps for x in step.inputs}.difference(steps, card.counted)
        sources = sorted({self.face_of[x] for x in used if x in self.face_of})
        heading = card.layer.heading if card.layer else f"{len(steps):,} steps"
        within = None
        if is_step:
            heading = self.working.step(steps[0])
        if is_step and len(card.steps) > 1:
            phrases = self.scene.writer.phrases(card)
            within = self.working.name(card.node), phrases[card.node].text, phrases[steps[0]].text
        return Stop(phase, heading, lines, self.scene.ids[card], sources, within)

    def go_forward(self) -> None:
        working, data = self.working, self.graph.data
        for part in self.parts:
            if part.is_step:
                lines = [[working.in_numbers(part.steps[0])]]
            else:
                lines = [[f"{working.name(x)} = {describe(data[x])}"] for x in part.card.outputs]
            self.all.append(self.stop_at(part, "forward", lines))

    def paths(self, x: Node) -> dict[tuple[int, int], list[Use]]:
        """The paths to a node: one for each argument of a step, but only one for a whole card."""
        paths = defaultdict(list)
        for node, i in self.graph.paths[x]:
            k = self.part_of.get(node, OUTSIDE)
            paths[k, i if k != OUTSIDE and self.parts[k].is_step else 0].append((node, i))
        return paths

    def go_back(self) -> None:
        graph, working = self.graph, self.working
        paths = {x: self.paths(x) for x in self.scene.names if x in graph.grads}
        leaving: dict[int, list[tuple[Node, list[Use]]]] = defaultdict(list)  # each part
        for x in paths:
            for (k, _), uses in paths[x].items():
                leaving[k].append((x, uses))

        ends = [x for x in paths if x in self.part_of and paths[x].keys() <= {(OUTSIDE, 0)}]
        self.settled |= dict.fromkeys(ends, len(self.all))
        lit = self.face_of.get(ends[-1]) if ends else None
        self.all.append(Stop("backward", "The gradient starts here.", self.totals(ends), lit))

        arrived = defaultdict(list, {x: [graph.share(uses)] for x, uses in leaving[OUTSIDE]})
        for k, part in reversed([*enumerate(self.parts)]):
            lines, sums, so_far = [], [], {}
            for x, uses in sorted(leaving[k], key=lambda path: path[1][0][1]):  # by argument
                share = graph.share(uses)
                cells = working.edge(*uses[0]) if part.is_step else [describe(share)]
                lines.append([f"to {working.slope(x)}", *cells])
                arrived[x].append(share)
                self.settled[x] = len(self.all)
                if len(arrived[x]) == len(paths[x]) > 1:
                    sums.append(working.meeting(x, list(paths[x].values())))
                elif len(paths[x]) > 1 and np.isscalar(share):
                    so_far[working.name(x)] = f"∂ {number(sum(arrived[x]))} + …"
            self.settled |= {x: len(self.all) for x in part.steps if x not in self.settled}
            if lines:
                stop = self.stop_at(part, "backward", lines)
                stop.sums, stop.so_far = sums[:MOST_LINES], so_far
                self.all.append(stop)
        leaves = [x for x in paths if x in self.settled and x not in self.part_of]
        self.all.append(Stop("done", "Every gradient is complete.", self.totals(leaves)))

    def totals(self, nodes: list[Node]) -> list[list[str]]:
        return [[self.working.total(x)] for x in nodes]
