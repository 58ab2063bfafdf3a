"""What is not used contributes nothing.

In `where(x > 0, sqrt(x), 0)` at x = -4, the chain rule multiplies a zero gradient by sqrt's NaN.
Saying that 0 * NaN is 0 would hide real trouble, such as `sqrt(x)**2` at 0. So a careful sweep
carries, beside each gradient, which of its entries were ever selected, and clears only the rest.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .chain import call_rule, conform, dense, pull, unbroadcast
from .data import LARGE, shape_of
from .operand import TABLE, Operand


class Partial(NamedTuple):
    """A gradient or tangent, and an array that is nonzero where it is live (None: everywhere)."""

    value: Any
    live: Any = None

    @staticmethod
    def seed(g: Any) -> Partial:
        """A zero that the caller gives means "not this entry", unless it is itself a variable."""
        return Partial(g, None if getattr(g, "requires_grad", False) else weights(g != 0, g))

    def __add__(self, other: Any) -> Partial:  # type: ignore[override]
        everywhere = self.live is None or other.live is None
        return Partial(self.value + other.value, None if everywhere else self.live + other.live)

    def settled(self) -> Partial:
        """The same with a dense value, and `live` as booleans or None."""
        live = None if self.live is None else dense(self.live) != 0
        if live is not None and not isinstance(live, Operand) and np.all(live):
            live = None
        return Partial(dense(self.value), live)


def weights(live: Any, like: Any) -> Any:
    """`live` as ones and zeros, so that a linear rule can move it as it moves a gradient."""
    ones = TABLE["broadcast"](np.float32(1), shape=shape_of(like))
    return ones if live is None else ones * live


def pull_partial(node: Any, i: int, g: Partial, operands: Sequence[Any]) -> Partial:
    """`pull`, keeping track of the live entries."""
    op, (value, live), y, x = node.op, g, operands[0], operands[i + 1]
    if live is None and not (op.selects and node.inputs[i].inputs):
        return Partial(pull(node, i, value, operands))
    if op.selects or (op.linear and not op.elementwise):  # these only move entries: no new NaN
        reached = call_rule(op, i, weights(live, y), operands, node.params)
        return Partial(pull(node, i, value, operands), conform(reached, op, y, x))
    if op.elementwise:
        share = call_rule(op, i, value, operands, node.params)
        share = share if op.linear else np.where(live, share, 0)
        return Partial(conform(share, op, y, x), unbroadcast(weights(live, y), shape_of(x)))
    if op.pattern:
        reached = call_rule(op.pattern, i, weights(live, y), operands, node.params) != 0
        operands = (y, np.where(reached, x, 1))  # the rule may mix in the rest, which may be NaN
    elif op.restrict:
        reached, operands = op.restrict(live, i, *operands)
    else:
        reached = np.any(live)
    return Partial(np.where(reached, pull(node, i, value, operands), 0), weights(reached, x))


def has_nan(g: Any) -> bool:
    if type(g) is np.ndarray:  # one quick pass, whose result is NaN only if an entry is
        flat = g if g.ndim == 1 else g.ravel("K")
        g = flat.dot(flat) if g.size < LARGE else flat.min()  # BLAS would wake its threads
    return g != g
