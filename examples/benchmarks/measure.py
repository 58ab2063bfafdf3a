"""Measure one library on one row. This runs in that library's own process."""

import faulthandler
import gc
import os
import traceback
import tracemalloc
from collections.abc import Callable
from functools import cache
from itertools import accumulate, cycle, islice
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
from groups import ROWS
from libraries import LIBRARIES, Library
from workloads import Row, normal

REPEATS = 3
PATIENCE = 600  # seconds for one row, after which the process ends and the row has failed
ready: dict[str, tuple[Callable, list[tuple]]] = {}


@cache
def start(name: str) -> Library:
    """Import a library and use it once, so that no row's first call pays for starting it."""
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # quiets PyTorch's profiler
    # glibc keeps freed blocks for reuse up to the largest size it has yet seen freed. Showing it
    # a large one now makes a row's time the same whichever rows ran before it.
    np.empty(31 * 2**20, np.uint8)
    library = LIBRARIES[name]()
    row = Row("start", "grad", lambda xp, x: xp.sum(x * x), normal(3))
    for build in library.forms(row).values():
        build()(*library.inputs(row, row.calls()[0]))
    return library


def prepare(name: str, row_name: str) -> dict[str, dict]:
    """For each form in which a library runs a row: the error, or all figures but the time."""
    ready.clear()
    row = next(row for row in ROWS if row.name == row_name)
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        library = start(name)
        forms = library.forms(row).items()
        return {form: prepare_form(library, row, form, build) for form, build in forms}
    except Exception as error:
        return {"start": failure(error)}
    finally:
        faulthandler.cancel_dump_traceback_later()


def times(seconds: float) -> dict[str, float]:
    """One round of timing, of each form of the row that was prepared last."""
    return {form: time_per_call(step, calls, seconds) for form, (step, calls) in ready.items()}


def prepare_form(library: Library, row: Row, form: str, build: Callable) -> dict[str, Any]:
    try:
        calls = [library.inputs(row, arguments) for arguments in row.calls()]
        step = build()
        gc.collect()
        began = perf_counter()
        first = step(*calls[0])
        figures: dict[str, Any] = {"first": perf_counter() - began}
        figures["results"] = digest(first) + [d for c in calls[1:] for d in digest(step(*c))]
        del first
        ready[form] = step, calls
        if row.group == "in-place":  # tracing the allocations of so many small steps takes long
            return figures
        if library.name == "torch":
            figures["memory"] = torch_peak(build, calls[0])
        elif library.name in ("ours", "ours.jit", "micrograd", "autograd"):
            figures["memory"] = traced_peak(build, calls[0])
        return figures
    except Exception as error:
        return failure(error)


def failure(error: Exception) -> dict[str, str]:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = " ".join(str(error).split())[:300]
    return {
        "error": f"{type(error).__name__}: {message} ({Path(frame.filename).name}:{frame.lineno})"
    }


def digest(result: Any) -> list[list[float]]:
    """Four random projections of each array: small enough to save, and moved by every entry."""
    if isinstance(result, tuple | list):
        return [part for item in result for part in digest(item)]
    flat = np.asarray(result.detach() if hasattr(result, "detach") else result, float).ravel()
    return [(np.random.default_rng(0).normal(size=(4, flat.size)) * flat).sum(axis=1).tolist()]


def time_per_call(step: Callable, calls: list[tuple], seconds: float) -> float:
    """The best mean of several batches of calls. The garbage collector stays on, as in real use."""
    endless = cycle(calls)

    def run(count: int) -> float:
        batch = list(islice(endless, count))
        began = perf_counter()
        for arguments in batch:
            step(*arguments)
        return (perf_counter() - began) / count

    count = 1
    while (rough := run(count)) * count < seconds / REPEATS / 4:
        count *= 4
    if rough > seconds:  # one slow call uses up the turn
        return rough
    return min(run(max(1, round(seconds / REPEATS / rough))) for _ in range(REPEATS))


def traced_peak(build: Callable, arguments: tuple) -> int:
    """Bytes of the arrays kept between calls (weights, state, buffers), plus a call's own peak."""
    tracemalloc.start()
    try:
        step = build()
        step(*arguments)
        gc.collect()
        traces = tracemalloc.take_snapshot().traces
        kept = sum(trace.size for trace in traces if trace.domain == np.lib.tracemalloc_domain)
        before, _ = tracemalloc.get_traced_memory()
        tracemalloc.reset_peak()
        step(*arguments)
        return kept + tracemalloc.get_traced_memory()[1] - before
    finally:
        tracemalloc.stop()


def torch_peak(build: Callable, arguments: tuple) -> int:
    """The same for tensors, which only PyTorch's profiler sees. Its graph's nodes go uncounted."""
    from torch.autograd.profiler import profile

    gc.collect()
    with profile(profile_memory=True) as profiler:
        step = build()
        step(*arguments)
        step(*arguments)
    events = [event for event in profiler.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))
