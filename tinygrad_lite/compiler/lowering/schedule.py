"""Lay out each kernel's loops: their order, the axis that vectors run along, and threads."""

from __future__ import annotations

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from ...arrays.threads import cores
from ...core.node import history
from ..machine import register_bytes
from .statements import INDEX, Buffer, Expr, Kernel, Step, Store, View, load, move, number

# In cycles, roughly: the least work for which threads are woken, and the least in one chunk.
THREADS_FROM, CHUNK_FROM = 150_000, 6_000
CHUNKS_PER_CORE = 4
SHORT = 16  # cycles for one entry of a formula
CHUNK = Expr("chunk", INDEX)  # the number of the chunk that a thread is working on


def schedule(steps: list[Step], times: int = 1) -> list[Step]:
    """Lay out steps that run so many `times` in each call. With 0, they get no threads."""
    planned: list[Any] = []
    for kind, run in itertools.groupby(steps, type):
        group: Any = list(run)
        if kind is Kernel:
            for kernel in group:
                _lay_out(kernel)
            cycles = [_cycles(kernel) for kernel in group]
            chunks = list(map(_chunks if times == 1 else _repeated_chunks, group, cycles))
            shareable = times * sum(c for c, n in zip(cycles, chunks, strict=True) if n > 1)
            if cores() == 1 or shareable < THREADS_FROM:
                chunks = [1] * len(group)
            group = [k for x, n in zip(group, chunks, strict=True) for k in _complete(x, n)]
        planned += group
    return planned


def _chunks(kernel: Kernel, cycles: int) -> int:
    return min(cycles // CHUNK_FROM, cores() * CHUNKS_PER_CORE)


def _repeated_chunks(kernel: Kernel, cycles: int) -> int:
    """Cores find their data in their own caches if all steps on an array are cut alike: by its
    size rather than by their work, and into one chunk for each core."""
    return min(max(2 * kernel.size, cycles // 5) // CHUNK_FROM, cores())


def identity_of(combine: str | None, dtype: np.dtype[Any]) -> Expr:
    if combine in ("add", "multiply") or dtype.kind == "b":
        return number(combine in ("minimum", "multiply"), dtype)
    low, high = (
        (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )
    return number(low if combine == "maximum" else high, dtype)


def varies(expr: Expr, kernel: Kernel) -> set[int]:
    """The axes along which an expression changes."""
    loads = [e.view.full(len(kernel.shape)) for e in history([expr]) if e.kind == "load"]
    return {k for strides in loads for k, stride in enumerate(strides) if stride}


def depth_of(store: Store, kernel: Kernel) -> int:
    """How many loops are around a store. In the loops inside those, it sums up in a register."""
    if store.running or not store.combine:
        return len(kernel.shape) - store.running
    axes = varies(store.target, kernel)
    if kernel.vector_axis in axes and kernel.shape[kernel.vector_axis] == kernel.lanes:
        axes.remove(kernel.vector_axis)  # a single vector needs no loop
    return max(axes, default=-1) + 1


def _exprs(kernel: Kernel) -> list[Expr]:
    return history(e for store in kernel.stores for e in (store.target, store.value))


def _lay_out(kernel: Kernel) -> Kernel:
    if kernel.is_product:  # threads share out the first loop, so it must be a real one
        ndim = len(kernel.shape)
        skip = next((k for k, n in enumerate(kernel.shape[:-2]) if n > 1), 0)
        kernel.change_views(lambda view: view.transposed(range(skip, ndim), ndim))
        kernel.shape, kernel.vector_axis = kernel.shape[skip:], ndim - skip - 1
    elif kernel.stores[0].running:
        _choose_vectors(kernel, _exprs(kernel))
    elif kernel.shape and not kernel.is_routine:
        _order_loops(kernel)
        _choose_vectors(kernel, _exprs(kernel))
        _take_rows_together(kernel)
    return kernel


def _cycles(kernel: Kernel) -> int:
    width = min(kernel.lanes, register_bytes() // kernel.stores[0].view.dtype.itemsize)
    work = len(kernel.stores) if kernel.is_product else _work(_exprs(kernel)) + 4
    return kernel.size * work // width // 2


def _complete(kernel: Kernel, chunks: int = 1) -> list[Kernel]:
    """The kernel, with any that must prepare its results before it or finish them after it."""
    after = _share_out(kernel, chunks)
    before = []
    for store in kernel.stores:
        outer = set(range(depth_of(store, kernel))) - varies(store.target, kernel)
        if store.reduces and any(kernel.shape[k] > 1 for k in outer):  # it sums up in memory
            store.reduces, view = False, store.view
            shape, axes = kernel.shape, sorted(varies(store.target, kernel))
            if store.target.inputs:  # each chunk has a result of its own
                shape, axes = (view.buffer.nbytes // view.dtype.itemsize,), [0]
                view = View(view.buffer, view.dtype, 0, (view.dtype.itemsize,))
            fill = Store(
                load(view.transposed(axes, len(shape))), identity_of(store.combine, view.dtype)
            )
            before.append(_lay_out(Kernel(tuple(shape[k] for k in axes), [fill])))
    return [*before, kernel, *after]


def _order_loops(kernel: Kernel) -> None:
    """Walk memory in order, and merge neighbouring loops that every view steps evenly through."""
    ndim = len(kernel.shape)
    if ndim == 1:
        return
    strides = [view.full(ndim) for view in kernel.views()]
    widest = max(sum(map(bool, s)) for s in strides)
    guides = [s for s in strides if sum(map(bool, s)) == widest]
    order = sorted(range(ndim), key=lambda k: -sum(abs(s[k]) for s in guides))
    last_wins = any(store.target.inputs and not store.combine for store in kernel.stores)
    if last_wins or any(not any(s[k] for s in guides) for k in order):
        order = list(range(ndim))
    axes, shape, fixed = order[:1], [kernel.shape[order[0]]], not kernel.varying()
    for k in order[1:]:
        if fixed and all(s[axes[-1]] == s[k] * kernel.shape[k] for s in strides):
            axes[-1], shape[-1] = k, shape[-1] * kernel.shape[k]
        else:
            axes.append(k)
            shape.append(kernel.shape[k])
    kernel.change_views(lambda view: view.transposed(axes, ndim))
    kernel.shape = tuple(shape)


def _work(exprs: list[Expr]) -> int:
    return sum(e.cost - sum(x.cost for x in set(e.inputs)) + (e.kind == "load") for e in exprs)


def _choose_vectors(kernel: Kernel, exprs: list[Expr]) -> None:
    ndim, work = len(kernel.shape), _work(exprs)
    changing: set[Expr] = set()  # a float64 that is computed before the loops takes no lanes
    for e in exprs:
        if (e.kind == "load" and e.view.strides) or not changing.isdisjoint(e.inputs):
            changing.add(e)
    floats = [e.dtype.itemsize for e in changing if e.dtype.kind == "f"]
    width = register_bytes() // max(floats or [e.dtype.itemsize for e in exprs] + [4])
    views = kernel.views()
    reduced = [set(range(ndim)) - varies(s.target, kernel) for s in kernel.stores if s.combine]
    gathered = [varies(e.inputs[0], kernel) for e in exprs if e.kind == "load" and e.inputs]
    # Two lanes of a scattered store might hit the same entry.
    barred = {k for s in kernel.stores for e in s.target.inputs for k in varies(e, kernel)}
    barred.update([ndim - 1] if kernel.stores[0].running else [])

    def apart(axis: int) -> int:
        """The views whose entries are not side by side, and so move one at a time."""
        spaced = [abs(view.full(ndim)[axis]) not in (0, view.dtype.itemsize) for view in views]
        return sum(spaced) + 2 * sum(axis in axes for axes in gathered)

    def cost(axis: int) -> float:
        """Instructions for each entry."""
        n = kernel.shape[axis]
        across = sum(axis in axes and len(axes) < ndim for axes in reduced)
        return (work * math.ceil(n / width) + 6 * across + 2) / n + apart(axis)

    axis = min((k for k in reversed(range(ndim)) if k not in barred), key=cost, default=None)
    if axis is not None:
        # Two registers at a time hide the latency of sums and of long formulas.
        wide = (reduced or any(e.kind == "call" for e in exprs)) and not apart(axis)
        kernel.vector_axis, kernel.lanes = axis, min(kernel.shape[axis], width * (2 if wide else 1))
        # A short row of sums down the columns can stay in registers, if it is a single vector.
        columns = any(axis - 1 in axes and axis not in axes for axes in reduced)
        if wide and columns and kernel.shape[axis] <= 4 * width:
            kernel.lanes = kernel.shape[axis]


def _take_rows_together(kernel: Kernel) -> None:
    """Let a short formula that is summed along rows or down columns take a few rows in each turn.

    Sums along the rows then overlap, and one down the columns goes to memory once for them all.
    """
    ndim, exprs = len(kernel.shape), _exprs(kernel)
    axis, targets = ndim - 2, [varies(store.target, kernel) for store in kernel.stores]
    if axis < 0 or kernel.vector_axis != ndim - 1 or _work(exprs) > SHORT or kernel.varying():
        return
    is_indexed = any(e.kind == "load" and e.inputs for e in exprs)
    n = kernel.shape[axis]
    rows = next((rows for rows in (4, 5, 3, 2) if n % rows == 0 and n > 2 * rows), None)
    if not rows or is_indexed or all((axis in axes) == (axis + 1 in axes) for axes in targets):
        return

    def in_row(expr: Expr, row: int) -> Expr:
        key = [slice(None)] * axis + [slice(row, None, rows)]
        return move(expr, lambda view: view.indexed(kernel.shape, key))

    stores = []
    for store, axes in zip(kernel.stores, targets, strict=True):
        parts = [
            replace(store, target=in_row(store.target, row), value=in_row(store.value, row))
            for row in range(rows)
        ]
        while store.combine and axis not in axes and parts[1:]:  # the rows all go to one place
            parts[0].value = parts[0].value.op(store.combine, parts.pop().value)
        stores += parts
    kernel.stores, kernel.shape = stores, (*kernel.shape[:axis], n // rows, kernel.shape[-1])
    if any(axis + 1 not in axes for axes in targets):
        kernel.lanes = min(kernel.lanes, register_bytes() // stores[0].view.dtype.itemsize)


def _share_out(kernel: Kernel, chunks: int) -> list[Kernel]:
    """Split one of a kernel's axes into chunks. Returns kernels that sum up the chunks' results."""
    scattered = any(store.target.inputs for store in kernel.stores)
    if chunks < 2 or not kernel.shape or kernel.serial or scattered:
        return []
    # A few long rows are cut across, as the vectors that they meet are. Each core keeps its part.
    is_wide = len(kernel.shape) == 2 and kernel.shape[0] < 16 and kernel.shape[1] >= 1024
    axis = kernel.chunk_axis = int(is_wide and kernel.vector_axis == 1 and not kernel.is_product)
    if kernel.varying() and any(axis not in varies(s.target, kernel) for s in kernel.stores):
        return []  # the chunks' own results would have no fixed size
    step = kernel.lanes if kernel.vector_axis == axis else 1
    chunk = math.ceil(kernel.shape[axis] / (chunks * step)) * step
    if chunk >= kernel.shape[axis]:
        return []
    kernel.chunk, after = chunk, []
    count = kernel.chunks
    parts_of: dict[Buffer, Buffer] = {}  # rows that are taken together fill one result between them
    for store in kernel.stores:
        if axis not in varies(store.target, kernel):  # each chunk needs a result of its own
            view, size = store.view, store.view.dtype.itemsize
            is_first = view.buffer not in parts_of
            parts = parts_of.setdefault(view.buffer, Buffer(view.buffer.nbytes * count))
            store.target = load(view._replace(buffer=parts), CHUNK * view.buffer.nbytes)
            if not is_first:
                continue
            n = view.buffer.nbytes // size
            target, source = (
                load(View(b, view.dtype).moved([s, size * (n > 1)]))
                for b, s in ((view.buffer, 0), (parts, n * size))
            )
            total = Kernel((count, n), [Store(target, source, store.combine, True)])
            after += _complete(_lay_out(total))
    return after
