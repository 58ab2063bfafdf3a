"""Work that is quicker outside a loop: for all its steps at once, or without a branch around it."""

from __future__ import annotations

from dataclasses import replace

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops import elementwise as ew
from ...ops.pieces import assemble, broadcast, gather
from ...ops.products import matmul
from ...ops.views import ViewOp, select
from ..tracing.loops.terms import STEPS, loop, loop_of, opened, result, result_of
from ..tracing.terms import REDUCTIONS, Term, apply, parameter, rebuild

_CHEAP = {ew.add, ew.subtract, ew.multiply, ew.divide, ew.negative, ew.absolute, ew.astype}
_CHEAP |= {ew.where, ew.maximum, ew.minimum, ew.square, assemble, broadcast, gather, *REDUCTIONS}
FEW = 64  # entries computed
LONG = 2**18  # steps; beyond this, one more number for each costs too much memory


def is_cheap(term: Term) -> bool:
    """Whether computing a term costs no more than storing and loading it."""
    op = term.op
    if not is_builtin(op):
        return False
    if op is matmul:
        return term.inputs[0].shape[-1] < 8
    if op.elementwise and (term.dtype.kind in "biu" or op is ew.power):
        return term.dtype.kind in "biu" or term.inputs[1].is_constant
    return op in _CHEAP or isinstance(op, ViewOp)


def is_counted(term: Term) -> bool:
    """Whether a loop always fills its stacks."""
    count, _, body = opened(term)
    return count.is_constant and count.value == body.length and body.always_goes_on


def stack_of(source: Term, x: Term) -> Term:
    """Let a loop also stack this term of its body. Its other results stay as they are."""
    body = source.params["body"]
    k = next((k for k in body.stacked if body.results[k] is x), max(body.results) + 1)
    body.results[k] = x
    return result_of(source, k)


def take_out(term: Term) -> Term:
    """A loop, or one of its results, with such work taken out."""
    if term.op is loop:
        count, given, body = opened(term)
        body = body.with_outputs(rebuild(body.outputs, {}, take_out))
        term = loop_of(count, given, body)
        return _before(term) if is_counted(term) and 1 < body.length <= LONG else term
    if term.op is not result:
        return term
    source, k = term.inputs[0], term.params["k"]
    body = source.params["body"]
    if body.length == 1:
        return _without_branching(source, k) or term
    return (k in body.stacked and is_counted(source) and _after(source, k)) or term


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
