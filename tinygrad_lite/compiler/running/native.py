"""Compile kernels, and run them.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...arrays.threads import cores, helpers
from ..codegen import elimination, vector_math
from ..codegen.drivers import HEADER_WORDS, PAUSE, RESUME, STEP_WORDS, TURN
from ..codegen.rounds import emitter_of
from ..lowering.statements import Buffer, Call, Kernel, Run, Step, Turn, Varying
from ..machine import NativeCode
from .bridge import Words, builtin, driver, words

LINGER = 100_000  # looks for more work before a helper goes to sleep: about 0.1 ms
BRIEF = 200_000  # entries, up to which a run is too short to be worth releasing the GIL


def kernels_of(step: Step | Run) -> list[Kernel]:
    return step.template.kernels if type(step) is Run else [step] if type(step) is Kernel else []


class Library:
    """The machine code for some kernels. `places` says where each array's address will be."""

    def __init__(self, kernels: list[Kernel], places: dict[str, int]) -> None:
        self.places = places
        self.functions: dict[str, str] = {}  # body -> name
        self.names: dict[Kernel, str] = {}
        self.needs: dict[Kernel, tuple[list[int], dict[Buffer, int]]] = {}  # in its table
        self.memory: dict[int, tuple[int, np.ndarray]] = {}  # by id: an address, and the array
        declarations: set[str] = set()
        for kernel in kernels:
            emitter = emitter_of(kernel)
            name = self.functions.setdefault(emitter.text, f"kernel{len(self.functions)}")
            self.names[kernel], self.needs[kernel] = name, (emitter.numbers, emitter.operands)
            declarations |= emitter.declarations
            for helper in emitter.helpers:
                (elimination if helper[0] in elimination.ROUTINES else vector_math).provide(*helper)
        definitions = [
            f"define void @{name}(ptr %table, i64 %chunk) nounwind {{\n{body}\n}}"
            for body, name in self.functions.items()
        ]
        definitions.append("define void @stop(ptr %table, i64 %chunk) nounwind {\n  ret void\n}")
        self.ir = "\n\n".join([*definitions, *sorted(declarations)])
        self.code = NativeCode(self.ir)
        self.addresses = {f: self.code.address(f) for f in [*self.functions.values(), "stop"]}

    def _hold(self, array: np.ndarray) -> int:
        """The address of an array, which from now on lives as long as the code."""
        if id(array) not in self.memory:
            self.memory[id(array)] = array.ctypes.data, array
        return self.memory[id(array)][0]

    def _write_table(
        self, kernel: Kernel, run: Run | None, table: list[int], links: list[Any]
    ) -> None:
        numbers, operands = self.needs[kernel]
        table += [
            run.template.numbers[n.position] if run and type(n) is Varying else n for n in numbers
        ]
        for buffer, offset in operands.items():
            if run and buffer.array is None:
                k = run.template.parameters.index(buffer)
                buffer, offset = run.buffers[k], offset + run.offsets[k]
            if buffer.array is None:
                links.append((len(table), self.places[str(buffer.variable)], offset))
                table.append(0)
            else:
                table.append(self._hold(buffer.array) + buffer.offset + offset)

    def runner(self, steps: list[Step | Run], shares_cores: bool) -> Callable[[], Any]:
        """A function that runs these steps. `shares_cores` if BLAS's threads may come next.

        If there are loops among them, it is a generator that yields at each pause: the position of
        a `Call`, for Python to make, or else None.
        """
        rows: list[tuple[int, ...]] = []
        tables: list[int] = []
        links: list[tuple[int, int, int]] = []
        kernels, others = [], []
        for position, step in enumerate(steps):
            for kernel in kernels_of(step):
                chunks, address = kernel.chunks, self.addresses[self.names[kernel]]
                if rows and chunks == rows[-1][2] == 1:  # a jump costs less than a step
                    tables[-1] = address
                else:
                    rows.append((address, len(tables), chunks, chunks, chunks, 0))
                self._write_table(kernel, step if type(step) is Run else None, tables, links)
                tables.append(self.addresses["stop"])
                kernels.append(kernel)
            if isinstance(step, Turn | Call):
                others.append((len(rows), position, step))
                rows.append((0, 0, PAUSE, 0, 0, 0))
        start = self._hold(np.array(tables, np.int64))
        link_table = np.array([*links, (0, 0, 0)], np.int64)
        link_table[:-1, 0] = start + 8 * link_table[:-1, 0]
        job = words([0] * (HEADER_WORDS + STEP_WORDS * (len(rows) + 1)), self.code, self.memory)
        table = job[HEADER_WORDS:].reshape(-1, STEP_WORDS)
        table[:] = [*rows, (0,) * STEP_WORDS]
        table[:, 1] = start + 8 * table[:, 1]
        at = range(table.ctypes.data, table.ctypes.data + table.nbytes, table.strides[0])
        job[:4] = self._hold(link_table), at[-1], 0, LINGER // 8 if shares_cores else LINGER
        opened, calls = [], {}
        for k, position, step in others:
            if not isinstance(step, Turn):
                calls[at[k + 1]] = position
            elif not step.by:
                opened.append(k)
            else:
                first = opened.pop()
                table[[first, k]] = at[first + 1], self._hold(step.control), TURN, at[k + 1], 0, 0
                table[k, 4], table[[first, k], 5] = step.by, step.work

        run: Callable[[], object]
        if any(kernel.chunk for kernel in kernels):
            run = _with_helpers(job)
        elif not others and sum(kernel.size for kernel in kernels) <= BRIEF:
            run = builtin("start", job)
        else:
            run = driver("run", job)
        state = job.data

        def pauses() -> Iterator[int | None]:
            state[RESUME] = 0  # the last call may have been interrupted
            run()
            while state[RESUME]:
                yield calls.get(state[RESUME])
                run()

        return pauses if others else run


def _with_helpers(job: Words) -> Callable[[], None]:
    run, assist, state = driver("run", job), driver("help", job), job.data

    def run_with_helpers() -> None:
        jobs = helpers()
        for _ in range(cores() - 1 - state[2] - jobs.qsize()):
            jobs.put(assist)  # one that comes too late finds nothing left, and no harm done
        run()

    return run_with_helpers
