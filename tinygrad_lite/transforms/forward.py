"""Forward mode: tangents move from the oldest node to the newest, by the reverse rules."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..core.chain import dense, pull
from ..core.data import dtype_of, hollow, shape_of
from ..core.op import Op
from ..core.unused import Partial, weights
from ..ops.dispatch import array
from ..ops.elementwise import absolute, hypot
from ..ops.reductions import length

LENGTHS = absolute, hypot, length
Transpose = Callable[[Callable[[Any], Any], Any, Any], Any]


class Pusher:
    """Computes one node's tangent from those of its inputs, given as `{position: tangent}`.

    `transpose(f, like, t)` applies to `t` the transpose of a linear `f`, whose argument is shaped
    as `like`.
    """

    def __init__(self, node: Any, operands: Sequence[Any], transpose: Transpose) -> None:
        self.node, self.op, self.params = node, node.op, node.params or {}
        self.operands, self.transpose = operands, transpose
        self.y, *self.args = (
            np.float64(x) if type(x) is float and node.params is None else x for x in operands
        )

    def push(self, tangents: dict[int, Any]) -> Any:
        if self.op.linear and not self.op.elementwise:
            return self._linear(self.op, tangents)
        return _total([self._share(i, t) for i, t in tangents.items()])

    def _linear(self, op: Op, tangents: dict[int, Any]) -> Any:
        """A linear op is its own derivative. Its constant arguments have zero tangents."""
        rest = [hollow(shape_of(x), dtype_of(x)) if op.variadic else x for x in self.args]
        return op(*(array(tangents.get(i, x)) for i, x in enumerate(rest)), **self.params)

    def _share(self, i: int, t: Any) -> Any:
        op, node, operands = self.op, self.node, self.operands
        if op.elementwise:  # a diagonal Jacobian is its own transpose
            return pull(node, i, t, operands, like=0)
        if op.bilinear:
            return op(*self.args[:i], t, *self.args[i + 1 :])
        # The reverse rule is linear in its gradient, and forward mode is its transpose.
        return self.transpose(lambda g: dense(pull(node, i, g, operands)), self.y, t)

    def push_partial(self, tangents: dict[int, Partial]) -> Partial:
        """`push`, keeping track of the live entries (see `core.unused`)."""
        op = self.op
        if op.linear and not op.elementwise:
            value = self._linear(op, {i: t.value for i, t in tangents.items()})
            if op.view and tangents[0].live is None:
                return Partial(value)
            lives = {i: weights(t.live, t.value) for i, t in tangents.items()}
            return Partial(value, self._linear(op, lives)).settled()
        return _total([self._partial_share(i, t) for i, t in tangents.items()]).settled()

    def _partial_share(self, i: int, t: Partial) -> Partial:
        op, share = self.op, self._share(i, t.value)
        if op.selects:
            return Partial(share, self._share(i, weights(t.live, t.value)))
        if op in LENGTHS and getattr(self.y, "requires_grad", False):
            # A length that leaves 0 has no second derivative. This adds 0 with a slope of NaN.
            leaves = self._reached(i, t.value != 0) & (self.y == 0)
            share = share + 0 * np.sqrt(np.where(leaves, self.y, 1))
        if t.live is None:
            return Partial(share)
        live = self._reached(i, t.live)
        return Partial(np.where(live, share, 0)[()], weights(live, self.y))

    def _reached(self, i: int, entries: Any) -> Any:
        """The entries of the result that depend on these entries of argument `i`."""
        op = self.op
        if op.elementwise:
            return entries
        if op.pattern:
            return self._linear(op.pattern, {i: weights(entries, self.args[i])}) != 0
        if op.bilinear:
            masks = (weights(entries if k == i else None, x) for k, x in enumerate(self.args))
            return op(*masks) != 0
        return np.any(entries)


def _total(parts: list[Any]) -> Any:
    return functools.reduce(operator.add, parts)
