"""What is not used contributes nothing.

In `where(x > 0, sqrt(x), 0)` at x = -4, the chain rule multiplies a zero gradient by sqrt's NaN.
Saying that 0 * NaN is 0 would hide real trouble, such as `sqrt(x)**2` at 0. So a backward pass that
ends in NaN runs again with care: beside each gradient it carries which of its entries were ever
selected, and it clears only the rest.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Container, Iterable, Sequence

import numpy as np

from ..arrays.data import LARGE, Array, shape_of
from ..arrays.operand import Operand
from ..core.backward import Gradients, Pull, backward, chain_rule
from ..core.node import Node
from ..core.op import Deferred, Op, Params, dense, fit, unbroadcast
from ..core.value import DEFAULT, Value, numbers_of
from .bundles import Bundle
from .facts import BILINEAR, LINEAR, PATTERNS, RESTRICTIONS, SELECTING, TAKING_CARE
from .lifetime import expire_later, retain
from .modes import current_mode, unwatched

Wanted = Container[Node] | None  # the Nodes that get a gradient; by default, all that require one
Operands = Callable[[Node], Sequence[Array]]  # what a Node's rules get
saved_in: Operands = operator.attrgetter("saved")
_ONE = np.float32(1)


class Partial(Deferred):
    """A gradient or tangent, and an array that is nonzero where it is live (None: everywhere)."""

    def __init__(self, value: Array, live: Array = None) -> None:
        self.value, self.live = value, live

    @staticmethod
    def seed(g: Array) -> Partial:
        """A zero that the caller gives means "not this entry", unless it is itself a variable."""
        return Partial(g, None if getattr(g, "requires_grad", False) else weights(g != 0, g))

    def __add__(self, other: Partial) -> Partial:
        live = None if self.live is None or other.live is None else self.live + other.live
        return Partial(self.value + other.value, live)

    def dense(self) -> Partial:
        """The same with a dense value, and `live` as booleans or None."""
        live = dense(self.live)
        if isinstance(live, Bundle):
            live = Bundle(None if part is None else part != 0 for part in live)
        elif live is not None:
            live = live != 0
            live = None if not isinstance(live, Operand) and live.all() else live
        return Partial(dense(self.value), live)


def weights(live: Array | None, like: Array) -> Array:
    """`live` as ones and zeros, so that a linear rule can move it as it moves a gradient."""
    ones = np.broadcast_to(_ONE, shape_of(like))[()]
    return ones if live is None else ones * live


def any_live(live: Array) -> Array:
    parts = [part for part in live if part is not None] if isinstance(live, Bundle) else [live]
    return functools.reduce(operator.or_, map(np.any, parts))


def call_rule(op: Op, i: int, g: Array, operands: Sequence[Array], params: Params) -> Array:
    """The rule for argument `i`. For an elementwise op, the result is still shaped as `g`."""
    rule = op.rules[i] if op.elementwise else None
    return rule(g, *operands, **params) if rule else op.backward(g, operands, params, [i])[0]


def pull_partial(
    node: Node, g: Partial, operands: Sequence[Array], wanted: Sequence[int]
) -> list[Partial]:
    """`op.backward`, keeping track of the live entries."""
    op, params = node.op, node.params
    assert op is not None
    if op in SELECTING or (op in LINEAR and not op.elementwise):  # these only move entries
        shares = op.backward(g.value, operands, params, wanted)
        if g.live is None and not (op in SELECTING and any(x and x.op for x in node.inputs)):
            return list(map(Partial, shares))
        live = g.live if isinstance(g.live, Deferred) else weights(g.live, operands[0])
        return list(map(Partial, shares, op.backward(live, operands, params, wanted)))
    g = g.dense()
    if op in TAKING_CARE:
        return list(map(Partial.seed, op.backward(g.value, operands, params, wanted)))
    if g.live is None:
        return list(map(Partial, op.backward(g.value, operands, params, wanted)))
    if op.elementwise or op in PATTERNS or op in RESTRICTIONS or op in BILINEAR:
        return [_live_share(op, i, g, operands, params) for i in wanted]
    shares = op.backward(g.value, operands, params, wanted)
    return [_where(any_live(g.live), share) for share in shares]


def _live_share(op: Op, i: int, g: Partial, operands: Sequence[Array], params: Params) -> Partial:
    y, x = operands[0], operands[i + 1]
    if op.elementwise:
        share = call_rule(op, i, g.value, operands, params)
        share = share if op in LINEAR else np.where(g.live, share, 0)
        live = weights(g.live, y)
        return Partial(fit(share, x), live if live.shape == x.shape else unbroadcast(live, x.shape))
    if op in PATTERNS:
        reached = dense(call_rule(PATTERNS[op], i, weights(g.live, y), operands, params)) != 0
        operands = (y, np.where(reached, x, 1))  # the rule may mix in the rest, which may be NaN
    elif op in RESTRICTIONS:
        reached, operands = RESTRICTIONS[op](g.live, i, *operands)
    else:  # it is bilinear, so on ones its rules count the live results that each entry reaches
        ones = [weights(None, operand) for operand in operands]
        used = [n != 0 for n in op.backward(weights(g.live, y), ones, params, (0, 1))]
        reached, operands = used[i], list(operands)
        operands[2 - i] = np.where(used[1 - i], operands[2 - i], 0)
    return _where(reached, call_rule(op, i, g.value, operands, params))


def _where(reached: Array, share: Array) -> Partial:
    return Partial(np.where(reached, dense(share), 0)[()], weights(reached, share))


def puller(wanted: Wanted, operands_of: Operands = saved_in, careful: bool = False) -> Pull:
    """The engine's `chain_rule`, for just the `wanted` inputs, on other operands, or with care."""
    if wanted is None and operands_of is saved_in and not careful:
        return chain_rule

    def pull_wanted(node: Node, g: Array) -> Iterable[tuple[int, Array]]:
        assert node.op is not None
        chosen = [i for i in node.wanted if wanted is None or node.inputs[i] in wanted]
        if careful:
            return zip(chosen, pull_partial(node, g, operands_of(node), chosen), strict=True)
        return zip(chosen, node.op.backward(g, operands_of(node), node.params, chosen), strict=True)

    return pull_wanted


def has_nan(g: Array) -> bool:
    g = g._data if isinstance(g, Value) else g
    if type(g) is np.ndarray:  # one quick pass, whose result is NaN only if an entry is
        flat = g if g.ndim == 1 else g.ravel("K")
        g = np.vdot(flat, flat) if g.size < LARGE else flat.min()  # BLAS would wake its threads
    return g != g


def any_nan(results: Iterable[Array], seeds: Gradients | None = None) -> bool:
    """Whether a quick pass ended in NaN, which a careful one may avoid."""
    trace = current_mode().trace
    return trace.may_have_nan(results, seeds) if trace else any(map(has_nan, results))


@unwatched
@np.errstate(all="ignore")
def gradients(
    steps: Sequence[Node],
    ends: Sequence[Node],
    seeds: Gradients,
    wanted: Wanted = None,
    keep: bool = False,
) -> Gradients:
    """`backward` on plain numbers: quickly, and again with care if `ends` get a NaN."""
    if not current_mode().observer:
        grads = backward(steps, seeds, keep, puller(wanted))
        results = {node: dense(grads[node]) for node in ends if node in grads}
        grads.update(results)
        if not any_nan(results.values(), seeds):
            return grads
    return carefully(steps, seeds, wanted, keep)


@unwatched
@np.errstate(all="ignore")
def carefully(
    steps: Sequence[Node],
    seeds: Gradients,
    wanted: Wanted = None,
    keep: bool = False,
    operands_of: Operands = saved_in,
) -> Gradients:
    """`backward`, such that entries that were never used contribute nothing."""
    observer = current_mode().observer
    partials = {node: Partial.seed(g) for node, g in seeds.items()}
    partials = backward(steps, partials, keep or bool(observer), puller(wanted, operands_of, True))
    if observer:
        observer.swept({node: g.dense() for node, g in partials.items()})
    return {node: dense(g.value) for node, g in partials.items()}


def _checked_backward(steps: Sequence[Node], seeds: Gradients, keep: bool) -> Gradients:
    """What `Value.backward` runs."""
    leaves = [node for node in steps if node.op is None]
    grads = gradients(steps, leaves, seeds, keep=keep)
    if Value in map(type, grads.values()):  # a user's rule has used a Value from outside
        grads = {node: numbers_of(g) if isinstance(g, Value) else g for node, g in grads.items()}
    return grads


def _finished(steps: Sequence[Node], retain_graph: bool) -> None:
    mode = current_mode()
    if mode.trace:
        mode.trace.ran_backward = True
    elif retain_graph:
        retain(steps)
    elif not mode.in_transform:
        expire_later(steps)


DEFAULT.backward, DEFAULT.finished = _checked_backward, _finished
