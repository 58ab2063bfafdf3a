"""Run a function once on stand-ins, and write down what it computes and what state it changes.

No real Value is touched: reads and writes of `.data` and `.grad` go to a shadow of each.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...arrays.data import NUMERIC, Array, lift
from ...core.backward import Gradients
from ...core.node import history, next_order
from ...core.op import Op, Params
from ...core.value import Value, data_of
from ...graph.bundles import Bundle, Nested
from ...graph.facts import BILINEAR, LINEAR, PATTERNS, SELECTING, ForeignOp, is_builtin
from ...graph.modes import EAGER, NO_GRAD, current_mode, switch
from ...transforms.tree import Tree, flatten, unflatten
from .backward import backward_passes
from .errors import JitError, RunPlain, describe, side_effect
from .length import Length
from .loops.bodies import term_of
from .loops.op import trace_loop
from .loops.reach import Reach
from .outside.changes import undo
from .outside.effects import Effects, Intercepted
from .outside.facts import PLAIN, Slot, is_input_array
from .outside.walk import Outside
from .outside.watch import Watch
from .path import Path
from .selection import selected
from .shadows import Shadow, ShadowNode
from .terms import Term, constant, evaluate, example, leaf
from .tracer import Alarms, TermWriter, Tracer

running: list[Outside] = []  # of the traces whose stand-ins are in place


def is_input(x: object) -> bool:
    """Whether an argument is data, as opposed to something that selects a compiled version."""
    return type(x) in (float, complex) or is_input_array(x) or isinstance(x, np.number | np.bool_)


class Input(NamedTuple):
    """An array that the function was given or has captured, and may change in place."""

    tracer: Tracer
    first: Term  # what the tracer stood for to begin with


class Trace(TermWriter):
    """One run of `f` on stand-ins. The engine calls the public methods while it runs."""

    def __init__(self, f: Callable[..., Tree], args: Tree, kwargs: Tree, careful: bool) -> None:
        self.careful, self.mode = careful, current_mode()
        self.plain: RunPlain | None = None
        self.leaves, self.structure = flatten((args, kwargs))
        # A user's op that misbehaves on stand-ins may spoil the trace. Then all such stay calls.
        for self.inlines in (True, False):  # noqa: B020
            try:
                return self._attempt(f)
            except (Exception, RunPlain) as error:
                if self.inlines and self.has_inlined:
                    continue
                if isinstance(error, RunPlain):
                    self.plain = error.with_traceback(None)
                elif self._extends_a_graph():
                    self.plain = RunPlain(str(error), once=not isinstance(error, JitError))
                else:
                    raise
                return

    def _extends_a_graph(self) -> bool:
        """Then the call is a small part of the user's program, and not worth stopping that for."""
        computed = any(isinstance(x, Value) and x.op and x.requires_grad for x in self.leaves)
        return computed or self.mode not in (EAGER, NO_GRAD)

    def _attempt(self, f: Callable[..., Tree]) -> None:
        super().__init__()
        self.start = next_order()
        self.length = Length()
        self.has_inlined = False
        self.inlining: list[Op] = []
        self.shadows: dict[Value, Shadow] = {}
        self.pinned: set[Term] = set()  # what Python looked at, back to the captured arrays
        self.may_end_early = False  # by an error, a failed check or another path
        self.in_body = False  # that of a loop or a branch is being traced
        self.ran_backward = False
        self.saw_layout = False  # whether a reshape is a view has mattered
        self.lent = False  # NumPy was given a read-only array for a stand-in
        self.reach = Reach()
        self.path, self.outside = Path(), Outside(self._stand_in)
        self.effects = Effects(self.outside)
        self.watch = Watch(self.outside, self.effects)

        self.arguments = list(self.leaves)
        self.arrays: dict[int, Input] = {}  # by their positions among the arguments
        self.captured: list[tuple[Slot, Input]] = []
        for k, x in enumerate(self.leaves):
            if is_input(x):
                self.arguments[k] = tracer = self.input(x)
                tracer.weak = type(x) in (float, complex)
                self.arrays[k] = Input(tracer, tracer.term)
        self._run(f)

    def _stand_in(self, slot: Slot, held: Tree) -> object:
        is_tuple = type(held) is tuple or (isinstance(held, tuple) and hasattr(held, "_make"))
        if is_tuple and any(map(is_input_array, held)):
            items = list(held)
            for k, x in enumerate(held):
                entry = Slot(held, k, True, x, f"{slot.path}[{k}]")
                if is_input_array(x) and x.ndim:
                    items[k] = self._stand_in(entry, x)
                else:
                    self.outside.reach(x, entry.path)
            self.outside.reach(type(held), slot.path)
            return tuple.__new__(type(held), items)
        if not (is_input_array(held) and held.ndim):
            return Intercepted.of(held, self.effects)
        tracer = self.input(held)
        tracer.fixed = True
        self.captured.append((slot, Input(tracer, tracer.term)))
        return tracer

    def _run(self, f: Callable[..., Tree]) -> None:
        given, outside = unflatten(self.structure, self.arguments), self.outside
        watch, failure, name = self.watch, None, getattr(f, "__name__", type(f).__name__)
        running.append(outside)
        try:
            with switch(trace=self, in_rule=False):
                outside.reach(f, name)
                for k, x in enumerate(self.arguments):
                    if type(x) is not Tracer and not isinstance(x, Value):
                        outside.reach(x, f"argument {k}")
                with watch:
                    results, self.result_structure = flatten(f(*given[0], **given[1]))
                    self.results = list(map(self._result, results))
                    self._check_nothing_escaped()
                    self.backward_passes = backward_passes(self.results, name)
        except (Exception, RunPlain) as error:
            failure = error
        finally:
            fault = undo(running.pop())
            for shadow in self.shadows.values():
                if shadow.value.requires_grad != shadow.required_grad:
                    shadow.value.requires_grad = shadow.required_grad
                    fault = side_effect("requires_grad", outside.mentions.where("requires_grad"))
        is_error = isinstance(failure, Exception) and not isinstance(failure, JitError)
        if is_error and (self.effects.began or self.lent):
            # The plain function prints what comes before the error, or does not meet it at all.
            failure = RunPlain(f"its trace raised {failure!r}", once=True)
        if stop := watch.objection or failure or fault or watch.caught or self.effects.finish():
            raise stop
        leaves, structure = flatten(given)
        if structure != self.structure or any(map(operator.is_not, leaves, self.arguments)):
            raise side_effect("a list or dict that it was given", outside.mentions.where())

    def _check_nothing_escaped(self) -> None:
        """Read all that outlives the trace. A Tracer objects if a body has left its term there."""
        fields = [x for shadow in self.shadows.values() for x in shadow.now.values()]
        captured = [array.tracer for _, array in self.captured]
        for x in (*self.results, *self.arguments, *fields, *captured) if self.closed else ():
            for data in (x._data, x.node.grad) if isinstance(x, Value) else [x]:
                getattr(data, "term", None)

    def close(self) -> None:
        """Let go of the traced call's numbers now; the garbage collector may take long to come."""
        for shadow in self.shadows.values():
            for term in filter(None, shadow.first.values()):
                term.value = None
            vars(shadow).clear()
        vars(self).clear()

    def _result(self, x: Array) -> Array:
        x = selected(x)
        if type(x) is np.ndarray and x.dtype == object:
            if any(isinstance(entry, Value) for entry in x.flat):
                raise RunPlain("it returns an object array of Values")
            x = lift(x)
        is_old = id(x) in self.outside.seen
        if not (is_old or isinstance(x, (Value, Tracer, *PLAIN)) or is_input(x)):
            raise JitError(
                f"a compiled function cannot return a new {type(x).__name__}; return numbers, "
                "arrays and Values, in tuples, lists, dicts or named tuples",
                self.outside.mentions.where(),
            )
        return x

    def input(self, x: Array) -> Tracer:
        is_0d = type(x) is np.ndarray and not x.ndim
        if type(x) in (float, complex, np.memmap):
            x = np.asarray(x)[()]
        tracer = Tracer(self, leaf(x, is_input=True))
        tracer.zero_d = is_0d
        return tracer

    def constant(self, array: np.ndarray) -> Tracer:
        """A stand-in for numbers that are the same in every call, for others to be written into."""
        if np.isfortran(array):  # whether a reshape is a view depends on this
            return self.constant(array.T).T
        tracer = Tracer(self, constant(array), fixed=True)
        tracer.zero_d = type(array) is np.ndarray and not array.ndim
        return tracer

    def wrote(self, result: Tracer) -> None:
        term = result._term
        if term.order > self.length.next_check:
            self.length.check()
        if _may_raise(term):
            self.may_end_early = True
            # A user's op may be slow, so it is run in vain only if an `except` clause may wait.
            if is_builtin(term.op) or self.outside.mentions.catches:
                self._must_run(result)

    def _must_run(self, result: Tracer) -> None:
        """An op may be called just for its error, so it has to run even if its result is unused.

        This check reads the result, and never fails.
        """
        if result.size:
            first = np.real(result[(0,) * result.ndim])
            self.alarms.failures.append((first < first).term)

    def require(self, condition: Tracer) -> None:
        self.may_end_early = True
        super().require(condition)

    @contextlib.contextmanager
    def own_alarms(self) -> Iterator[Alarms]:
        """For a part of the trace that becomes a program of its own, or may be thrown away."""
        outer, self.alarms = self.alarms, Alarms([], [])
        try:
            yield self.alarms
        finally:
            self.alarms = outer

    @property
    def doings(self) -> int:
        """How often the function has printed or looked at data, which such a part may not."""
        return len(self.effects.script.calls) + len(self.path.looks)

    def look(self, x: Tracer, purpose: str) -> Array:
        """The numbers that `x` has in this call. The version will serve only calls that agree."""
        term = x.term
        if not x.fixed:
            if current_mode().in_rule:  # the op stays a call, which may look at what it likes
                raise JitError(f"{purpose} in an op depends on data")
            if self.in_body:
                raise RunPlain(
                    f"{purpose} in the body of a loop or a branch depends on data, {describe()}\n"
                    "Use tl.cond or np.where there."
                )
            self.may_end_early = True
            return self.path.follow(x, purpose)
        self.pinned.update(history([term], lambda t: t not in self.pinned))
        return evaluate(term)

    def inline(self, op: Op, args: Sequence[Array], params: Params) -> Array:
        """The result of a user's op, traced like any other code; or None if it must stay a call."""
        if not self.inlines or op in self.inlining:
            return None
        printed, self.has_inlined = self.effects.script.calls, True
        before = len(printed)
        self.inlining.append(op)
        try:
            with self.own_alarms() as alarms:  # on copies, in case it writes into them
                copies = [x.copy("K") if hasattr(x, "copy") else x for x in args]
                result = op.forward(*copies, **params)
            parts = result if isinstance(result, Bundle) else [result]
            if len(printed) == before and all(type(y) is Tracer or is_input(y) for y in parts):
                self.alarms.failures.extend(alarms.failures)
                self.alarms.nans.extend(alarms.nans)
                own = [y.copy("K") if type(y) is Tracer else self.constant(y) for y in parts]
                return Bundle(own) if parts is result else own[0]
        except Exception:
            if self.watch.objection:  # any other error is the stand-ins' fault, or will come again
                raise
        finally:
            self.inlining.pop()
        del printed[before:]
        return None

    loop = staticmethod(trace_loop)

    def owns(self, value: Value) -> bool:
        """Whether a Value was made during the trace, or is a shadow."""
        if value._link:  # a view's Node is made anew when its base has changed
            return self.owns(value._link.base)
        return value.node.order > self.start or type(value.node) is ShadowNode

    def holder(self, value: Value) -> Value:
        """The Value that has the numbers of this one during the trace."""
        if self.owns(value):
            return value
        if value not in self.shadows:
            if value._batched:
                raise RunPlain("it reads a Value that vmap is batching")
            self.shadows[value] = Shadow(value, self.input)
        return self.shadows[value]

    def may_have_nan(self, results: Iterable[Array], seeds: Gradients | None) -> bool:
        """Assume that a quick sweep ends in no NaN. A call where it does recompiles carefully."""
        if seeds and not _selects(seeds):
            return False
        traced = [x for x in results if type(x) is Tracer and x.size]
        if self.careful or any(np.isnan(x).any() for x in results if type(x) is not Tracer):
            return True
        self.alarms.nans.extend(np.max(np.isnan(x)).term for x in traced)
        return False

    def opaque(self, function: Callable[..., Tree], operands: list[Array]) -> Tree:
        """Call a function that cannot be traced; the compiled program will call it too."""
        data = [data_of(x) for x in operands]
        if all(type(x) is not Tracer or x.fixed for x in data):
            return function(*(x._plain("a call") if type(x) is Tracer else x for x in data))

        untraced = switch(trace=None)(function)
        leaves, structure = flatten(example(untraced, list(map(term_of, data))))
        name = getattr(function, "__name__", "function")
        if not leaves or any(np.asarray(x).dtype.kind not in NUMERIC for x in leaves):
            return function(*(x._plain(name) if type(x) is Tracer else x for x in data))

        def part(k: int, *arrays: Array) -> Array:
            return np.array(flatten(function(*arrays))[0][k])[()]

        ops = [ForeignOp(functools.partial(part, k), (), name) for k in range(len(leaves))]
        results = [op(*data) for op in ops]
        self._must_run(results[0])
        return unflatten(structure, results)


def _may_raise(term: Term) -> bool:
    """Whether an op may raise an error on some numbers, as `inv` does on a singular matrix.

    Any may, unless it is known only to do arithmetic, to move entries or to find indices.
    """
    op = term.op
    if not is_builtin(op):
        return True
    is_plain = op.elementwise or op in LINEAR or op in BILINEAR or op in SELECTING or op in PATTERNS
    return not is_plain and term.dtype.kind not in "bi"


def _selects(seeds: Gradients) -> bool:
    """Whether any entry can go unused on the way back from these seeds."""
    if any(type(g) is Tracer or not np.all(g) for g in seeds.values()):
        return True
    return any(
        isinstance(node.op, Nested)
        or (node.op in SELECTING and any(x is not None and x.inputs for x in node.inputs))
        for node in history(seeds, lambda x: x.requires_grad)
        if node.op
    )
