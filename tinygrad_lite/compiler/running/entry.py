"""Generate the function that one compiled version is: check, run, and only then store and return.

It takes `(args, kwargs)`. If a check fails it returns a `Miss`, having changed nothing.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Container
from typing import Any

import numpy as np

from ...arrays.data import Array, Shape, snapshot
from ...core.node import Node
from ...core.op import Op
from ...core.value import NO_PARAMS, Value, value_at
from ...graph.bundles import Bundle
from ...graph.facts import is_builtin
from ...graph.lifetime import NO_NUMBERS, no_graph
from ...ops.assignment import root_of
from ...transforms.base import as_it_is
from ...transforms.tree import container
from ..tracing.backward import BackwardPass
from ..tracing.path import MAX_LOOKS, Look
from ..tracing.selection import selected
from ..tracing.shadows import DATA, GRAD, is_large
from ..tracing.terms import Term, constant, cut, either
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .checks import Checks, Miss
from .frame import Home
from .in_graph import CompiledCall, CompiledCallOfSeveral
from .program import write_program
from .report import Report

LOST_BET = Miss("a gradient met NaN, or a matrix was nearly singular or not finite", True)
PLAIN_CALL = Miss("a check failed or an error was raised", True)
_SHARED = Miss("it changes an array in place that is read-only, or is read by another name", True)


class Entry(Checks):
    """Lines that use outputs are made first, since that finds the outputs; they go in last."""

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.outputs: list[Term] = []
        self.homes: dict[int, Home] = {}
        if trace.plain:
            self.code.add(f"return {self.code(Miss(trace.plain.reason, True))}")
            self.report = Report(f"not compiled, because {trace.plain.reason}")
        else:
            self._run()
        self.function = self.code.function("args, kwargs")

    def _run(self) -> None:
        trace, code = self.trace, self.code
        self.calls: list[CompiledCall] = []
        tests, stores, results = self._tests(), self._stores(), self._results()
        updates = self._put_off_updates()

        start, failed = len(code.lines), Miss(PLAIN_CALL.reason, not trace.path.looks)
        lost = "" if trace.careful else code(LOST_BET)
        names, self.report = self._program(self.inputs, self.outputs, updates, lost)
        if len(code.lines) > start:  # the plain function may have a handler, or take another path
            code.nest(start, "try:", "except Exception:", f"    return {code(failed)}")
        code.lines += [line.format_map(names) for line in tests]
        if updates:
            inputs = self.inputs | {x: names[f"o{k}"] for x, k in self.passed_on.items()}
            outputs = [updates.get(k, term) for k, term in enumerate(self.outputs)]
            more, report = self._program(inputs, outputs, set(range(len(outputs))) - {*updates}, "")
            names, self.report = names | more, self.report.then("updates in place", report)
        code.lines += [line.format_map(names) for line in stores + results]
        for call in self.calls:
            self.report = self.report.then("backward pass", call.report)
            call.forget_the_example()

    def _program(
        self, inputs: dict[Term, str], outputs: list[Term], left_out: Container[int], lost: str
    ) -> tuple[dict[str, str], Report]:
        chosen = [k for k in range(len(outputs)) if k not in left_out]
        homes = {i: self.homes[k] for i, k in enumerate(chosen) if k in self.homes}
        terms = [outputs[k] for k in chosen]
        names, report = write_program(self.code, inputs, terms, self.fits, lost, homes)
        return {f"o{k}": name for k, name in zip(chosen, names, strict=True)}, report

    def _tests(self) -> list[str]:
        """Lines that end a call which has left the path or failed a check."""
        trace, code, lines = self.trace, self.code, []
        if looks := tuple(trace.path.looks):
            left = self._output(trace.path.left.term)
            lines.append(f"if {left}: return {code(functools.partial(_left, looks))}({left})")
        for terms, miss in zip(trace.alarms, (PLAIN_CALL, LOST_BET), strict=True):
            lines += [f"if {self._output(term)}: return {code(miss)}" for term in either(terms)]
        return lines

    # Changes of state

    def _stores(self) -> list[str]:
        trace, code, lines = self.trace, self.code, []
        for tracer, term in self.mutable:
            if tracer.term is not term:
                self._check_write(self.inputs[term], "True")
                lines.append(f"{code.let(self.inputs[term])}[...] = {self._output(tracer.term)}")
        changed = {value for value, shadow in trace.shadows.items() if DATA in shadow.changes()}
        for view in (value for value in trace.shadows if value._link and changed):
            name, those = self._value(view), f"{{{', '.join(map(self._value, changed))}}}"
            shared = f"{name} in {those} or {code(root_of)}({name}) in {those}"
            code.add(f"if {shared}: return {code(_SHARED)}")
        for value, shadow in trace.shadows.items():
            for field, data in shadow.changes().items():
                lines += self._store(value, field, data)
        return lines

    def _store(self, value: Value, field: str, data: Array) -> list[str]:
        code, shadow = self.code, self.trace.shadows[value]
        new, k = self._data(data), len(self.outputs) - 1
        store, key = f"{self._value(value)}.{field} = {new}", (value, field)
        if is_large(data):
            layout, first = f"{data.shape}, {code(data.dtype)}", shadow.first.get(field)
            if key in self.shared:
                old = f"None if {self.shared[key]} else {self.fields[key]}"
                self.homes[k] = Home(f"{code(_reused)}({old}, {layout})", first)
            elif field == GRAD and shadow.always_drops_grad and GRAD not in shadow.first:
                old = f"{code(_take_gradient)}({self._value(value)}.node)"
                self.homes[k] = Home(f"{code(_reused)}({old}, {layout})")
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
        code.add(f"if {condition} and {unsafe}: return {code(_SHARED)}")

    def _put_off_updates(self) -> dict[int, Term]:
        """Large weights and moments are written over, so not until all checks have passed.

        The entry-by-entry steps that lead to them go to a second program. Returns its outputs.
        """
        late = [k for k, home in self.homes.items() if home.replaces]
        early = {term: k for k, term in enumerate(self.outputs) if k not in late}

        def is_early(term: Term) -> bool:
            return term in early or not (term.op.elementwise and is_builtin(term.op))

        updates, needs = cut([self.outputs[k] for k in late], is_early)
        more = [term for term in needs.values() if term not in early]
        if sum(term.size for term in more) > sum(term.size for term in updates) // 2:
            self.homes = {k: home for k, home in self.homes.items() if k not in late}
            return {}  # it would save too little
        for term in more:
            early[term] = len(self.outputs)
            self.outputs.append(term)
        self.passed_on = {x: early[term] for x, term in needs.items()}
        return dict(zip(late, updates, strict=True))

    # Results

    def _results(self) -> list[str]:
        trace, code, lines = self.trace, self.code, []
        if trace.effects.began:
            numbers = ", ".join(self._data(x, x.weak) for x in trace.effects.numbers)
            lines.append(f"{code(trace.effects.script)}({numbers})")
        names: dict[int, str] = {}
        for backward in trace.backward_passes:
            variables = {y.node: code.fresh() for y in backward.results}
            lines.append(f"{', '.join(variables.values())}, = {self._in_graph(backward)}")
            for y in (y for y in trace.results if isinstance(y, Value) and y.node in variables):
                names[id(y)] = variables[y.node]
                lines += [f"{variables[y.node]}.name = {code(y.name)}"] * (y.name is not None)
        for x in trace.results:
            if id(x) not in names:
                names[id(x)] = name = code.fresh()
                lines += self._result(name, x)
        leaves = iter([names[id(x)] for x in trace.results])
        return [*lines, f"return {self._tree(trace.result_structure, leaves)}"]

    def _in_graph(self, backward: BackwardPass) -> str:
        """An expression for results that have a graph, of one step."""
        code, several = self.code, len(backward.results) > 1
        call = (CompiledCallOfSeveral if several else CompiledCall)(backward, self.trace.careful)
        self.calls.append(call)
        if not self.trace.careful:
            code.add(f"if {code(call)}.has_lost_a_bet: return {code(LOST_BET)}")
        # The arguments as they are now, before the call or anybody else changes them.
        values = [code.let(f"{code(as_it_is)}({self._value(x.value)})") for x in backward.sources]
        ours = set(self.fields.values())
        for name in map(self.inputs.get, call.inputs[len(values) :]):
            values.append(code.let(f"{code(snapshot)}({name}, {name in ours})"))
        y = "".join(f"{self._data(y._data, weak=False)}, " for y in backward.results)
        y = f"{code(Bundle)}(({y}))," if several else y
        kept = "".join(f"{self._data(Tracer(self.trace, term), False)}, " for term in call.kept)
        return f"{code(call)}.record({y} ({', '.join(values)},), ({kept}))"

    def _output(self, term: Term) -> str:
        self.outputs.append(term)
        return f"{{o{len(self.outputs) - 1}}}"

    def _data(self, x: Any, weak: bool = True) -> str:
        """An expression for a new copy of traced or plain data."""
        x = selected(x)
        if type(x) is not Tracer and type(x) is not np.ndarray:
            return self.code(x)
        output = self._output(x.term if type(x) is Tracer else constant(x))
        if x.shape or (weak and x.dtype == np.float64):
            return output
        kind = x.__class__ if getattr(x, "weak", False) else x.dtype.type
        return f"{self.code(kind)}({output})"

    def _result(self, name: str, x: Any) -> list[str]:
        code = self.code
        if not isinstance(x, Value):
            kept = id(x) in self.trace.outside.seen
            return [f"{name} = {code(x) if kept else self._data(x, getattr(x, 'weak', False))}"]
        if not self.trace.owns(x):
            return [f"{name} = {self._value(x)}"]
        lines = [f"{name} = {self._data(x._data)}"]
        op = code(no_graph) if x.op and x.requires_grad else None
        lines.append(f"{name} = {code(_new_value)}({name}, {op}, {bool(x.requires_grad)})")
        if x.name is not None:
            lines.append(f"{name}.name = {code(x.name)}")
        if x.node.grad is not None:
            lines.append(f"{name}.node.grad = {self._data(x.node.grad)}")
        return lines

    def _tree(self, structure: Any, leaves: Any) -> str:
        if type(structure) is not tuple:
            return "None" if structure is None else next(leaves)
        kind, keys, children = structure
        items = "".join(f"{self._tree(child, leaves)}, " for child in children)
        if kind in (tuple, list):
            return f"({items})" if kind is tuple else f"[{items}]"
        return f"{self.code(container)}({self.code(kind)}, {self.code(keys)}, [{items}])"


def _new_value(data: Any, op: Op | None, requires_grad: bool) -> Value:
    node = Node(op, (), NO_NUMBERS if op else (), NO_PARAMS, ())
    node.requires_grad = requires_grad
    return value_at(node, data)


def _left(looks: tuple[Look, ...], remaining: int) -> Miss:
    path = looks[: MAX_LOOKS - remaining + 1]
    return Miss(f"the data changed the outcome of {path[-1].what}", path=path)


def _unsafe_to_write(array: np.ndarray, *others: np.ndarray) -> bool:
    """Whether a change in place would fail, or would show through another input."""
    return not array.flags.writeable or any(np.may_share_memory(array, x) for x in others)


def _take_gradient(node: Node) -> Array:
    """Clear a gradient that the call replaces unread. Returns it, if nobody else has it."""
    shared = sys.getrefcount(node.grad) > 2
    old, node.grad = node.grad, None
    return None if shared else old


def _reused(old: Array, shape: Shape, dtype: np.dtype) -> np.ndarray:
    fits = type(old) is np.ndarray and (old.shape, old.dtype) == (shape, dtype)
    return old if fits and old.base is None and old.flags.c_contiguous else np.empty(shape, dtype)
