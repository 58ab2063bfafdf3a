"""What `report()` says about a compiled program."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...core.node import history
from ..lowering.statements import Call, Kernel, Loop, Run, Step, Varying, flattened
from .native import Library, kernels_of


class Report(NamedTuple):
    summary: str
    ir: str = ""
    nbytes: int = 0  # of the scratch memory, constants and tables that it holds on to

    def then(self, title: str, other: Report) -> Report:
        summary = f"{self.summary}\n{title}: {other.summary}"
        return Report(summary, f"{self.ir}\n\n{other.ir}", self.nbytes + other.nbytes)


def report_on(steps: Sequence[Step | Run], library: Library, scratch: int) -> Report:
    kernels = sum(len(kernels_of(step)) for step in flattened(steps))
    calls = sum(isinstance(step, Call) for step in flattened(steps))
    title = (
        f"{kernels} native kernel(s) ({len(set(library.names.values()))} distinct), "
        f"{calls} NumPy call(s), {scratch:,} bytes of scratch memory"
    )
    held = sum(array.nbytes for _, array in library.memory.values())
    return Report("\n  ".join([title, *_lines(steps, library)]), library.ir, max(held, scratch))


def _lines(steps: Sequence[Step | Run], library: Library) -> Iterator[str]:
    """One for each step that is not the same as an earlier one."""
    seen = set()
    for step in steps:
        if isinstance(step, Loop):
            yield "in a native loop or branch:"
            yield from (f"  {line}" for line in _lines(step.body, library))
        elif isinstance(step, Call):
            shapes = ", ".join(str(x.shape) for x in step.term.inputs)
            if (line := f"NumPy: {step.term.op.name} of {shapes}") not in seen:
                seen.add(line)
                yield line
        for kernel in kernels_of(step):
            if (name := library.names[kernel]) not in seen:
                seen.add(name)
                yield f"{name}: {_loops(kernel)}: {_work(kernel)}"


def _loops(kernel: Kernel) -> str:
    if not kernel.shape:
        return "straight-line"
    lengths = " x ".join("n" if type(n) is Varying else str(n) for n in kernel.shape)
    return f"loops {lengths}, {kernel.lanes} lanes" + (", threads" if kernel.chunk else "")


def _work(kernel: Kernel) -> str:
    if kernel.is_product:
        return "matrix product"
    if kernel.is_routine:
        return kernel.stores[0].value.detail[0]
    exprs = history(e for store in kernel.stores for e in store.reads)
    ops = Counter(e.detail or e.kind for e in exprs if e.kind not in ("load", "number", "varying"))
    ops.update(f"reduce by {store.combine}" for store in kernel.stores if store.combine)
    return ", ".join(f"{n} {name}" for name, n in ops.items()) or "copy"
