"""A loop as a term. Its body is a program of its own, and `result` takes out what it computes.

There is one kind of loop. It takes at most `count` steps, and ends early once `go_on` is false.
A branch is a loop of one step or none.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ....arrays.data import Array
from ....core.node import history
from ....core.op import Op
from ....ops.elementwise import maximum, where
from ..terms import Term, apply, as_function, border, constant, either, parameter, rebuild

STEPS = -1  # the result that says how many steps a loop took


@dataclass(frozen=True, eq=False, repr=False)
class Body:
    """One step of a loop, whose inputs are the count and then one for each parameter.

    A parameter that is in `rows` takes a row of its input. One that is `carried` starts as its
    input, and then takes one of the results of the step before. Any other is just its input.
    The loop gives the last value of each result that is carried, and a stack of each other one.
    """

    parameters: tuple[Term, ...]
    rows: frozenset[Term]
    carried: dict[Term, int]
    results: dict[int, Term]
    go_on: Term
    length: int  # of the stacks, and the most that the count may be
    reverse: bool
    trace_again: Callable[..., Sequence[Array]]  # the loop as it was traced, on other inputs

    @property
    def outputs(self) -> list[Term]:
        return [*self.results.values(), self.go_on]

    @property
    def stacked(self) -> list[int]:
        return [k for k in self.results if k not in self.carried.values()]

    @property
    def always_goes_on(self) -> bool:
        return self.go_on.is_constant and bool(self.go_on.value)

    def is_shared(self, parameter: Term) -> bool:
        return parameter not in self.rows and parameter not in self.carried

    def carrier(self, k: int) -> Term:
        """The parameter that takes result `k` in the next step."""
        return next(p for p, carried in self.carried.items() if carried == k)

    def with_outputs(self, outputs: list[Term]) -> Body:
        results = dict(zip(self.results, outputs[:-1], strict=True))
        return replace(self, results=results, go_on=outputs[-1])


def _run_on_numpy(count: int, *inputs: Array, body: Body) -> dict[int, Array]:
    given = dict(zip(body.parameters, inputs, strict=True))
    terms = history(body.outputs)
    values = given | {term: term.value for term in terms if term.is_constant}
    calls = [(term, as_function(term)) for term in terms if term.op]
    stacks = {
        k: np.zeros((body.length, *body.results[k].shape), body.results[k].dtype)
        for k in body.stacked
    }
    steps = 0
    for t in reversed(range(count)) if body.reverse else range(count):
        values.update({row: given[row][t] for row in body.rows})
        for term, function in calls:
            values[term] = function(*[values[x] for x in term.inputs])
        for k, stack in stacks.items():
            stack[t] = values[body.results[k]]
        steps, go_on = steps + 1, values[body.go_on]
        values.update({p: values[body.results[k]] for p, k in body.carried.items()})
        if not go_on:
            break
    return stacks | {k: values[p] for p, k in body.carried.items()} | {STEPS: np.int64(steps)}


class _Loop(Op):
    def __call__(self, *inputs: Array, body: Body) -> Sequence[Array]:  # type: ignore[override]
        """A `Replay` calls the op of each term, on arguments that may be stand-ins or batches."""
        return body.trace_again(*inputs)


class _Result(Op):
    def __call__(self, results: Sequence[Array], k: int) -> Array:  # type: ignore[override]
        return results[k]


loop = _Loop(_run_on_numpy, (), "loop")
result = _Result(lambda results, k: results[k], (None,), "result")
# While a body is traced, its parameters are these: so the first step can be evaluated.
first_step = Op(lambda x: x, (None,), "first step")


def loop_of(count: Term, given: dict[Term, Term], body: Body) -> Term:
    """A loop whose parameters get the inputs `given`."""
    body = replace(body, parameters=tuple(given))
    return Term(loop, (count, *given.values()), {"body": body}, (), count.dtype)


def opened(term: Term) -> tuple[Term, dict[Term, Term], Body]:
    """The arguments of `loop_of`."""
    body = term.params["body"]
    return term.inputs[0], dict(zip(body.parameters, term.inputs[1:], strict=True)), body


def result_of(term: Term, k: int) -> Term:
    body = term.params["body"]
    like = term if k == STEPS else body.results[k]
    shape = (body.length, *like.shape) if k in body.stacked else like.shape
    return Term(result, (term,), {"k": k}, shape, like.dtype)


def enclose(
    count: Term, given: dict[Term, Term], body: Body, inside: Callable[[Term], bool]
) -> Term:
    """`loop_of`, for a body that uses terms from outside. Each gets a parameter."""
    shared = {x: parameter(x) for x in border(body.outputs, inside)}
    given = given | {p: x for x, p in shared.items()}
    return loop_of(count, given, body.with_outputs(rebuild(body.outputs, shared)))


def with_check(given: dict[Term, Term], body: Body, failures: list[Term]) -> tuple[Body, int]:
    """A body that also carries whether any of these booleans has been true, and that result.

    A `while` ends at a failure, since with the wrong numbers that follow, it might never.
    """
    (failure,), k = either(failures), max(body.results, default=0) + 1
    failed = parameter(failure)
    given[failed] = constant(np.False_)
    if not body.go_on.is_constant:
        body = replace(body, go_on=apply(where, [failure, constant(np.False_), body.go_on], {}))
    results = body.results | {k: apply(maximum, [failed, failure], {})}
    return replace(body, carried=body.carried | {failed: k}, results=results), k


def everywhere(outputs: Iterable[Term]) -> list[Term]:
    """All the terms of a program, with those in the bodies of its loops."""
    terms = history(outputs)
    return terms + [x for t in terms if t.op is loop for x in everywhere(t.params["body"].outputs)]
