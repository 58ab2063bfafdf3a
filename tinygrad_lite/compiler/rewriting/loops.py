"""Make loops do less: nothing that is the same in each step, was done before, or is never used."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import replace

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops.pieces import broadcast
from ..tracing.loops.terms import (
    STEPS,
    Body,
    enclose,
    loop,
    loop_of,
    opened,
    result,
    result_of,
    with_check,
)
from ..tracing.terms import Term, parameter, rebuild
from .at_once import is_cheap, is_counted, stack_of, take_out
from .linear_algebra import Shortcuts, eliminate
from .simplify import key_of, simplify
from .summed_products import as_one_product


def optimise(outputs: list[Term], shortcuts: Shortcuts | None) -> list[Term]:
    """`simplify`, for a program that may have loops."""
    if any(term.op is loop for term in history(outputs)):
        outputs = _prune(_share_work(rebuild(outputs, {}, _hoist)))
        outputs = _prune(rebuild(rebuild(outputs, {}, as_one_product), {}, take_out))
    return _simplify(outputs, shortcuts)


def _simplify(outputs: list[Term], shortcuts: Shortcuts | None) -> list[Term]:
    def change(term: Term) -> Term:
        if term.op is not loop:
            return shortcuts.rewrite(term) if shortcuts else term
        (count, given, body), inner = opened(term), shortcuts and Shortcuts()
        body = body.with_outputs(_simplify(body.outputs, inner))
        if not (shortcuts and inner and inner.violations):
            return loop_of(count, given, body)
        body, violation = with_check(given, body, inner.violations)
        term = _hoist(loop_of(count, given, body))  # a matrix may be factorised once and for all
        shortcuts.violations.append(result_of(term, violation))
        return term

    return simplify(outputs, change)


def _is_fixed(term: Term) -> bool:
    return (term.inputs[0] if term.op is broadcast else term).is_constant


def _hoist(term: Term) -> Term:
    """Move out of a loop what is the same in each step, and move constants in."""
    if term.op is not loop:
        return term
    count, given, body = opened(term)
    runs = count.is_constant and count.value > 0  # or else its work may be invalid, or wasted
    outside = {p: x for p, x in given.items() if body.is_shared(p) and (runs or _is_fixed(x))}
    body = body.with_outputs(rebuild(body.outputs, dict(outside), _hoist))
    given = {p: x for p, x in given.items() if p not in outside}
    varying, outer = set(given), set(outside.values())
    for t in history(body.outputs, lambda t: t not in outer):
        # A user's function may have effects, or draw random numbers.
        is_users = t.op and not (is_builtin(t.op) or t.op is eliminate)
        if t not in outer and (is_users or not varying.isdisjoint(t.inputs)):
            varying.add(t)
    return enclose(count, given, body, lambda t: t in varying or _is_fixed(t))


def _share_work(outputs: list[Term]) -> list[Term]:
    """Merge repeats: of terms, of a loop's inputs, and of the work of the loop that it follows."""

    def change(term: Term) -> Term:
        if term.op is not loop:
            return term
        count, given, body = opened(term)
        first = _by_input(given, body)
        same = {p: first[x, p in body.rows] for p, x in given.items() if p not in body.carried}
        body = body.with_outputs(_share_work(rebuild(body.outputs, same)))
        follows = [count, *(x for p, x in given.items() if p in body.rows)]
        for source in dict.fromkeys(x.inputs[0] for x in follows if x.op is result):
            body = _reuse(source, count, given, body)
        return loop_of(count, given, body)

    return simplify(outputs, change)


def _by_input(given: dict[Term, Term], body: Body) -> dict[tuple[Term, bool], Term]:
    """The parameter that takes an input, whole (False) or by rows (True)."""
    return {(x, p in body.rows): p for p, x in reversed(given.items()) if p not in body.carried}


def _reuse(source: Term, count: Term, given: dict[Term, Term], body: Body) -> Body:
    """A backward loop repeats each forward step. What is costly, let the forward loop stack."""
    _, their_inputs, theirs = opened(source)
    # The stacks of a `while` are as long as memory for its carry alone allows.
    same_branch = theirs.length == 1 and count.inputs == (source,) and count.params == {"k": STEPS}
    if theirs.length != body.length or not (same_branch or is_counted(source)):
        return body
    their_parameter = _by_input(their_inputs, theirs)
    twins = {}  # for a term of this body, the one of theirs that has the same numbers
    for p, x in given.items():
        if p in body.rows and x.inputs == (source,) and x.params["k"] in theirs.stacked:
            twins[p] = theirs.results[x.params["k"]]
        elif p not in body.carried and (x, p in body.rows) in their_parameter:
            twins[p] = their_parameter[x, p in body.rows]
    computed = {key_of(t, t.inputs): t for t in history(theirs.outputs)}
    room = max(16, sum(p.size for p in theirs.parameters if not theirs.is_shared(p)))
    rows, uses = {}, Counter(x for t in history(body.outputs) for x in t.inputs)
    for t in history(body.outputs):
        if t.is_input or not all(x in twins for x in t.inputs):
            continue
        if twin := computed.get(key_of(t, tuple(twins[x] for x in t.inputs))):
            twins[t] = twin
            # One sum takes less memory than its parts.
            joins = sum(x in rows and uses[x] == 1 for x in t.inputs) > 1
            if t.op and t.size <= room and (joins or _worth_keeping(twin, theirs)):
                rows[t] = parameter(t)
                given[rows[t]] = stack_of(source, twin)
    body = replace(body, rows=body.rows | set(rows.values()))
    return body.with_outputs(rebuild(body.outputs, rows))


def _worth_keeping(term: Term, body: Body) -> bool:
    x = term.inputs[0]
    # A few entries of a large array may be all that has to be kept of it.
    is_little = x.size >= 32 * term.size and (not x.is_input or x in body.carried)
    return is_little or not is_cheap(term)


def _prune(outputs: list[Term]) -> list[Term]:
    """Drop the results and parameters that no output depends on, in any step."""
    used: set[Term] = set()
    wanted: dict[Body, set[int]] = defaultdict(set)
    feeds: dict[Term, list[Term]] = {}  # where a parameter gets its values from
    todo = list(outputs)
    while todo:
        if (term := todo.pop()) in used:
            continue
        used.add(term)
        if term.op is loop:
            count, given, body = opened(term)
            feeds |= {p: [x] for p, x in given.items()}
            feeds |= {p: [given[p], body.results[k]] for p, k in body.carried.items()}
            todo += [count, body.go_on]
        elif term.op is result:
            body, k = term.inputs[0].params["body"], term.params["k"]
            wanted[body].add(k)
            todo += [body.carrier(k)] if k in body.carried.values() else []
            todo += [body.results[k]] if k != STEPS else []
            todo += term.inputs  # the loop is taken first, so that `feeds` is ready
        else:
            todo += feeds.get(term, term.inputs)

    def change(term: Term) -> Term:
        if term.op is not loop:
            return term
        count, given, body = opened(term)
        carried = {p: k for p, k in body.carried.items() if p in used}
        keys = wanted[body] | set(carried.values())
        results = {k: x for k, x in body.results.items() if k in keys}
        body = replace(body, rows=body.rows & used, carried=carried, results=results)
        body = body.with_outputs(rebuild(body.outputs, {}, change))
        return loop_of(count, {p: x for p, x in given.items() if p in used}, body)

    return rebuild(outputs, {}, change)
