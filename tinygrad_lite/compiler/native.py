"""Compile kernels, and run them: one after another, or one on all the cores."""

from __future__ import annotations

import ctypes
import functools
import math
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

import numpy as np

from . import vector_math
from .emit import Emitter
from .machine import NativeCode, cores
from .statements import Buffer, Kernel

# `run` takes a list of (kernel, its table), which ends in a null.
# `work` takes (kernel, table, chunks, next chunk, chunks done), and does chunks until none is left.
# `lead` does so too, and then waits for the chunks that other threads took.
_DRIVERS = """
define void @run(ptr %list) nounwind {
entry:
  br label %next
next:
  %at = phi ptr [%list, %entry], [%rest, %next]
  %kernel = load ptr, ptr %at
  %table.at = getelementptr i64, ptr %at, i64 1
  %table = load ptr, ptr %table.at
  call void %kernel(ptr %table, i64 0)
  %rest = getelementptr i64, ptr %at, i64 2
  %following = load ptr, ptr %rest
  %more = icmp ne ptr %following, null
  br i1 %more, label %next, label %end
end:
  ret void
}
"""
_THREAD_DRIVERS = """
define void @work(ptr %job) nounwind {
entry:
  %kernel = load ptr, ptr %job
  %table.at = getelementptr i64, ptr %job, i64 1
  %table = load ptr, ptr %table.at
  %count.at = getelementptr i64, ptr %job, i64 2
  %count = load i64, ptr %count.at
  %next = getelementptr i64, ptr %job, i64 3
  %done = getelementptr i64, ptr %job, i64 4
  br label %take
take:
  %chunk = atomicrmw add ptr %next, i64 1 seq_cst
  %more = icmp ult i64 %chunk, %count
  br i1 %more, label %do, label %end
do:
  call void %kernel(ptr %table, i64 %chunk)
  %ignored = atomicrmw add ptr %done, i64 1 seq_cst
  br label %take
end:
  ret void
}
define void @lead(ptr %job) nounwind {
entry:
  %count.at = getelementptr i64, ptr %job, i64 2
  %count = load i64, ptr %count.at
  %next = getelementptr i64, ptr %job, i64 3
  %done = getelementptr i64, ptr %job, i64 4
  store atomic i64 0, ptr %done seq_cst, align 8
  store atomic i64 0, ptr %next seq_cst, align 8
  call void @work(ptr %job)
  br label %wait
wait:
  %finished = load atomic i64, ptr %done seq_cst, align 8
  %all = icmp eq i64 %finished, %count
  br i1 %all, label %end, label %wait
end:
  ret void
}
"""
_Driver = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call releases the GIL


class Library:
    """The machine code for some kernels. `locate` gives a buffer's entry in a kernel's table."""

    def __init__(self, kernels: list[Kernel], locate: Callable[[Buffer], tuple[int, int]]) -> None:
        self.functions: dict[str, str] = {}  # body -> name
        self.names: dict[Kernel, str] = {}
        starts, entries = [], []
        declarations: set[str] = set()
        helpers: set[Any] = set()
        for kernel in kernels:
            emitter = Emitter(kernel)
            self.names[kernel] = self.functions.setdefault(
                emitter.text, f"kernel{len(self.functions)}"
            )
            declarations |= emitter.declarations
            helpers |= emitter.helpers
            starts.append(len(entries))
            for buffer, offset in emitter.operands.items():
                place, start = locate(buffer)
                entries += [place, start + offset]
        parts = [
            f"define void @{name}(ptr %table, i64 %chunk) nounwind {{\n{body}\n}}"
            for body, name in self.functions.items()
        ]
        for helper in sorted(helpers, key=str):
            text, needed = vector_math.define(*helper)
            parts.append(text)
            declarations |= needed
        threads = _THREAD_DRIVERS if any(kernel.chunk for kernel in kernels) else ""
        self.ir = "\n\n".join([*parts, *sorted(declarations), _DRIVERS, threads])
        self.code = NativeCode(self.ir)
        self.memory: list[np.ndarray] = []
        tables = self._store(entries)
        addresses = {name: self.code.address(name) for name in self.functions.values()}
        self.entries = {
            kernel: [addresses[self.names[kernel]], tables + 8 * start]
            for kernel, start in zip(kernels, starts, strict=True)
        }

    def _store(self, words: list[int]) -> int:
        self.memory.append(np.array(words, np.int64))
        return self.memory[-1].ctypes.data

    def _driver(self, name: str, address: int) -> Callable[[], None]:
        call = functools.partial(_Driver(self.code.address(name)), ctypes.c_void_p(address))
        call.keeps_alive = self.code, self.memory  # type: ignore[attr-defined]
        return call

    def in_turn(self, kernels: list[Kernel]) -> Callable[[], None]:
        return self._driver("run", self._store([w for k in kernels for w in self.entries[k]] + [0]))

    def on_all_cores(self, kernel: Kernel) -> Callable[[], None]:
        chunks = math.ceil(kernel.shape[0] / kernel.chunk)
        job = self._store([*self.entries[kernel], chunks, chunks, chunks])
        work, lead = self._driver("work", job), self._driver("lead", job)

        def run() -> None:
            jobs = _helpers()
            for _ in range(cores() - 1):
                jobs.put(work)  # a helper that comes too late finds nothing left, which is harmless
            lead()

        return run


@functools.cache
def _helpers() -> queue.SimpleQueue[Callable[[], None]]:
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(cores() - 1):
        threading.Thread(target=serve, name="tl.jit", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.cache_clear)  # threads do not survive a fork
