"""Compile kernels, and run them.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

from __future__ import annotations

import ctypes
import functools
import math
from collections.abc import Callable
from typing import Any

from ..core.threads import cores, helpers
from . import vector_math
from .drivers import DRIVERS
from .emit import Emitter
from .machine import NativeCode, shared
from .statements import Kernel

LINGER = 100_000  # looks for more work before a helper goes to sleep: about 0.1 ms
BRIEF = 20_000  # entries, up to which a run is too short to be worth releasing the GIL


class Library:
    """The machine code for some kernels. `places` says where each variable's id will be kept."""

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
                vector_math.provide(*helper)
            self._make_table(kernel, emitter, places)
        definitions = [
            f"define void @{name}(ptr %table, i64 %chunk) nounwind {{\n{body}\n}}"
            for body, name in self.functions.items()
        ]
        self.ir = "\n\n".join([*definitions, *sorted(declarations)])
        self.code = NativeCode(self.ir)

    def _make_table(self, kernel: Kernel, emitter: Emitter, places: dict[str, int]) -> None:
        table, links = self._store([emitter.first_length] + [0] * len(emitter.operands)), []
        words = self.memory[-1]
        for k, (buffer, offset) in enumerate(emitter.operands.items(), 1):
            if buffer.array is None:
                links += [table + 8 * k, places[str(buffer.variable)], offset]
            else:
                words[k] = buffer.array.ctypes.data + buffer.offset + offset
                self.memory.append(buffer.array)
        self.tables[kernel], self.links[kernel] = table, links

    def _store(self, words: list[int]) -> int:
        self.memory.append((ctypes.c_int64 * len(words))(*words))
        return ctypes.addressof(self.memory[-1])

    def runner(self, kernels: list[Kernel], shares_cores: bool) -> Callable[[], None]:
        """A function that runs these kernels. `shares_cores` if BLAS's threads may come next."""
        links = self._store([word for kernel in kernels for word in self.links[kernel]] + [0] * 3)
        addresses = {name: self.code.address(name) for name in {self.names[k] for k in kernels}}
        words = [links, 0, 0, LINGER // 8 if shares_cores else LINGER]
        for kernel in kernels:
            chunks = math.ceil(kernel.shape[0] / kernel.chunk) if kernel.chunk else 1
            words += [addresses[self.names[kernel]], self.tables[kernel], chunks, chunks, chunks]
        job = self._store([*words, 0, 0, 0])
        state = self.memory[-1]
        state[1] = job + 8 * 4  # the first step, of which no chunk is on offer yet
        threads = any(kernel.chunk for kernel in kernels)
        brief = not threads and sum(kernel.size for kernel in kernels) <= BRIEF
        run, assist = self._driver("run", state, brief), self._driver("help", state, False)
        if not threads:
            return run

        def run_with_helpers() -> None:
            jobs = helpers()
            for _ in range(cores() - 1 - state[2] - jobs.qsize()):
                jobs.put(assist)  # one that comes too late finds nothing left, and no harm done
            run()

        return run_with_helpers

    def _driver(self, name: str, job: Any, hold_gil: bool) -> Callable[[], None]:
        function: Any = (ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE)(None)
        function = function(shared(DRIVERS).address(name))
        function.argtypes = None  # converting the argument would double the cost of a call
        call = functools.partial(function, ctypes.byref(job))
        call.keeps_alive = self.code, self.memory  # type: ignore[attr-defined]
        return call
