"""How the built-in ops are written: as users' are, with a few more facts about each."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from ..arrays.data import Array
from ..arrays.operand import TABLE
from ..core.op import Op, Rule
from ..graph.facts import BY_KEYWORD


def primitive(
    forward: Callable[..., Array],
    *rules: Rule | None,
    name: str = "",
    kind: type[Op] = Op,
    reads: tuple[str, ...] | None = None,
    **known: object,
) -> Op:
    """An op from any function of arrays. It must accept leading axes, over which `vmap` maps.

    The other keywords, such as `linear=True`, enter it in the tables of `graph.facts`.
    """
    if "linear" in known and reads is None:  # its rules need to know only where an entry goes
        reads = ("indices",) * len(rules)
    op = kind(forward, rules, name or forward.__name__.strip("<>_"), reads=reads)
    for keyword, fact in known.items():
        BY_KEYWORD[keyword][op] = fact
    if isinstance(forward, np.ufunc):
        TABLE[forward] = op
    return op


def elementwise(forward: Callable[..., Array], *rules: Rule | None, **known: object) -> Op:
    """An op that works entry by entry and broadcasts. Its rules give results shaped as `g`."""
    op = primitive(forward, *rules, **known)  # type: ignore[arg-type]
    op.elementwise = True
    return op


# The compiler leaves this one in, so what is computed from it repeats nothing that it knows.
again = elementwise(lambda x: x, lambda g, y, x: g, name="again", linear=True)
identity = elementwise(lambda x: x, lambda g, y, x: g, name="identity", linear=True)
