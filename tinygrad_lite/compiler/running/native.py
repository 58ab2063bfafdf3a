"""Compile kernels, and run them.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ...core.threads import cores, helpers
from ..codegen import elimination, vector_math
from ..codegen.drivers import HEADER_WORDS, PAUSE, RESUME, STEP_WORDS, TURN
from ..codegen.emit import Emitter
from ..codegen.rounds import emitter_of
from ..lowering.statements import Kernel, Step, Turn
from ..machine import NativeCode
from .bridge import Words, builtin, driver, words

LINGER = 100_000  # looks for more work before a helper goes to sleep: about 0.1 ms
BRIEF = 200_000  # entries, up to which a run is too short to be worth releasing the GIL


class Library:
    """The machine code for some kernels. `places` says where each array's address will be."""

    def __init__(self, kernels: list[Kernel], places: dict[str, int]) -> None:
        self.functions: dict[str, str] = {}  # body -> name
        self.names: dict[Kernel, str] = {}
        self.tables: dict[Kernel, int] = {}
        self.links: dict[Kernel, list[int]] = {}
        self.memory: list[Any] = []
        declarations: set[str] = set()
        for kernel in kernels:
            emitter = emitter_of(kernel)
            name = self.functions.setdefault(emitter.text, f"kernel{len(self.functions)}")
            self.names[kernel] = name
            declarations |= emitter.declarations
            for helper in emitter.helpers:
                (elimination if helper[0] in elimination.ROUTINES else vector_math).provide(*helper)
            self._make_table(kernel, emitter, places)
        definitions = [
            f"define void @{name}(ptr %table, i64 %chunk) nounwind {{\n{body}\n}}"
            for body, name in self.functions.items()
        ]
        self.ir = "\n\n".join([*definitions, *sorted(declarations)])
        self.code = NativeCode(self.ir)

    def _make_table(self, kernel: Kernel, emitter: Emitter, places: dict[str, int]) -> None:
        table, links = self._store([emitter.first_length] + [0] * len(emitter.operands)), []
        entries = self.memory[-1]
        for k, (buffer, offset) in enumerate(emitter.operands.items(), 1):
            if buffer.array is None:
                links += [table + 8 * k, places[str(buffer.variable)], offset]
            else:
                entries[k] = buffer.array.ctypes.data + buffer.offset + offset
                self.memory.append(buffer.array)
        self.tables[kernel], self.links[kernel] = table, links

    def _store(self, values: list[int]) -> int:
        self.memory.append(np.array(values, np.int64))
        return self.memory[-1].ctypes.data

    def runner(self, steps: list[Step], shares_cores: bool) -> Callable[[], Any]:
        """A function that runs these steps. `shares_cores` if BLAS's threads may come next.

        If there are loops among them, it is a generator that yields at each pause: the position of
        a `Call`, for Python to make, or else None.
        """
        kernels = [step for step in steps if isinstance(step, Kernel)]
        links = self._store([word for kernel in kernels for word in self.links[kernel]] + [0] * 3)
        job = words([0] * (HEADER_WORDS + STEP_WORDS * (len(steps) + 1)), self.code, self.memory)
        table = job[HEADER_WORDS:].reshape(-1, STEP_WORDS)
        at = range(table.ctypes.data, table.ctypes.data + table.nbytes, table.strides[0])
        job[:4] = links, at[-1], 0, LINGER // 8 if shares_cores else LINGER
        addresses = {name: self.code.address(name) for name in {self.names[k] for k in kernels}}
        opened, calls = [], {}
        for k, step in enumerate(steps):
            if isinstance(step, Kernel):
                chunks = math.ceil(step.shape[0] / step.chunk) if step.chunk else 1
                table[k, :5] = addresses[self.names[step]], self.tables[step], *[chunks] * 3
            elif not isinstance(step, Turn):
                table[k, 2], calls[at[k + 1]] = PAUSE, k
            elif not step.by:
                opened.append(k)
            else:
                first = opened.pop()
                table[[first, k]] = at[first + 1], step.control.ctypes.data, TURN, at[k + 1], 0, 0
                table[k, 4:] = step.by, step.work
                self.memory.append(step.control)

        run: Callable[[], object]
        if any(kernel.chunk for kernel in kernels):
            run = _with_helpers(job)
        elif len(kernels) == len(steps) and sum(kernel.size for kernel in kernels) <= BRIEF:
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

        return run if len(kernels) == len(steps) else pauses


def _with_helpers(job: Words) -> Callable[[], None]:
    run, assist, state = driver("run", job), driver("help", job), job.data

    def run_with_helpers() -> None:
        jobs = helpers()
        for _ in range(cores() - 1 - state[2] - jobs.qsize()):
            jobs.put(assist)  # one that comes too late finds nothing left, and no harm done
        run()

    return run_with_helpers
