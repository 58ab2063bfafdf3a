"""The chain rule's working, as text. `explain` prints it, and `explore` shows it step by step."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ..arrays.data import is_placeholder
from ..core.node import Node, history
from ..core.op import dense
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.careful import call_rule
from ..graph.modes import switch
from . import notation
from .notation import Phrase, describe, dimensions
from .reading import Graph, Use, input_of, op_of

LONGEST_RULE = 24  # nodes; a longer one is only named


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
        return (
            f"{self.name(node)} = {notation.step(node, self.graph.saved[node], self.phrase).text}"
        )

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
