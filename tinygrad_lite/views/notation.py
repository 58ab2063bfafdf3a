"""Numbers and steps as short text, the way one would write them on a board."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..arrays.data import Array, is_placeholder
from ..core.node import Node
from ..graph.bundles import Bundle
from ..graph.facts import is_builtin
from .reading import Graph, op_of

TINY = 6  # entries; an array up to this size is written out
LONGEST = 70  # characters in a formula or a name

WRITE, SUM, PRODUCT, SIGN, POWER, ATOM = range(6)  # how tightly a phrase holds together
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


class Phrase(NamedTuple):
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


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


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


def symbol(name: str) -> Phrase:
    """A name, in quotes if it could be mistaken for a number or a formula."""
    plain = re.fullmatch(r"(\w+\.)*[^\W\d][\w']*(\.\d+)*(\[\w+\])*", name)
    return Phrase(printable(name) if plain else f"“{printable(name)}”")


def constant(x: Array) -> Phrase:
    if isinstance(x, Bundle):
        return Phrase(f"⟨{len(x)} results⟩")
    if np.ndim(x):
        return Phrase(entries(x) if 0 < x.size <= 3 else f"⟨{dimensions(x)}⟩")
    return Phrase(number(x), SUM if np.isrealobj(x) and x < 0 else ATOM)


def op_name(node: Node) -> str:
    op = op_of(node)
    return CALLED[op.name] if op.name in CALLED and is_builtin(op) else symbol(op.name).text


def steps(nodes: Sequence[Node], graph: Graph, known: dict[Node, Phrase]) -> dict[Node, Phrase]:
    """`known`, with the formulas of these steps added, each in terms of the earlier ones."""
    for node in nodes:
        known[node] = step(node, graph.saved[node], known.get)
    return known


def step(node: Node, saved: Sequence[Array], phrase_of: Callable[[Node], Phrase | None]) -> Phrase:
    """The formula of one op. An input for which `phrase_of` gives None shows its number."""

    def argument(i: int) -> Phrase:
        x = node.inputs[i]
        return (phrase_of(x) if x else None) or constant(saved[i + 1])

    count = len(node.inputs)
    if count <= 4:
        args = [argument(i) for i in range(count)]
    else:
        args = [argument(0), argument(1), Phrase("…"), argument(count - 1)]
    while sum(len(arg.text) for arg in args) > LONGEST:
        longest = max(args, key=lambda arg: len(arg.text))
        args[args.index(longest)] = Phrase("…")
    return (is_builtin(op_of(node)) and _with_signs(node, args)) or _as_call(node, args)


def _with_signs(node: Node, args: list[Phrase]) -> Phrase | None:
    """A built-in op that has a notation of its own."""
    name, params = op_of(node).name, node.params
    first, last = args[0], args[-1]
    if name in ("identity", "astype", "positive"):
        return first
    if name in INFIX:
        sign, binding = INFIX[name]
        may_regroup = name == "add" and not last.text.startswith("-")  # a + (b + c)
        right = last.at_least(binding if may_regroup else binding + 1)
        return Phrase(first.at_least(binding) + sign + right, binding)
    if name == "negative":
        return Phrase("−" + first.at_least(SIGN + 1), SIGN)
    if name in ("power", "square"):
        exponent = "2" if name == "square" else last.at_least(ATOM)
        raised = {"2": "²", "3": "³"}.get(exponent, "^" + exponent)
        return Phrase(first.at_least(ATOM) + raised, POWER)
    if name == "transpose":
        *batch, row, column = range(max(len(params["axes"]), 2))
        if list(params["axes"]) == [*batch, column, row]:
            is_undone = first.binding == ATOM and first.text.endswith("ᵀ")
            return Phrase(first.text[:-1] if is_undone else first.at_least(ATOM) + "ᵀ")
    if name == "assemble" and len(args) == 1:
        return Phrase(f"place({first.text})")  # among zeros, which is the rule of indexing
    if name in ("index", "pick", "gather"):
        return Phrase(first.at_least(ATOM) + _subscript(node, args[1:]))
    if name in ("put", "put_at", "add_at"):
        place, sign = _subscript(node, args[2:]), "+=" if name == "add_at" else "="
        return Phrase(f"{first.text} with {place} {sign} {args[1].at_least(SUM)}", WRITE)
    return None


def _as_call(node: Node, args: list[Phrase]) -> Phrase:
    texts, params = [arg.text for arg in args], node.params
    if not is_builtin(op_of(node)):
        plain = {k: v for k, v in params.items() if isinstance(v, int | float | str | tuple)}
        texts += [printable(f"{key}={value!r:.12}") for key, value in plain.items()]
    elif "axis" in params and np.size(params["axis"]) < np.ndim(node.saved[1]):
        axes = np.ravel(params["axis"]).tolist()
        texts.append(f"axis={axes[0] if len(axes) == 1 else tuple(axes)}")
    return Phrase(f"{op_name(node)}({', '.join(texts)})")


def _subscript(node: Node, indices: list[Phrase]) -> str:
    """Arrays of indices are among an op's arguments, and any other key is a parameter."""
    key = node.params.get("key", [node.params.get("k")])
    return f"[{', '.join([x.text for x in indices] or map(_index, key))}]"


def _index(key: object) -> str:
    if not isinstance(key, slice):
        return "..." if key is ... else str(key)
    ends = ["" if end is None else str(end) for end in (key.start, key.stop, key.step)]
    return ":".join(ends).removesuffix(":")
