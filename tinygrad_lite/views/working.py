"""The chain rule's working, as text. `explain` prints it, and `explore` shows it step by step."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ..arrays.data import Array, is_placeholder
from ..core.node import Node, history
from ..core.op import dense
from ..core.value import Value
from ..graph.bundles import Bundle
from ..graph.careful import call_rule
from ..graph.modes import switch
from . import notation
from .notation import Term, describe, dimensions
from .reading import Graph, Use, input_of, op_of


class Working:
    """Writes the steps of the backward pass in `graph.grads`, which starts at the node `top`."""

    def __init__(self, graph: Graph, names: dict[Node, str], top: str) -> None:
        self.graph, self.names, self.top = graph, names, notation.symbol(top).text

    def name(self, node: Node) -> str:
        return notation.symbol(self.names[node]).text

    def slope(self, node: Node) -> str:
        return f"∂{self.top}/∂{self.name(node)}"

    def term(self, node: Node | None, levels: int = 3) -> Term | None:
        """A node's name; or, if it has none, a formula of names; or None for its number."""
        if node in self.names:
            return notation.symbol(self.names[node])
        if node is None or node.op is None or not levels:
            return None
        inner = {x: term for x in node.inputs[:4] if (term := self.term(x, levels - 1))}
        return notation.step(node, self.graph.saved[node], inner.get) if inner else None

    def step(self, node: Node) -> str:
        return f"{self.name(node)} = {notation.step(node, self.graph.saved[node], self.term).text}"

    def in_numbers(self, node: Node) -> str:
        """A step with its arguments' numbers in place of their names, and its result."""
        saved = self.graph.saved[node]
        formula = notation.step(node, saved, lambda x: None).text
        return f"{self.name(node)} = {formula} = {describe(saved[0])}"

    def edge(self, node: Node, i: int) -> tuple[str, str]:
        """The local derivative for argument `i` of a step, and its product with the gradient."""
        g, saved, x = self.graph.grad(node), self.graph.saved[node], input_of(node, i)
        sign = "+=" if sum(y in self.graph.grads for y, _ in self.graph.uses[x][:50]) > 1 else "="
        local, product = f"the rule of {notation.op_name(node)}", f"{describe(g)} through it"
        if not any(isinstance(z, Bundle) or np.iscomplexobj(z) for z in saved):
            is_plain = op_of(node).elementwise and not any(map(np.ndim, saved))
            # For arrays, the local derivative is a whole Jacobian. The rule applies it unwritten.
            if not is_plain and (written := self.rule(node, i)):
                local, product = f"{self.slope(x)} {sign} {written[0]}", written[1]
            if op_of(node).elementwise:
                with np.errstate(all="ignore"):
                    one = np.ones(np.shape(g), g.dtype)[()]
                    slope = describe(call_rule(op_of(node), i, one, saved, node.params))
                local = f"∂{self.name(node)}/∂{self.name(x)} = {slope}" if is_plain else local
                product = f"{describe(g)} × {slope}" + ", summed" * (saved[i + 1].shape != g.shape)
        is_cleared = self.graph.grads[node].live is not None and re.search("NaN|inf", product)
        unused = "  (what is not used adds nothing)" if is_cleared else ""
        return local, f"{product} = {describe(self.graph.share([(node, i)]))}{unused}"

    def rule(self, node: Node, i: int) -> tuple[str, str] | None:
        """An op's rule, once in names and once in shapes: `xᵀ @ ∂L/∂z`, and `⟨4×8⟩ᵀ @ ⟨4×2⟩`.

        No table holds these. The op's own rule runs on Values, and its graph is written out.
        """
        g, *operands = (
            Value(x) if np.asarray(x).dtype.kind == "f" and not is_placeholder(x) else x
            for x in (self.graph.grad(node), *self.graph.saved[node])
        )
        with switch(recording=True), np.errstate(all="ignore"):
            share = dense(op_of(node).backward(g, operands, node.params, [i])[i])
        if not isinstance(share, Value) or len(history([share.node])) > 24:
            return None
        written = Graph([share], "explain", None)
        names = {g.node: Term(self.slope(node), notation.SIGN)}
        for x, operand in zip((node, *node.inputs), operands, strict=True):
            if isinstance(operand, Value) and (term := self.term(x)):
                names[operand.node] = term
        if self.name(node) == self.top:
            del names[g.node]  # it is 1
        arrays = [x for x in written.nodes if x.op is None and np.ndim(written.data[x])]
        shapes = {x: Term(f"⟨{dimensions(written.data[x])}⟩") for x in arrays}
        steps = [x for x in written.nodes if x.op]
        rule, sizes = (notation.steps(steps, written, t).get(share.node) for t in (names, shapes))
        return (rule.text, sizes.text) if rule and sizes and "…" not in rule.text else None

    def meeting(self, node: Node, paths: Sequence[Sequence[Use]]) -> str:
        """The sum of the shares of a gradient. Each path is one or more uses of the node."""
        shares: list[Array] = [self.graph.share(uses) for uses in paths[:4]]
        terms = [*map(describe, shares), *["…"] * (len(paths) > 4)]
        total = describe(self.graph.grad(node))
        where = f"{len(paths):,} paths meet at {self.name(node)}"
        return f"{where}: {self.slope(node)} = {' + '.join(terms).replace('+ -', '− ')} = {total}"
