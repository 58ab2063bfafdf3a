"""Compile kernels, and run them: one after another, or one on all the cores.

A kernel reads its buffers' addresses from a table. Those of inputs and outputs differ from call
to call, so a driver first fills them in, following a list of links.
"""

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
from .machine import NativeCode, cores, shared
from .statements import Kernel

# A link is (a table entry, where an ndarray's id is kept, an offset). An ndarray's data pointer
# comes right after Python's object header. Lists end in a null.
_DRIVERS = f"""
define internal void @link(ptr %links) nounwind {{
entry:
  br label %next
next:
  %at = phi ptr [%links, %entry], [%rest, %fill]
  %link = load {{ptr, ptr, i64}}, ptr %at
  %target = extractvalue {{ptr, ptr, i64}} %link, 0
  %more = icmp ne ptr %target, null
  br i1 %more, label %fill, label %end
fill:
  %place = extractvalue {{ptr, ptr, i64}} %link, 1
  %offset = extractvalue {{ptr, ptr, i64}} %link, 2
  %array = load ptr, ptr %place
  %field = getelementptr i8, ptr %array, i64 {object.__basicsize__}
  %data = load ptr, ptr %field
  %address = getelementptr i8, ptr %data, i64 %offset
  store ptr %address, ptr %target
  %rest = getelementptr i64, ptr %at, i64 3
  br label %next
end:
  ret void
}}

; The job is: links, then pairs of a kernel and its table.
define void @run(ptr %job) nounwind {{
entry:
  %links = load ptr, ptr %job
  call void @link(ptr %links)
  %first = getelementptr i64, ptr %job, i64 1
  br label %next
next:
  %at = phi ptr [%first, %entry], [%rest, %call]
  %pair = load {{ptr, ptr}}, ptr %at
  %kernel = extractvalue {{ptr, ptr}} %pair, 0
  %more = icmp ne ptr %kernel, null
  br i1 %more, label %call, label %end
call:
  %table = extractvalue {{ptr, ptr}} %pair, 1
  call void %kernel(ptr %table, i64 0)
  %rest = getelementptr i64, ptr %at, i64 2
  br label %next
end:
  ret void
}}

; The job is: links, a kernel, its table, the number of chunks, chunks taken, chunks done.
; Each thread takes chunks until none is left; the leader from the front, helpers from the back,
; so that from call to call a core meets the data that is already in its cache.
define void @work(ptr %job, i1 %leads) nounwind {{
entry:
  %fields = load {{ptr, ptr, ptr, i64}}, ptr %job
  %kernel = extractvalue {{ptr, ptr, ptr, i64}} %fields, 1
  %table = extractvalue {{ptr, ptr, ptr, i64}} %fields, 2
  %count = extractvalue {{ptr, ptr, ptr, i64}} %fields, 3
  %taken = getelementptr i64, ptr %job, i64 4
  %done = getelementptr i64, ptr %job, i64 5
  %step = select i1 %leads, i64 1, i64 4294967296
  br label %take
take:
  %both = atomicrmw add ptr %taken, i64 %step seq_cst
  %front = and i64 %both, 4294967295
  %back = lshr i64 %both, 32
  %total = add i64 %front, %back
  %more = icmp ult i64 %total, %count
  br i1 %more, label %do, label %end
do:
  %last = sub i64 %count, 1
  %from.back = sub i64 %last, %back
  %chunk = select i1 %leads, i64 %front, i64 %from.back
  call void %kernel(ptr %table, i64 %chunk)
  %ignored = atomicrmw add ptr %done, i64 1 seq_cst
  br label %take
end:
  ret void
}}

define void @help(ptr %job) nounwind {{
  call void @work(ptr %job, i1 false)
  ret void
}}

define void @lead(ptr %job) nounwind {{
entry:
  %fields = load {{ptr, ptr, ptr, i64}}, ptr %job
  %links = extractvalue {{ptr, ptr, ptr, i64}} %fields, 0
  %count = extractvalue {{ptr, ptr, ptr, i64}} %fields, 3
  %taken = getelementptr i64, ptr %job, i64 4
  %done = getelementptr i64, ptr %job, i64 5
  call void @link(ptr %links)
  store atomic i64 0, ptr %done seq_cst, align 8
  store atomic i64 0, ptr %taken seq_cst, align 8
  call void @work(ptr %job, i1 true)
  br label %wait
wait:
  %finished = load atomic i64, ptr %done seq_cst, align 8
  %all = icmp eq i64 %finished, %count
  br i1 %all, label %end, label %wait
end:
  ret void
}}
"""
_Driver = ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # a call releases the GIL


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

    def _job(self, kernels: list[Kernel], ending: list[int]) -> int:
        links = self._store([word for kernel in kernels for word in self.links[kernel]] + [0] * 3)
        addresses = {name: self.code.address(name) for name in {self.names[k] for k in kernels}}
        pairs = [word for k in kernels for word in (addresses[self.names[k]], self.tables[k])]
        return self._store([links, *pairs, *ending])

    def _driver(self, name: str, job: int) -> Callable[[], None]:
        call = functools.partial(_Driver(shared(_DRIVERS).address(name)), ctypes.c_void_p(job))
        call.keeps_alive = self.code, self.memory  # type: ignore[attr-defined]
        return call

    def in_turn(self, kernels: list[Kernel]) -> Callable[[], None]:
        return self._driver("run", self._job(kernels, [0, 0]))

    def on_all_cores(self, kernel: Kernel) -> Callable[[], None]:
        job = self._job([kernel], [math.ceil(kernel.shape[0] / kernel.chunk)] * 3)
        help_, lead = self._driver("help", job), self._driver("lead", job)

        def run() -> None:
            jobs = _helpers()
            for _ in range(cores() - 1):
                jobs.put(help_)  # a helper that comes too late finds nothing left, and no harm done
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
