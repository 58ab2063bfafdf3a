"""Write the Python lines that run a program natively.

Numbers go in and out through one array of words, the *frame*, which also holds the addresses of
the input and output arrays. What no kernel can do becomes a NumPy call between the native runs.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...core.node import history
from ...graph.facts import is_builtin
from ...ops.products import matmul
from ..lowering.fuse import fuse
from ..lowering.loops import may_overwrite
from ..lowering.lower import lower
from ..lowering.schedule import schedule
from ..lowering.statements import Buffer, Call, Run, Step, View, dense, flattened
from ..lowering.templates import is_repetitive, lower_by_templates
from ..tracing.terms import Term, as_function
from .bridge import builtin, words
from .native import Job, Library
from .report import Report, report_on
from .scratch import place_scratch
from .source import Source


class Out(NamedTuple):
    """Memory that an output may use, in place of a new array, as with NumPy's `out=`."""

    expression: str
    replaces: Term | None = None  # the input whose memory that may be


def write_native(
    code: Source,
    inputs: dict[Term, str],
    outputs: list[Term],
    in_order: str,
    outs: dict[int, Out],
) -> tuple[list[str], Report]:
    """See `write_program`."""
    terms = history(outputs)
    inputs = {term: inputs[term] for term in terms if term.is_input}
    names = [code.fresh() for _ in outputs]
    results = list(zip(outputs, names, strict=True))
    passed = [*inputs.items(), *((term, name) for term, name in results if term.shape)]
    numbers = [(term, name) for term, name in results if not term.shape]
    frame = words([0] * (len(passed) + len(numbers)))
    views = _views(frame, passed, 0) | _views(frame, numbers, len(passed))
    given = {term: views[name] for term, name in inputs.items()}
    wanted = [(term, views[name]) for term, name in results]

    whole = None if is_repetitive(terms) else schedule(fuse(lower(given, wanted)))
    steps = lower_by_templates(terms, given, wanted) if whole is None else whole
    scratch = place_scratch(steps)
    slots = {name: frame.ctypes.data + 8 * k for k, (_, name) in enumerate(passed)}
    library = Library(steps, slots)

    if arrays := ", ".join(name for term, name in inputs.items() if term.shape):
        code.add(f"if not {in_order}: {arrays}, = map({code(np.ascontiguousarray)}, ({arrays},))")
    for k, (term, name) in enumerate(results):
        out = outs.get(k)
        old = given.get(out.replaces) if out and out.replaces else None
        if out and (not old or (whole and may_overwrite(old, views[name], whole))):
            code.add(f"{name} = {out.expression}")
        elif term.shape:
            code.add(f"{name} = {code(np.empty)}({term.shape}, {code(term.dtype)})")
    if passed:
        fields = ", ".join(_field(code, term, name) for term, name in passed)
        code.add(f"{code(builtin('fill', frame))}({fields})")
    _run(code, steps, library)
    if numbers:
        padded = [f"{term.dtype.char}{8 - term.dtype.itemsize}x" for term, _ in numbers]
        unpack = struct.Struct("".join(padded)).unpack
        variables = ", ".join(name for _, name in numbers)
        code.add(f"{variables}, = {code(unpack)}({code(frame[len(passed) :].data)})")
    return names, report_on(steps, library, scratch)


def _views(frame: np.ndarray, named: list[tuple[Term, str]], start: int) -> dict[str, View]:
    """Where kernels find these variables: a number in the frame, an array by its address."""
    buffer = Buffer(frame.nbytes, array=frame)
    return {
        name: dense(t.shape, t.dtype, variable=name) if t.shape else View(buffer, t.dtype, 8 * k)
        for k, (t, name) in enumerate(named, start)
    }


def _field(code: Source, term: Term, name: str) -> str:
    """What to pass to `fill`, which would take a 0-d array's address for its value."""
    if term.shape or isinstance(term.value, np.generic):
        return name
    return f"{code(term.dtype.type)}({name})"


def _run(code: Source, steps: Sequence[Step | Run], library: Library) -> None:
    start = len(code.lines)
    has_calls = any(isinstance(step, Call) for step in flattened(steps))
    for are_calls, group in itertools.groupby(steps, lambda step: isinstance(step, Call)):
        if are_calls:
            code.lines += [_call(code, step) for step in group if isinstance(step, Call)]
            continue
        job = Job(library, list(group))
        run = code(job.runner(shares_cores=has_calls))
        if job.pauses:
            code.add(f"for row in {run}():")
            lines = [f"    if row == {row}: {_call(code, call)}" for row, call in job.calls.items()]
            code.lines += lines or ["    pass"]
        else:
            code.add(f"{run}()")
    if has_calls:
        quietly(code, start)


def quietly(code: Source, start: int) -> None:
    """Native code gives no floating-point warnings, so neither do the NumPy calls among it."""
    if len(code.lines) > start:
        code.nest(start, f"with {code(np.errstate)}(all='ignore'):")


def _call(code: Source, call: Call) -> str:
    term, args = call.term, []
    for view, x in zip(call.inputs, term.inputs, strict=True):
        if isinstance(view, View):
            args.append(_array(code, view, x) + ("" if x.shape else "[()]"))
        else:
            args.append(code(view))
    result = _array(code, call.result, term)
    function = np.matmul if term.op is matmul else term.op.forward
    if isinstance(function, np.ufunc) and is_builtin(term.op):
        return f"{code(function)}({', '.join(args)}, out={result})"
    return f"{result}[...] = {code(as_function(term))}({', '.join(args)})"


def _array(code: Source, view: View, term: Term) -> str:
    """An expression for the ndarray that a view describes."""
    shape, dtype, buffer, strides = term.shape, term.dtype, view.buffer, view.full(len(term.shape))
    if not term.size:
        return code(np.empty(shape, dtype))
    if buffer.variable is None:
        return code(np.ndarray(shape, dtype, buffer.array, buffer.offset + view.offset, strides))
    return (
        f"{code(np.ndarray)}({shape}, {code(dtype)}, {buffer.variable}, {view.offset}, {strides})"
    )
