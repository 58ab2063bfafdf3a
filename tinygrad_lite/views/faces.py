"""What a card says: its title, formula, numbers and plots."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..core.node import Node
from ..graph.bundles import Bundle
from . import notation, plots
from .blame import Harm
from .cards import Card
from .layers import Layer, nodes_in, title_of
from .notation import Term, dimensions, number, printable, summary
from .plots import Plot

FONT_SIZES = {"title": 14, "note": 11, "value": 13, "gradient": 13}
NARROW, WIDE = " .,:·()[]-iljtfr", "…@mwMW"


class Row(NamedTuple):
    """A line of a card: some text, or plots side by side."""

    role: str  # "title", "formula", "note", "value", "gradient", "alarm" or "plots"
    text: str = ""
    nodes: Sequence[Node] = ()  # whose value or gradient this is
    red: bool = False
    small: bool = False
    plots: Sequence[Plot | None] = ()  # of the value and of the gradient

    @property
    def font_size(self) -> int:
        return 11 if self.small else FONT_SIZES.get(self.role, 12)

    @property
    def size(self) -> tuple[float, float]:
        """Roughly, in points: choosing what to show must not need Graphviz."""
        if sizes := [plot.size for plot in self.plots if plot]:
            return sum(width + 8 for width, _ in sizes) + 4, max(h for _, h in sizes) + 8
        widths = [0.36 if c in NARROW else 1 if c in WIDE else 0.66 for c in self.text]
        bold = 1.14 if self.role in ("title", "alarm") else 1
        return sum(widths) * bold * self.font_size + 12, self.font_size * 1.2 + 5


class Faces:
    """Writes the rows of cards."""

    def __init__(self, harm: Harm, names: dict[Node, str]) -> None:
        self.graph, self.harm, self.names = harm.graph, harm, names

    def of(self, card: Card) -> list[Row]:
        if card.layer:
            rows = self.layer(card, card.layer)
        else:
            rows = [Row("title", printable(self.short_name(card.node, card)))]
            rows += _wrapped(text := self.terms(card)[card.node].text if card.steps else "")
            if "…" in text and len(card.steps) > 5:
                rows.append(Row("note", f"({len(card.steps):,} steps)"))
            if np.ndim(data := self.graph.data[card.node]):
                rows.append(Row("note", f"shape {dimensions(data)}"))
            rows += self.numbers([card.node])
        if card.bias is not None:
            rows += self.weight(card.bias)
        if card.parameters:
            count = sum(np.size(self.graph.data[x]) for x in card.parameters)
            noun = "parameter" if any(x.requires_grad for x in card.parameters) else "constant"
            rows.append(Row("note", f"{count:,} {noun}{'s' * (count != 1)}"))
            rows += self.size_of_gradient(card.parameters, "their ‖∂‖")
        for node in (*(card.steps or card.outputs), *card.parameters):
            if alarm := self.harm.alarms.get(node):
                rows.append(Row("alarm", alarm, red=True))
                if card.layer or node is not card.node:
                    where = notation.op_name(node) if node.op else self.graph.names.get(node)
                    rows.append(Row("alarm", f"in {printable(where or 'a parameter')}", red=True))
        return rows

    def short_name(self, node: Node, card: Card) -> str:
        """Inside the box of `encoder.fc`, the parameter `encoder.fc.weight` is `weight`."""
        inside = card.boxes[-1].name + "." if card.boxes else ""
        return self.names[node].removeprefix(inside) or self.names[node]

    def terms(self, card: Card) -> dict[Node, Term]:
        """The formula of each step of a card, in terms of what comes into the card."""
        terms = {x: notation.symbol(self.short_name(x, card)) for x in card.uses if x in self.names}
        terms = dict.fromkeys(card.parameters, Term("w")) | terms
        return notation.steps(card.steps, self.graph, terms)

    def layer(self, card: Card, layer: Layer) -> list[Row]:
        data = self.graph.data
        rows = [Row("title", printable(layer.title))]
        if layer.kind == "gap":
            kinds = Counter(notation.op_name(node) for node in layer.nodes).most_common(3)
            rows += [Row("note", f"{count:,} × {kind}") for kind, count in kinds]
            return rows + [Row("note", "raise limit= to see more")]
        named = [self.names[x] for x in card.outputs if self.names.get(x, layer.name) != layer.name]
        results = printable(", ".join(named if len(named) < 5 else [named[0], "…", named[-1]]))
        if caption := " = ".join(filter(None, [results, layer.label])):
            rows += _wrapped(caption)
        if layer.kind == "run" and (recurrence := self.recurrence(layer)):
            rows[1:] = _wrapped(recurrence)
        elif layer.title.startswith("step ×") and layer.layers:
            titles = dict.fromkeys(map(title_of, layer.layers[0].items))
            rows += _wrapped(printable(", ".join(titles)))
        inputs = [x for source in card.sources.values() for x in source]
        scalars = not any(np.ndim(data[x]) for x in card.outputs)
        shown = card.outputs if scalars else [max(card.outputs[::-1], key=lambda x: data[x].size)]
        shapes = list(dict.fromkeys(dimensions(data[x]) for x in inputs if np.ndim(data[x])))
        if shapes and layer.kind != "run" and shapes != [dimensions(data[shown[0]])]:
            rows.append(Row("note", "in " + ", ".join(shapes[:2] + ["…"] * (len(shapes) > 2))))
        if not scalars:
            rows.append(Row("note", f"out {dimensions(data[shown[0]])}"))
        deep = layer.kind == "run" and not layer.is_sum
        if deep and (trend := self.trend(layer.states)):
            return rows + (self.numbers(shown) if scalars and len(shown) == 1 else []) + trend
        return rows + self.numbers(shown, brief=True)

    def recurrence(self, run: Layer) -> str:
        """What each repeat does, such as `h ← tanh(h @ W + b)`, if it is a short formula."""
        if run.holds_calls or len(run.items) < 3:
            return ""
        name, texts = notation.symbol(self.names.get(run.states[-1], "state")), set()
        for k in (-2, -1):  # two repeats, since a formula is of no use unless both agree
            steps = nodes_in(run.items[k])
            used = [x for step in steps for x in step.inputs if x in self.names]
            terms = {x: notation.symbol(self.names[x]) for x in used} | {run.states[k - 1]: name}
            texts.add(notation.steps(steps, self.graph, terms)[run.states[k]].text)
        text = texts.pop()
        return "" if texts or "…" in text else f"{name.text} ← {text}"

    def numbers(self, nodes: list[Node], brief: bool = False) -> list[Row]:
        """The value and the gradient of one node, or of several scalars as one vector."""
        pairs = [(self.graph.data[x], self.graph.grad(x)) for x in nodes]
        data, grad = pairs[0]
        if isinstance(data, Bundle):
            return [Row("note", f"{len(data)} results")]
        if len(nodes) > 1:
            data = np.array([value for value, _ in pairs])
            missing = all(g is None for _, g in pairs)
            grad = None if missing else np.array([0 if g is None else g for _, g in pairs])
        reds = [self.harm.touches(nodes, x) for x in (data, grad)]
        both = [plots.plot(data, reds[0]), plots.plot(grad, reds[1])]
        rows = [Row("plots", "first" * (np.ndim(data) > 2), nodes, plots=both)] if both[0] else []
        if brief and both[0] and not any(reds):
            return rows + self.size_of_gradient(nodes, "‖∂‖")
        for role, x, red in zip(("value", "gradient"), (data, grad), reds, strict=True):
            if x is not None:
                text = "∂ " * (role == "gradient") + summary(x).replace("], [", "],\n[")
                lines = [part for line in text.split("\n") for part in textwrap.wrap(line, 30)]
                rows += [Row(role, line, nodes, red, small=np.size(x) > 3) for line in lines]
        return rows

    def weight(self, w: Node) -> list[Row]:
        value, *grad = (row._replace(small=True) for row in self.numbers([w]))
        return [value._replace(text=f"{printable(self.names[w])} = {value.text}"), *grad]

    def size_of_gradient(self, nodes: list[Node], label: str) -> list[Row]:
        if not (grads := [g for g in map(self.graph.grad, nodes) if g is not None]):
            return []
        size = plots.norm(grads)
        text = f"{label} {number(size, 3)}"
        return [Row("gradient", text, nodes, self.harm.touches(nodes, size), small=True)]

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
        rows = [Row("gradient", text, nodes, red, small=True) for text in texts]
        return [Row("plots", nodes=nodes, plots=[None, plots.trend(sizes)]), *rows]


def _wrapped(text: str) -> list[Row]:
    return [Row("formula", line) for line in textwrap.wrap(text, 28, break_long_words=False)]
