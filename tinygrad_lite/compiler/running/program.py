"""Write the Python lines that compute a program's outputs: natively, or on NumPy alone."""

from __future__ import annotations

from collections import Counter

import numpy as np

from ...arrays.data import dtype_of
from ...core.node import history
from ..machine import llvm, objects_are_readable
from ..rewriting.linear_algebra import Shortcuts
from ..rewriting.loops import optimise
from ..rewriting.pairs import Pairs, is_complex, pack, unpack
from ..rewriting.recomputing import recompute_far_uses
from ..tracing.loops.terms import everywhere
from ..tracing.terms import Term, as_function, either
from .frame import Out, quietly, write_native
from .report import Report
from .source import Source


def write_program(
    code: Source,
    inputs: dict[Term, str],
    outputs: list[Term],
    in_order: str,
    on_violation: str,
    outs: dict[int, Out],
) -> tuple[list[str], Report]:
    """Given the inputs' variables, returns the outputs': new arrays, or Python numbers.

    The variable `in_order` is true if the inputs are already known to be in C order. `on_violation`
    is what to return if a shortcut turns out wrong; without it, none is taken.
    """
    for term, name in inputs.items():
        if not dtype_of(term.value).isnative:
            inputs = inputs | {term: code.let(f"{name}.astype({code(term.dtype)}, order='C')")}
    terms = everywhere(outputs)
    if llvm() and any(map(is_complex, terms)):
        return _in_pairs(code, inputs, outputs, in_order, on_violation)
    if reason := _why_not_native(terms):
        return _on_numpy(code, inputs, optimise(outputs, None), reason)
    shortcuts = Shortcuts()
    outputs = optimise(outputs, shortcuts if on_violation else None)
    outputs = recompute_far_uses(outputs + either(shortcuts.violations))
    names, report = write_native(code, inputs, outputs, in_order, outs)
    if shortcuts.violations:
        code.add(f"if {names.pop()}: return {on_violation}")
    return names, report


def _why_not_native(terms: list[Term]) -> str | None:
    if not objects_are_readable():
        return "this Python or NumPy lays out its objects in a way that native code cannot read"
    if llvm() is None:
        return "llvmlite is not installed (pip install 'tinygrad-lite[jit]')"
    if any(term.dtype.kind == "f" and term.dtype.itemsize not in (4, 8) for term in terms):
        return "only float32 and float64 compile"
    return None


def _in_pairs(
    code: Source, inputs: dict[Term, str], outputs: list[Term], in_order: str, on_violation: str
) -> tuple[list[str], Report]:
    """`write_program` for complex numbers, which go in and out packed as real ones."""
    pairs = Pairs()
    real_outputs = pairs.rewrite(optimise(outputs, None))
    real_inputs = {
        pairs.whole(term): code.let(f"{code(pack)}({name})") if is_complex(term) else name
        for term, name in inputs.items()
        if term in pairs.parts
    }
    names, report = write_program(code, real_inputs, real_outputs, in_order, on_violation, {})
    return [
        code.let(f"{code(unpack)}({name})") if is_complex(term) else name
        for term, name in zip(outputs, names, strict=True)
    ], report


def _on_numpy(
    code: Source, inputs: dict[Term, str], outputs: list[Term], reason: str
) -> tuple[list[str], Report]:
    """One line for each term. An array is dropped after its last use."""
    terms, start = history(outputs), len(code.lines)
    names: dict[Term, str] = {}
    uses = Counter(x for term in terms for x in term.inputs) + Counter(outputs)
    for term in terms:
        if term.is_constant:
            names[term] = code(term.value)
        elif term.is_input:
            name = inputs[term]
            names[term] = code.let(name if term.shape else f"{code(term.dtype.type)}({name})")
        else:
            args = ", ".join(names[x] for x in term.inputs)
            names[term] = code.let(f"{code(as_function(term))}({args})")
        for x in term.inputs:
            uses[x] -= 1
            if not uses[x] and x.op:
                code.add(f"del {names[x]}")
    quietly(code, start)
    results = [
        code.let(f"{code(np.array)}({names[term]}, order='C'){'' if term.shape else '.item()'}")
        for term in outputs
    ]
    count = sum(term.op is not None for term in terms)
    return results, Report(f"{count} NumPy calls, as {reason}")
