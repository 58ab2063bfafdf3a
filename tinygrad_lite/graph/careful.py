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

from ..arrays.data import LARGE, SCALARS, Array, shape_of
from ..arrays.operand import Operand
from ..core.backward import Gradients, Pull, backward
from ..core.node import Node
from ..core.op import Deferred, Op, Params, Shares, dense, fit, unbroadcast
from ..core.value import DEFAULT, Value, numbers_of
from .bundles import Bundle, Nested, or_zeros
from .facts import BILINEAR, LINEAR, PATTERNS, RESTRICTIONS, SELECTING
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

    @staticmethod
    def unused(like: Array) -> Partial:
        return Partial(or_zeros(None, like), np.zeros(shape_of(like), bool)[()])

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

    def split(self) -> Partial | Bundle:
        """For the dense gradient of several results, a Partial for each one that has a gradient."""
        if not isinstance(self.value, Bundle):
            return self
        pairs = zip(self.value, self.live or [None] * len(self.value), strict=True)
        return Bundle(None if g is None else Partial(g, live).dense() for g, live in pairs)

    def mask(self) -> Array:
        """For a dense Partial, a boolean for each entry: whether it is live."""
        return np.ones(shape_of(self.value), bool)[()] if self.live is None else self.live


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
    return rule(g, *operands, **params) if rule else op.backward(g, operands, params, [i])[i]


def pull_partial(
    node: Node, g: Partial, operands: Sequence[Array], wanted: Sequence[int]
) -> dict[int, Partial]:
    """`op.backward`, keeping track of the live entries."""
    op, params = node.op, node.params
    assert op is not None

    def shares(of: Array) -> Iterable[tuple[int, Array]]:
        return op.backward(of, operands, params, wanted).items()

    if op in SELECTING or (op in LINEAR and not op.elementwise):  # these only move entries
        values, lives = shares(g.value), {}
        if g.live is not None or (op in SELECTING and any(x and x.op for x in node.inputs)):
            live = g.live if isinstance(g.live, Deferred) else weights(g.live, operands[0])
            lives = dict(shares(live))
        return {i: Partial(share, lives.get(i)) for i, share in values}
    g = g.dense()
    if isinstance(op, Nested):
        found = op.rules[0](g.split(), *operands, wanted=tuple(wanted), **params)  # type: ignore[misc]
        return {i: found[i] for i in wanted}
    if g.live is None:
        return {i: Partial(share) for i, share in shares(g.value)}
    if op.elementwise or op in PATTERNS or op in RESTRICTIONS or op in BILINEAR:
        return {i: _live_share(op, i, g, operands, params) for i in wanted}
    return {i: _where(any_live(g.live), share) for i, share in shares(g.value)}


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
        counts = op.backward(weights(g.live, y), ones, params, (0, 1))
        used = counts[0] != 0, counts[1] != 0
        reached, operands = used[i], list(operands)
        operands[2 - i] = np.where(used[1 - i], operands[2 - i], 0)
    return _where(reached, call_rule(op, i, g.value, operands, params))


def _where(reached: Array, share: Array) -> Partial:
    return Partial(np.where(reached, dense(share), 0)[()], weights(reached, share))


def puller(wanted: Wanted, operands_of: Operands = saved_in, careful: bool = False) -> Pull | None:
    """How `backward` takes a step: for the `wanted` inputs, on other operands, or with care."""
    if wanted is None and operands_of is saved_in and not careful:
        return None

    def pull(node: Node, g: Array) -> Shares:
        assert node.op is not None
        chosen = node.wanted
        if wanted is not None:
            chosen = [i for i in chosen if node.inputs[i] in wanted]
        if careful:
            return pull_partial(node, g, operands_of(node), chosen)
        return node.op.backward(g, operands_of(node), node.params, chosen)

    return pull


def has_nan(g: Array) -> bool:
    if type(g) is np.ndarray:  # one quick pass, whose result is NaN only if an entry is
        flat = g if g.ndim == 1 else g.ravel("K")
        g = np.vdot(flat, flat) if g.size < LARGE else flat.min()  # BLAS would wake its threads
    elif isinstance(g, Value):
        return has_nan(g._data)
    return g != g


def any_nan(results: Iterable[Array], seeds: Gradients | None = None) -> bool:
    """Whether a quick pass ended in NaN, which a careful one may avoid."""
    trace = current_mode().trace
    return trace.may_have_nan(results, seeds) if trace else any(map(has_nan, results))


@unwatched
@np.errstate(all="ignore")
def gradients(
    steps: Sequence[Node], seeds: Gradients, kept: Gradients | None = None, wanted: Wanted = None
) -> Gradients:
    """`backward` on plain numbers: quickly, and again with care if that ends in a NaN."""
    if not current_mode().observer:
        grads = backward(steps, seeds, kept, puller(wanted))
        if not SCALARS.issuperset(map(type, grads.values())):
            grads = {node: dense(g) for node, g in grads.items()}
        if not any_nan(grads.values(), seeds):
            return grads
    return carefully(steps, seeds, kept, wanted)


@unwatched
@np.errstate(all="ignore")
def carefully(
    steps: Sequence[Node],
    seeds: Gradients,
    kept: Gradients | None = None,
    wanted: Wanted = None,
    operands_of: Operands = saved_in,
) -> Gradients:
    """`backward`, such that entries that were never used contribute nothing."""
    observer = current_mode().observer
    on_the_way: Gradients = {}
    is_asked_for = observer or kept is not None
    partials = {node: Partial.seed(g) for node, g in seeds.items()}
    pull = puller(wanted, operands_of, careful=True)
    partials = backward(steps, partials, on_the_way if is_asked_for else None, pull)
    if observer:
        observer.swept(on_the_way | {node: g.dense() for node, g in partials.items()})
    if kept is not None:
        kept.update({node: g.value for node, g in on_the_way.items()})
    return {node: dense(g.value) for node, g in partials.items()}


def _checked_backward(steps: Sequence[Node], seeds: Gradients, kept: Gradients) -> Gradients:
    """What `Value.backward` runs."""
    grads = gradients(steps, seeds, kept)
    if Value in map(type, grads.values()):  # a user's rule has used a Value from outside
        for found in (grads, kept):
            found.update({x: numbers_of(g) for x, g in found.items() if isinstance(g, Value)})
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
