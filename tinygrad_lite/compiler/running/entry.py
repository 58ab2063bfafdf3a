"""Generate the function that one compiled version is: check, run, and only then store and return.

It takes `(args, kwargs)`. If a check fails it returns a `Miss`, having changed nothing.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import same_bits
from ...core.node import Node
from ...core.op import Op
from ...core.value import NO_PARAMS, Value, value_at
from ...graph.lifetime import no_graph
from ...graph.modes import current_mode
from ...ops.assignment import root_of
from ...transforms.tree import container
from ..machine import llvm
from ..tracing.path import MAX_LOOKS, Look
from ..tracing.places import ABSENT, PLAIN, Place, Summary, same
from ..tracing.shadows import DATA, field_of
from ..tracing.terms import Term, constant, either
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .bridge import matcher
from .program import Report, write_program
from .source import Source


class Miss(NamedTuple):
    reason: str
    run_plain: bool = False  # the version is the right one, but this call needs the plain function
    path: tuple[Look, ...] = ()  # the version's path, up to the look that came out otherwise


LOST_BET = Miss("a gradient met NaN, or a matrix was nearly singular or not finite", True)
PLAIN_CALL = Miss("a check failed or an error was raised", True)
_SHARED = Miss("it changes a Value, and reads a view of it that was made outside", True)


class Entry:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, Source()
        self.inputs: dict[Term, str] = {}
        self.variables: dict[Value, str] = {}  # for Values that were arguments
        self.mutable: list[tuple[Tracer, Term]] = []  # arrays that the function may change in place
        self.outputs: list[Term] = []
        self.kinds: list[tuple[str, Any, str]] = []  # a variable, what it was, and what to call it
        code = self.code

        self._arguments()
        self._outside()
        self._values()
        self._kinds()
        self._pinned()
        errors = code((LookupError, AttributeError, ValueError))
        code.nest(
            0,
            "try:",
            f"except {errors}:",
            f"    return {code(Miss('the arguments or a variable changed'))}",
        )
        if trace.plain:
            code.add(f"return {code(Miss(trace.plain.reason, True))}")
            self.report = Report(f"not compiled, because {trace.plain.reason}")
        else:
            self._run()
        self.function = code.function("args, kwargs")

    def check(self, failure: str, reason: str) -> None:
        self.code.add(f"if {failure}: return {self.code(Miss(reason))}")

    def same_object(self, expression: str, held: Any, what: str) -> None:
        code = self.code
        failure = f"{expression} is not {code(held)}"
        if isinstance(held, PLAIN) and not isinstance(held, bool | None):
            failure += f" and not {code(same)}({expression}, {code(held)})"
        self.check(failure, f"{what} changed")

    # Checks

    def _arguments(self) -> None:
        trace, code = self.trace, self.code
        self.check(f"{code(current_mode)}() is not {code(trace.mode)}", "no_grad was switched")
        positional, keywords = trace.structure[2]
        names = self._unpack("args", positional, checked=True) + self._unpack(
            "kwargs", keywords, True
        )
        for k, (name, x, given) in enumerate(
            zip(names, trace.leaves, trace.arguments, strict=True)
        ):
            what, term = f"argument {k}", trace.argument_terms[k]
            if term:
                self.kinds.append((name, x, what))
                self.inputs[term] = name
                self.mutable.append((given, term))
            elif not isinstance(x, Value):
                self.same_object(name, x, f"{what}, which is not a float, an array or a Value,")
            elif x in self.variables or id(x) in trace.outside.seen:
                self.check(f"{name} is not {self._value(x)}", f"{what} is another Value")
            else:
                self.variables[x] = name
                graph = f" or ({name}.node.op and {name}.node.requires_grad)" * trace.mode.recording
                self.check(
                    f"type({name}) is not {code(type(x))}{graph}",
                    f"{what} is no longer a leaf Value",
                )

    def _unpack(self, name: str, structure: Any, checked: bool = False) -> list[str]:
        """Check that a tree is nested as before, and return the variables for its leaves."""
        if type(structure) is not tuple:
            if structure is None:
                self.check(f"{name} is not None", "an argument is no longer None")
            return [] if structure is None else [name]
        code, (kind, keys, children) = self.code, structure
        failures = [] if checked else [f"type({name}) is not {code(kind)}"]
        if keys or not children:
            failures.append(f"tuple({name}) != {code(keys)}" if children else name)
        if failures:
            self.check(" or ".join(failures), "the nesting of the arguments changed")
        parts = [code.fresh() for _ in children]
        if parts:
            code.add(f"{', '.join(parts)}, = {name}{'.values()' * bool(keys)}")
        return [leaf for pair in zip(parts, children, strict=True) for leaf in self._unpack(*pair)]

    def _place(self, place: Place) -> str:
        holder, key = self.code(place.holder), place.key
        key = key if type(key) is int else self.code(key)
        if place.is_item:
            return f"{holder}[{key}]"
        ours = place.key in ("cell_contents", "__code__", "__defaults__", "__kwdefaults__")
        return f"{holder}.{place.key}" if ours else f"getattr({holder}, {key})"

    def _entries(self, summary: Summary, places: list[Place]) -> None:
        """Check all that a list or a dict holds: a few by unpacking them, many in a loop."""
        code, holder = self.code, self.code(summary.holder)
        entries = f"{holder}.values()" if type(summary.holder) is dict else holder
        if len(places) <= 64:
            names = [code.fresh() for _ in places]
            code.add(f"{', '.join(names)}, = {entries}")
            for name, place in zip(names, places, strict=True):
                self.same_object(name, place.held, f"`{place.path}`")
            return
        pairs = f"{entries}, {code([place.held for place in places])}"
        differs = (
            f"any(map({code(operator.is_not)}, {pairs})) and not all(map({code(same)}, {pairs}))"
        )
        self.check(f"len({holder}) != {len(places)} or ({differs})", f"`{summary.path}` changed")

    def _outside(self) -> None:
        trace, code = self.trace, self.code
        by_holder = defaultdict(list)
        for place in trace.outside.places:
            by_holder[id(place.holder)].append(place)
        for place, stand_in in trace.outside.swapped:
            if type(stand_in) is not Tracer:
                by_holder[id(place.holder)].append(place)
        for module, path in trace.outside.namespaces():
            absent = code(frozenset(trace.outside.lines.keys() - vars(module).keys()))
            self.check(f"not {code(vars(module).keys())}.isdisjoint({absent})", f"`{path}` changed")
        for s in trace.outside.summaries:
            keys = tuple(place.key for place in by_holder[id(s.holder)])
            is_list = type(s.holder) is list and keys and keys == tuple(range(s.held))
            if s.read in (len, tuple) and not s.held:
                self.check(code(s.holder), f"`{s.path}` changed")
            elif not is_list:
                failure = f"{code(s.read)}({code(s.holder)}) != {code(s.held)}"
                self.check(failure, f"`{s.path}` changed")
            if is_list or (type(s.holder) is dict and keys and _are(keys, s.held)):
                self._entries(s, by_holder.pop(id(s.holder)))
        for place in itertools.chain(*by_holder.values()):
            if place.held is ABSENT and type(place.holder) is dict:
                self.check(f"{code(place.key)} in {code(place.holder)}", f"`{place.path}` was set")
            elif place.held is ABSENT:
                self.same_object(f"{code(place)}.get()", ABSENT, f"`{place.path}`")
            else:
                self.same_object(self._place(place), place.held, f"`{place.path}`")
        for place, tracer, term in trace.captured:
            name = self.inputs[term] = code.let(self._place(place))
            self.kinds.append((name, place.held, f"`{place.path}`"))
            self.mutable.append((tracer, term))

    def _value(self, value: Value) -> str:
        return self.variables.get(value) or self.code(value)

    def _values(self) -> None:
        trace, code = self.trace, self.code
        values = dict.fromkeys([*self.variables, *trace.shadows, *trace.outside.values])
        if self.variables and len(values) > 1:
            distinct = f"len({{{', '.join(map(self._value, values))}}}) != {len(values)}"
            self.check(distinct, "one Value now plays two parts")
        for value in values:
            name, shadow = self._value(value), trace.shadows.get(value)
            what = f"the Value `{value.name}`" if value.name else "a Value"
            negation = "not " * bool(value.requires_grad)
            self.check(f"{negation}{name}.node.requires_grad", f"requires_grad of {what} changed")
            for field, term in ({DATA: None} | ({} if shadow is None else shadow.first)).items():
                variable = code.let(f"{name}.{field}")
                part = f"{'.data' if field == DATA else '.grad'} of {what}"
                self.kinds.append((variable, field_of(value, field), part))
                if term:
                    self.inputs[term] = variable

    def _kinds(self) -> None:
        """Check types, shapes and dtypes. One native call passes the usual case."""
        code, self.fits = self.code, "False"
        if self.kinds and llvm() and not any(type(x) is np.memmap for _, x, _ in self.kinds):
            names, examples, _ = zip(*self.kinds, strict=True)
            self.fits = code.let(f"{code(matcher(examples))}({', '.join(names)})")
        start = len(code.lines)
        for name, example, what in self.kinds:
            failure = f"type({name}) is not {code(type(example))}"
            if isinstance(example, np.ndarray):
                failure += f" or {name}.shape != {example.shape}"
                failure += f" or {name}.dtype != {code(example.dtype)}"
            self.check(failure, f"the type, shape or dtype of {what} changed")
        if self.kinds:
            code.nest(start, f"if not {self.fits}:")

    def _pinned(self) -> None:
        for place, _, term in self.trace.captured:
            if term in self.trace.pinned and term.size:
                old = self.code(np.array(place.held))
                reason = f"`{place.path}`, whose numbers the function uses in plain Python, changed"
                self.check(f"not {self.code(same_bits)}({self.inputs[term]}, {old})", reason)

    # Running

    def _run(self) -> None:
        """Lines that use outputs are made first, since that finds the outputs; they go in last."""
        trace, code = self.trace, self.code
        after, failed = [], PLAIN_CALL
        if looks := tuple(trace.path.looks):
            left, failed = self._output(trace.path.left.term), Miss(PLAIN_CALL.reason)
            after.append(f"if {left}: return {code(functools.partial(_left, looks))}({left})")
        for terms, miss in ((trace.failures, PLAIN_CALL), (trace.nans, LOST_BET)):
            after += [f"if {self._output(term)}: return {code(miss)}" for term in either(terms)]
        if trace.outside.has_handler:  # which may wait for an op whose result is not even used
            for term in trace.risky:
                self._output(term)
        for tracer, term in self.mutable:
            if tracer.term is not term:
                name = self.inputs[term]
                arrays = (x for t, x in self.inputs.items() if type(t.value) is np.ndarray)
                others = "".join(f"{x}, " for x in arrays if x != name)
                code.add(
                    f"if {code(_unsafe_to_write)}({name}, ({others})): return {code(PLAIN_CALL)}"
                )
                after.append(f"{code.let(name)}[...] = {self._output(tracer.term)}")
        changed = {value for value, shadow in trace.shadows.items() if DATA in shadow.changes()}
        for view in (value for value in trace.shadows if value._link and changed):
            name, those = self._value(view), f"{{{', '.join(map(self._value, changed))}}}"
            shared = f"{name} in {those} or {code(root_of)}({name}) in {those}"
            code.add(f"if {shared}: return {code(_SHARED)}")
        for value, shadow in trace.shadows.items():
            for field, data in shadow.changes().items():
                after.append(f"{self._value(value)}.{field} = {self._data(data)}")
        if trace.effects.began:
            numbers = ", ".join(self._data(x, x.weak) for x in trace.effects.numbers)
            after.append(f"{code(trace.effects.script)}({numbers})")
        results: dict[int, str] = {}
        for x in trace.results:
            if id(x) not in results:
                results[id(x)] = name = code.fresh()
                after += self._result(name, x)
        leaves = iter([results[id(x)] for x in trace.results])
        after.append(f"return {self._tree(trace.result_structure, leaves)}")

        start = len(code.lines)
        lost = "" if trace.careful else code(LOST_BET)
        names, self.report = write_program(code, self.inputs, self.outputs, self.fits, lost)
        if len(code.lines) > start:  # the plain function may have a handler, or take another path
            code.nest(start, "try:", "except Exception:", f"    return {code(failed)}")
        code.lines += [line.format(*names) for line in after]

    def _output(self, term: Term) -> str:
        self.outputs.append(term)
        return f"{{{len(self.outputs) - 1}}}"

    def _data(self, x: Any, weak: bool = True) -> str:
        """An expression for a new copy of traced or plain data."""
        if type(x) is not Tracer and type(x) is not np.ndarray:
            return self.code(x)
        output = self._output(x.term if type(x) is Tracer else constant(x))
        if x.shape or (weak and x.dtype == np.float64):
            return output
        kind = complex if getattr(x, "weak", False) else x.dtype.type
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


def _are(keys: tuple[Any, ...], held: Any) -> bool:
    return type(held) is tuple and list(map(id, keys)) == list(map(id, held))


def _new_value(data: Any, op: Op | None, requires_grad: bool) -> Value:
    node = Node(None, (), (), NO_PARAMS, ())
    node.op, node.requires_grad = op, requires_grad
    return value_at(node, data)


def _left(looks: tuple[Look, ...], remaining: int) -> Miss:
    path = looks[: MAX_LOOKS - remaining + 1]
    return Miss(f"the data changed the outcome of {path[-1].what}", path=path)


def _unsafe_to_write(array: np.ndarray, others: tuple[np.ndarray, ...]) -> bool:
    """Whether a change in place would fail, or would show through another input."""
    return not array.flags.writeable or any(np.may_share_memory(array, x) for x in others)
