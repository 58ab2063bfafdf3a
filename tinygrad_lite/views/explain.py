"""`tl.explain`: the chain rule, written out with one graph's own numbers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core.backward import sweep
from ..core.chain import call_rule, dense
from ..core.data import thaw
from ..core.modes import switch
from ..core.unused import Partial, pull_partial
from ..core.value import Value, grad_of
from . import notation
from .notation import describe
from .reading import given_names, nodes_behind, numbers_in, paths_to, spare_names

HEADINGS = ("step", "value", "local derivative", "gradient × local derivative")


def explain(
    value: Value, wrt: Value, *, names: Mapping[str, Any] | None = None, limit: int = 30
) -> Any:
    """Print how the gradient of the scalar `value` reaches `wrt`, step by step.

    Returns the total, which is what one `backward()` puts in `wrt.grad`: None if the two are not
    connected. `names=locals()` names Values after their variables. Of more than `limit` steps,
    the first and the last are shown.
    """
    nodes = nodes_behind([value], "explain")
    if value.size != 1:
        raise ValueError(
            f"tl.explain needs a scalar, but this Value has shape {value.shape}; reduce it with "
            ".sum(), or pick one entry"
        )
    wanted = paths_to(wrt, nodes)
    given = given_names([*nodes, wrt], names)
    if value not in wanted or not wrt.requires_grad:
        top, leaf = given.get(value, "the result"), given.get(wrt, "this Value")
        why = "no path leads from one to the other; look for .data, .detach() or no_grad()"
        why = why if wrt.requires_grad else "it has requires_grad=False"
        print(f"{leaf} is not connected to {top}, so it gets no gradient: {why}.")
        return None

    with switch(observer=None), np.errstate(all="ignore"):
        seed = np.ones(value.shape, value.dtype)[()]
        steps = [node for node in reversed(wanted) if wanted[node]]
        found = sweep(steps, {value: Partial(seed)}, wanted, keep=True)
        grads = {node: found[node].settled() for node in [*steps, wrt] if node in found}
        print(_Account(grads, given, numbers_in(nodes)).text(limit))
    return thaw(grads[wrt].value)


class _Account:
    """The lines of an explanation. `grads` runs from the result back to the leaf."""

    def __init__(self, grads: dict[Value, Partial], given: dict[Value, str], numbers: Any) -> None:
        self.grads, self.numbers = grads, numbers
        self.path = list(grads)
        spare = spare_names(given)
        self.names = {node: given.get(node) or next(spare) for node in self.path[::-1]} | given
        self.uses: dict[Value, list[tuple[Value, int]]] = defaultdict(list)
        self.edges = [
            (node, i) for node in self.path[:-1] for i, x in enumerate(node.inputs) if x in grads
        ]
        for node, i in self.edges:
            self.uses[node.inputs[i]].append((node, i))

    def text(self, limit: int) -> str:
        rows: list[Any] = [HEADINGS]
        half, skipped = limit // 2, len(self.edges) - limit
        for k, (node, i) in enumerate(self.edges):
            if not half <= k < half + skipped:
                rows.append(self.row(node, i))
                uses = self.uses[node.inputs[i]]
                if len(uses) > 1 and uses[-1][0] is node and uses[-1][1] == i:
                    rows.append(self.meeting(node.inputs[i]))
            elif k == half:
                rows.append(f"… {skipped:,} steps left out; raise limit= to see them …")
        widths = [max(len(row[k]) for row in rows if type(row) is tuple) for k in range(4)]
        lines = [
            "   ".join(map(str.ljust, row, widths)).rstrip() if type(row) is tuple else row
            for row in rows
        ]

        leaf = self.path[-1]
        total, held = self.grads[leaf].value, grad_of(leaf)
        lines.append(f"total: {self.slope(self.path[0], leaf)} = {describe(total)}")
        if held is not None and not np.allclose(held, total, atol=0, equal_nan=True):
            lines.append(
                f"({self.name(leaf)}.grad is {describe(held)}: it also holds another backward "
                "pass, or was changed since)"
            )
        return "\n".join(lines)

    def row(self, node: Any, i: int) -> tuple[str, ...]:
        formula = notation.step(node, self.symbol).text
        g, share = describe(self.grads[node].value), describe(self.share(node, i))
        if node.op.elementwise:
            one = np.ones(node.shape, node.dtype)[()]
            slope = describe(call_rule(node.op, i, one, node.saved, node.params))
            local, product = f"{self.slope(node, node.inputs[i])} = {slope}", f"{g} × {slope}"
            if np.shape(node.saved[i + 1]) != node.shape:
                product += ", summed"
        else:  # the local derivative is a whole Jacobian, which the rule applies unwritten
            local, product = f"the rule of {notation.printable(node.op.name)}", f"{g} through it"
        live = self.grads[node].live
        unused = "" if live is None else "  (what is not used adds nothing)"
        step = f"{self.name(node)} = {formula}"
        return step, describe(self.numbers[node]), local, f"{product} = {share}{unused}"

    def meeting(self, node: Value) -> str:
        uses = self.uses[node]
        shares = [describe(self.share(*use)) for use in uses[:4]]
        terms = " + ".join(shares + ["…"] * (len(uses) > 4)).replace("+ -", "− ")
        total = describe(self.grads[node].value)
        where = f"{len(uses):,} paths meet at {self.name(node)}"
        return f"  {where}: {self.slope(self.path[0], node)} = {terms} = {total}"

    def share(self, node: Value, i: int) -> Any:
        return dense(pull_partial(node, i, self.grads[node], node.saved).value)

    def symbol(self, node: Any) -> notation.Term | None:
        return notation.symbol(self.names[node]) if node in self.names else None

    def name(self, node: Value) -> str:
        return notation.symbol(self.names[node]).text

    def slope(self, of: Value, by: Value) -> str:
        return f"∂{self.name(of)}/∂{self.name(by)}"
