"""Work that is quicker outside a loop: for all its steps at once, or without a branch around it."""

from __future__ import annotations

from dataclasses import replace

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops import elementwise as ew
from ...ops.pieces import ALL, assemble, broadcast, gather
from ...ops.products import matmul
from ...ops.views import ViewOp, reshape, select, transpose
from ..tracing.loops import STEPS, loop, loop_of, opened, parameter, rebuild, result, result_of
from ..tracing.terms import REDUCTIONS, Term, apply

_CHEAP = {ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative, ew.absolute, ew.astype}
_CHEAP |= {ew.where, ew.maximum, ew.minimum, ew.square, assemble, broadcast, gather, *REDUCTIONS}
FEW = 64  # entries computed
LONG = 2**18  # steps; beyond this, one more number for each costs too much memory


def is_cheap(term: Term) -> bool:
    """Whether computing a term costs no more than storing and loading it."""
    op = term.op
    if op is matmul:
        return term.inputs[0].shape[-1] < 8
    if op.elementwise and (term.dtype.kind in "biu" or op is ew.power):
        return term.dtype.kind in "biu" or term.inputs[1].is_constant
    return op in _CHEAP or isinstance(op, ViewOp)


def is_counted(term: Term) -> bool:
    """Whether a loop always fills its stacks."""
    count, _, body = opened(term)
    return count.is_constant and count.value == body.length and body.always_goes_on


def take_out(term: Term) -> Term:
    if term.op is loop:
        count, given, body = opened(term)
        body = body.with_outputs(rebuild(body.outputs, {}, take_out))
        term = loop_of(count, given, body)
        term = _into_steps(term)
        return _before(term) if is_counted(term) and 1 < body.length <= LONG else term
    if term.op is not result:
        return term
    source, k = term.inputs[0], term.params["k"]
    body = source.params["body"]
    if body.length == 1:
        return _without_branching(source, k) or term
    if k == STEPS or not is_counted(source):
        return term
    return (_after(source, k) if k in body.stacked else _as_one_product(source, k)) or term


def _is_entrywise(term: Term) -> bool:
    """Whether a term is computed entry by entry, and from any numbers at all."""
    op = term.op
    return op.elementwise and is_builtin(op) and not (op is ew.power and term.dtype.kind != "f")


def _without_branching(source: Term, k: int) -> Term | None:
    """A branch of a few operations costs less than the jumps around it."""
    count, given, body = opened(source)
    work = [t for t in history(body.outputs) if t.op]
    is_safe = all(
        _is_entrywise(t) or (is_cheap(t) and t.op not in (gather, ew.power)) for t in work
    )
    if not is_safe or sum(t.size for t in work) > FEW:
        return None
    if k == STEPS:
        return count
    new = given | {p: apply(select, [given[p]], {"key": (0,)}) for p in body.rows}
    (x,) = rebuild([body.results[k]], new)
    if k in body.stacked:
        return apply(broadcast, [x], {"shape": (1, *x.shape)})
    return apply(ew.where, [count, x, given[body.carrier(k)]], {})


def _into_steps(term: Term) -> Term:
    """The reverse, for wide rows that follow cheaply from another stack: that saves their own."""
    count, given, body = opened(term)
    rows, new = set(body.rows), {}

    def row_of(x: Term, ndim: int, depth: int = 3) -> Term:
        is_stack = len(x.shape) == ndim
        computed = [
            a for a in x.inputs if a.size == x.size and a.op not in (None, broadcast, result)
        ]
        fits = all(a.shape[:1] == x.shape[:1] or len(a.shape) < ndim for a in x.inputs)
        if (
            depth
            and is_stack
            and x.op
            and _is_entrywise(x)
            and is_cheap(x)
            and fits
            and len(computed) < 2
        ):
            return Term(
                x.op,
                tuple(row_of(a, ndim, depth - 1) for a in x.inputs),
                x.params,
                x.shape[1:],
                x.dtype,
            )
        if x.is_constant and not x.shape:
            return x
        p = parameter(Term(None, (), {}, x.shape[is_stack:], x.dtype))
        given[p] = x
        rows.update([p] * is_stack)
        return p

    for p in body.parameters:
        if p in body.rows and p.size >= 16 and given[p].op and given[p].op.elementwise:
            new[p] = row_of(given[p], len(p.shape) + 1)
    body = replace(body, rows=frozenset(rows))
    return loop_of(count, given, body.with_outputs(rebuild(body.outputs, new)))


def _as_vectors(outputs: list[Term], known: dict[Term, Term]) -> dict[Term, Term]:
    """For the single numbers that follow from the `known` ones, a vector over all the steps."""
    known = {p: x for p, x in known.items() if not p.shape}
    for t in history(outputs):
        if t.is_constant and not t.shape:
            known[t] = t
        elif t.op and _is_entrywise(t) and all(x in known for x in t.inputs):
            known[t] = apply(t.op, [known[x] for x in t.inputs], t.params)
    return known


def _before(term: Term) -> Term:
    """A costly number that needs no carry becomes a row."""
    count, given, body = opened(term)
    vectors = _as_vectors(body.outputs, {p: x for p, x in given.items() if p not in body.carried})
    rows = {t: parameter(t) for t, x in vectors.items() if x.shape and t.op and not is_cheap(t)}
    body = replace(body, rows=body.rows | set(rows.values()))
    given |= {p: vectors[t] for t, p in rows.items()}
    return loop_of(count, given, body.with_outputs(rebuild(body.outputs, rows)))


def _after(source: Term, k: int) -> Term | None:
    """A number that each step gives, and that follows from what is stacked anyway."""
    _, given, body = opened(source)
    known = {p: x for p, x in given.items() if p not in body.carried}
    known |= {p: result_of(source, j) for j in body.stacked if (p := body.results[j]).is_input}
    vector = body.results[k].op and _as_vectors([body.results[k]], known).get(body.results[k])
    return vector and apply(broadcast, [vector], {"shape": (body.length,)})


def _as_one_product(source: Term, k: int) -> Term | None:
    """A weight's gradient is a sum of outer products. For all steps, that is one matrix product."""
    _, given, body = opened(source)
    total, later = body.carrier(k), body.results[k]
    uses = [x for t in history(body.outputs) for x in t.inputs] + body.outputs
    if later.op is not ew.add or later.inputs[0] is not total or len(total.shape) != 2:
        return None
    outer, (m, n) = later.inputs[1], total.shape
    if outer.op is not ew.multiply or uses.count(total) + uses.count(later) > 2 or min(m, n) < 16:
        return None
    column, row = outer.inputs
    if (column.shape, row.size, row.shape[-1:], outer.dtype) != ((m, 1), n, (n,), total.dtype):
        return None

    def stack(x: Term) -> Term:
        while x.op is select and all(i in (None, ..., ALL) for i in x.params["key"]):
            x = x.inputs[0]
        whole = given[x] if x in body.rows else result_of(source, body.add_result(x))
        return apply(reshape, [whole], {"shape": (body.length, x.size)})

    product = apply(matmul, [apply(transpose, [stack(column)], {"axes": (1, 0)}), stack(row)], {})
    return apply(ew.add, [given[total], product], {})
