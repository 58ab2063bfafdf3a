"""`tl.explore`: a page that steps through the forward pass and then the backward pass.

All the numbers and layouts are worked out here. The script in `page/` only shows them.
"""

from __future__ import annotations

import html
import json
import linecache
import os
from importlib.resources import files
from pathlib import Path
from string import Template

import numpy as np

from ..arrays.callers import source_of
from ..arrays.data import is_placeholder
from ..core.node import Node, by_order
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.modes import switch
from .detail import Detail
from .faces import Face
from .layers import Layer, Run
from .notation import dimensions, number, printable
from .plots import COLORS, first_matrix
from .reading import Graph, Variables
from .scene import Attributes, Dot, Scene
from .stops import Stops

Json = dict[str, object]
Waiting = tuple[Layer, dict[Node, str], Json]  # a layer, the names in it, and the face to open it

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

    dot = Dot(scene, blank, lambda heading: "x" * len(heading))
    return {"layout": json.loads(dot.picture.pipe("json0")), "boxes": dot.boxes}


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
