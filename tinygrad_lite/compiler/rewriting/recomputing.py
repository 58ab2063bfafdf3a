"""Compute a large array again where it is next needed, instead of keeping it until then.

A backward pass reads much that follows entry by entry from something else that it reads, such as
an activation's result from its input. Once that has left the caches, fetching it costs about as
much as computing it, and keeping it costs memory. The numbers are the same either way.
"""

from __future__ import annotations

import itertools

from ...core.node import history
from ...core.op import Op
from ...graph.facts import is_builtin
from ...nn.convolution import CONVOLUTIONS, convolve
from ...ops.products import matmul
from ...ops.views import ViewOp
from ..tracing.terms import Term

LARGE = 2**20  # bytes
FAR = 2**23  # bytes of products' results, after which an array has left the caches
LONGEST = 64  # terms in one recomputation
QUICK = {"add", "subtract", "multiply", "divide", "negative", "absolute", "square", "power", "exp"}
QUICK |= {"tanh", "maximum", "minimum", "where", "greater", "less", "equal", "not_equal", "astype"}


def _nbytes(term: Term) -> int:
    return term.size * term.dtype.itemsize


def _is_quick(op: Op) -> bool:
    return isinstance(op, ViewOp) or (is_builtin(op) and op.name in QUICK)


def recompute_far_uses(outputs: list[Term]) -> list[Term]:
    """Terms that compute the same outputs, and keep less on the way."""
    terms = history(outputs)
    products = (_nbytes(t) * (t.op is matmul or t.op in CONVOLUTIONS) for t in terms)
    clock = dict(zip(terms, itertools.accumulate(products), strict=True))
    if not terms or clock[terms[-1]] < FAR:
        return outputs
    last: dict[Term, Term] = {}  # each term's last user
    far: dict[Term, Term] = {}  # and its first one after a long wait
    kept = {*outputs, *(t for t in terms if t.op is None or _nbytes(t) < LARGE)}
    for term in terms:
        for x in term.inputs:
            if x not in kept and clock[term] - _nbytes(term) - clock[last.get(x, x)] > FAR:
                far.setdefault(x, term)
            last[x] = term

    kept.update(t.inputs[0] for t in terms if t.op is convolve)  # as a padded copy
    free = set(kept)  # these cost nothing to read later
    for term in filter(far.__contains__, terms):  # keep it, unless it follows from what stays
        steps = history([term], lambda x: x not in kept)
        sources = {x for step in steps for x in step.inputs if x in kept} - free
        if (
            len(steps) > LONGEST
            or not all(_is_quick(step.op) for step in steps)
            or any(clock[last[x]] < clock[far[term]] for x in sources)
        ):
            kept.add(term)

    new: dict[Term, Term] = {}
    again: dict[Term, Term] = {}  # the second copies, for far users

    def remade(term: Term, inputs: list[Term]) -> Term:
        return Term(term.op, tuple(inputs), term.params, term.shape, term.dtype)

    for term in terms:
        late = [x for x in term.inputs if x in far and x not in kept and far[x].order <= term.order]
        for step in history(late, lambda x: x not in kept and x not in again):
            if step not in again:
                again[step] = remade(step, [again.get(x) or new[x] for x in step.inputs])
        inputs = [again[x] if x in late else new[x] for x in term.inputs]
        new[term] = remade(term, inputs) if term.op else term
    return [new[term] for term in outputs]
