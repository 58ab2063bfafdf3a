"""`tl.draw`: a graph as a picture. `cards` decides what is shown; this file, how it looks."""

from __future__ import annotations

import html
import os
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ..core.modes import switch
from ..core.value import Value, grad_of
from . import notation
from .cards import Card, choose, flows, fold
from .notation import Term, printable, summary
from .reading import given_names, nodes_behind, numbers_in, spare_names, trouble
from .render import Picture

INK, FAINT, LINE, GRADIENT, RED = "#1b1f24", "#57606a", "#6e7781", "#0b57a4", "#c4161c"
LEAF, STEP, RESULT, OUTLINE = "#eceef0", "#dbe9f9", "#d9f0d9", "#b6bec6"
FONT = "DejaVu Sans,Verdana,sans-serif"  # equally wide, so an SVG made with one fits the other


def draw(
    value: Value | Iterable[Value],
    path: str | os.PathLike[str] | None = None,
    *,
    names: Mapping[str, Any] | None = None,
    every_op: bool = False,
    limit: int = 60,
) -> Picture:
    """Draw how one Value, or several, was computed, with the gradients if `backward` has run.

    Named Values get a card, and the steps between them are folded into its formula. With
    `every_op`, or if nothing is named, each op gets a card. `names=locals()` names Values after
    their variables. A graph of more than about `limit` cards is shown by its two ends.

    Returns a `graphviz.Digraph`, which Jupyter shows inline. If `path` is given, also writes
    that file: .svg, .png, .pdf or .dot.
    """
    several = isinstance(value, Iterable) and not isinstance(value, Value | str)
    roots: list[Any] = list(value) if several else [value]
    if not roots or limit < 1:
        raise ValueError("tl.draw needs at least one Value, and a limit of at least 1")
    nodes = nodes_behind(roots, "draw")
    given = given_names(nodes, names)
    with switch(observer=None):  # following gradients along edges is none of `debug`'s business
        cards = fold(nodes, roots, given, every_op or not given)
        picture = _Artist(cards, choose(cards, roots, limit), given, numbers_in(nodes)).paint(roots)
    if path is not None:
        picture.write(path)
    return picture


class _Artist:
    """Writes the cards that are shown, and their edges, as DOT."""

    def __init__(
        self, cards: dict[Value, Card], shown: set[Value], given: dict[Value, str], numbers: Any
    ) -> None:
        self.cards, self.numbers = cards, numbers
        self.shown = [card for node, card in cards.items() if node in shown]
        self.hidden = [card for node, card in cards.items() if node not in shown]
        # Users' text goes only into labels, so it cannot change the structure.
        self.ids = {card.node: f"n{k}" for k, card in enumerate(self.shown)}
        spare = spare_names(given)
        self.names = {node: given.get(node) or next(spare) for node in cards} | given

    def paint(self, roots: list[Value]) -> Picture:
        picture = Picture("graph", format="svg")
        # An opaque background keeps the lines and labels legible on a dark page.
        picture.attr(rankdir="LR", bgcolor="white", pad="0.2", nodesep="0.4", ranksep="0.55")
        picture.attr(fontname=FONT, fontsize="11", fontcolor=FAINT, labelloc="b")
        picture.attr(newrank="true")  # or an edge that leaves a box and returns runs backwards
        picture.attr("node", shape="plain", fontname=FONT, fontsize="13")
        picture.attr("edge", fontname=FONT, color=LINE, arrowsize="0.7")
        self.place(picture, [(card, card.module) for card in self.shown], set(roots))
        self.connect(picture)
        if self.hidden:
            self.bridge(picture)
        if any(grad_of(card.node) is not None for card in self.shown):
            # Keep the space: after an empty first line, Graphviz frees memory that it never set.
            picture.attr(label=" \\n∂ is the gradient. A thicker arrow carries more of it back.")
        return picture

    def place(self, graph: Any, cards: list[tuple[Card, str]], roots: set[Value]) -> None:
        """Add cards to `graph`, each inside a box for each part of its module's dotted path."""
        groups: dict[str, list[tuple[Card, str]]] = {}
        for card, module in cards:
            if module:
                outer, _, rest = module.partition(".")
                groups.setdefault(outer, []).append((card, rest))
            else:
                graph.node(self.ids[card.node], self.label(card, card.node in roots))
        for name, members in groups.items():
            first, rest = members[0]
            box = Picture(f"cluster_{self.ids[first.node]}_{len(rest)}")
            title = f"layer {name}" if name.isdigit() else name
            box.attr(label=f"<{_text(title, FAINT, 13)}>", style="rounded", color=OUTLINE)
            self.place(box, members, roots)
            graph.subgraph(box)

    def label(self, card: Card, is_root: bool) -> str:
        node, data, grad = card.node, self.numbers[card.node], grad_of(card.node)
        fill = RED if card.alarm else RESULT if is_root else STEP if node.op else LEAF
        name = _text(printable(self.names[node]), "white" if card.alarm else INK, 14)
        rows = [f'<tr><td bgcolor="{fill}" width="56"><b>{name}</b></td></tr>']
        rows += [_row(_text(line, FAINT, 12)) for line in self.formula(card)]
        if np.ndim(data):
            rows.append(_row(_text(f"shape {notation.dimensions(data)}", FAINT, 11)))
        rows += [_row(line) for line in _figure("", data, INK)]
        if grad is not None:
            rows += [_row(line) for line in _figure("∂ ", grad, GRADIENT)]
        if card.bias is not None:
            rows += self.parameter(card.bias, LEAF)
        if card.alarm:
            rows.append(_row(f"<b>{_text(card.alarm, RED, 12)}</b>"))
        color = RED if trouble(data) or trouble(grad) or card.alarm else LINE
        return _table(rows, f'border="{3 if card.alarm else 1}" color="{color}" cellpadding="4"')

    def formula(self, card: Card) -> list[str]:
        if not card.steps:
            return []
        terms: dict[Value, Term] = {}

        def term_of(x: Any) -> Term | None:
            if x not in self.names:
                return terms.get(x)
            return notation.symbol(self.names[x].removeprefix(card.module and card.module + "."))

        for step in card.steps:
            terms[step] = notation.step(step, term_of)
        text = terms[card.node].text
        lines = textwrap.wrap(text, 34, break_long_words=False, break_on_hyphens=False)
        return lines + [f"({len(card.steps):,} steps)"] * ("…" in text and len(card.steps) > 5)

    def parameter(self, w: Value, fill: str | None = None) -> list[str]:
        lines = _figure(f"{printable(self.names[w])} = ", self.numbers[w], INK, 11)
        if grad_of(w) is not None:
            lines += _figure("∂ ", grad_of(w), GRADIENT, 11)
        return [_row(line, fill) for line in lines]

    def connect(self, picture: Picture) -> None:
        edges = []
        for card in self.shown:
            sources = [x for x in card.sources if x in self.ids]
            weights = [w for x in sources for w in card.sources[x]]
            flow = flows(card.node, card.steps, sources + weights)
            for x in sources:
                shares = [np.abs(flow[y]) for y in (x, *card.sources[x]) if y in flow]
                size = np.max([np.max(share, initial=0) for share in shares], initial=0)
                edges.append((x, card, size))
        largest = max((size for *_, size in edges if not trouble(size)), default=0) or 1
        for x, card, size in edges:
            width = 2 if trouble(size) else 0.7 + 2.3 * (size / largest) ** 0.5
            style = {"penwidth": f"{width:.2f}"}
            if trouble(size) or trouble(self.numbers[x]):
                style.update(color=RED, style="dashed")  # the dashes survive in greyscale
            tail, head = self.ids[x], self.ids[card.node]
            if rows := [row for w in card.sources[x] for row in self.parameter(w)]:
                # A label beside crossing edges is ambiguous, so the weight sits on its edge.
                tag, label = f"{tail}_{head}", _table(rows, 'border="0" cellpadding="1"')
                picture.node(tag, label, shape="box", style="rounded", color=OUTLINE, margin="0.05")
                picture.edge(tail, f"{tag}:w", arrowhead="none", **style)
                picture.edge(f"{tag}:e", head, **style)
            else:  # the path through the steps is kept straighter than the edges from leaves
                picture.edge(tail, head, weight="8" if x.op else "1", **style)

    def bridge(self, picture: Picture) -> None:
        """One card that stands for all that is left out, and says what that is."""
        kinds = Counter(card.node.op.name if card.node.op else "input" for card in self.hidden)
        lines = [f"{count:,} × {printable(kind)}" for kind, count in kinds.most_common(4)]
        lines += ["and others"] * (len(kinds) > 4) + ["raise limit= to see more"]
        rows = [_row(f"<b>{_text(f'{len(self.hidden):,} cards left out', INK, 13)}</b>")]
        rows += [_row(_text(line, FAINT, 11)) for line in lines]
        picture.node("gap", _table(rows, 'border="0"'), shape="box", style="dashed", color=LINE)
        feeding = {x for card in self.hidden for x in card.sources}
        for card in self.shown:
            if card.node in feeding:
                picture.edge(self.ids[card.node], "gap", style="dotted")
            if any(x not in self.ids for x in card.sources):
                picture.edge("gap", self.ids[card.node], style="dotted")


def _text(text: str, color: str, size: int) -> str:
    # Graphviz expands \N and its kin even inside its HTML labels.
    escaped = html.escape(text).replace("\\", "\\\\")
    return f'<font color="{color}" point-size="{size}">{escaped}</font>'


def _figure(prefix: str, x: Any, color: str, size: int = 13) -> list[str]:
    """A value or a gradient, with each row of a tiny matrix on a line of its own."""
    lines = (prefix + summary(x).replace("], [", "],\n[")).split("\n")
    return [_text(line, RED if trouble(x) else color, size) for line in lines]


def _row(content: str, fill: str | None = None) -> str:
    background = f' bgcolor="{fill}"' if fill else ""
    return f"<tr><td{background}>{content}</td></tr>"


def _table(rows: list[str], style: str) -> str:
    return f'<<table {style} cellborder="0" cellspacing="0">{"".join(rows)}</table>>'
