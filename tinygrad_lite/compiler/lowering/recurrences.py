"""A loop on a few numbers, as one kernel that takes many steps and keeps the carry in registers."""

from __future__ import annotations

import functools
from collections.abc import Container

import numpy as np

from ...core.node import history
from .statements import Buffer, Expr, Kernel, Shape, Step, Store, load, loads_in, rebuild

MAX_ENTRIES, MAX_IN_ONE = 600, 32  # that are written out: in all, and of one statement
MAX_OPS = 2000
MAX_CALLS = 3  # of `exp` and its kin in one statement; more are quicker as a vector


def written_out(steps: list[Step], outputs: Container[Buffer]) -> Kernel | None:
    """What these statements store in the outputs, entry by entry; or None if that is too much."""
    kernels = [step for step in steps if isinstance(step, Kernel) and not step.is_routine]
    if len(kernels) < len(steps) or sum(k.size * len(k.stores) for k in kernels) > MAX_ENTRIES:
        return None
    written = {view.buffer for kernel in kernels for view in kernel.written}
    if not all(_is_plain(kernel, written) for kernel in kernels):
        return None
    memory: dict[Expr, Expr] = {}

    def entry(shape: Shape, index: Shape, e: Expr) -> Expr:
        place = load(e.view.indexed(shape, index), *e.inputs)
        return memory.get(place, place)

    for kernel in kernels:
        begun = set()
        for index in np.ndindex(kernel.shape):
            read = functools.partial(entry, kernel.shape, index)
            values = rebuild([store.value for store in kernel.stores], read)
            for store, value in zip(kernel.stores, values, strict=True):
                target = load(store.view.indexed(kernel.shape, index))
                if store.combine and (target in begun or not store.reduces):
                    value = memory.get(target, target).op(store.combine, value)
                begun.add(target)
                memory[target] = value
    stores = [Store(place, x) for place, x in memory.items() if place.view.buffer in outputs]
    return Kernel((), stores) if 0 < len(history(s.value for s in stores)) <= MAX_OPS else None


def _is_plain(kernel: Kernel, written: set[Buffer]) -> bool:
    """Whether a statement is small, and no index that comes from data touches what is written."""
    exprs = history(kernel.roots)
    most = MAX_CALLS if any(e.kind == "call" for e in exprs) else MAX_IN_ONE
    is_indexed = any(e.inputs and e.view.buffer in written for e in loads_in(exprs))
    return kernel.size <= most and not (is_indexed or kernel.stores[0].running)
