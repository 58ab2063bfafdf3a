"""The chain rule's working, as text. `explain` prints it, and `explore` shows it step by step."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..core.chain import call_rule, dense, pull
from ..core.graph import history
from ..core.modes import switch
from ..core.value import Value
from . import notation
from .notation import Term, describe, dimensions
from .reading import Array, Graph, Node, Use, node_of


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
        (g, live), saved, x = self.graph.grads[node], self.graph.saved[node], node.inputs[i]
        local = product = ""
        if np.ndim(saved[0]) or np.ndim(saved[i + 1]) or not node.op.elementwise:
            # The local derivative is a whole Jacobian, which the rule applies unwritten.
            rule, shapes = self.rule(node, i)
            local = f"{self.slope(x)} {'+=' if self.is_shared(x) else '='} {rule}"
            product = shapes or f"{describe(g)} through it"
        if node.op.elementwise and not any(map(np.iscomplexobj, saved)):
            with np.errstate(all="ignore"):
                one = np.ones_like(saved[0])[()]
                slope = describe(call_rule(node.op, i, one, saved, node.params))
            local = local or f"∂{self.name(node)}/∂{self.name(x)} = {slope}"
            summed = ", summed" * (np.shape(saved[i + 1]) != np.shape(saved[0]))
            product = f"{describe(g)} × {slope}{summed}"
        elif not local:  # complex numbers: a conjugate is involved, which the rule shows
            local, product = (
                f"{self.slope(x)} += {self.rule(node, i)[0]}",
                f"{describe(g)} through it",
            )
        unused = "" if live is None else "  (what is not used adds nothing)"
        return local, f"{product} = {describe(self.graph.share([(node, i)]))}{unused}"

    def is_shared(self, x: Node) -> bool:
        return sum(node in self.graph.grads for node, _ in self.graph.uses[x][:50]) > 1

    def rule(self, node: Node, i: int) -> tuple[str, str]:
        """An op's rule, once in names and once in shapes: `xᵀ @ ∂L/∂z`, and `⟨4×8⟩ᵀ @ ⟨4×2⟩`.

        No table holds these. The op's own rule runs on Values, and its graph is written out.
        """
        saved, unwritten = self.graph.saved[node], f"the rule of {notation.op_name(node)}"
        g, *operands = (
            Value(x) if np.asarray(x).dtype.kind in "fc" else x
            for x in (self.graph.grads[node].value, *saved)
        )
        with switch(recording=True), np.errstate(all="ignore"):
            share = dense(pull(node, i, g, operands))
        if not isinstance(share, Value) or len(history([node_of(share)])) > 24:
            return unwritten, ""
        written = Graph([share], "explain")
        names = {node_of(g): Term(self.slope(node), notation.SIGN)}
        for x, operand in zip((node, *node.inputs), operands, strict=True):
            if isinstance(operand, Value) and (term := self.term(x)):
                names[node_of(operand)] = term
        shapes = {x: Term(f"⟨{dimensions(written.data[x])}⟩") for x in written.nodes if not x.op}
        shapes = {x: term for x, term in shapes.items() if np.ndim(written.data[x])}
        for step in written.nodes:
            for terms in (names, shapes) if step.op else ():
                terms[step] = notation.step(step, written.saved[step], terms.get)
        rule, sizes = (terms.get(node_of(share), Term("")).text for terms in (names, shapes))
        return (rule, sizes) if rule and "…" not in rule else (unwritten, "")

    def meeting(self, node: Node, paths: Sequence[Sequence[Use]]) -> str:
        """The sum of the shares of a gradient. Each path is one or more uses of the node."""
        shares: list[Array] = [self.graph.share(uses) for uses in paths[:4]]
        terms = [*map(describe, shares), *["…"] * (len(paths) > 4)]
        total = describe(self.graph.grads[node].value)
        where = f"{len(paths):,} paths meet at {self.name(node)}"
        return f"{where}: {self.slope(node)} = {' + '.join(terms).replace('+ -', '− ')} = {total}"
