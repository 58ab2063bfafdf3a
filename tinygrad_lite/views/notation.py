"""Numbers and steps as short text, the way one would write them on a board."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.data import Array, is_placeholder
from ..core.node import Node
from ..graph.bundles import Bundle
from ..graph.facts import is_builtin
from .reading import Graph, op_of

TINY = 6  # entries; an array up to this size is written out
LONGEST = 70  # characters in a formula or a name

WRITE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)  # how tightly a term holds together
INFIX = {
    "add": (" + ", SUM),
    "subtract": (" − ", SUM),
    "multiply": ("·", PRODUCT),
    "divide": (" / ", PRODUCT),
    "matmul": (" @ ", PRODUCT),
    "remainder": (" % ", PRODUCT),
}
CALLED = {
    "sigmoid": "σ",
    "absolute": "abs",
    "assemble": "join",
    "sech_squared": "sech²",
    "broadcast": "spread",
}


class Term(NamedTuple):
    """A piece of a formula."""

    text: str
    binding: int = ATOM

    def at_least(self, binding: int) -> str:
        """The text, in brackets if it would fall apart beside an operator this strong."""
        return self.text if self.binding >= binding else f"({self.text})"


def number(x: Array, digits: int = 4) -> str:
    if np.iscomplexobj(x):
        return f"({number(x.real, digits)}+{number(x.imag, digits)}j)".replace("+-", "-")
    x = float(x) + 0.0  # adding 0 turns -0 into 0
    return f"{x:.0f}" if 1e4 <= abs(x) < 1e7 else f"{x:.{digits}g}".replace("nan", "NaN")


def entries(x: Array) -> str:
    return f"[{', '.join(map(entries, x))}]" if np.ndim(x) else number(x)


def dimensions(x: Array) -> str:
    return "×".join(map(str, np.shape(x)))


def summary(x: Array) -> str:
    """A scalar, the entries of a tiny array, or the range of a larger one."""
    if isinstance(x, Bundle):
        return f"({', '.join('unused' if part is None else describe(part) for part in x[:4])})"
    if is_placeholder(x):
        return "not kept"
    if np.size(x) <= TINY:
        return entries(np.squeeze(x) if np.ndim(x) > 2 else x) if np.size(x) else "[]"
    if np.iscomplexobj(x):
        return f"|z| {summary(np.abs(x))}"
    finite = x[np.isfinite(x)]
    counts = {"NaN": np.isnan(x).sum(), "inf": np.isinf(x).sum()}
    if finite.size == x.size and x.min() == x.max():
        return f"all {number(x.min())}"
    parts = [f"{number(finite.min())} … {number(finite.max())}"] if finite.size else []
    return ", ".join(parts + [f"{count:,} {kind}" for kind, count in counts.items() if count])


def describe(x: Array) -> str:
    """`summary`, with the shape where the entries do not show it."""
    return summary(x) if np.size(x) <= TINY else f"⟨{dimensions(x)}: {summary(x)}⟩"


def printable(name: str) -> str:
    """A user's name on one line, with control characters spelt out."""
    name = name if len(name) <= LONGEST else name[:LONGEST] + "…"
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def symbol(name: str) -> Term:
    """A name, in quotes if it could be mistaken for a number or a formula."""
    plain = re.fullmatch(r"(\w+\.)*[^\W\d][\w']*(\.\d+)*(\[\w+\])*", name)
    return Term(printable(name) if plain else f"“{printable(name)}”")


def constant(x: Array) -> Term:
    if isinstance(x, Bundle):
        return Term(f"⟨{len(x)} results⟩")
    if np.ndim(x):
        return Term(entries(x) if 0 < x.size <= 3 else f"⟨{dimensions(x)}⟩")
    return Term(number(x), SUM if np.isrealobj(x) and x < 0 else ATOM)


def op_name(node: Node) -> str:
    op = op_of(node)
    return CALLED[op.name] if op.name in CALLED and is_builtin(op) else symbol(op.name).text


def steps(nodes: Sequence[Node], graph: Graph, terms: dict[Node, Term]) -> dict[Node, Term]:
    """`terms`, with the formulas of these steps added, each in terms of the earlier ones."""
    for node in nodes:
        terms[node] = step(node, graph.saved[node], terms.get)
    return terms


def step(node: Node, saved: Sequence[Array], term_of: Callable[[Node], Term | None]) -> Term:
    """The formula of one op. `term_of(input)` writes an input; None means its number."""
    shown = range(len(node.inputs)) if len(node.inputs) <= 4 else (0, 1, None, -1)
    terms = [
        Term("…") if i is None else (x := node.inputs[i]) and term_of(x) or constant(saved[1:][i])
        for i in shown
    ]
    while sum(len(term.text) for term in terms) > LONGEST:
        longest = max(terms, key=lambda term: len(term.text))
        terms[terms.index(longest)] = Term("…")
    return _write(node, saved, terms)


def _write(node: Node, saved: Sequence[Array], terms: list[Term]) -> Term:
    name = op_of(node).name if is_builtin(op_of(node)) else None
    params: dict[str, Any] = node.params
    first, last = terms[0], terms[-1]
    if name in ("identity", "astype", "positive"):
        return first
    if name in INFIX:
        sign, binding = INFIX[name]
        right = binding + (name != "add" or last.text.startswith("-"))
        return Term(first.at_least(binding) + sign + last.at_least(right), binding)
    if name == "negative":
        return Term("−" + first.at_least(SIGN + 1), SIGN)
    if name in ("power", "square"):
        exponent = "2" if name == "square" else last.at_least(ATOM)
        raised = {"2": "²", "3": "³"}.get(exponent, "^" + exponent)
        return Term(first.at_least(ATOM) + raised, POWER)
    if name == "transpose":
        *batch, row, column = np.arange(max(np.ndim(saved[0]), 2)).tolist()
        if list(params["axes"]) == [*batch, column, row]:
            is_undone = first.binding == ATOM and first.text.endswith("ᵀ")
            return Term(first.text[:-1] if is_undone else first.at_least(ATOM) + "ᵀ")
    if name == "assemble" and len(terms) == 1:
        return Term(f"place({first.text})")  # among zeros, which is the rule of indexing
    if name in ("index", "pick", "gather", "put", "put_at", "add_at"):
        is_write = name in ("put", "put_at", "add_at")
        keys = [term.text for term in terms[1 + is_write :]]  # arrays of indices
        keys = keys or list(map(_index, params.get("key", [params.get("k")])))
        place = f"[{', '.join(keys)}]"
        if is_write:
            sign = "+=" if name == "add_at" else "="
            return Term(f"{first.text} with {place} {sign} {terms[1].at_least(SUM)}", WRITE)
        return Term(first.at_least(ATOM) + place)
    arguments = [term.text for term in terms]
    if name is None:
        plain = {k: v for k, v in params.items() if isinstance(v, int | float | str | tuple)}
        arguments += [printable(f"{key}={value!r:.12}") for key, value in plain.items()]
    elif "axis" in params and np.size(params["axis"]) < np.ndim(saved[1]):
        axes = np.ravel(params["axis"]).tolist()
        arguments.append(f"axis={axes[0] if len(axes) == 1 else tuple(axes)}")
    return Term(f"{op_name(node)}({', '.join(arguments)})")


def _index(key: object) -> str:
    if not isinstance(key, slice):
        return "..." if key is ... else str(key)
    ends = ["" if end is None else str(end) for end in (key.start, key.stop, key.step)]
    return ":".join(ends).removesuffix(":")
