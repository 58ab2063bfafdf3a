"""Run the body of a loop once on stand-ins, and keep it as a function that can be run again.

The user's own function cannot be kept: by the backward pass, its variables may hold other things.
"""

from __future__ import annotations

import bisect
import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ....arrays.data import Array, dtype_of
from ....core.node import Node, history, next_order
from ....core.value import NO_PARAMS, Value, current, data_of
from ....graph.bundles import Bundle, pick, unpack
from ....graph.modes import current_mode
from ....graph.whole import Argument, holder_for, is_example, new_example, value_of
from ....loops import Leaves, Step
from ....ops.dispatch import array
from ....ops.pieces import gather
from ..errors import RunPlain, describe
from ..terms import Term, apply, constant, parameter
from ..tracer import Tracer
from .terms import first_step, loop, result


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
        dtype = np.result_type(
            *(k.dtype.type(1).item() if k.weak else k.dtype for k in (self, other))
        )
        flags = (a or b for a, b in zip(self[2:], other[2:], strict=True))
        return Kind(dtype, self.weak and other.weak, *flags)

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


def _is_followed(node: Node) -> bool:
    return node.requires_grad or is_example(node)


def _detached(x: Array) -> Array:
    if not isinstance(x, Value):
        return x
    return x.detach() if is_example(x.node) else data_of(x)


def _parts(x: Array) -> Sequence[Array]:
    return x if isinstance(x, Bundle) else [x]


class TracedBody:
    """One step, as a function of the carry, a row, and whatever else it used: `shared`.

    A gradient or a batch follows Nodes, so those are run again op by op. Whatever else was
    computed has left only terms, and those are run again too.
    """

    def __init__(
        self, step: Step, kinds: list[Kind], carry: Leaves, rows: Leaves, last: bool
    ) -> None:
        """`kinds` are those of the carry. With `last`, the first step takes the last row."""
        firsts = [term_of(x, kind.dtype) for x, kind in zip(carry, kinds, strict=True)]
        firsts += [apply(gather, [term_of(x), constant(np.int64(-last))], {}) for x in rows]
        self.kinds, self.start = kinds, next_order()
        # For each argument, the term that stands for it. Those of `shared` are added below.
        self.terms = [Term(first_step, (x,), {}, x.shape, x.dtype) for x in firsts]
        pairs = zip([*kinds, *map(Kind.of, rows)], self.terms, strict=True)
        given = [kind.holding(term) for kind, term in pairs]
        self.nodes = [x.node if isinstance(x, Value) else None for x in given]  # as for `terms`
        with self._scope():
            later, ys = step(given[: len(carry)], given[len(carry) :])
            self.result_kinds = list(map(Kind.of, [*later, *ys]))
            self.later_kinds = [a.join(b) for a, b in zip(kinds, self.result_kinds, strict=False)]
            dtypes = [kind.dtype for kind in self.later_kinds] + [None] * len(ys)
            self.results = list(map(term_of, [*later, *ys], dtypes))
        self.result_nodes = [x.node if isinstance(x, Value) else None for x in (*later, *ys)]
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

    def unchanged(self) -> set[int]:
        """The positions of the arrays in the carry that come out as they went in."""
        return {
            k
            for k, term in enumerate(self.terms[: len(self.kinds)])
            if term.size > 1 and self.results[k] is term and self.result_nodes[k] is self.nodes[k]
        }

    def constants(self) -> set[bytes]:
        return {np.asarray(t.value).tobytes() for t in self.inside if t.is_constant}

    def is_inside(self, term: Term) -> bool:
        return term.order > self.start and not term.is_input

    def _find_shared(self) -> None:
        """Add to the parameters the Values and the terms from outside."""

        def is_step(node: Node) -> bool:
            return _is_followed(node) and node.op is not None and node.order > self.start

        def is_shared(node: Node, data: Array) -> bool:
            # A leaf that holds the body's own numbers belongs to a transform within the body.
            is_own = type(data) is Tracer and self.is_inside(data._term) and node.order > self.start
            return _is_followed(node) and not (is_own or is_step(node) or node in self.nodes)

        trace = current_mode().trace
        self.steps = history((n for n in self.result_nodes if n and is_step(n)), is_step)
        used = [pair for n in self.steps for pair in zip(n.inputs, n.saved[1:], strict=True)]
        used += zip(self.result_nodes, (Tracer(trace, t) for t in self.results), strict=True)
        values = {n: value_of(n, data) for n, data in used if n and is_shared(n, data)}
        roots = [x._term for _, data in used for x in _parts(data) if type(x) is Tracer]
        roots += [*self.alarms.failures, *self.alarms.nans]
        own = set(self.terms)
        self.inside = history(
            (t for t in roots if self.is_inside(t) and t not in own),
            lambda t: self.is_inside(t) and t not in own,
        )
        reached = dict.fromkeys([*roots, *(x for t in self.inside for x in t.inputs)])
        outside = [t for t in reached if not self.is_inside(t)]
        self.shared = [*(Tracer(trace, t) for t in outside), *values.values()]
        self.terms += outside + [parameter(term_of(x)) for x in values.values()]
        self.nodes += [None] * len(outside) + list(values)

    def __call__(self, args: Sequence[Array], run_loop: Callable[..., Bundle]) -> Leaves:
        """The next carry, and then `y`."""
        values = {node: x for node, x in zip(self.nodes, args, strict=True) if node}
        known = dict(zip(self.terms, map(_detached, args), strict=True))

        def computed(term: Term) -> Array:
            for t in [] if term in known else history([term], lambda t: t not in known):
                inputs = [known[x] for x in t.inputs]
                if t.op is loop:
                    known[t] = unpack(run_loop(*inputs, plan=t.params["body"].plan))
                elif t.op is result:
                    known[t] = _detached(inputs[0][t.params["k"]])
                else:
                    known[t] = t.op(*inputs, **t.params) if t.op else t.value
            return known[term]

        def again(x: Array) -> Array:
            if type(x) is not Tracer:
                return x
            new = computed(x._term)
            return Tracer(x.owner, new.term, x.weak) if type(new) is Tracer else new

        for node in self.steps:
            assert node.op is not None
            (y, *saved), inputs = node.saved, []
            for i, (source, x) in enumerate(zip(node.inputs, saved, strict=True)):
                if source in values:
                    keeps_gradient = i in node.wanted or node.op is pick
                    inputs.append(values[source] if keeps_gradient else _detached(values[source]))
                elif type(x) is Tracer and x.weak and node.op.elementwise and y.dtype.kind == "f":
                    inputs.append(array(again(x)).astype(y.dtype))  # a batch would not give way
                else:
                    inputs.append(again(x))
            values[node] = new = node.op(*inputs, **{k: again(p) for k, p in node.params.items()})
            parts = unpack(new) if isinstance(y, Bundle) else [new]
            for old, part in zip(_parts(y), parts, strict=True):
                if type(old) is Tracer:
                    known.setdefault(old._term, _detached(part))
        pairs = zip(self.result_nodes, self.results, strict=True)
        return [values[node] if node in values else computed(term) for node, term in pairs]


def check_nothing_escaped() -> None:
    """Read all that outlives the trace. A Tracer objects if a body has left its term there."""
    if not (trace := current_mode().trace).closed:
        return
    changed = [x for shadow in trace.shadows.values() for x in shadow.now.values()]
    for x in (*trace.results, *trace.arguments, *changed, *(x for _, x, _ in trace.captured)):
        for data in (x._data, x.node.grad) if isinstance(x, Value) else [x]:
            getattr(data, "term", None)
