"""Compile kernels, and run them.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...core.threads import cores, helpers
from ..codegen import elimination, vector_math
from ..codegen.emit import Emitter
from ..lowering.statements import Kernel
from ..machine import NativeCode
from .bridge import builtin, driver, words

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
            emitter = Emitter(kernel)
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

    def runner(self, kernels: list[Kernel], shares_cores: bool) -> Callable[[], Any]:
        """A function that runs these kernels. `shares_cores` if BLAS's threads may come next."""
        links = self._store([word for kernel in kernels for word in self.links[kernel]] + [0] * 3)
        addresses = {name: self.code.address(name) for name in {self.names[k] for k in kernels}}
        values = [links, 0, 0, LINGER // 8 if shares_cores else LINGER]
        for kernel in kernels:
            chunks = math.ceil(kernel.shape[0] / kernel.chunk) if kernel.chunk else 1
            values += [addresses[self.names[kernel]], self.tables[kernel], chunks, chunks, chunks]
        job = words([*values, 0, 0, 0], self.code, self.memory)
        job[1] = job.ctypes.data + 8 * 4  # the first step, of which no chunk is on offer yet
        if not any(kernel.chunk for kernel in kernels):
            brief = sum(kernel.size for kernel in kernels) <= BRIEF
            return builtin("start", job) if brief else driver("run", job)
        run, assist, state = driver("run", job), driver("help", job), job.data

        def run_with_helpers() -> None:
            jobs = helpers()
            for _ in range(cores() - 1 - state[2] - jobs.qsize()):
                jobs.put(assist)  # one that comes too late finds nothing left, and no harm done
            run()

        return run_with_helpers
