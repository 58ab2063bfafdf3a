"""The first half of a compiled version: lines that check a call, and name its inputs."""

from __future__ import annotations

import sys
from typing import NamedTuple

import numpy as np

from ...arrays.data import Array, same_bits
from ...core.value import Value
from ...graph.modes import current_mode
from ...transforms.tree import LEAF, Structure
from ..machine import llvm
from ..tracing.outside.facts import ABSENT, PLAIN, Keys, Slot, Summary, same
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
    """What a version returns for a call that it cannot serve."""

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
        facts: list[Summary | Slot] = [*self.summaries.values(), *self.slots]
        for fact in facts:
            if fact.has_changed():
                return Miss(f"`{fact.path}` changed")
        self.words[:] = self._describe()
        return None


class Checks:
    """Writes the lines into `code`. Its dicts say which variable of that code holds what."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.code = trace, Source()
        self.inputs: dict[Term, str] = {}
        self.variables: dict[Value, str] = {}  # for Values that were arguments
        self.fields: dict[tuple[Value, str], str] = {}  # for `.data` and `.grad`
        self.shared: dict[tuple[Value, str], str] = {}  # for whether others refer to those
        self._kinds: list[tuple[str, Array, str]] = []  # a variable, what it was, what to call it

        self._check_arguments()
        self._check_outside()
        self._check_values()
        self.fits = self._check_kinds()
        self._check_arrays()
        errors = self.code((LookupError, AttributeError, ValueError))
        gone = self.code(Miss("the arguments or a variable changed"))
        self.code.nest(0, "try:", f"except {errors}:", f"    return {gone}")

    def name_of(self, value: Value) -> str:
        return self.variables.get(value) or self.code(value)

    def _unchanged(self, what: str, unless: str) -> None:
        self.code.return_if(unless, Miss(f"{what} changed"))

    def _same_object(self, what: str, expression: str, held: object) -> None:
        code = self.code
        differs = f"{expression} is not {code(held)}"
        if isinstance(held, PLAIN) and not isinstance(held, bool | None):
            differs += f" and not {code(same)}({expression}, {code(held)})"
        self._unchanged(what, differs)

    def _check_arguments(self) -> None:
        trace, code = self.trace, self.code
        now, then = f"{code(current_mode)}()", code(trace.mode)
        differs = f"{now} is not {then} and {now} != {then}"
        code.return_if(differs, Miss("no_grad or a transform began or ended"))
        positional, keywords = trace.structure[2]
        names = self._unpack("args", positional) + self._unpack("kwargs", keywords)
        for k, (name, x) in enumerate(zip(names, trace.leaves, strict=True)):
            what = f"argument {k}"
            if k in trace.arrays:
                self._kinds.append((name, x, what))
                self.inputs[trace.arrays[k].first] = name
            elif not isinstance(x, Value):
                self._same_object(f"{what}, which is not a float, an array or a Value,", name, x)
            elif x in self.variables or id(x) in trace.outside.seen:
                code.return_if(f"{name} is not {self.name_of(x)}", Miss(f"{what} is another Value"))
            else:
                self.variables[x] = name
                self._unchanged(f"the type of {what}", f"type({name}) is not {code(type(x))}")

    def _unpack(self, name: str, structure: Structure) -> list[str]:
        """Check that a tree is nested as before, and return the variables for its leaves."""
        code, nesting = self.code, "the nesting of the arguments"
        if structure is LEAF:
            return [name]
        if structure is None:
            self._unchanged(nesting, f"{name} is not None")
            return []
        kind, keys, children = structure
        if name not in ("args", "kwargs"):
            self._unchanged(nesting, f"type({name}) is not {code(kind)}")
        if keys or not children:
            read = code(tuple if all(type(key) is str for key in keys or ()) else Keys)
            self._unchanged(nesting, f"{read}({name}) != {code(keys)}" if keys else name)
        if parts := [code.fresh() for _ in children]:  # another length is a ValueError
            code.add(f"{', '.join(parts)}, = {name}{'.values()' if keys else ''}")
        return [leaf for pair in zip(parts, children, strict=True) for leaf in self._unpack(*pair)]

    def _read(self, slot: Slot) -> str:
        holder, key = self.code(slot.holder), self.code(slot.key)
        if slot.is_item:
            return f"{holder}[{key}]"
        return f"{holder}.{slot.key}" if slot.key in _OUR_NAMES else f"getattr({holder}, {key})"

    def _check_outside(self) -> None:
        trace, code, outside = self.trace, self.code, self.trace.outside
        slots = outside.slots + [slot for slot, x in outside.swapped if type(x) is not Tracer]
        containers = Containers(outside.summaries, slots)
        if containers.summaries:
            changed = f"not {code(containers.holds)}() and (miss := {code(containers)}.compare())"
            code.add(f"if {changed}: return miss")
        for module, path in outside.namespaces():
            absent = code(frozenset(outside.mentions.lines.keys() - vars(module).keys()))
            self._unchanged(f"`{path}`", f"not {code(vars(module).keys())}.isdisjoint({absent})")
        for s in [*outside.summaries, *outside.settings.values()]:
            if id(s.holder) not in containers.summaries:
                self._unchanged(
                    f"`{s.path}`", f"{code(s.read)}({code(s.holder)}) != {code(s.held)}"
                )
        for slot in (slot for slot in slots if id(slot.holder) not in containers.summaries):
            what = f"`{slot.path}`"
            if slot.key == "__class__" and not slot.is_item:
                self._kinds.append((code(slot.holder), slot.holder, what))
            elif slot.held is not ABSENT:
                self._same_object(what, self._read(slot), slot.held)
            elif type(slot.holder) is dict:
                code.return_if(f"{code(slot.key)} in {code(slot.holder)}", Miss(f"{what} was set"))
            else:
                self._same_object(what, f"{code(slot)}.get()", ABSENT)
        for slot, array in trace.captured:
            name = self.inputs[array.first] = code.let(self._read(slot))
            self._kinds.append((name, slot.held, f"`{slot.path}`"))

    def _check_values(self) -> None:
        trace, code = self.trace, self.code
        values = dict.fromkeys([*self.variables, *trace.shadows, *trace.outside.values])
        if self.variables and len(values) > 1:
            repeats = f"len({{{', '.join(map(self.name_of, values))}}}) != {len(values)}"
            code.return_if(repeats, Miss("one Value now plays two parts"))
        for value in values:
            name, shadow = self.name_of(value), trace.shadows.get(value)
            first, changes = ({}, {}) if shadow is None else (shadow.first, shadow.changes())
            what = f"the Value `{value.name}`" if value.name else "a Value"
            flipped = f"{'not ' if value.requires_grad else ''}{name}.node.requires_grad"
            self._unchanged(f"requires_grad of {what}", flipped)
            if "name" in trace.outside.mentions.lines:
                self._unchanged(f"the name of {what}", f"{name}.name != {code(value.name)}")
            if value in self.variables and (changes or trace.ran_backward):
                flipped = f"{'not ' if value.op else ''}{name}.node.op"
                self._unchanged(f"whether {what} is a leaf", flipped)
            for field, term in ({DATA: None} | first).items():
                if field in changes and trace.shadows[value].may_write_over(field):
                    count = f"{code(sys.getrefcount)}({name}.{field})"
                    self.shared[value, field] = code.let(f"{count} > 2")  # its holder, and the call
                variable = self.fields[value, field] = code.let(f"{name}.{field}")
                part = f"{'.data' if field == DATA else '.grad'} of {what}"
                self._kinds.append((variable, field_of(value, field), part))
                if term:
                    self.inputs[term] = variable

    def _check_kinds(self) -> str:
        """Check types, shapes and dtypes. One native call passes the usual case, in which the
        arrays are also in C order. Returns the variable that says whether it did."""
        code, fits = self.code, "False"
        if not self._kinds:
            return fits
        names, examples, _ = zip(*self._kinds, strict=True)
        if llvm() and np.memmap not in map(type, examples):
            fits = code.let(f"{code(matcher(examples))}({', '.join(names)})")
        start = len(code.lines)
        for name, x, what in self._kinds:
            differs = f"type({name}) is not {code(type(x))}"
            if isinstance(x, np.ndarray):
                differs += f" or {name}.shape != {x.shape} or {name}.dtype != {code(x.dtype)}"
            self._unchanged(f"the type, shape or dtype of {what}", differs)
        code.nest(start, f"if not {fits}:")
        return fits

    def _check_arrays(self) -> None:
        """What plain Python may have seen of the input arrays: layout, numbers and identity."""
        trace, code = self.trace, self.code
        for name, x, what in self._kinds:
            if trace.saw_layout and isinstance(x, np.ndarray):
                self._unchanged(f"the layout of {what}", f"{name}.strides != {x.strides}")
        for slot, (_, term) in trace.captured:
            if term in trace.pinned and term.size:
                what = f"`{slot.path}`, whose numbers the function uses in plain Python,"
                old = code(np.array(slot.held))
                self._unchanged(what, f"not {code(same_bits)}({self.inputs[term]}, {old})")
        arrays = [name for term, name in self.inputs.items() if term.shape]
        if trace.outside.mentions.compares_identity and len(arrays) > 1:
            repeats = f"len(set(map(id, [{', '.join(arrays)}]))) < {len(arrays)}"
            code.return_if(repeats, Miss("it uses `is`, and one array goes by two names", True))
