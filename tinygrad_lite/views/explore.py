"""`tl.explore`: a page that steps through the forward pass and then the backward pass.

All the numbers and layouts are worked out here. The script in `page/` only shows them.
"""

from __future__ import annotations

import html
import json
import linecache
import os
from dataclasses import dataclass, field
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import NamedTuple

import numpy as np

from ..arrays.callers import source_of
from ..arrays.data import is_placeholder
from ..core.node import Node, by_order
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.modes import switch
from .cards import Card
from .detail import Detail
from .explain import Working
from .faces import Face
from .layers import Layer, Run
from .notation import describe, dimensions, number, printable
from .plots import COLORS, first_matrix
from .reading import Graph, Use, Variables, input_of, spare_names
from .scene import Attributes, Scene

Json = dict[str, object]
Waiting = tuple[Layer, dict[Node, str], Json]  # a layer, the names in it, and the face to open it

MOST_CARDS, MOST_STEPS = 800, 60_000  # in all the scenes of a page; further layers stay shut
WHOLE, CORNER = 400, 6  # a matrix of more entries shows only that many rows and columns
HINT = "Click a card to see its entries and its source line, or a layer to open it."
LONGEST_CARD = 40  # steps; a card with more is passed in one stop, as a layer is
MOST_LINES = 100


class Page:
    """A self-contained HTML page, which Jupyter shows inline. `html` is its text."""

    def __init__(self, text: str) -> None:
        self.html = text

    def _repr_html_(self) -> str:
        # A frame of its own keeps it apart from the notebook, and from other pages.
        return (
            f'<iframe srcdoc="{html.escape(self.html)}" title="The graph, step by step" '
            'sandbox="allow-scripts" style="width: 100%; height: 640px; border: 0"></iframe>'
        )

    def __repr__(self) -> str:
        return f"<page of {len(self.html) // 1000:,} kB; give tl.explore a path to write it to>"


@switch(observer=None)
def explore(
    value: Value, path: str | os.PathLike[str] | None = None, names: Variables | None = None
) -> Page:
    """Make a page that steps through how `value` was computed, and then through its gradient.

    It needs no server or network. Jupyter shows it inline, and it is written to `path`, an .html
    file, if that is given. `names=locals()` names Values after their variables. For a scalar, the
    page runs a backward pass of its own; for an array, call `backward(gradient)` first.
    """
    if path is not None and Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"cannot write a page to {os.fspath(path)!r}: end it in .html")
    graph = Graph([value], "explore", names)
    is_loss = value.size == 1 and value.dtype.kind == "f"
    seed = np.ones(value.shape, value.dtype)[()] if is_loss else value.node.grad
    graph.start_from({} if seed is None else {value.node: seed})
    scenes = _scenes(graph, value.node)
    data = json.dumps([COLORS, scenes], ensure_ascii=False, separators=(",", ":"))
    style, script, frame = (
        files(__package__).joinpath("page", f"page.{suffix}").read_text("utf-8")
        for suffix in ("css", "js", "html")
    )
    # With no "<" in the data, nothing that a user has named can end the element that holds it.
    text = Template(frame).substitute(style=style, script=script, data=data.replace("<", "\\u003c"))
    if path is not None:
        Path(path).write_text(text, "utf-8")
    return Page(text)


def _scenes(graph: Graph, root: Node) -> list[Json]:
    """The whole graph, and then the inside of each layer, the outer ones first."""
    detail = Detail(graph, is_page=True)
    top = graph.names.get(root) or ("L" if "L" not in graph.names.values() else "the result")
    waiting: list[Waiting] = [(detail.top, graph.names, {})]
    later_repeats: list[Waiting] = []  # they wait longest, since they look like the first
    scenes: list[Json] = []
    cards = steps = 0
    for queue in (waiting, later_repeats):
        for scope, names, opener in queue:  # it grows as the loop runs
            if scenes and (cards > MOST_CARDS or steps + len(scope.nodes) > MOST_STEPS):
                continue
            scene = detail.scene(scope, names | {root: top})
            cards, steps = cards + len(scene.cards), steps + len(scope.nodes)
            stops = Stops(scene, top)
            faces = {key: _face(face, stops) for key, face in scene.faces.items()}
            opener["opens"] = len(scenes)
            shown = {"title": scope.heading, "faces": faces, "stops": [*map(vars, stops.all)]}
            scenes.append(shown | _layout(scene))
            for k, (card, layer) in enumerate((c, c.layer) for c in scene.cards if c.layer):
                around = sorted(scene.names.keys() & {*card.uses, *card.outputs}, key=by_order)
                inner_names = graph.names | {x: scene.names[x] for x in around}
                inside = layer, inner_names, faces[scene.ids[card]]
                (later_repeats if k and isinstance(scope, Run) else queue).append(inside)
    return scenes


def _layout(scene: Scene) -> Json:
    """Graphviz places blank boxes of the right sizes, and the script fills them."""

    def blank(face: Face) -> Attributes:
        width, height = (f"{(points + 4) / 72:.2f}" for points in face.size)
        return {"label": "", "shape": "box", "width": width, "height": height}

    picture = scene.dot(blank, lambda heading: "x" * len(heading))
    return {"layout": json.loads(picture.pipe("json0")), "boxes": scene.boxes}


def _face(face: Face, stops: Stops) -> Json:
    names, card, rows = stops.scene.names, face.card, []
    for row in face.rows:
        shown = {"role": row.role, "text": row.text, "size": row.font_size, "red": row.red}
        if row.nodes:  # the stops from which its value and its gradient are known
            known = max(stops.part_of.get(x, -1) for x in row.nodes) + 1
            settled = max(stops.settled.get(x, 0) for x in row.nodes) or len(stops.all) - 1
            shown.update(known=known, settled=settled, plots=row.plots)
        if row.text.startswith("∂ ") and len(row.nodes) == 1 and row.nodes[0] in names:
            shown["node"] = stops.working.name(row.nodes[0])  # it can show the sum so far
        rows.append(shown)
    arrays = [_entries(stops.graph, x, names[x]) for x in face.nodes[:6] if x in names]
    source = None
    if line := card.layer.call.line if card.layer and card.layer.call else card.node.line:
        file, at = source_of(line)
        source = f"{Path(file).name}, line {at}", linecache.getline(file, at).strip()
    return {"kind": face.kind, "rows": rows, "arrays": arrays, "source": source}


def _entries(graph: Graph, node: Node, name: str) -> Json:
    data, tables = graph.data[node], list[list[str]]()
    note = f"shape {dimensions(data)}" if np.ndim(data) else ""
    for x in (data, graph.grad(node)):
        if x is None or isinstance(x, Bundle) or is_placeholder(x) or not np.size(x):
            tables.append([])
            continue
        corner = first_matrix(x) if np.size(x) <= WHOLE else first_matrix(x)[:CORNER, :CORNER]
        tables.append([" ".join(map(number, line)) for line in corner])
        if corner.size < np.size(x):
            note = f"shape {dimensions(x)}; its first {dimensions(corner)} entries"
    return {"name": printable(name), "note": note, "tables": tables}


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

    def paths(self, graph: Graph) -> list[list[Use]]:
        """A step hands a gradient to each argument, and a whole card to each of its inputs."""
        step = self.steps[0]
        paths = [[(step, i)] for i in step.wanted] if self.is_step else self.card.uses.values()
        taken = ([(x, i) for x, i in uses if x in graph.grads and i in x.wanted] for uses in paths)
        return [uses for uses in taken if uses]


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
        for part in self.parts:
            self.add(part, "forward", [[line] for line in self.results(part)])
        if self.graph.grads:
            self.go_back()

    def add(self, part: Part, phase: str, lines: list[list[str]]) -> None:
        """Add a stop that lights a card, its sources, and this step in its formula."""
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
        self.all.append(Stop(phase, heading, lines, self.scene.ids[card], sources, within))

    def results(self, part: Part) -> list[str]:
        if part.is_step:
            return [self.working.in_numbers(part.steps[0])]
        data = self.graph.data
        return [f"{self.working.name(x)} = {describe(data[x])}" for x in part.card.outputs]

    def go_back(self) -> None:
        graph, working = self.graph, self.working
        # For each gradient, the paths that have brought it so far. Some begin beyond the scene.
        arrived: dict[Node, list[list[Use]]] = {}
        for x in filter(graph.grads.__contains__, self.scene.names):
            outside = [(step, i) for step, i in graph.paths[x] if step not in self.part_of]
            arrived[x] = [outside] if outside else []

        def is_complete(x: Node) -> bool:
            return sum(map(len, arrived[x])) == len(graph.paths[x])

        def totals(nodes: list[Node]) -> list[list[str]]:
            return [[working.total(x)] for x in nodes]

        ends = [x for x in arrived if x in self.part_of and is_complete(x)]
        self.settled |= dict.fromkeys(ends, len(self.all))
        lit = self.face_of.get(ends[-1]) if ends else None
        self.all.append(Stop("backward", "The gradient starts here.", totals(ends), lit))

        shares = {x: [*map(graph.share, paths)] for x, paths in arrived.items()}
        for part in reversed(self.parts):
            lines, sums, so_far = [], [], {}
            for uses in part.paths(graph):
                x, share = input_of(*uses[0]), graph.share(uses)
                cells = working.edge(*uses[0]) if part.is_step else [describe(share)]
                lines.append([f"to {working.slope(x)}", *cells])
                arrived[x].append(uses)
                shares[x].append(share)
                if is_complete(x):
                    self.settled[x] = len(self.all)
                    if len(arrived[x]) > 1:
                        sums.append(working.meeting(x, arrived[x]))
                elif np.isscalar(share):
                    so_far[working.name(x)] = f"∂ {number(sum(shares[x]))} + …"
            self.settled |= {x: len(self.all) for x in part.steps if x not in self.settled}
            if lines:
                self.add(part, "backward", lines)
                self.all[-1].sums, self.all[-1].so_far = sums[:MOST_LINES], so_far
        leaves = [x for x in arrived if x in self.settled and x not in self.part_of]
        self.all.append(Stop("done", "Every gradient is complete.", totals(leaves)))
