"""`tl.explain`: the chain rule, written out with one graph's own numbers. Pages show it too."""

from __future__ import annotations

import re
import sys
from collections.abc import Sequence

import numpy as np

from ..arrays.data import Array, freeze, is_placeholder, thaw
from ..core.node import Node, history
from ..core.op import dense
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.careful import call_rule
from ..graph.modes import switch
from . import notation
from .notation import Phrase, describe, dimensions
from .reading import Graph, Use, Variables, input_of, op_of, spare_names

HEADINGS = ("step", "value", "local derivative", "gradient × local derivative")
PLAIN = {"∂": "d", "−": "-", "ᵀ": ".T", "σ": "sigmoid", "⟨": "<", "⟩": ">", "…": "..."}
PLAIN |= {"·": "*", "×": "x", "²": "^2", "³": "^3", "“": '"', "”": '"'}
LONGEST_RULE = 24  # nodes; a longer one is only named


@switch(observer=None)
def explain(
    value: Value, wrt: Value, *, names: Variables | None = None, limit: int = 30
) -> Array | None:
    """Print how the gradient of the scalar `value` reaches `wrt`, step by step.

    Returns the total, which is what one `backward()` puts in `wrt.grad`: None if the two are not
    connected. `names=locals()` names Values after their variables. Of more than `limit` steps,
    the first and the last are shown.
    """
    graph = Graph([value], "explain", names)
    if value.size != 1 or value.dtype.kind == "c":
        raise ValueError(
            f"tl.explain needs a scalar that is real, but this Value is {value.dtype} of shape "
            f"{value.shape}; reduce it with .sum() or abs(), or pick one entry"
        )
    wanted = graph.dependents(wrt)
    top, leaf = value.node, wrt.node
    if top not in wanted or not wrt.requires_grad:
        result, source = graph.name_of(top) or "the result", graph.name_of(leaf) or "this Value"
        why = "no path leads from one to the other; look for .data, .detach() or no_grad()"
        if not wrt.requires_grad:
            why = "it has requires_grad=False"
        print(_encodable(f"{source} is not connected to {result}, so it gets no gradient: {why}."))
        return None

    graph.start_from({top: np.ones(value.shape, value.dtype)[()]}, wanted)
    spare = spare_names(graph.names)
    path = {node: graph.names.get(node) or next(spare) for node in reversed(graph.grads)}
    working = Working(graph, graph.names | path, path[top])
    lines = _table(working, limit)
    total, held = graph.grad(leaf), leaf.grad
    lines.append(f"total: {working.total(leaf)}")
    if held is not None and not np.allclose(held, total, atol=0, equal_nan=True):
        lines.append(
            f"({working.name(leaf)}.grad is {describe(held)}: it also holds another backward "
            "pass, or was changed since)"
        )
    print(_encodable("\n".join(lines)))
    return thaw(freeze(total))


def _table(working: Working, limit: int) -> list[str]:
    """A row for each edge on the way back, and a line wherever paths meet."""
    graph, grads = working.graph, working.graph.grads
    edges = [(y, i) for y in grads for i in y.wanted if y.inputs[i] in grads]
    rows: list[tuple[str, ...] | str] = [HEADINGS]
    half, skipped = limit // 2, len(edges) - limit
    for k, (node, i) in enumerate(edges):
        if not half <= k < half + skipped:
            cells = working.step(node), describe(graph.data[node]), *working.edge(node, i)
            rows.append(tuple(map(_encodable, cells)))
            x = input_of(node, i)
            if len(graph.paths[x]) > 1 and graph.paths[x][-1] == (node, i):
                rows.append("  " + working.meeting(x, [[use] for use in graph.paths[x]]))
        elif k == half:
            rows.append(f"… {skipped:,} steps left out; raise limit= to see them …")
    widths = [max(len(row[k]) for row in rows if type(row) is tuple) for k in range(4)]
    return [
        row if isinstance(row, str) else "   ".join(map(str.ljust, row, widths)).rstrip()
        for row in rows
    ]


def _encodable(text: str) -> str:
    """`text`, with plain signs for those that the output lacks, as a pipe on Windows does."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    lacking = {
        ord(sign): plain for sign, plain in PLAIN.items() if not sign.encode(encoding, "ignore")
    }
    return text.translate(lacking).encode(encoding, "backslashreplace").decode(encoding)


class Working:
    """Writes the steps of the backward pass in `graph.grads`, which starts at the node `top`."""

    def __init__(self, graph: Graph, names: dict[Node, str], top: str) -> None:
        self.graph, self.names, self.top = graph, names, notation.symbol(top).text

    def name(self, node: Node) -> str:
        return notation.symbol(self.names[node]).text

    def slope(self, node: Node) -> str:
        return f"∂{self.top}/∂{self.name(node)}"

    def total(self, node: Node) -> str:
        return f"{self.slope(node)} = {describe(self.graph.grad(node))}"

    def phrase(self, node: Node | None, levels: int = 3) -> Phrase | None:
        """A node's name; or, if it has none, a formula of names; or None for its number."""
        if node in self.names:
            return notation.symbol(self.names[node])
        if node is None or node.op is None or not levels:
            return None
        inner = {x: phrase for x in node.inputs[:4] if (phrase := self.phrase(x, levels - 1))}
        return notation.step(node, self.graph.saved[node], inner.get) if inner else None

    def step(self, node: Node) -> str:
        formula = notation.step(node, self.graph.saved[node], self.phrase).text
        return f"{self.name(node)} = {formula}"

    def in_numbers(self, node: Node) -> str:
        """A step with its arguments' numbers in place of their names, and its result."""
        saved = self.graph.saved[node]
        formula = notation.step(node, saved, lambda x: None).text
        return f"{self.name(node)} = {formula} = {describe(saved[0])}"

    def edge(self, node: Node, i: int) -> tuple[str, str]:
        """The local derivative for argument `i` of a step, and its product with the gradient."""
        local, product = self.derivative(node, i)
        text = f"{product} = {describe(self.graph.share([(node, i)]))}"
        if self.graph.grads[node].live is not None and re.search("NaN|inf", product):
            text += "  (what is not used adds nothing)"
        return local, text

    def derivative(self, node: Node, i: int) -> tuple[str, str]:
        """The two texts of `edge`, without the result."""
        op, g, saved = op_of(node), self.graph.grad(node), self.graph.saved[node]
        unwritten = f"the rule of {notation.op_name(node)}", f"{describe(g)} through it"
        if any(isinstance(x, Bundle) or np.iscomplexobj(x) for x in saved):
            return unwritten
        if not op.elementwise:  # its local derivative is a whole Jacobian, which the rule applies
            return self.rule(node, i) or unwritten

        with np.errstate(all="ignore"):
            one = np.ones(np.shape(g), g.dtype)[()]
            slope = describe(call_rule(op, i, one, saved, node.params))
        product = f"{describe(g)} × {slope}"
        if not np.ndim(g):
            return f"∂{self.name(node)}/∂{self.name(input_of(node, i))} = {slope}", product
        local, _ = self.rule(node, i) or unwritten
        return local, product if saved[i + 1].shape == g.shape else f"{product}, summed"

    def rule(self, node: Node, i: int) -> tuple[str, str] | None:
        """An op's rule in names, and in shapes: `∂L/∂W = xᵀ @ ∂L/∂z`, `⟨4×8⟩ᵀ @ ⟨4×2⟩`.

        No table holds these. The op's own rule runs on Values, and its graph is written out.
        """
        g, *operands = (
            Value(x) if np.asarray(x).dtype.kind == "f" and not is_placeholder(x) else x
            for x in (self.graph.grad(node), *self.graph.saved[node])
        )
        with switch(recording=True), np.errstate(all="ignore"):
            share = dense(op_of(node).backward(g, operands, node.params, [i])[i])
        if not isinstance(share, Value) or len(history([share.node])) > LONGEST_RULE:
            return None
        written = Graph([share], "explain", None)
        names = {g.node: Phrase(self.slope(node), notation.SIGN)}
        for x, operand in zip((node, *node.inputs), operands, strict=True):
            if isinstance(operand, Value) and (phrase := self.phrase(x)):
                names[operand.node] = phrase
        if self.name(node) == self.top:
            del names[g.node]  # it is 1
        arrays = [x for x in written.nodes if x.op is None and np.ndim(written.data[x])]
        shapes = {x: Phrase(f"⟨{dimensions(written.data[x])}⟩") for x in arrays}
        rule = notation.steps(written.steps, written, names).get(share.node)
        sizes = notation.steps(written.steps, written, shapes).get(share.node)
        if rule is None or sizes is None or "…" in rule.text:
            return None
        x = input_of(node, i)
        sign = "+=" if len(self.graph.paths[x]) > 1 else "="
        return f"{self.slope(x)} {sign} {rule.text}", sizes.text

    def meeting(self, node: Node, paths: Sequence[Sequence[Use]]) -> str:
        """The sum of the shares of a gradient. Each path is one or more uses of the node."""
        shares = [self.graph.share(uses) for uses in paths[:4]]
        terms = [*map(describe, shares), *["…"] * (len(paths) > 4)]
        total = describe(self.graph.grad(node))
        where = f"{len(paths):,} paths meet at {self.name(node)}"
        return f"{where}: {self.slope(node)} = {' + '.join(terms).replace('+ -', '− ')} = {total}"
