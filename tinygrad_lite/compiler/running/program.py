"""Write the Python lines that compute a program's outputs: natively, or on NumPy alone."""

from __future__ import annotations

import itertools
import struct
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ...arrays.data import dtype_of
from ...core.node import history
from ...graph.facts import is_builtin
from ...ops.products import matmul
from ..lowering.fuse import fuse
from ..lowering.loops import may_overwrite
from ..lowering.lower import lower
from ..lowering.schedule import schedule
from ..lowering.statements import Buffer, Call, Kernel, Step, Turn, Varying, View, dense, flattened
from ..lowering.templates import is_repetitive, lower_by_templates
from ..machine import llvm, objects_are_readable
from ..rewriting.bets import Bets
from ..rewriting.loops import optimise
from ..rewriting.pairs import Pairs, is_complex, pack, unpack
from ..rewriting.recomputing import recompute_far_uses
from ..tracing.loops.terms import everywhere
from ..tracing.terms import Term, as_function, either
from .bridge import builtin, words
from .native import Library, kernels_of
from .scratch import place_scratch
from .source import Source


class Report(NamedTuple):
    summary: str
    ir: str = ""
    nbytes: int = 0  # of the scratch memory, constants and tables that it holds on to

    def then(self, title: str, other: Report) -> Report:
        summary = f"{self.summary}\n{title}: {other.summary}"
        return Report(summary, f"{self.ir}\n\n{other.ir}", self.nbytes + other.nbytes)


class Home(NamedTuple):
    """Memory that an output may use, in place of a new array."""

    expression: str
    replaces: Term | None = None  # the input whose memory that may be


def write_program(
    code: Source,
    inputs: dict[Term, str],
    outputs: list[Term],
    in_order: str,
    lost: str,
    homes: dict[int, Home],
) -> tuple[list[str], Report]:
    """Given the inputs' variables, returns the outputs': new arrays, or Python numbers.

    The variable `in_order` is true if the inputs are already known to be in C order. `lost` is
    what to return when a bet is lost; without it, none is made.
    """
    for term, name in inputs.items():
        if not dtype_of(term.value).isnative:
            inputs = inputs | {term: code.let(f"{name}.astype({code(term.dtype)}, order='C')")}
    if llvm() and any(map(is_complex, everywhere(outputs))):
        return _in_pairs(code, inputs, outputs, in_order, lost)
    bets = Bets()
    native = llvm() and not any(
        t.dtype.kind == "f" and t.dtype.itemsize not in (4, 8) for t in everywhere(outputs)
    )
    outputs = optimise(outputs, bets if native and lost else None)
    terms = history(outputs + bets.doubts)
    if native:
        used = {t: inputs[t] for t in terms if t.is_input}
        wanted = recompute_far_uses(outputs + either(bets.doubts))
        names, report = _Native(code, in_order, homes).write(used, wanted)
        if bets.doubts:
            code.add(f"if {names.pop()}: return {lost}")
        return names, report
    if not objects_are_readable():
        reason = "this Python or NumPy lays out its objects in a way that native code cannot read"
    elif llvm() is None:
        reason = "llvmlite is not installed (pip install 'tinygrad-lite[jit]')"
    else:
        reason = "only float32 and float64 compile"
    count = sum(term.op is not None for term in terms)
    return _on_numpy(code, inputs, terms, outputs), Report(f"{count} NumPy calls, as {reason}")


def _in_pairs(
    code: Source, inputs: dict[Term, str], outputs: list[Term], in_order: str, lost: str
) -> tuple[list[str], Report]:
    """`write_program` for complex numbers, which go in and out packed as real ones."""
    pairs = Pairs()
    real_outputs = pairs.rewrite(optimise(outputs, None))
    real_inputs = {
        pairs.new[term]: code.let(f"{code(pack)}({name})") if is_complex(term) else name
        for term, name in inputs.items()
        if term in pairs.new
    }
    names, report = write_program(code, real_inputs, real_outputs, in_order, lost, {})
    return [
        code.let(f"{code(unpack)}({name})") if is_complex(term) else name
        for term, name in zip(outputs, names, strict=True)
    ], report


def _quietly(code: Source, start: int) -> None:
    """Native code gives no floating-point warnings, so neither do the NumPy calls among it."""
    if len(code.lines) > start:
        code.nest(start, f"with {code(np.errstate)}(all='ignore'):")


def _on_numpy(code: Source, inputs: dict[Term, str], terms: list[Term], outputs: list[Term]) -> Any:
    names, start = {}, len(code.lines)
    uses = Counter(x for term in terms for x in term.inputs) + Counter(outputs)
    for term in terms:
        if term.is_input:
            names[term] = code.let(
                inputs[term] if term.shape else f"{code(term.dtype.type)}({inputs[term]})"
            )
        elif term.is_constant:
            names[term] = code(term.value)
        else:
            names[term] = code.let(
                f"{code(as_function(term))}({', '.join(names[x] for x in term.inputs)})"
            )
        for x in term.inputs:
            uses[x] -= 1
            if not uses[x] and x.op:
                code.add(f"del {names[x]}")
    _quietly(code, start)
    copies = [
        f"{code(np.array)}({names[t]}, order='C')" + ".item()" * (not t.shape) for t in outputs
    ]
    return list(map(code.let, copies))


class _Native:
    """Scalars go in and out through one struct, the frame, which also holds arrays' addresses."""

    def __init__(self, code: Source, in_order: str, homes: dict[int, Home]) -> None:
        self.code, self.in_order, self.homes = code, in_order, homes

    def write(self, inputs: dict[Term, str], outputs: list[Term]) -> tuple[list[str], Report]:
        code = self.code
        results = [(term, code.fresh()) for term in outputs]
        passed = [*inputs.items(), *((term, name) for term, name in results if term.shape)]
        numbers = [(term, name) for term, name in results if not term.shape]
        frame, views, places = words([0] * (len(passed) + len(numbers))), {}, {}
        for start, named in ((0, passed), (len(passed), numbers)):
            scalars = Buffer(frame.nbytes, array=frame)
            for k, (term, name) in enumerate(named, start):
                if term.shape:
                    views[name] = dense(term.shape, term.dtype, variable=name)
                    places[name] = frame.ctypes.data + 8 * k
                else:
                    views[name] = View(scalars, term.dtype, 8 * k)

        given = {t: views[name] for t, name in inputs.items()}
        wanted = [(t, views[name]) for t, name in results]
        if by_templates := is_repetitive(terms := history(outputs)):
            nested = lower_by_templates(terms, given, wanted)
        else:
            nested = schedule(fuse(lower(given, wanted)))
        steps = flattened(nested)
        scratch = place_scratch(steps)
        library = Library(list({k: None for step in steps for k in kernels_of(step)}), places)

        if arrays := [name for term, name in inputs.items() if term.shape]:
            ordered = f"map({code(np.ascontiguousarray)}, ({', '.join(arrays)},))"
            code.add(f"if not {self.in_order}: {', '.join(arrays)}, = {ordered}")
        for k, (term, name) in enumerate(results):
            home = self.homes.get(k)
            old = home and home.replaces and given.get(home.replaces)
            if home and (not old or (not by_templates and may_overwrite(old, views[name], nested))):
                code.add(f"{name} = {home.expression}")
            elif term.shape:
                code.add(f"{name} = {code(np.empty)}({term.shape}, {code(term.dtype)})")
        if fields := [  # `fill` would take a 0-d array's address for its value
            name if t.shape or isinstance(t.value, np.generic) else f"{code(t.dtype.type)}({name})"
            for t, name in passed
        ]:
            code.add(f"{code(builtin('fill', frame))}({', '.join(fields)})")
        start = len(code.lines)
        has_calls = any(isinstance(step, Call) for step in steps)
        for are_calls, run in itertools.groupby(nested, lambda step: isinstance(step, Call)):
            group: Any = flattened(run)
            if are_calls:
                for step in group:
                    self._call(step)
            else:
                self._run(group, library.runner(group, has_calls))
        if has_calls:
            _quietly(code, start)
        if numbers:
            unpack = struct.Struct("=" + "".join(_code(term.dtype) for term, _ in numbers)).unpack
            names = ", ".join(name for _, name in numbers)
            code.add(f"{names}, = {code(unpack)}({code(frame[len(passed) :].data)})")
        held = sum(array.nbytes for _, array in library.memory.values())
        report = Report(describe(steps, library, scratch), library.ir, max(held, scratch))
        return [name for _, name in results], report

    def _run(self, steps: list[Step], runner: Callable[[], Any]) -> None:
        code = self.code
        if not any(isinstance(step, Turn) for step in steps):
            return code.add(f"{code(runner)}()")
        start = len(code.lines)
        for k, step in enumerate(steps):
            if isinstance(step, Call):
                self._call(step)
                code.nest(len(code.lines) - 1, f"if pause == {k}:")
        code.nest(start, f"for pause in {code(runner)}():", "    pass")

    def _array(self, view: Any, term: Term) -> str:
        """An expression for the ndarray that a view describes."""
        code = self.code
        if type(view) is not View:
            return code(view)
        if not term.size:
            return code(np.empty(term.shape, term.dtype))
        buffer, strides = view.buffer, view.full(len(term.shape))
        layout = term.shape, term.dtype
        if buffer.variable is None:
            return code(np.ndarray(*layout, buffer.array, buffer.offset + view.offset, strides))
        place = f"{buffer.variable}, {view.offset}, {strides}"
        return f"{code(np.ndarray)}({term.shape}, {code(term.dtype)}, {place})"

    def _call(self, step: Call) -> None:
        term, code = step.term, self.code
        args = ", ".join(
            self._array(view, x) + ("[()]" if type(view) is View and not x.shape else "")
            for view, x in zip(step.inputs, term.inputs, strict=True)
        )
        result = self._array(step.result, term)
        if term.op is matmul or (isinstance(term.op.forward, np.ufunc) and is_builtin(term.op)):
            code.add(
                f"{code(np.matmul if term.op is matmul else term.op.forward)}({args}, out={result})"
            )
        else:
            code.add(f"{result}[...] = {code(as_function(term))}({args})")


def _code(dtype: np.dtype[Any]) -> str:
    """The `struct` format of one scalar, padded to 8 bytes."""
    letters = {"f": "  fd", "i": "bhiq", "u": "BHIQ", "b": "?"}[dtype.kind]
    return letters[dtype.itemsize.bit_length() - 1] + "x" * (8 - dtype.itemsize)


def describe(steps: list[Step], library: Library, scratch: int) -> str:
    calls = [step for step in steps if isinstance(step, Call)]
    steps = [part for step in steps for part in list[Step](kernels_of(step)) or [step]]
    count = sum(type(step) is Kernel for step in steps)
    lines = [
        f"{count} native kernel(s) ({len(library.functions)} distinct), "
        f"{len(calls)} NumPy call(s), {scratch:,} bytes of scratch memory"
    ]
    seen: set[Any] = set()
    depth = 1
    for step in steps:
        if isinstance(step, Turn):
            lines += [] if step.by else ["  " * depth + "in a native loop or branch:"]
            depth, seen = depth - 1 if step.by else depth + 1, set()
            continue
        if isinstance(step, Call):
            shapes = ", ".join(str(x.shape) for x in step.term.inputs)
            line = f"NumPy: {step.term.op.name} of {shapes}"
        elif isinstance(step, Kernel):
            line = library.names[step]
        if line in seen:
            continue
        seen.add(line)
        if isinstance(step, Kernel):
            exprs = history(e for store in step.stores for e in store.reads)
            exprs = [e for e in exprs if e.kind not in ("load", "number", "varying")]
            ops = Counter(e.detail or e.kind for e in exprs)
            ops.update(f"reduce by {s.combine}" for s in step.stores if s.combine)
            work = ", ".join(f"{n} {name}" for name, n in ops.items()) or "copy"
            loops = " x ".join("n" if type(n) is Varying else str(n) for n in step.shape)
            how = f"loops {loops}, {step.lanes} lanes" if step.shape else "straight-line"
            work = "matrix product" if step.is_product else work
            work = step.stores[0].value.detail[0] if step.is_routine else work
            line += f": {how}{', threads' * bool(step.chunk)}: {work}"
        lines.append("  " * depth + line)
    return "\n".join(lines)
