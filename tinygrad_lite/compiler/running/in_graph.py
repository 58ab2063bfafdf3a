"""A compiled call as one step of a graph, with a compiled backward pass.

Whatever needs more than that pass (a higher derivative, `vmap`, a picture) gets the steps that
the trace recorded, run again on the call's numbers.
"""

from __future__ import annotations

import threading
from collections.abc import Sequence

from ...arrays.data import Array, boxed, freeze
from ...arrays.operand import Operand
from ...core.node import Node, history
from ...core.value import NO_PARAMS, Value, value_at
from ...graph.bundles import Bundle, Nested, Several, or_zeros, unpack
from ...graph.careful import Partial
from ...graph.facts import OPENED, is_builtin
from ...graph.modes import current_mode
from ...ops.pieces import assemble, broadcast, gather, scatter
from ...ops.views import ViewOp
from ...transforms.recording import pulled_back, pushed_forward
from ..tracing.backward import BackwardPass
from ..tracing.loops.terms import loop, result
from ..tracing.replay import Replay, Traced, terms_read
from ..tracing.shadows import DATA
from ..tracing.terms import REDUCTIONS, WRITES, Term, cut, parameter
from .program import write_program
from .source import Source

_CHEAP = {*REDUCTIONS, *WRITES, assemble, broadcast, gather, scatter}
MAX_KEPT = 500  # arrays; beyond this, the backward pass does better to compute them again


class CompiledCall(Nested):
    """Its arguments are the `inputs` of the trace, and then the arrays `kept` for its gradient."""

    def __init__(self, backward: BackwardPass, careful: bool) -> None:
        super().__init__(self._forward, (self._rule,), backward.name)
        results = [y._data.term for y in backward.results]
        self.terms = history(results + terms_read(backward.steps))

        outputs, needs = _what_to_keep(backward.outputs + backward.doubts, set(history(results)))
        self.kept = list(needs.values())
        nodes = {term: x.node for x in backward.sources if (term := x.first[DATA])}
        nodes |= {parameter(y._data.term): y.node for y in backward.earlier}
        read = [t for t in self.terms + history(outputs) if t.is_input and t not in needs]
        self.inputs = [t for t in dict.fromkeys([*nodes, *read]) if t not in backward.inputs]
        self.wanted = range(len(nodes))
        self.replay = Replay(
            [Traced(term, nodes.get(term)) for term in self.inputs + self.kept],
            backward.steps,
            [Traced(y._data.term, y.node) for y in backward.results],
        )

        self.careful, self.needs_care = careful, False
        code, self.lock = Source(), threading.Lock()
        variables = {term: code.fresh() for term in [*backward.inputs, *self.inputs, *needs]}
        lost = "" if careful else "None"
        names, self.report = write_program(code, variables, outputs, "False", lost, {})
        if backward.doubts:
            code.add(f"if {names.pop()}: return None")
        typed = zip(names, outputs, strict=False)
        shares = [
            name if term.shape else f"{code(term.dtype.type)}({name})" for name, term in typed
        ]
        code.add(f"return [{', '.join(shares)}]")
        self.compiled = code.function(", ".join(variables.values()))

    def record(
        self, ys: Sequence[Array], args: Sequence[Array], kept: Sequence[Array]
    ) -> Sequence[Value]:
        """Put a call that has run into the graph. The first of `args` are Values."""
        data = [x._data if isinstance(x, Value) else x for x in args]
        y = Bundle(ys) if isinstance(self, Several) else ys[0]
        saved = [self.own(y, [None]), *map(boxed, data), *map(boxed, map(freeze, kept))]
        inputs = [x.node if isinstance(x, Value) else None for x in (*args, *kept)]
        node = Node(self, inputs, saved, NO_PARAMS, self.wanted)
        value = value_at(node, saved[0])
        return unpack(value) if isinstance(self, Several) else [value]

    def _rule(self, g: Array, y: Array, *args: Array, wanted: Sequence[int]) -> Sequence[Array]:
        grads, results = (g, y) if isinstance(self, Several) else ([g], [y])
        numbers = [x.value if type(x) is Partial else x for x in (*grads, *args)]
        is_plain = not any(isinstance(x, Operand) for x in numbers)
        if is_plain and not current_mode().observer and self.lock.acquire(blocking=False):
            try:
                if shares := self._natively(grads, results, args):
                    return shares
                self.needs_care = True
            finally:
                self.lock.release()
        return pulled_back(self.step_by_step, args, wanted, grads, quick=True)

    def _natively(
        self, grads: Sequence[Array], results: Sequence[Array], args: Sequence[Array]
    ) -> list[Array] | None:
        """The gradients of the sources; or None, if it takes a careful version to get them."""
        pass_is_careful = Partial in map(type, grads)
        if not self.careful:
            return None if pass_is_careful else self.compiled(*map(or_zeros, grads, results), *args)
        seeds = [
            Partial.unused(y) if g is None else g if pass_is_careful else Partial(g)
            for g, y in zip(grads, results, strict=True)
        ]
        outputs = self.compiled(*(g.value for g in seeds), *(g.mask() for g in seeds), *args)
        if outputs and pass_is_careful:
            return list(map(Partial, outputs, outputs[len(self.wanted) :]))
        return outputs

    def push(self, tangents: dict[int, Array], y: Array, *args: Array, **params: Array) -> Array:
        _, pushed = pushed_forward(self.step_by_step, args, tangents)
        return Bundle(pushed) if isinstance(self, Several) else pushed[0]

    def _forward(self, *args: Array) -> Array:
        results = self.step_by_step(*args)
        return results if isinstance(self, Several) else results[0]

    def step_by_step(self, *args: Array) -> Bundle:
        """The results, computed by the steps that the trace recorded."""
        return Bundle(self.replay(*args))

    def forget_the_example(self) -> None:
        for term in self.terms:
            term.value = term.value if term.is_constant else None


class CompiledCallOfSeveral(CompiledCall, Several):
    """The same, with several results."""


OPENED[CompiledCall] = OPENED[CompiledCallOfSeveral] = CompiledCall.step_by_step


def _what_to_keep(outputs: list[Term], forward: set[Term]) -> tuple[list[Term], dict[Term, Term]]:
    """Cut the backward pass off. It computes again whatever is cheaper than a trip to memory."""

    def is_dear(term: Term) -> bool:
        op = term.op
        if op is result:
            return term.inputs[0] in forward
        cheap = op.elementwise or op in _CHEAP or isinstance(op, ViewOp) or op is loop
        return term in forward and not (cheap and is_builtin(op))

    own, needs = cut(outputs, is_dear)
    if len(needs) > MAX_KEPT:  # a user's op need not give the same twice, so its result stays
        return cut(outputs, lambda term: term in forward and not is_builtin(term.op))
    return own, needs
