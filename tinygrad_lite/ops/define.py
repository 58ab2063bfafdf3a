"""How the built-in ops are written: as users' are, with a few more facts about each."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypedDict, Unpack

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import TABLE
from ..core.op import Op, Rule
from ..graph import facts


class Facts(TypedDict, total=False):
    """See `graph.facts` for what each means. `reads` is the Op's, and `kind` is its class."""

    name: str
    kind: type[Op]
    reads: tuple[str, ...]
    linear: bool
    bilinear: bool
    selects: bool
    composite: bool
    pattern: Op
    restrict: facts.Restriction


def primitive(forward: Callable[..., Array], *rules: Rule | None, **known: Unpack[Facts]) -> Op:
    """An op from any function of arrays. It must accept leading axes, over which `vmap` maps."""
    name = known.get("name") or forward.__name__.strip("<>_")
    # The rules of a linear op need no numbers, except to say where an entry goes.
    reads = known.get("reads", ("indices",) * len(rules) if known.get("linear") else None)
    op = known.get("kind", Op)(forward, rules, name, reads=reads)
    tables = {
        "linear": facts.LINEAR,
        "bilinear": facts.BILINEAR,
        "selects": facts.SELECTING,
        "composite": facts.COMPOSITE,
    }
    for fact, table in tables.items():
        if known.get(fact):
            table.add(op)
    if "pattern" in known:
        facts.PATTERNS[op] = known["pattern"]
    if "restrict" in known:
        facts.RESTRICTIONS[op] = known["restrict"]
    if isinstance(forward, np.ufunc):
        TABLE[forward] = op
    return op


def elementwise(forward: Callable[..., Array], *rules: Rule | None, **known: Unpack[Facts]) -> Op:
    """An op that works entry by entry and broadcasts. Its rules give results shaped as `g`."""
    op = primitive(forward, *rules, **known)
    op.elementwise = True
    return op


# The compiler leaves this one in, so what is computed from it repeats nothing that it knows.
again = elementwise(lambda x: x, lambda g, y, x: g, name="again", linear=True)
identity = elementwise(lambda x: x, lambda g, y, x: g, name="identity", linear=True)
