"""The first half of a compiled version: lines that check a call, and name its inputs."""

from __future__ import annotations

import itertools
import operator
import sys
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import same_bits
from ...core.value import Value
from ...graph.modes import current_mode
from ..machine import llvm
from ..tracing.path import Look
from ..tracing.places import ABSENT, PLAIN, Place, Summary, same
from ..tracing.shadows import DATA, field_of
from ..tracing.terms import Term
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .bridge import matcher
from .source import Source


class Miss(NamedTuple):
    reason: str
    run_plain: bool = False  # the version is the right one, but this call needs the plain function
    path: tuple[Look, ...] = ()  # the version's path, up to the look that came out otherwise


class Checks:
    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, Source()
        self.inputs: dict[Term, str] = {}
        self.variables: dict[Value, str] = {}  # for Values that were arguments
        self.mutable: list[tuple[Tracer, Term]] = []  # arrays that the function may change in place
        self.fields: dict[tuple[Value, str], str] = {}  # variables for `.data` and `.grad`
        self.shared: dict[tuple[Value, str], str] = {}  # and for whether others refer to those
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

    def check(self, failure: str, reason: str) -> None:
        self.code.add(f"if {failure}: return {self.code(Miss(reason))}")

    def same_object(self, expression: str, held: Any, what: str) -> None:
        code = self.code
        failure = f"{expression} is not {code(held)}"
        if isinstance(held, PLAIN) and not isinstance(held, bool | None):
            failure += f" and not {code(same)}({expression}, {code(held)})"
        self.check(failure, f"{what} changed")

    def _arguments(self) -> None:
        trace, code = self.trace, self.code
        now, then = f"{code(current_mode)}()", code(trace.mode)
        self.check(
            f"{now} is not {then} and {now} != {then}", "no_grad or a transform began or ended"
        )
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
                self.check(f"type({name}) is not {code(type(x))}", f"the type of {what} changed")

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
            changes = {} if shadow is None else shadow.changes()
            if value in self.variables and (changes or trace.ran_backward):
                leaf = f"{'not ' * bool(value.op)}{name}.node.op"
                self.check(leaf, f"whether {what} is a leaf changed")
            for field, term in ({DATA: None} | ({} if shadow is None else shadow.first)).items():
                if field in changes and shadow.may_write_over(field):  # type: ignore[union-attr]
                    count = f"{code(sys.getrefcount)}({name}.{field})"
                    self.shared[value, field] = code.let(f"{count} > 2")  # its holder, and the call
                variable = self.fields[value, field] = code.let(f"{name}.{field}")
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
        for name, example, what in self.kinds if self.trace.saw_layout else ():
            if isinstance(example, np.ndarray):
                self.check(f"{name}.strides != {example.strides}", f"the layout of {what} changed")

    def _pinned(self) -> None:
        for place, _, term in self.trace.captured:
            if term in self.trace.pinned and term.size:
                old = self.code(np.array(place.held))
                reason = f"`{place.path}`, whose numbers the function uses in plain Python, changed"
                self.check(f"not {self.code(same_bits)}({self.inputs[term]}, {old})", reason)


def _are(keys: tuple[Any, ...], held: Any) -> bool:
    return type(held) is tuple and list(map(id, keys)) == list(map(id, held))
