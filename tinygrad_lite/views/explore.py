"""`tl.explore`: a page that steps through the forward pass and then the backward pass.

All the numbers and layouts are worked out here. The script in `page/` only shows them.
"""

from __future__ import annotations

import html
import json
import linecache
import os
from collections import defaultdict
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from ..arrays.callers import source_of
from ..arrays.data import Array, is_placeholder
from ..core.node import Node
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.modes import switch
from .cards import Card
from .detail import Detail
from .faces import Row
from .layers import Layer, find_layers
from .notation import describe, dimensions, number, printable
from .plots import COLORS
from .reading import Graph, Use, input_of, spare_names
from .scene import RED, Scene, Shape
from .working import Working

Json = dict[str, Any]

HINT = "Click a card to see its entries and its source line, or a layer to open it."
LONGEST_CARD = 40  # steps; a card with more is passed in one stop, as a layer is
MOST_CARDS, MOST_STEPS = 800, 60_000  # in all the scenes of a page; further layers stay shut
WHOLE, CORNER = 400, 6  # a matrix of more entries shows only that many rows and columns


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


def explore(
    value: Value,
    path: str | os.PathLike[str] | None = None,
    names: Mapping[str, object] | None = None,
) -> Page:
    """Make a page that steps through how `value` was computed, and then through its gradient.

    It needs no server or network. Jupyter shows it inline, and it is written to `path`, an .html
    file, if that is given. `names=locals()` names Values after their variables. For a scalar, the
    page runs a backward pass of its own; for an array, call `backward(gradient)` first.
    """
    if path is not None and Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"cannot write a page to {os.fspath(path)!r}: end it in .html")
    with switch(observer=None):
        graph = Graph([value], "explore", names)
        root = value.node
        is_loss = value.size == 1 and value.dtype.kind == "f"
        seed = np.ones(value.shape, value.dtype)[()] if is_loss else root.grad
        graph.start_from({} if seed is None else {root: seed})
        scenes = _scenes(graph, root)
    data = json.dumps(
        {"colors": COLORS, "scenes": scenes}, ensure_ascii=False, separators=(",", ":")
    )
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
    top = graph.names.get(root) or ("L" if graph.grads else "result")
    while root not in graph.names and top in graph.names.values():
        top += "'"
    # The second queue is for the later repeats of a run, which are the first to be left out.
    queues: list[list[tuple[Layer, dict[Node, str], Json]]] = [[], []]
    queues[0].append((find_layers(graph), graph.names, {}))
    scenes: list[Json] = []
    cards = steps = 0
    for queue in queues:
        for scope, names, opener in queue:
            if scenes and (cards > MOST_CARDS or steps + len(scope.nodes) > MOST_STEPS):
                continue
            scene = detail.scene(scope, names | {root: top})
            cards, steps = cards + len(scene.cards), steps + len(scope.nodes)
            opener["opens"] = len(scenes)
            scenes.append(_Script(scene, top).write(scope))
            for k, (card, layer) in enumerate((c, c.layer) for c in scene.cards if c.layer):
                around = {
                    x: scene.names[x] for x in (*card.uses, *card.outputs) if x in scene.names
                }
                inside = layer, graph.names | around, scenes[-1]["shapes"][scene.ids[card]]
                (queues[1] if k and scope.kind == "run" else queue).append(inside)
    return scenes


class _Script:
    """A scene's stops. Each is one step or one closed layer, going forward or going back."""

    def __init__(self, scene: Scene, top: str) -> None:
        self.scene, self.graph = scene, scene.graph
        self.parts: list[tuple[Card, list[Node]]] = []
        for card in scene.cards:
            whole = card.layer or len(card.steps) > LONGEST_CARD
            self.parts += [(card, card.steps)] if whole else [(card, [x]) for x in card.steps]
        self.parts.sort(key=lambda part: part[1][-1].order)
        self.part_of = {x: k for k, (_, steps) in enumerate(self.parts) for x in steps}
        self.shape_of = {x: key for key, shape in scene.shapes.items() for x in _held(shape)}

        spare, outputs = spare_names(scene.names), [x for c in scene.cards for x in c.outputs]
        inner = [steps[0] for _, steps in self.parts if len(steps) == 1]
        inputs = [x for card in scene.cards for x in card.uses if x in self.graph.grads]
        for node in (*outputs, *inner, *inputs):
            if node not in scene.names:
                scene.names[node] = next(spare)
        self.working = Working(self.graph, scene.names, top)
        self.known: dict[Node, int] = {}  # the stop at which a value is computed
        self.settled: dict[Node, int] = {}  # the stop at which a gradient is complete
        self.stops: list[Json] = []

    def write(self, scope: Layer) -> Json:
        self.stops.append(
            {"phase": "start", "heading": "Press → to take a step.", "lines": [[HINT]]}
        )
        for card, steps in self.parts:
            self.forward(card, steps)
        if self.graph.grads:
            self.backward()
        picture = self.scene.dot(_box, lambda title: "x" * len(title))
        layout = json.loads(picture.pipe("json0"))
        return {"title": scope.heading, "stops": self.stops} | self.place(layout)

    def stop(self, phase: str, card: Card, steps: list[Node], lines: list[list[str]]) -> Json:
        """Add a stop that lights a card, and the part of its formula that is at work."""
        stop = {"phase": phase, "card": self.scene.ids[card], "lines": lines}
        if card.layer or len(steps) > 1:
            stop["heading"] = card.layer.heading if card.layer else f"{len(steps):,} steps"
        else:
            stop["heading"] = self.working.step(steps[0])
            if len(card.steps) > 1:
                terms = self.scene.faces.terms(card)
                whole = f"{self.working.name(card.node)} = ", terms[card.node].text
                stop["within"] = [*whole, terms[steps[0]].text]
        used = {x for step in steps for x in step.inputs}.difference(steps)
        stop["from"] = sorted({self.shape_of[x] for x in used if x in self.shape_of})
        self.stops.append(stop)
        return stop

    def forward(self, card: Card, steps: list[Node]) -> None:
        data, name = self.graph.data, self.working.name
        self.known |= dict.fromkeys(steps, len(self.stops))
        if card.layer or len(steps) > 1:
            lines = [[f"{name(x)} = {describe(data[x])}"] for x in card.outputs[:8]]
        else:
            lines = [[self.working.in_numbers(steps[0])]]
        self.stop("forward", card, steps, lines)

    def backward(self) -> None:
        grads, working = self.graph.grads, self.working
        # Each node's uses, by the part that they are in; -1 is what lies beyond this scene.
        paths: dict[Node, dict[object, list[Use]]] = defaultdict(dict)
        for x in self.scene.names.keys() & grads.keys():
            for node, i in reversed(self.graph.uses[x]):
                k = self.part_of.get(node, -1)
                if node in grads and (k != self.part_of.get(x) or k < 0):
                    alone = k >= 0 and len(self.parts[k][1]) == 1
                    paths[x].setdefault((k, i) if alone else (k, 0), []).append((node, i))
        arrived = {x: [*ways.get((-1, 0), [])] for x, ways in paths.items()}

        ends = [x for card in self.scene.cards if card.steps for x in card.outputs if x in grads]
        ends = [x for x in ends if paths[x].keys() <= {(-1, 0)}]
        lines = [[f"{working.slope(x)} = {describe(self.graph.grad(x))}"] for x in ends[:8]]
        self.settled |= dict.fromkeys(ends, len(self.stops))
        lit = self.shape_of.get(ends[-1]) if ends else None
        self.stops.append(
            {
                "phase": "backward",
                "card": lit,
                "heading": "The gradient starts here.",
                "lines": lines,
            }
        )
        for card, steps in reversed(self.parts):
            uses: dict[object, list[Use]] = {}
            inside, whole = set(steps), bool(card.layer) or len(steps) > 1
            for node in steps:
                for i in node.wanted if node in grads else ():
                    if (x := input_of(node, i)) in grads and x not in inside:
                        uses.setdefault(x if whole else i, []).append((node, i))
            lines, sums, so_far = [], list[str](), {}
            for path in uses.values():
                x = input_of(*path[0])
                self.settled[x] = len(self.stops)
                arrived[x] += path
                if len(lines) < 8 and whole:
                    lines.append([f"to {working.slope(x)}", describe(self.graph.share(path))])
                elif len(lines) < 8:
                    lines.append([f"to {working.slope(x)}", *working.edge(*path[0])])
                if len(arrived[x]) < sum(map(len, paths[x].values())):
                    if x in self.shape_of and np.isscalar(grads[x].value):
                        so_far[working.name(x)] = f"∂ {number(self.graph.share(arrived[x]))} + …"
                elif len(paths[x]) > 1 and len(sums) < 4:
                    sums.append(working.meeting(x, list(paths[x].values())))
            for node in steps:
                self.settled.setdefault(node, len(self.stops))
            if uses:
                lines += [[f"and {len(uses) - 8:,} more"]] * (len(uses) > 8)
                self.stop("backward", card, steps, lines).update(sums=sums, so_far=so_far)

        leaves = [x for x in self.scene.names if x in self.settled and x not in self.part_of]
        totals = [f"{working.slope(x)} = {describe(self.graph.grad(x))}" for x in leaves[:24]]
        totals += [f"and {len(leaves) - 24:,} more"] * (len(leaves) > 24)
        heading = "Every gradient is complete."
        self.stops.append({"phase": "done", "heading": heading, "lines": [], "totals": totals})

    def place(self, layout: Json) -> Json:
        """The shapes, boxes and edges, where Graphviz has put them. Its y axis points up."""
        *_, width, height = map(float, layout["bb"].split(","))
        found = {item["name"]: item for item in layout["objects"]}
        shapes = {}
        for key, shape in self.scene.shapes.items():
            (x, y), (w, h) = map(float, found[key]["pos"].split(",")), _size(shape)
            shapes[key] = self.shape(shape) | {"at": [x - w / 2, height - y - h / 2, w, h]}
        boxes = []
        for key, layer in self.scene.boxes.items():
            left, low, right, high = map(float, found[key]["bb"].split(","))
            at = [left, height - high, right - left, high - low]
            boxes.append({"title": layer.heading, "at": at})
        keys = {item["_gvid"]: item["name"] for item in layout["objects"]}
        edges = [
            {
                "ends": [keys[edge["tail"]], keys[edge["head"]]][:: -1 if "dir" in edge else 1],
                "spline": edge["pos"],
                "width": float(edge["penwidth"]),
                "red": edge["color"] == RED,
            }
            for edge in layout.get("edges", ())
            if edge.get("style") != "invis" and "pos" in edge
        ]
        return {"size": [width, height], "shapes": shapes, "boxes": boxes, "edges": edges}

    def shape(self, shape: Shape) -> Json:
        nodes = _held(shape)
        shown = {"kind": shape.kind, "rows": [self.row(row) for row in shape.rows]}
        call = shape.card.layer and shape.card.layer.call
        if line := (call or shape.card.node).line:
            file, at = source_of(line)
            shown["source"] = [f"{Path(file).name}, line {at}", linecache.getline(file, at).strip()]
        return shown | {"arrays": [self.entries(x) for x in nodes[:6] if x in self.scene.names]}

    def row(self, row: Row) -> Json:
        """A row, with the stops from which its value and its gradient are known."""
        shown: Json = {"role": row.role, "text": row.text, "size": row.font_size}
        if row.nodes:
            shown["known"] = max(self.known.get(x, 0) for x in row.nodes)
            shown["settled"] = max(self.settled.get(x, 0) for x in row.nodes) or len(self.stops) - 1
        if row.text.startswith("∂ ") and len(row.nodes) == 1 and row.nodes[0] in self.scene.names:
            shown["node"] = self.working.name(row.nodes[0])  # it can show the sum so far
        if row.plots:
            shown["plots"] = [
                plot and [["".join(chr(97 + c) for c in line) for line in plot.colors], *plot[1:]]
                for plot in row.plots
            ]
        return shown | ({"red": True} if row.red else {})

    def entries(self, node: Node) -> Json:
        data, grad = self.graph.data[node], self.graph.grad(node)
        note = f"shape {dimensions(data)}" if np.ndim(data) else ""
        if np.size(corner := _corner(data)) < np.size(data):
            note += f"; its first {dimensions(corner)} entries"
        value, gradient = (
            None if x is None else [" ".join(map(number, line)) for line in _corner(x)]
            for x in (data, grad)
        )
        return {
            "name": printable(self.scene.names[node]),
            "note": note,
            "tables": [value, gradient],
        }


def _held(shape: Shape) -> list[Node]:
    """The nodes whose numbers a shape shows."""
    if shape.kind == "weight":
        return list(dict.fromkeys(x for row in shape.rows for x in row.nodes))
    card = shape.card
    return [*card.outputs, *filter(None, [card.bias]), *card.parameters]


def _corner(x: Array) -> Array:
    x = np.atleast_2d([] if isinstance(x, Bundle) or is_placeholder(x) else x)
    matrix = x[(0,) * (x.ndim - 2)] if x.size else np.empty((0, 0))
    return matrix if x.size <= WHOLE else matrix[:CORNER, :CORNER]


def _size(shape: Shape) -> tuple[int, int]:
    width, height = shape.size
    return round(width) + 6, round(height)


def _box(shape: Shape) -> dict[str, str]:
    width, height = (f"{points / 72:.3f}" for points in _size(shape))
    return {"label": "", "shape": "box", "fixedsize": "true", "width": width, "height": height}
