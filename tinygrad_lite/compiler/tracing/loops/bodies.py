"""Run the body of a loop once on stand-ins, and keep it as a function that can be run again."""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ....arrays.data import Array, dtype_of
from ....core.node import Node, history, next_order
from ....core.op import Op
from ....core.value import NO_PARAMS, Value, current, data_of
from ....graph.bundles import Bundle, unpack
from ....graph.modes import current_mode
from ....graph.whole import Argument, holder_for, is_example, matters, new_example, value_of
from ....loops import Course, Leaves, Step
from ....ops.pieces import gather
from ..errors import RunPlain, describe
from ..replay import Replay, Traced, terms_read
from ..terms import Term, apply, border, constant, parameter, rebuild
from ..tracer import Tracer
from .terms import Body, first_step, with_check


class Kind(NamedTuple):
    """What a stand-in must have in common with the numbers that it stands for."""

    dtype: np.dtype[np.generic]
    weak: bool  # a Python number, whose dtype gives way
    is_value: bool
    requires_grad: bool
    is_example: bool

    @staticmethod
    def of(x: Array) -> Kind:
        if isinstance(x, Value):
            return Kind(x.dtype, False, True, x._carries_gradient(), is_example(x.node))
        return Kind(dtype_of(x), x.__class__ in (int, float), False, False, False)

    def join(self, other: Kind) -> Kind:
        """The kind of a carry that is now the one and now the other."""
        samples = [k.dtype.type(1).item() if k.weak else k.dtype for k in (self, other)]
        flags = (a or b for a, b in zip(self[2:], other[2:], strict=True))
        return Kind(np.result_type(*samples), self.weak and other.weak, *flags)

    def holding(self, term: Term) -> Array:
        """A new leaf of this kind."""
        data = Tracer(current_mode().trace, term, self.weak)
        if not self.is_value:
            return data
        if self.is_example:
            return new_example(data, self.requires_grad)
        node = Argument(None, (), (), NO_PARAMS, ())
        node.requires_grad = node.in_use = self.requires_grad
        return holder_for(node, data)


def term_of(x: Array, dtype: np.dtype[np.generic] | None = None) -> Term:
    data = data_of(x)
    if type(data) is not Tracer:
        return constant(np.asarray(data, dtype)[()])
    return (data if dtype in (None, data.dtype) else data.astype(dtype)).term


def as_traced(x: Array) -> Array:
    """The same array or Value, with a term in place of any plain numbers."""
    data = Tracer(current_mode().trace, term_of(x))
    return value_of(current().resolve(x).node, data) if isinstance(x, Value) else data


def _node_of(x: Array) -> Node | None:
    return x.node if isinstance(x, Value) else None


class TracedBody:
    """One step of a loop. Its parameters are the carry, a row of each stack, and whatever else it
    used, which is `shared` by all steps. Its results are the next carry, and then `y`."""

    def __init__(
        self, step: Step, kinds: list[Kind], carry: Leaves, rows: Leaves, reverse: bool
    ) -> None:
        """`kinds` are those of the carry."""
        first_row = constant(np.int64(-1 if reverse else 0))
        firsts = [term_of(x, kind.dtype) for x, kind in zip(carry, kinds, strict=True)]
        firsts += [apply(gather, [term_of(x), first_row], {}) for x in rows]
        self.kinds, self.row_count, self.start = kinds, len(rows), next_order()
        terms = [Term(first_step, (x,), {}, x.shape, x.dtype) for x in firsts]
        given = list(map(Kind.holding, [*kinds, *map(Kind.of, rows)], terms))
        self.parameters = list(map(Traced, terms, map(_node_of, given)))
        with self._scope():
            later, ys = step(given[: len(carry)], given[len(carry) :])
            self.later_kinds = list(map(Kind.join, kinds, map(Kind.of, later)))
            self.y_kinds = list(map(Kind.of, ys))
            terms = [term_of(x, k.dtype) for x, k in zip(later, self.later_kinds, strict=True)]
            terms += map(term_of, ys)
        self.results = list(map(Traced, terms, map(_node_of, [*later, *ys])))
        ends = [y.node for y in self.results if y.node and self._is_step(y.node)]
        self.steps = history(ends, self._is_step)
        self._find_shared()

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        """The body's checks are its own, and its terms are of no use after it."""
        trace = current_mode().trace
        was_in_body, trace.in_body, doings = trace.in_body, True, trace.doings
        try:
            with trace.own_alarms() as self.alarms:
                yield
        finally:
            trace.in_body = was_in_body
            trace.closed[bisect.bisect(trace.closed, self.start) :] = self.start, next_order()
        if trace.doings != doings:
            raise RunPlain(f"it prints in the body of a loop or a branch, {describe()}")

    def _is_step(self, node: Node) -> bool:
        return node.op is not None and matters(node) and node.order > self.start

    def _find_shared(self) -> None:
        """Add to the parameters the terms and the Values from outside."""
        trace = current_mode().trace
        own_terms, own_nodes = {p.term for p in self.parameters}, {p.node for p in self.parameters}

        def is_inside(term: Term) -> bool:
            return term.order > self.start and not term.is_input

        def is_computed(term: Term) -> bool:
            return is_inside(term) and term not in own_terms

        def is_shared(node: Node, data: Array) -> bool:
            # A leaf that holds the body's own numbers belongs to a transform within the body.
            is_own = node.order > self.start and type(data) is Tracer and is_inside(data._term)
            return matters(node) and not (is_own or self._is_step(node) or node in own_nodes)

        read = terms_read(self.steps) + [y.term for y in self.results]
        read += self.alarms.failures + self.alarms.nans
        self.inside = history(filter(is_computed, read), is_computed)
        terms = [term for term in border(read, is_computed) if term not in own_terms]

        used = [pair for n in self.steps for pair in zip(n.inputs, n.saved[1:], strict=True)]
        used += [(y.node, Tracer(trace, y.term)) for y in self.results]
        values = {n: value_of(n, data) for n, data in used if n and is_shared(n, data)}

        self.shared = [*(Tracer(trace, term) for term in terms), *values.values()]
        self.parameters += map(Traced, terms)
        self.parameters += [Traced(parameter(term_of(x)), node) for node, x in values.items()]

    def unchanged(self) -> set[int]:
        """The positions of the arrays in the carry that come out as they went in."""
        carry = enumerate(self.parameters[: len(self.kinds)])
        return {k for k, x in carry if x.term.size > 1 and self.results[k] == x}

    def constants(self) -> set[bytes]:
        return {np.asarray(t.value).tobytes() for t in self.inside if t.is_constant}


class TracedLoop:
    """All that the op of a loop needs. `step` is for its rules, and `body` is for the compiler.

    The results of both are the next carry, `y`, and if a gradient needs it, the carry as it was.
    """

    def __init__(self, traced: TracedBody, course: Course, op: Op) -> None:
        self.course, self.op = course, op
        self.carries = n = len(traced.kinds)
        self.first_shared = n + traced.row_count
        self.kinds, results = traced.kinds + traced.y_kinds, traced.results
        if any(kind.requires_grad for kind in self.kinds):
            self.kinds, results = self.kinds + traced.kinds, results + traced.parameters[:n]
        self.step = Replay(traced.parameters, traced.steps, results)
        # The results that have derivatives, and those of them that are carried.
        self.followed = [k for k, kind in enumerate(self.kinds) if kind.requires_grad]
        self.moving = [k for k in self.followed if k < n]

        new = {p.term: parameter(p.term) for p in traced.parameters}
        parameters = tuple(new.values())
        outputs = rebuild([y.term for y in results], new)
        self.body = Body(
            parameters,
            rows=frozenset(parameters[n : self.first_shared]),
            carried={p: k for k, p in enumerate(parameters[:n])},
            results=dict(enumerate(outputs)),
            go_on=outputs[0] if course.until_false else constant(np.True_),
            length=course.length,
            reverse=course.reverse,
            trace_again=self._again,
        )
        # Each sort of alarm is one more carry, which starts as False.
        self.flags: dict[Term, Term] = {}
        self.alarms: dict[str, int] = {}
        for name, terms in traced.alarms._asdict().items():
            if terms:
                self.body, self.alarms[name] = with_check(
                    self.flags, self.body, rebuild(terms, new)
                )

    def _again(self, count: Array, *inputs: Array) -> Bundle:
        return unpack(self.op(count, *inputs[: len(self.step.parameters)], loop=self))
