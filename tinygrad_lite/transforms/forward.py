"""Forward mode: tangents move from the oldest Node to the newest, by the reverse rules."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from ..arrays.data import Array, cast_gradient, dtype_of, shape_of, zeros_view
from ..arrays.operand import Operand
from ..core.node import Node
from ..core.op import Op, dense
from ..graph.bundles import Bundle, Joint, Nested, pick
from ..graph.careful import Partial, call_rule, weights
from ..graph.facts import BILINEAR, LINEAR, PATTERNS, SELECTING, is_builtin
from ..graph.modes import switch
from ..ops.dispatch import array
from ..ops.elementwise import absolute, hypot
from ..ops.pieces import broadcast
from ..ops.reductions import length
from .base import sample_of

LENGTHS = absolute, hypot, length
Tangents = dict[int, Array]  # by the position of the argument
Transpose = Callable[[Callable[..., list[Array]], Sequence[Array], Sequence[Array]], list[Array]]


class NotLinear(TypeError):
    """A rule that forward mode cannot use."""


class Pusher:
    """Computes one Node's tangent from those of its inputs.

    `transpose(f, like, t)` applies to the arrays `t` the transpose of a linear `f`, whose argument
    is a list of arrays shaped as `like`.
    """

    def __init__(self, node: Node, operands: Sequence[Array], transpose: Transpose) -> None:
        assert node.op is not None
        self.node, self.op, self.params = node, node.op, node.params
        self.operands, self.transpose = operands, transpose
        self.y, *self.args = operands

    def push(self, tangents: Tangents) -> Array:
        op = self.op
        if op is pick:
            return pick(tangents[0], **self.params)
        if isinstance(op, Nested):
            return op.push(tangents, *self.operands, **self.params)
        if not is_builtin(op):
            _check_linear(self.node, list(tangents))
        if op in LINEAR and not op.elementwise:
            return self._linear(op, tangents)
        # abs(z) and its kin turn a complex number, which is more than to multiply it.
        diagonal = op.elementwise and "c" not in [dtype_of(x).kind for x in self.operands]
        if diagonal or op in BILINEAR:
            return _total([self._share(i, t) for i, t in tangents.items()])
        return self._transposed(tangents)

    def _linear(self, op: Op, tangents: Tangents) -> Array:
        """A linear op is its own derivative. Its constant arguments have zero tangents."""
        count = len(self.args) if isinstance(op, Joint) else len(op.rules)  # then come indices
        zeros = [zeros_view(shape_of(x), dtype_of(x)) for x in self.args[:count]]
        rest = [*zeros, *self.args[count:]]
        return op(*(array(tangents.get(i, x)) for i, x in enumerate(rest)), **self.params)

    def _share(self, i: int, t: Array) -> Array:
        op, y = self.op, self.y
        if op in BILINEAR:
            return op(*self.args[:i], t, *self.args[i + 1 :], **self.params)
        # A diagonal Jacobian is its own transpose.
        share = call_rule(op, i, t, self.operands, self.params)
        share = share if share.shape == y.shape else broadcast(share, shape=y.shape)
        return cast_gradient(share, y.dtype)

    def _transposed(self, tangents: Tangents) -> Array:
        """The reverse rule is linear in its gradient, and forward mode is its transpose."""
        several = isinstance(self.y, Bundle)

        def rule(g: list[Array]) -> list[Array]:
            given = Bundle(g) if several else g[0]
            shares = self.op.backward(given, self.operands, self.params, list(tangents))
            return list(map(dense, shares.values()))

        parts = self.transpose(rule, self.y if several else [self.y], list(tangents.values()))
        return Bundle(map(array, parts)) if several else array(parts[0])

    def push_partial(self, tangents: dict[int, Partial]) -> Partial:
        """`push`, keeping track of the live entries (see `graph.careful`)."""
        op, values = self.op, {i: t.value for i, t in tangents.items()}
        # All of an empty tangent is live, yet nothing that is computed from it is, such as its sum.
        empty = {i: Partial(t, weights(None, t)) for i, t in values.items() if 0 in shape_of(t)}
        tangents = tangents | empty
        if isinstance(op, Nested):
            pushed = self.push(tangents)
            return Partial(pushed) if isinstance(pushed, Bundle) else pushed
        if op is pick:
            value, live = self.push(values), tangents[0].live
            if type(value) is Partial:  # a Nested op has given one for each result
                return value
            return Partial(value) if live is None else _only(live, value, value)
        if isinstance(self.y, Bundle):  # its parts are all live or none is
            each = [t.live for t in tangents.values()]
            everywhere = any(live is None for live in each)
            return Partial(self.push(values), None if everywhere else _total([*map(np.any, each)]))
        if op in LINEAR and not op.elementwise:
            if len(self.args) == 1 and not isinstance(op, Joint) and tangents[0].live is None:
                return Partial(self.push(values))
            lives = {i: weights(t.live, t.value) for i, t in tangents.items()}
            return Partial(self.push(values), self.push(lives)).dense()
        return _total([self._partial_share(i, t) for i, t in tangents.items()]).dense()

    def _partial_share(self, i: int, t: Partial) -> Partial:
        op, share = self.op, self.push({i: t.value})
        if op in SELECTING:
            return Partial(share, self.push({i: weights(t.live, t.value)}))
        if op in LENGTHS and getattr(self.y, "requires_grad", False):
            # A length that leaves 0 has no second derivative. This adds 0 with a slope of NaN.
            leaves = self._reached(i, t.value != 0) & (self.y == 0)
            share = share + 0 * np.sqrt(np.where(leaves, self.y, 1))
        return Partial(share) if t.live is None else _only(self._reached(i, t.live), share, self.y)

    def _reached(self, i: int, entries: Array) -> Array:
        """The entries of the result that depend on these entries of argument `i`."""
        op = self.op
        if op.elementwise:
            return entries
        if op in PATTERNS:
            return self._linear(PATTERNS[op], {i: weights(entries, self.args[i])}) != 0
        if op in BILINEAR:
            masks = (weights(entries if k == i else None, x) for k, x in enumerate(self.args))
            return op(*masks, **self.params) != 0
        return np.any(entries)


def _only(live: Array, tangent: Array, y: Array) -> Partial:
    return Partial(np.where(live, tangent, 0)[()], weights(live, y))


def _total(parts: list[Array]) -> Array:
    return functools.reduce(operator.add, parts)


def _check_linear(node: Node, wanted: list[int]) -> None:
    """A rule that clips its gradient, say, has no transpose. Try it on tiny and huge gradients."""
    saved, rng = list(map(sample_of, node.saved)), np.random.default_rng(0)
    several = isinstance(saved[0], Bundle)
    parts = saved[0] if several else saved[:1]
    first, second = ([rng.normal(size=shape_of(y)) for y in parts] for _ in range(2))

    def rule(a: float, b: float) -> np.ndarray:
        mixed = zip(first, second, parts, strict=True)
        g = [np.asarray(a * u + b * v, np.result_type(y, 1.0))[()] for u, v, y in mixed]
        shares = node.op.backward(Bundle(g) if several else g[0], saved, node.params, wanted)  # type: ignore[union-attr]
        return np.concatenate([np.ravel(sample_of(share)) for share in shares.values()])

    params = node.params
    if any(isinstance(p, Operand) for p in params.values()):
        return
    with switch(trace=None, observer=None, recording=False):
        tiny, huge, both = rule(2.0**-12, 0) * 2.0**12, rule(0, -(2.0**24)) / 2.0**24, rule(1, -1)
    finite = np.isfinite(tiny + huge + both)
    size = np.max(abs(tiny[finite]) + abs(huge[finite]), initial=0)
    if np.any(abs(tiny + huge - both)[finite] > 1e-3 * size):  # an iterative solver is not exact
        raise NotLinear(
            f"forward mode needs a rule that is linear in g, and that of {node.op.name} is not; "  # type: ignore[union-attr]
            "use reverse mode: tl.grad, tl.vjp or tl.jacobian"
        )
