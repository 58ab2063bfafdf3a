"""Generate the function that one compiled version is: check, run, and only then store and return.

It takes `(args, kwargs)`. If a check fails it returns a `Miss`, having changed nothing.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator

import numpy as np

from ...arrays.data import Array, Shape, snapshot
from ...core.node import Node
from ...core.op import Op
from ...core.value import NO_PARAMS, Value, value_at
from ...graph.facts import is_builtin
from ...graph.lifetime import NO_NUMBERS, no_graph
from ...ops.views import root_of
from ...optim.stepping import uninterrupted
from ...transforms.base import as_it_is
from ...transforms.tree import Structure, container
from ..tracing.backward import BackwardPass
from ..tracing.loops.bodies import term_of
from ..tracing.path import MAX_LOOKS, Look
from ..tracing.selection import selected
from ..tracing.shadows import DATA, GRAD, Shadow, is_large
from ..tracing.terms import Term, cut, either
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .checks import Checks, Miss
from .frame import Out
from .in_graph import CompiledCall, CompiledCallOfSeveral
from .program import write_program
from .report import Report

NEEDS_CARE = Miss("a gradient met NaN, or a matrix was nearly singular or not finite", True)
_FAILED = Miss("a check failed or an error was raised", True)
_SHARED = Miss("it changes an array in place that is read-only, or is read by another name", True)


class Version(Checks):
    """Lines that use outputs are made first, since that finds the outputs; they go in last.

    Output k of the program is the variable `o{k}`.
    """

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.outputs: list[Term] = []
        self.types: dict[int, type] = {}  # for outputs that are not to stay Python numbers
        self.outs: dict[int, Out] = {}
        self.calls: list[CompiledCall] = []
        if trace.plain:
            self.code.return_if("True", Miss(trace.plain.reason, True))
            self.report = Report(f"not compiled, because {trace.plain.reason}")
        else:
            self._run()
        self.function = self.code.function("args, kwargs")

    def _run(self) -> None:
        trace, code = self.trace, self.code
        tests, stores, results = self._tests(), self._stores(), self._results()
        updates = self._put_off_updates()

        start, failed = len(code.lines), Miss(_FAILED.reason, run_plain=not trace.path.looks)
        early = {k: term for k, term in enumerate(self.outputs) if k not in updates}
        self.report = self._program(early, "" if trace.careful else code(NEEDS_CARE))
        if len(code.lines) > start:  # the plain function may have a handler, or take another path
            code.nest(start, "try:", "except Exception:", f"    return {code(failed)}")
        code.lines += tests

        start = len(code.lines)
        if updates:
            self.inputs |= self.passed_on
            self.report = self.report.then("updates in place", self._program(updates, ""))
        code.lines += stores  # these call nothing, so Python does not stop among them for Ctrl-C
        if updates:
            code.nest(start, f"with {code(uninterrupted)}():")
        code.lines += results
        for call in self.calls:
            self.report = self.report.then("backward pass", call.report)
            call.forget_the_example()

    def _program(self, outputs: dict[int, Term], lost: str) -> Report:
        code, terms = self.code, list(outputs.values())
        outs = {i: self.outs[k] for i, k in enumerate(outputs) if k in self.outs}
        names, report = write_program(code, self.inputs, terms, self.fits, lost, outs)
        for k, name in zip(outputs, names, strict=True):
            code.add(
                f"o{k} = {code(self.types[k])}({name})" if k in self.types else f"o{k} = {name}"
            )
        return report

    def _output(self, term: Term) -> str:
        self.outputs.append(term)
        return f"o{len(self.outputs) - 1}"

    def _data(self, x: Array, as_float: bool = True) -> str:
        """A variable with a new copy of traced or plain data. With `as_float`, a float64 scalar
        is a Python float, as in a Value."""
        x = selected(x)
        if type(x) is not Tracer and type(x) is not np.ndarray:
            return self.code(x)
        if not (x.shape or getattr(x, "weak", False) or (as_float and x.dtype == np.float64)):
            self.types[len(self.outputs)] = x.dtype.type
        elif not x.shape and x.dtype.kind == "c":
            self.types[len(self.outputs)] = complex
        return self._output(term_of(x))

    def _tests(self) -> list[str]:
        """Lines that end a call which has left the path or failed a check."""
        trace, code, lines = self.trace, self.code, []
        if looks := tuple(trace.path.looks):
            left = self._output(trace.path.left.term)
            lines.append(f"if {left}: return {code(_left)}({code(looks)}, {left})")
        for terms, miss in zip(trace.alarms, (_FAILED, NEEDS_CARE), strict=True):
            lines += [f"if {self._output(term)}: return {code(miss)}" for term in either(terms)]
        return lines

    # Changes of state

    def _stores(self) -> list[str]:
        trace, code, lines = self.trace, self.code, []
        for tracer, first in (*trace.arrays.values(), *(x for _, x in trace.captured)):
            if tracer.term is not first:
                self._check_write(self.inputs[first], "True")
                lines.append(f"{code.let(self.inputs[first])}[...] = {self._output(tracer.term)}")
        changed = {value for value, shadow in trace.shadows.items() if DATA in shadow.changes()}
        for view in (value for value in trace.shadows if value._link and changed):
            name, those = self.name_of(view), f"{{{', '.join(map(self.name_of, changed))}}}"
            code.return_if(f"{name} in {those} or {code(root_of)}({name}) in {those}", _SHARED)
        for shadow in trace.shadows.values():
            for field, data in shadow.changes().items():
                lines += self._store(shadow, field, data)
        return lines

    def _store(self, shadow: Shadow, field: str, data: Array) -> list[str]:
        code, name, key = self.code, self.name_of(shadow.value), (shadow.value, field)
        k, new = len(self.outputs), self._data(data)
        if is_large(data):
            layout = f"{data.shape}, {code(data.dtype)}"
            if key in self.shared:
                old = f"None if {self.shared[key]} else {self.fields[key]}"
                self.outs[k] = Out(f"{code(_reused)}({old}, {layout})", shadow.first[field])
            elif field == GRAD and shadow.always_drops_grad and GRAD not in shadow.first:
                self.outs[k] = Out(f"{code(_reused)}({code(_take_grad)}({name}.node), {layout})")
        store = f"{name}.{field} = {new}"
        if (written := shadow.written(field)) is None:
            return [store]
        # The user may hold this array, as `w = p.data`, and then has to see the change.
        held = code.let(f"{self.fields[key]} if {self.shared[key]} else None")
        seen = f"{held} is not None and {held}.flags.writeable"
        self._check_write(self.fields[key], seen)
        if written is data:
            return [f"if {seen}: {held}[...] = {new}", f"else: {store}"]
        return [f"if {seen}: {held}[...] = {self._data(written)}", store]

    def _check_write(self, name: str, condition: str) -> None:
        code, summaries = self.code, self.trace.outside.summaries
        arrays = [x for t, x in self.inputs.items() if type(t.value) is np.ndarray and x != name]
        arrays += [code(s.holder) for s in summaries if isinstance(s.holder, np.ndarray)]
        unsafe = f"{code(_unsafe_to_write)}({', '.join([name, *arrays])})"
        code.return_if(f"{condition} and {unsafe}", _SHARED)

    def _put_off_updates(self) -> dict[int, Term]:
        """Large weights and moments are written over, so not until all checks have passed.

        The entry-by-entry steps that lead to them go to a second program. Returns its outputs.
        """
        late = [k for k, out in self.outs.items() if out.replaces]
        early = {term for k, term in enumerate(self.outputs) if k not in late}

        def is_early(term: Term) -> bool:
            return term in early or not (term.op.elementwise and is_builtin(term.op))

        updates, needs = cut([self.outputs[k] for k in late], is_early)
        more = [term for term in needs.values() if term not in early]
        if sum(term.size for term in more) > sum(term.size for term in updates) // 2:
            self.outs = {k: out for k, out in self.outs.items() if k not in late}
            return {}  # it would save too little
        self.outputs += more
        positions = {term: k for k, term in enumerate(self.outputs) if k not in late}
        self.passed_on = {x: f"o{positions[term]}" for x, term in needs.items()}
        return dict(zip(late, updates, strict=True))

    # Results

    def _results(self) -> list[str]:
        trace, code, lines = self.trace, self.code, []
        if trace.effects.began:
            numbers = ", ".join(self._data(x, as_float=False) for x in trace.effects.numbers)
            lines.append(f"{code(trace.effects.script)}({numbers})")
        in_graph: dict[Node, str] = {}
        for backward in trace.backward_passes:
            variables = {y.node: code.fresh() for y in backward.results}
            lines.append(f"{', '.join(variables.values())}, = {self._in_graph(backward, in_graph)}")
            in_graph |= variables
        names: dict[int, str] = {}
        for x in {id(x): x for x in trace.results}.values():
            if not isinstance(x, Value):
                name = code(x) if id(x) in trace.outside.seen else self._data(x, as_float=False)
            elif not trace.owns(x):
                name = self.name_of(x)
            else:
                name = in_graph.get(x.node) or self._without_graph(x, lines)
                if x.name is not None:
                    lines.append(f"{name}.name = {code(x.name)}")
            names[id(x)] = name
        leaves = (names[id(x)] for x in trace.results)
        return [*lines, f"return {self._tree(trace.result_structure, leaves)}"]

    def _without_graph(self, x: Value, lines: list[str]) -> str:
        code, name = self.code, self.code.fresh()
        op = code(no_graph) if x.op and x.requires_grad else None
        data, grad = self._data(x._data), self._data(x.node.grad)
        lines.append(f"{name} = {code(_new_value)}({data}, {grad}, {op}, {bool(x.requires_grad)})")
        return name

    def _in_graph(self, backward: BackwardPass, earlier: dict[Node, str]) -> str:
        """An expression for results that have a graph, of one step."""
        code, several = self.code, len(backward.results) > 1
        call = (CompiledCallOfSeveral if several else CompiledCall)(backward, self.trace.careful)
        self.calls.append(call)
        if not self.trace.careful:
            code.return_if(f"{code(call)}.needs_care", NEEDS_CARE)
        # The arguments as they are now, before the call or anybody else changes them.
        args = [code.let(f"{code(as_it_is)}({self.name_of(x.value)})") for x in backward.sources]
        args += [earlier[y.node] for y in backward.earlier]
        ours = set(self.fields.values())
        for name in map(self.inputs.get, call.inputs[len(args) :]):
            args.append(code.let(f"{code(snapshot)}({name}, {name in ours})"))
        ys = [self._data(y._data, as_float=False) for y in backward.results]
        kept = [self._data(Tracer(self.trace, term), as_float=False) for term in call.kept]
        return f"{code(call)}.record([{', '.join(ys)}], [{', '.join(args)}], [{', '.join(kept)}])"

    def _tree(self, structure: Structure, leaves: Iterator[str]) -> str:
        if type(structure) is not tuple:
            return "None" if structure is None else next(leaves)
        kind, keys, children = structure
        items = "".join(f"{self._tree(child, leaves)}, " for child in children)
        if kind in (tuple, list):
            return f"({items})" if kind is tuple else f"[{items}]"
        return f"{self.code(container)}({self.code(kind)}, {self.code(keys)}, [{items}])"


def _new_value(data: Array, grad: Array, op: Op | None, requires_grad: bool) -> Value:
    node = Node(op, (), NO_NUMBERS if op else (), NO_PARAMS, ())
    node.requires_grad, node.grad = requires_grad, grad
    return value_at(node, data)


def _left(looks: tuple[Look, ...], remaining: int) -> Miss:
    path = looks[: MAX_LOOKS - remaining + 1]
    return Miss(f"the data changed the outcome of {path[-1].what}", path=path)


def _unsafe_to_write(array: np.ndarray, *others: np.ndarray) -> bool:
    """Whether a change in place would fail, or would show through another input."""
    return not array.flags.writeable or any(np.may_share_memory(array, x) for x in others)


def _take_grad(node: Node) -> Array:
    """Clear a gradient that the call replaces unread. Returns it, if nobody else has it."""
    shared = sys.getrefcount(node.grad) > 2
    old, node.grad = node.grad, None
    return None if shared else old


def _reused(old: Array, shape: Shape, dtype: np.dtype) -> np.ndarray:
    fits = type(old) is np.ndarray and (old.shape, old.dtype) == (shape, dtype)
    return old if fits and old.base is None and old.flags.c_contiguous else np.empty(shape, dtype)
