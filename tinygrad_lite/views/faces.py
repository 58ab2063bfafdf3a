"""What a card says: its title, formula, numbers and plots."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..graph.bundles import Bundle
from . import notation, plots
from .cards import Card
from .debug import Harm
from .layers import Gap, Layer, Run, nodes_in, title_of
from .notation import Phrase, counted, dimensions, number, printable, summary
from .plots import Plot

# A page uses these, in lower case, as the classes of its style sheet.
Role = StrEnum("Role", "TITLE FORMULA NOTE VALUE GRADIENT ALARM PLOTS")
Kind = StrEnum("Kind", "LEAF STEP RESULT LAYER RUN GAP WEIGHT")

FONT_SIZES = {Role.TITLE: 14, Role.NOTE: 11, Role.VALUE: 13, Role.GRADIENT: 13}
NARROW, WIDE = " .,:·()[]-iljtfr", "…@mwMW"


class Row(NamedTuple):
    """A line of a card: some text, or plots side by side."""

    role: Role
    text: str = ""
    nodes: Sequence[Node] = ()  # whose value or gradient this is
    red: bool = False
    small: bool = False
    plots: tuple[Plot | None, Plot | None] = (None, None)  # of the value and of the gradient

    @property
    def font_size(self) -> int:
        return 11 if self.small else FONT_SIZES.get(self.role, 12)

    @property
    def size(self) -> tuple[float, float]:
        """Roughly, in points: choosing what to show must not need Graphviz."""
        if sizes := [plot.size for plot in self.plots if plot]:
            return sum(width + 8 for width, _ in sizes) + 4, max(h for _, h in sizes) + 8
        widths = [0.36 if c in NARROW else 1 if c in WIDE else 0.66 for c in self.text]
        bold = 1.14 if self.role in (Role.TITLE, Role.ALARM) else 1
        return sum(widths) * bold * self.font_size + 12, self.font_size * 1.2 + 5


class Face(NamedTuple):
    """The rows of a card, or of the label for the weights on an edge that leads to it."""

    kind: Kind
    rows: list[Row]
    card: Card

    @property
    def nodes(self) -> list[Node]:
        """Those whose numbers it shows."""
        outputs = [] if self.kind is Kind.WEIGHT else self.card.outputs
        leaves = [x for row in self.rows for x in row.nodes if x.op is None]
        return list(dict.fromkeys(outputs + leaves))

    @property
    def size(self) -> tuple[float, float]:
        sizes = [row.size for row in self.rows]
        return max(56, *(w for w, _ in sizes)), sum(h for _, h in sizes) + 6


class FaceWriter:
    """Each method writes one part of a face."""

    def __init__(self, harm: Harm, names: dict[Node, str]) -> None:
        self.graph, self.harm, self.names = harm.graph, harm, names

    def of_card(self, card: Card) -> Face:
        if isinstance(card.layer, Gap):
            kind, rows = Kind.GAP, self.gap(card.layer)
        elif card.layer:
            kind = Kind.RUN if isinstance(card.layer, Run) else Kind.LAYER
            rows = self.layer(card, card.layer)
        elif card.node in self.graph.roots:
            kind, rows = Kind.RESULT, self.node(card)
        else:
            kind, rows = Kind.STEP if card.steps else Kind.LEAF, self.node(card)
        return Face(kind, [*rows, *self.parameters(card), *self.alarms(card)], card)

    def of_edge(self, source: Card, card: Card) -> Face:
        rows = [row for w in card.weights[source] for row in self.weight(w)]
        return Face(Kind.WEIGHT, rows, card)

    def node(self, card: Card) -> Iterator[Row]:
        yield Row(Role.TITLE, printable(self.short_name(card.node, card)))
        formula = self.phrases(card)[card.node].text if card.steps else ""
        yield from _wrapped(formula)
        if "…" in formula and len(card.steps) > 5:
            yield Row(Role.NOTE, f"({len(card.steps):,} steps)")
        if shape := dimensions(self.graph.data[card.node]):
            yield Row(Role.NOTE, f"shape {shape}")
        yield from self.numbers([card.node])

    def gap(self, gap: Gap) -> Iterator[Row]:
        yield Row(Role.TITLE, gap.title)
        for name, count in Counter(map(notation.op_name, gap.nodes)).most_common(3):
            yield Row(Role.NOTE, f"{count:,} × {name}")
        yield Row(Role.NOTE, "raise limit= to see more")

    def layer(self, card: Card, layer: Layer) -> Iterator[Row]:
        yield Row(Role.TITLE, printable(layer.title))
        for line in self.caption(card, layer):
            yield from _wrapped(line)

        # It shows its largest result, or all of them if they are scalars.
        data, shown = self.graph.data, card.outputs
        if any(np.ndim(data[x]) for x in shown):
            shown = [max(reversed(shown), key=lambda x: data[x].size)]
        out = dimensions(data[shown[0]])
        inputs = [dimensions(data[x]) for nodes in card.sources.values() for x in nodes]
        shapes = list(dict.fromkeys(filter(None, inputs)))
        if shapes not in ([], [out]) and not isinstance(layer, Run):
            yield Row(Role.NOTE, "in " + ", ".join(shapes[:2]) + (", …" if shapes[2:] else ""))
        if out:
            yield Row(Role.NOTE, f"out {out}")

        trend = self.trend(layer.states) if isinstance(layer, Run) and not layer.is_sum else []
        if not trend or (len(shown) == 1 and not out):
            yield from self.numbers(shown, brief=True)
        yield from trend

    def parameters(self, card: Card) -> Iterator[Row]:
        if card.bias:
            yield from self.weight(card.bias)
        counts: Counter[str] = Counter()
        for x in card.counted:
            counts["parameter" if x.requires_grad else "constant"] += np.size(self.graph.data[x])
        yield from (Row(Role.NOTE, counted(count, noun)) for noun, count in sorted(counts.items()))
        yield from self.size_of_gradient(card.counted, "their ‖∂‖")

    def alarms(self, card: Card) -> Iterator[Row]:
        for node in (*(card.steps or card.outputs), *card.counted):
            if alarm := self.harm.alarms.get(node):
                yield Row(Role.ALARM, alarm, red=True)
                if card.layer or node is not card.node:
                    where = notation.op_name(node) if node.op else self.graph.names.get(node)
                    yield Row(Role.ALARM, f"in {printable(where or 'a parameter')}", red=True)

    def short_name(self, node: Node, card: Card) -> str:
        """Inside the box of `encoder.fc`, the parameter `encoder.fc.weight` is `weight`."""
        inside = card.boxes[-1].name + "." if card.boxes else ""
        return self.names[node].removeprefix(inside) or self.names[node]

    def phrases(self, card: Card) -> dict[Node, Phrase]:
        """The formula of each step of a card, in terms of what comes into the card."""
        named = {x: notation.symbol(self.short_name(x, card)) for x in card.uses if x in self.names}
        unnamed = dict.fromkeys(card.counted, Phrase("w"))
        return notation.steps(card.steps, self.graph, unnamed | named)

    def caption(self, card: Card, layer: Layer) -> list[str]:
        """The lines under a layer's title: its results' names, its own name, and what repeats."""
        if isinstance(layer, Run) and (recurrence := self.recurrence(layer)):
            return [recurrence]
        named = [self.names[x] for x in card.outputs if self.names.get(x, layer.name) != layer.name]
        results = printable(", ".join(named if len(named) < 5 else [named[0], "…", named[-1]]))
        lines = [" = ".join(filter(None, [results, layer.label]))]
        if isinstance(layer, Run) and layer.each == "step" and layer.layers:
            titles = dict.fromkeys(map(title_of, layer.layers[0].items))
            lines.append(printable(", ".join(titles)))
        return lines

    def recurrence(self, run: Run) -> str:
        """What each repeat does, such as `h ← tanh(h @ W + b)`, if it is a short formula."""
        if run.calls or len(run.items) < 3:
            return ""
        state = notation.symbol(self.names.get(run.states[-1], "state"))

        def formula(k: int) -> str:
            steps = nodes_in(run.items[k])
            used = [x for step in steps for x in step.inputs if x in self.names]
            known = {x: notation.symbol(self.names[x]) for x in used} | {run.states[k - 1]: state}
            return notation.steps(steps, self.graph, known)[run.states[k]].text

        text = formula(-1)
        return f"{state.text} ← {text}" if text == formula(-2) and "…" not in text else ""

    def numbers(self, nodes: list[Node], brief: bool = False) -> list[Row]:
        """The value and the gradient of one node, or of several scalars as one vector."""
        values, grads = [self.graph.data[x] for x in nodes], [self.graph.grad(x) for x in nodes]
        data, grad = values[0], grads[0]
        if isinstance(data, Bundle):
            return [Row(Role.NOTE, f"{len(data)} results")]
        if len(nodes) > 1:
            data = np.array(values)
            if any(g is not None for g in grads):
                grad = np.array([0 if g is None else g for g in grads])
        red_data, red_grad = (self.harm.touches(nodes, x) for x in (data, grad))
        rows = []
        if plot := plots.plot(data, red_data):
            rows.append(Row(Role.PLOTS, nodes=nodes, plots=(plot, plots.plot(grad, red_grad))))
            if brief and not (red_data or red_grad):
                return [*rows, *self.size_of_gradient(nodes, "‖∂‖")]
        small = np.size(data) > 3
        rows += [Row(Role.VALUE, line, nodes, red_data, small) for line in _lines(summary(data))]
        if grad is not None:
            lines = _lines(f"∂ {summary(grad)}")
            rows += [Row(Role.GRADIENT, line, nodes, red_grad, small) for line in lines]
        return rows

    def weight(self, w: Node) -> list[Row]:
        value, *grad = (row._replace(small=True) for row in self.numbers([w]))
        return [value._replace(text=f"{printable(self.names[w])} = {value.text}"), *grad]

    def size_of_gradient(self, nodes: list[Node], label: str) -> Iterator[Row]:
        if grads := [g for g in map(self.graph.grad, nodes) if g is not None]:
            size = plots.norm(grads)
            red = self.harm.touches(nodes, size)
            yield Row(Role.GRADIENT, f"{label} {number(size, 3)}", nodes, red, small=True)

    def trend(self, nodes: list[Node]) -> list[Row]:
        """How the gradient grows or fades on its way back through a run."""
        grads = [self.graph.grad(x) for x in nodes]
        if any(g is None for g in grads):
            return []
        sizes = [plots.norm([g]) for g in grads] if np.ndim(grads[0]) else [*map(abs, grads)]
        first, last = sizes[0], sizes[-1]
        red = self.harm.touches(nodes, sizes)
        texts = [f"‖∂‖ {number(first, 2)} ← {number(last, 2)}"]
        if 0 < first < np.inf and 0 < last < np.inf:
            factor = np.exp((np.log(first) - np.log(last)) / (len(sizes) - 1))
            verb = "fades" if first < last / 2 else "grows" if first > last * 2 else "holds"
            texts.append(f"{verb}: ×{number(factor, 5 if abs(factor - 1) < 0.01 else 3)} each")
        rows = [Row(Role.GRADIENT, text, nodes, red, small=True) for text in texts]
        return [Row(Role.PLOTS, nodes=nodes, plots=(None, plots.trend(sizes))), *rows]


def _lines(numbers: str) -> list[str]:
    """Each row of a matrix starts a new line."""
    rows = numbers.replace("], [", "],\n[").splitlines()
    return [line for row in rows for line in textwrap.wrap(row, 30)]


def _wrapped(text: str) -> list[Row]:
    return [Row(Role.FORMULA, line) for line in textwrap.wrap(text, 28, break_long_words=False)]
