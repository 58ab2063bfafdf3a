"""Compile kernels, and list steps as a job for the `drivers`.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...arrays.threads import cores, helpers
from ..codegen import drivers
from ..codegen.drivers import END, HELPERS, JUMP, PAUSE, RESUME, ROW_WORDS
from ..codegen.emit import Emitter
from ..lowering.statements import Buffer, Call, Kernel, Loop, Run, Step, Varying, flattened
from ..machine import NativeCode
from .bridge import Words, builtin, driver, words

PATIENCE = 100_000  # looks for more work before a helper goes to sleep: about 0.1 ms
BRIEF = 200_000  # entries, up to which a run is too short to be worth releasing the GIL
_latest = words([0])  # the address of the last job that has asked for helpers


def kernels_of(step: Step | Run) -> list[Kernel]:
    return step.template.kernels if type(step) is Run else [step] if type(step) is Kernel else []


class Library:
    """The machine code for some steps. `slots` says where each array's address will be."""

    def __init__(self, steps: Sequence[Step | Run], slots: dict[str, int]) -> None:
        self.slots = slots
        self.names: dict[Kernel, str] = {}
        self.needs: dict[Kernel, tuple[list[int], dict[Buffer, int]]] = {}  # in its table
        self.memory: dict[int, tuple[int, np.ndarray]] = {}  # by id: an address, and the array
        functions: dict[str, str] = {}  # by their bodies
        declarations: set[str] = set()
        for kernel in dict.fromkeys(k for step in flattened(steps) for k in kernels_of(step)):
            emitter = Emitter(kernel)
            body = "\n".join(emitter.code.lines)
            self.names[kernel] = functions.setdefault(body, f"kernel{len(functions)}")
            self.needs[kernel] = list(emitter.numbers), emitter.operands
            declarations |= emitter.code.declarations
        functions["  ret void"] = "stop"
        definitions = [
            f"define void @{name}(ptr %table, i64 %chunk) nounwind {{\n{body}\n}}"
            for body, name in functions.items()
        ]
        self.ir = "\n\n".join([*definitions, *sorted(declarations)])
        self.code = NativeCode(self.ir)
        self.addresses = {name: self.code.address(name) for name in functions.values()}

    def hold(self, array: np.ndarray) -> int:
        """The address of an array, which from now on lives as long as the code."""
        if id(array) not in self.memory:
            self.memory[id(array)] = array.ctypes.data, array
        return self.memory[id(array)][0]


class Job:
    """Steps, as the rows and tables that a driver goes through."""

    def __init__(self, library: Library, steps: Sequence[Step | Run]) -> None:
        self.library = library
        self.rows: list[tuple[int, ...]] = []
        self.tables: list[int] = []  # one after the other
        self.links: list[tuple[int, int, int]] = []
        self.calls: dict[int, Call] = {}  # by the row to resume at
        self.entries = 0  # that the kernels compute
        for step in steps:
            self._add(step)
        self.pauses = any(row[0] in (JUMP, PAUSE) for row in self.rows)

    def _add(self, step: Step | Run) -> None:
        rows = self.rows
        if isinstance(step, Call):
            rows.append((PAUSE, 0, 0, 0, 0, 0))
            self.calls[len(rows)] = step
        elif isinstance(step, Loop):
            first = len(rows)
            rows.append((JUMP,))  # to be completed, once it is known where the body ends
            for inner in step.body:
                self._add(inner)
            jump = JUMP, self.library.hold(step.control), first + 1, len(rows) + 1
            rows[first] = *jump, 0, 0
            rows.append((*jump, step.by, step.work))
        for kernel in kernels_of(step):
            self._add_kernel(kernel, step if type(step) is Run else None)

    def _add_kernel(self, kernel: Kernel, run: Run | None) -> None:
        library, table, chunks = self.library, self.tables, kernel.chunks
        address = library.addresses[library.names[kernel]]
        if self.rows and chunks == self.rows[-1][0] == 1:  # the last kernel can jump to this one
            table[-1] = address
        else:
            self.rows.append((chunks, address, 8 * len(table), chunks, chunks, 0))
        numbers, operands = library.needs[kernel]
        for n in numbers:
            table.append(run.template.numbers[n.position] if run and type(n) is Varying else n)
        for buffer, offset in operands.items():
            if run and buffer.array is None:
                k = run.template.parameters.index(buffer)
                buffer, offset = run.buffers[k], offset + run.offsets[k]
            if buffer.array is None:
                self.links.append((len(table), library.slots[str(buffer.variable)], offset))
                table.append(0)
            else:
                table.append(library.hold(buffer.array) + buffer.offset + offset)
        table.append(library.addresses["stop"])
        self.entries += kernel.size

    def runner(self, shares_cores: bool) -> Callable[[], object]:
        """A function that runs the job. `shares_cores` if BLAS's threads may come next.

        If the job `pauses`, it is a generator, which yields the row that it is going to resume at.
        """
        library = self.library
        links = library.hold(np.array([*self.links, (0, 0, 0)], np.int64))
        tables = library.hold(np.array(self.tables, np.int64))
        patience = PATIENCE // 8 if shares_cores else PATIENCE
        header = links, tables, patience, library.hold(_latest), 0, 0, 0, 0
        rows = itertools.chain(*self.rows, [END] * ROW_WORDS)
        job = words([*header, *rows], library.code, library.memory)
        state = job.data
        run: Callable[[], object]
        if any(row[0] > 1 for row in self.rows):
            run = _with_helpers(job)
        elif self.pauses or self.entries > BRIEF:
            run = driver(drivers.run, job)
        else:
            run = builtin("start", job)

        def with_pauses() -> Iterator[int]:
            state[RESUME] = 0  # the last call may have been interrupted
            run()
            while state[RESUME]:
                yield state[RESUME]
                run()

        return with_pauses if self.pauses else run


def _with_helpers(job: Words) -> Callable[[], None]:
    run, assist, state = driver(drivers.run, job), driver(drivers.assist, job), job.data
    latest, address = _latest.data, job.ctypes.data

    def run_with_helpers() -> None:
        jobs, latest[0] = helpers(), address
        for _ in range(cores() - 1 - state[HELPERS] - jobs.qsize()):
            jobs.put(assist)  # one that comes too late finds nothing left, and no harm done
        run()

    return run_with_helpers
