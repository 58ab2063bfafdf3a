"""`tl.draw`: a graph as a picture. `scene` decides what is shown; this file, how it looks."""

from __future__ import annotations

import html
import os
from collections.abc import Iterable

from ..core.value import Value
from ..graph.modes import switch
from .detail import Detail
from .faces import Face, Kind, Role, Row
from .plots import COLORS, ZERO, Plot
from .reading import Graph, Variables
from .render import Picture
from .scene import LINE, OUTLINE, RED, Attributes

FAINT = "#57606a"
INKS = {Role.TITLE: "#1b1f24", Role.VALUE: "#1b1f24", Role.GRADIENT: "#0b57a4"}
FILLS = {Kind.STEP: "#dbe9f9", Kind.RESULT: "#d9f0d9", Kind.LAYER: "#e8def6", Kind.RUN: "#e8def6"}
WEIGHT = {"shape": "box", "style": "rounded", "color": OUTLINE, "margin": ".05"}


@switch(observer=None)  # following gradients along edges is none of `debug`'s business
def draw(
    value: Value | Iterable[Value],
    path: str | os.PathLike[str] | None = None,
    *,
    names: Variables | None = None,
    depth: int | None = None,
    every_op: bool = False,
    limit: int = 60,
) -> Picture:
    """Draw how one Value, or several, was computed, with the gradients if `backward` has run.

    A module, a `tl.nn` function or a `tl.group` is one card. `depth` opens that many levels of
    them; by default, as many as fit a screen. Named Values get a card, and the steps between them
    are folded into its formula; with `every_op`, each op gets a card. `names=locals()` names
    Values after their variables. Steps that repeat are rolled up, unless `limit` makes room.

    Returns a `graphviz.Digraph`, which Jupyter shows inline. If `path` is given, also writes
    that file: .svg, .png, .pdf or .dot.
    """
    roots = [value] if isinstance(value, Value) or not isinstance(value, Iterable) else list(value)
    if not roots or limit < 1:
        raise ValueError("tl.draw needs at least one Value, and a limit of at least 1")
    if depth is not None and not (depth >= 0 and depth == int(depth)):
        raise ValueError(f"depth counts the levels of layers to open: 0, 1, 2…, not {depth!r}")
    leaves = [x for x in roots if isinstance(x, Value) and x.op is None]
    left_out = {id(x) for x in leaves[limit:]}
    roots = [x for x in roots if id(x) not in left_out]
    graph = Graph(roots, "draw", names)
    detail = Detail(graph, depth, every_op, limit)
    scene = detail.scene(detail.top, graph.names)
    picture = scene.dot(_look, lambda heading: f"<{_text(heading, FAINT, 13)}>")
    # An opaque background keeps the lines and labels legible on a dark page.
    picture.attr(bgcolor="white", pad="0.2", fontsize="11", fontcolor=FAINT, labelloc="b")
    legend = _legend([row for face in scene.faces.values() for row in face.rows])
    if left_out:
        legend.append(f"{len(left_out):,} more Values are left out; raise limit=.")
    if legend:
        # Keep the space: after an empty first line, Graphviz frees memory that it never set.
        picture.attr(label="\\n".join([" ", *legend]))
    if path is not None:
        picture.write(path)
    return picture


def _legend(rows: list[Row]) -> list[str]:
    lines, pairs = [], [row.plots for row in rows]
    if any(row.role is Role.GRADIENT for row in rows):
        size = ", and ‖∂‖ its size" if any("‖∂‖" in row.text for row in rows) else ""
        lines.append(f"∂ is the gradient{size}. A thicker arrow carries more of it back.")
    if any(value for value, _ in pairs):
        sides = "Plots show the value, then ∂. " if any(map(all, pairs)) else ""
        lines.append(f"{sides}Blue is positive and orange negative.")
    if any(value and value.is_slice for value, _ in pairs):
        lines.append("A heat map shows the first matrix of a stack.")
    if any(gradient and not value for value, gradient in pairs):
        lines.append("A repeated card has a bar for ‖∂‖ after each repeat, on a log scale.")
    return lines


def _look(face: Face) -> Attributes:
    alarm = any(row.role is Role.ALARM for row in face.rows)
    rows = "".join(f"<tr>{_cell(row, face.kind, alarm)}</tr>" for row in face.rows)
    if face.kind is Kind.WEIGHT:
        return {"label": f"<{_table(rows, padding=1)}>", **WEIGHT}
    style = f' color="{RED if any(row.red for row in face.rows) else LINE}"'
    if face.kind is Kind.GAP:
        style += ' style="dashed"'
    border = 3 if alarm else 2 if face.kind is Kind.RUN else 1
    return {"label": f"<{_table(rows, 3, border, style)}>", "shape": "plain"}


def _cell(row: Row, kind: Kind, alarm: bool) -> str:
    if row.role is Role.PLOTS:
        plots = "".join(f"<td>{_plot(plot)}</td>" for plot in row.plots if plot)
        return f'<td cellpadding="0">{_table(f"<tr>{plots}</tr>", padding=3)}</td>'
    if row.role is Role.TITLE:
        text = _text(row.text, "white" if alarm else INKS[row.role], row.font_size)
        fill = RED if alarm else FILLS.get(kind, "#eceef0")
        return f'<td bgcolor="{fill}" width="56" cellpadding="4"><b>{text}</b></td>'
    text = _text(row.text, RED if row.red else INKS.get(row.role, FAINT), row.font_size)
    return f"<td><b>{text}</b></td>" if row.role is Role.ALARM else f"<td>{text}</td>"


def _plot(plot: Plot) -> str:
    """A plot as a table of coloured cells, which Graphviz can draw in every format."""
    width, height = plot.cell

    def cell(color: int, width: int, height: int) -> str:
        return f'<td bgcolor="{COLORS[color]}" width="{width}" height="{height}"></td>'

    def bar(color: int, tall: int) -> str:
        inside = f"<tr>{cell(color if tall else ZERO, width - 1, tall or 1)}</tr>"
        style = _exactly(width - 1, tall or 1) + ' valign="bottom"'
        return f'<td width="{width}" height="{height}">{_table(inside, style=style)}</td>'

    if plot.heights:
        rows = ["".join(map(bar, plot.colors[0], plot.heights))]
    else:
        rows = ["".join(cell(color, width, height) for color in row) for row in plot.colors]
    return _table("".join(f"<tr>{row}</tr>" for row in rows), style=_exactly(*plot.size))


def _exactly(width: int, height: int) -> str:
    return f' fixedsize="true" width="{width}" height="{height}"'


def _table(rows: str, padding: int = 0, border: int = 0, style: str = "") -> str:
    spacing = f'border="{border}" cellborder="0" cellspacing="0" cellpadding="{padding}"'
    return f"<table {spacing}{style}>{rows}</table>"


def _text(text: str, color: str, size: int) -> str:
    # Graphviz expands \N and its kin even inside its HTML labels.
    escaped = html.escape(text or " ").replace("\\", "\\\\")
    return f'<font color="{color}" point-size="{size}">{escaped}</font>'
