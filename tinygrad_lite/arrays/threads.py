"""Helper threads, for work that does not hold the GIL: NumPy's loops, and compiled ones."""

from __future__ import annotations

import contextlib
import contextvars
import fileinput
import functools
import math
import os
import queue
import threading
from collections.abc import Callable

import numpy as np

from .data import Array

MAX_THREADS = 8  # beyond this, memory is the limit for most loops


@functools.cache
def cores() -> int:
    """How many threads to use. `OMP_NUM_THREADS` limits ours, as it does those of NumPy's BLAS."""
    found = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()  # outermost level first
    limit = int(asked) if asked.isdecimal() else MAX_THREADS
    return max(math.ceil(min(found or 1, limit, _quota())), 1)


def _quota(groups: str = "/sys/fs/cgroup") -> float:
    """How many cores' worth of time a Linux container may use."""
    for names in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such file, or it says "max"
            with fileinput.FileInput([os.path.join(groups, name) for name in names]) as lines:
                time, period = (int(word) for line in lines for word in line.split())
            if time > 0:
                return time / period
    return math.inf


@functools.cache
def helpers() -> queue.SimpleQueue[Callable[[], None]]:
    """Put a function here, and a helper calls it. It must not raise."""
    jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()

    def serve() -> None:
        while True:
            jobs.get()()

    for _ in range(cores() - 1):
        threading.Thread(target=serve, name="tinygrad-lite", daemon=True).start()
    return jobs


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=helpers.cache_clear)  # threads do not survive a fork


def on_all_cores(ufunc: np.ufunc) -> Callable[[Array], Array]:
    """A costly ufunc of one argument, which shares out a large array. The numbers are the same."""

    def call(x: Array) -> Array:
        if type(x) is not np.ndarray or x.size < 100_000 or not x.flags.c_contiguous:
            return ufunc(x)
        y, count = np.empty(x.shape, ufunc.resolve_dtypes((x.dtype, None))[1]), 4 * cores()
        todo = list(zip(*(np.array_split(a.ravel(), count) for a in (x, y)), strict=True))
        errors: queue.SimpleQueue[Exception | None] = queue.SimpleQueue()  # an entry for each part

        def work() -> None:
            with contextlib.suppress(IndexError):  # no part is left, as for a helper that is late
                while part := todo.pop():
                    try:
                        ufunc(*part)
                        errors.put(None)
                    except Exception as error:
                        errors.put(error)

        for _ in range(cores() - 1):  # the context holds `np.errstate`
            helpers().put(functools.partial(contextvars.copy_context().run, work))
        work()
        for error in filter(None, [errors.get() for _ in range(count)]):
            raise error
        return y

    return call
