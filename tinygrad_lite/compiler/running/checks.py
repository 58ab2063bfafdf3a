"""The first half of a compiled version: lines that check a call, and name its inputs."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import same_bits
from ...core.value import Value
from ...graph.modes import current_mode
from ..machine import llvm
from ..tracing.outside.facts import ABSENT, PLAIN, Slot, Summary, same
from ..tracing.path import Look
from ..tracing.shadows import DATA, field_of
from ..tracing.terms import Term
from ..tracing.trace import Trace
from ..tracing.tracer import Tracer
from .bridge import builtin, matcher, words
from .source import Source

# Attributes that the walk names of its own accord. No other name is written into code.
_OUR_NAMES = {"cell_contents", "__code__", "__defaults__", "__kwdefaults__"}
_OUR_NAMES |= {"__class__", "__dict__", "__bases__"}


class Miss(NamedTuple):
    reason: str
    run_plain: bool = False  # the version is the right one, but this call needs the plain function
    path: tuple[Look, ...] = ()  # the version's path, up to the look that came out otherwise


class Containers:
    """Checks lists, dicts and attributes. One native call passes the usual case."""

    def __init__(self, summaries: list[Summary], slots: list[Slot]) -> None:
        self.summaries = {id(s.holder): s for s in summaries if type(s.holder) in (list, dict)}
        self.slots = [slot for slot in slots if id(slot.holder) in self.summaries]
        self.words = words(self._describe())
        if self.compare():  # another thread has been at work since the trace
            self.words[1] = -1
        self.holds = builtin("holds", self.words) if llvm() else bool

    def _describe(self) -> list[int]:
        """The objects that are there now, for `holds`. They stay alive, so keep their addresses."""
        held = {(id(slot.holder), slot.key): slot.get() for slot in self.slots}
        found, self.alive = list[int](), [held, *(list(s.holder) for s in self.summaries.values())]
        for address, (holder, *_) in self.summaries.items():
            is_list = type(holder) is list
            keys = range(len(holder)) if is_list else holder
            found += address, len(holder), len(keys)
            for key in keys:
                x = held.get((address, key), ABSENT)
                found += 0 if is_list else id(key), 0 if x is ABSENT else id(x)
        return [*found, 0]

    def compare(self) -> Miss | None:
        """Some object is another one now, but may be an equal number or string."""
        changed: Iterator[Summary | Slot] = itertools.chain(
            (s for s in self.summaries.values() if s.has_changed()),
            (slot for slot in self.slots if not same(slot.get(), slot.held)),
        )
        if first := next(changed, None):
            return Miss(f"`{first.path}` changed")
        self.words[:] = self._describe()
        return None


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
        arrays = [name for term, name in self.inputs.items() if term.shape]
        if trace.outside.mentions.compares_identity and len(arrays) > 1:
            # Each name had a stand-in of its own.
            twice = Miss("it uses `is`, and one array goes by two names", True)
            code.add(
                f"if len(set(map(id, [{', '.join(arrays)}]))) < {len(arrays)}: return {code(twice)}"
            )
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

    def _slot(self, slot: Slot) -> str:
        holder, key = self.code(slot.holder), slot.key
        key = key if type(key) is int else self.code(key)
        if slot.is_item:
            return f"{holder}[{key}]"
        return f"{holder}.{slot.key}" if slot.key in _OUR_NAMES else f"getattr({holder}, {key})"

    def _outside(self) -> None:
        trace, code, outside = self.trace, self.code, self.trace.outside
        slots = outside.slots + [slot for slot, x in outside.swapped if type(x) is not Tracer]
        containers = Containers(outside.summaries, slots)
        if containers.summaries:
            miss = code.fresh()
            changed = f"not {code(containers.holds)}() and ({miss} := {code(containers)}.compare())"
            code.add(f"if {changed}: return {miss}")
        for module, path in outside.namespaces():
            absent = code(frozenset(outside.mentions.lines.keys() - vars(module).keys()))
            self.check(f"not {code(vars(module).keys())}.isdisjoint({absent})", f"`{path}` changed")
        summaries = [s for s in outside.summaries if id(s.holder) not in containers.summaries]
        for s in [*summaries, *outside.settings.values()]:
            self.check(f"{code(s.read)}({code(s.holder)}) != {code(s.held)}", f"`{s.path}` changed")
        for slot in (slot for slot in slots if id(slot.holder) not in containers.summaries):
            if slot.held is ABSENT and type(slot.holder) is dict:
                self.check(f"{code(slot.key)} in {code(slot.holder)}", f"`{slot.path}` was set")
            elif slot.held is ABSENT:
                self.same_object(f"{code(slot)}.get()", ABSENT, f"`{slot.path}`")
            else:
                self.same_object(self._slot(slot), slot.held, f"`{slot.path}`")
        for slot, tracer, term in trace.captured:
            name = self.inputs[term] = code.let(self._slot(slot))
            self.kinds.append((name, slot.held, f"`{slot.path}`"))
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
        for slot, _, term in self.trace.captured:
            if term in self.trace.pinned and term.size:
                old = self.code(np.array(slot.held))
                reason = f"`{slot.path}`, whose numbers the function uses in plain Python, changed"
                self.check(f"not {self.code(same_bits)}({self.inputs[term]}, {old})", reason)
