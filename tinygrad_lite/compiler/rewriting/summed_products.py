"""A sum of matrix products over a loop's steps is one product of the stacked factors.

The gradient of a recurrent net's weights is such a sum. Step by step, it would read and write the
whole matrix each time, for little arithmetic.
"""

from __future__ import annotations

from collections import Counter

from ...arrays.data import Array
from ...core.node import history
from ...graph.modes import switch
from ...ops.elementwise import add, multiply
from ...ops.products import matmul
from ...ops.views import ViewOp, transpose
from ...transforms.batching import batch
from ..tracing.loops.terms import opened, result
from ..tracing.terms import Term
from ..tracing.tracer import TermWriter, Tracer
from .at_once import FEW, is_counted, stack_of

LARGE = 2**14  # entries; a smaller sum stays in the cache, and costs little
MAX_STACKED = 2**23  # entries


def as_one_product(term: Term) -> Term:
    """The same, for a loop's result that is such a sum. Any other term stays as it is."""
    if term.op is not result or len(term.shape) != 2 or term.size < LARGE:
        return term
    source, k = term.inputs[0], term.params["k"]
    _, given, body = opened(source)
    if k not in body.carried.values() or not is_counted(source):
        return term
    uses = Counter(x for t in history(body.outputs) for x in t.inputs) + Counter(body.outputs)
    carry, parts = body.carrier(k), _summands(body.results[k])
    products = [x for x in parts if x is not carry]
    if not (uses[carry] == 1 and carry in parts and all(_is_product(x, term) for x in products)):
        return term
    if body.length * sum(x.size for p in products for x in _unturned(p).inputs) > MAX_STACKED:
        return term

    writer = TermWriter()

    def stacked(x: Term) -> Array:
        if x in body.rows:
            return Tracer(writer, given[x])
        if isinstance(x.op, ViewOp):
            return batch(x.op, [stacked(x.inputs[0])], [True], x.params, body.length)
        return Tracer(writer, stack_of(source, x))

    with switch(trace=writer):
        total = Tracer(writer, given[carry])
        for product in products:
            (a, b), (m, n) = map(stacked, _unturned(product).inputs), _unturned(product).shape
            a, b = a.mT.reshape(-1, m), b.reshape(-1, n)
            total = total + (b.T @ a if product.op is transpose else a.T @ b)
        return total.term


def _summands(term: Term) -> list[Term]:
    found = [term]
    while adds := [x for x in found if x.op is add and len(found) < FEW]:
        found.remove(adds[0])
        found += adds[0].inputs
    return found


def _is_product(term: Term, total: Term) -> bool:
    """Whether a term is a product like `total`, of factors that take less room than it does."""
    product = _unturned(term)
    if term.shape != total.shape or any(x.dtype != total.dtype for x in product.inputs):
        return False
    shapes, (m, n) = [x.shape for x in product.inputs], product.shape
    if product.op is multiply:  # of a column and a row
        return shapes == [(m, 1), (1, n)]
    return product.op is matmul and sum(x.size for x in product.inputs) <= total.size


def _unturned(term: Term) -> Term:
    return term.inputs[0] if term.op is transpose else term
