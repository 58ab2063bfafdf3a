"""A loop under `jit`, as one op: `run_loop(count, *carry, *rows, *shared, loop=)`.

Its results are the last carry, the stacked `y`s, the stacked carries if a gradient needs them, and
the number of steps taken.
"""

from __future__ import annotations

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from itertools import starmap, zip_longest

import numpy as np

from ....arrays.data import Array, dtype_of
from ....graph.bundles import Bundle, Nested, Several, unpack
from ....graph.facts import COMPOSITE
from ....graph.modes import current_mode
from ....loops import ENDLESS, Course, Leaves, Step, take_steps
from ....ops.dispatch import array
from ....transforms import batching
from ..errors import RunPlain, describe, escaped
from ..outside.changes import state_of
from ..outside.facts import same
from ..shadows import Field
from ..terms import Term, parameter, rebuild
from ..tracer import Tracer
from . import terms
from .bodies import Kind, TracedBody, TracedLoop, as_traced, term_of
from .rules import in_stages, on_a_batch, pull_back, push_forward
from .terms import STEPS, loop_of, opened, result_of

Runner = Callable[[Step, Leaves], tuple[Leaves, Leaves]]  # the same loop, with this step and carry


def _renamed(term: Term) -> Term:
    """A loop with parameters of its own, since the passes tell loops apart by those."""
    if term.op is not terms.loop:
        return term
    count, given, body = opened(term)
    new = {p: parameter(p) for p in given}
    body = replace(
        body.with_outputs(rebuild(body.outputs, dict(new), _renamed)),
        rows=frozenset(new[p] for p in body.rows),
        carried={new[p]: k for p, k in body.carried.items()},
    )
    return loop_of(count, {new[p]: x for p, x in given.items()}, body)


def _write_down(count: Array, *args: Array, loop: TracedLoop) -> Bundle:
    trace, body = current_mode().trace, loop.body
    given = {p: term_of(x, p.dtype) for p, x in zip(body.parameters, args, strict=True)}
    given |= {flag: term_of(np.False_) for flag in loop.flags}
    term = _renamed(loop_of(term_of(count, np.dtype(np.int64)), given, body))
    for name, k in loop.alarms.items():
        getattr(trace.alarms, name).append(result_of(term, k))
    results = Bundle(Tracer(trace, result_of(term, k)) for k in (*range(len(loop.kinds)), STEPS))
    if loop.course.must_end:
        trace.require(~results[0])
    return results


def _one_by_one(count: Array, *args: Array, loop: TracedLoop) -> Bundle:
    """The same results from a Python loop, for a graph that is opened after its trace is over."""
    n, shared = loop.carries, loop.first_shared

    def step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        results = loop.step(*carry, *row, *args[shared:])
        return results[:n], results[n:]

    carry, ys = take_steps(step, int(count), list(args[:n]), list(args[n:shared]), loop.course)
    blanks = [np.zeros(y.term.shape, y.term.dtype) for y in loop.step.results[n:]]
    table = [ys.get(t, blanks) for t in range(loop.course.length if blanks else 0)]
    return Bundle([*carry, *map(np.stack, zip(*table, strict=True)), np.int64(len(ys))])


class RunLoop(Nested, Several):
    push = staticmethod(push_forward)  # type: ignore[assignment]

    def __call__(self, *args: Array, loop: TracedLoop) -> Array:  # type: ignore[override]
        return (super().__call__ if current_mode().trace else _one_by_one)(*args, loop=loop)


run_loop = RunLoop(_write_down, (pull_back,), "loop")
COMPOSITE[run_loop] = True
batching.RULES[run_loop] = on_a_batch


def trace_loop(
    step: Step, count: Array, carry: Leaves, rows: Leaves, course: Course
) -> tuple[Leaves, Leaves]:
    """Take `count` steps at most. Returns the last carry and the stacks."""

    def instead(step: Step, carry: Leaves) -> tuple[Leaves, Leaves]:
        return trace_loop(step, count, carry, rows, course)

    rows = list(map(as_traced, rows))  # so that the passes see that both loops take the same
    trace = current_mode().trace
    kinds, earlier, is_second_try = list(map(Kind.of, carry)), None, False
    while True:
        before = {(s, name): copy(x) for s in trace.shadows.values() for name, x in s.now.items()}
        objects = state_of(course.users, trace.outside)
        traced = TracedBody(step, kinds, carry, rows, course.reverse)
        if not all(starmap(same, zip_longest(objects, state_of(course.users, trace.outside)))):
            raise escaped()
        # Under vmap, the first example may take fewer steps than the batch does.
        uneven = (traced.later_kinds[0] if course.until_false else Kind.of(count)).is_example
        if state := [field for shadow in trace.shadows.values() for field in shadow.undo(before)]:
            # A `.grad` that is None can start as zeros, provided that the body does run.
            lacks_grad = type(count) is not int and any(s.read(name) is None for s, name in state)
            if uneven or lacks_grad:
                raise RunPlain(f"a loop or a branch may or may not change a Value, {describe()}")
            return _with_state(state, step, carry, instead)
        if fixed := traced.unchanged():
            return _without(fixed, step, carry, instead)
        constants = traced.constants()
        if kinds == traced.later_kinds:
            # A user's function must do the same each time, which only running it again can show.
            if not course.users or course.length == 1 or constants == earlier:
                break
            if is_second_try:
                raise RunPlain(f"a loop's body uses other numbers each time it runs, {describe()}")
            is_second_try = True
        kinds, earlier = traced.later_kinds, constants

    if course.length == ENDLESS and any(kind.requires_grad for kind in kinds):
        return in_stages(step, carry), []
    loop = TracedLoop(traced, course, run_loop)
    pairs = zip(carry, kinds, strict=True)
    carry = [x if dtype_of(x) == kind.dtype else array(x).astype(kind.dtype) for x, kind in pairs]
    parts = unpack(run_loop(count, *carry, *rows, *traced.shared, loop=loop))
    # If one argument of an op is a Value, so is each result. Undo that where it is needless.
    results = [
        x if uneven or kind.requires_grad or kind.is_example else kind.holding(term_of(x))
        for kind, x in zip(loop.kinds, parts, strict=False)
    ]
    return results[: len(carry)], results[len(carry) : len(traced.results)]


def _with_state(
    state: list[Field], step: Step, carry: Leaves, run: Runner
) -> tuple[Leaves, Leaves]:
    """Carry what the body changes of Values from outside: a random key, or running statistics."""
    n, first = len(carry), [shadow.read(name) for shadow, name in state]

    def put(values: Leaves) -> None:
        for (shadow, name), x in zip(state, values, strict=True):
            shadow.now[name] = x

    def step_with_state(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        put(carry[n:])
        later, ys = step(carry[:n], row)
        now = [shadow.read(name) for shadow, name in state]
        if any(x is None for x in now):
            raise RunPlain(f"a loop's body leaves a .grad as None, {describe()}")
        put(first)
        return later + now, ys

    pairs = zip(state, first, strict=True)
    start = [np.zeros(s.shape, s.dtype) if x is None else x for (s, _), x in pairs]
    last, ys = run(step_with_state, carry + start)
    put(last[n:])
    return last[:n], ys


def _without(fixed: set[int], step: Step, carry: Leaves, run: Runner) -> tuple[Leaves, Leaves]:
    """Arrays that each step only passes on need no place in the carry, or in its stack."""

    def whole(moving: Leaves) -> Leaves:
        parts = iter(moving)
        return [x.copy() if k in fixed else next(parts) for k, x in enumerate(carry)]

    def moving(carry: Leaves) -> Leaves:
        return [x for k, x in enumerate(carry) if k not in fixed]

    def smaller_step(carry: Leaves, row: Leaves) -> tuple[Leaves, Leaves]:
        later, ys = step(whole(carry), row)
        return moving(later), ys

    last, ys = run(smaller_step, moving(carry))
    return whole(last), ys
