"""Group statements with the same loops into kernels, which pass values on in registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ...core.node import history
from .statements import Buffer, Expr, Kernel, Step, load, loads_in, rebuild

# A kernel stops growing here, which keeps compile time linear and lets a long loop reuse kernels.
MAX_OPS, MAX_SCALAR_OPS, MAX_ARRAYS = 72, 300, 16
LARGE = 2**20  # bytes; such an array is not made before a product that precedes it
RECENT = 6  # how many earlier kernels of its shape a statement looks at


class _Group:
    """A step, and its place in the program."""

    def __init__(self, step: Step, position: tuple[int, int]) -> None:
        self.step: Any = step
        self.position = position
        self.exprs: set[Expr] = set()
        self.buffers: set[Buffer] = set()
        self.stored: dict[Expr, Expr] = {}  # a load of what this kernel wrote -> the value


def fuse(steps: list[Step], wanted: Iterable[Buffer] = ()) -> list[Step]:
    """`wanted` are scratch buffers that are read after these steps."""
    groups: list[_Group] = []
    by_shape: dict[Any, list[_Group]] = defaultdict(list)
    scalars_after: dict[int, list[_Group]] = defaultdict(list)
    writer: dict[Buffer, _Group] = {}  # the last one; a version is complete before it is read
    filled: dict[Buffer, tuple[int, int]] = {}
    read: dict[Buffer, tuple[int, int]] = {}  # the position of the last group to read it
    last_alone = (0, 0)  # the position of the last step that nothing can join

    for step in steps:
        if not isinstance(step, Kernel) or step.is_product or step.is_routine or step.pinned:
            group = _Group(step, last_alone := (len(groups) + 1, 0))
            groups.append(group)
            writer |= {view.buffer: group for view in group.step.written}
            read |= {view.buffer: group.position for view in step.views()}
            continue
        _drop_unit_axes(step)
        (store,) = step.stores
        target = store.view.buffer
        loads = loads_in(store.reads)
        buffers = {e.view.buffer for e in loads}
        needs = [(writer[e.view.buffer], e) for e in loads if e.view.buffer in writer]
        latest = max((g.position for g, _ in needs), default=(0, 0))
        # It adds to what earlier statements wrote, or writes over the zeros that one filled in.
        after = filled.get(target, (0, 0))
        if (store.combine or store.overwrites) and target in writer:
            after = writer[target].position
        if store.overwrites:
            after = max(after, read.get(target, after))
        if target.is_scratch and target.nbytes >= LARGE:
            after = max(after, last_alone)
        latest = max(latest, after)
        exprs = set(history(store.reads))

        candidates = scalars_after[latest[0]] if not step.shape else by_shape[step.shape]
        for group in reversed(candidates[-RECENT:]):
            if (
                group.position >= latest
                and group.position > after
                and all(e in group.stored for g, e in needs if g is group)
                and _worth_joining(group, step, exprs, buffers | {target})
            ):
                store.value, *offset = rebuild(store.reads, lambda e: group.stored.get(e, e))  # noqa: B023
                store.target = load(store.view, *offset)
                group.step.stores.append(store)
                break
        else:  # scalars go as early as they can, so as not to hold up the loops that need them
            position = (len(groups) + 1, 0) if step.shape else (latest[0], len(candidates) + 1)
            groups.append(group := _Group(step, position))
            candidates.append(group)
        group.exprs |= exprs
        group.buffers |= buffers | {target}
        read |= {b: max(group.position, read.get(b, (0, 0))) for b in buffers}
        if not store.combine:
            group.stored[store.target] = store.value
        if target not in writer and store.value.kind == "number":
            filled[target] = group.position
        writer[target] = max(writer.get(target, group), group, key=lambda g: g.position)
    return _drop_dead_stores(
        [g.step for g in sorted(groups, key=lambda g: g.position)], set(wanted)
    )


def _worth_joining(group: _Group, step: Kernel, exprs: set[Expr], buffers: set[Buffer]) -> bool:
    size = len(group.exprs) + len(exprs - group.exprs)
    if not step.shape:
        return size <= MAX_SCALAR_OPS
    if step.stores[0].target.inputs or group.step.stores[0].target.inputs:
        return False  # scattered stores cannot be vectorised, and would slow the others down
    shared = any(b.nbytes >= step.size for b in buffers & group.buffers)
    arrays = sum(b.nbytes > 8 for b in buffers | group.buffers)
    return shared and size <= MAX_OPS and arrays <= MAX_ARRAYS


def _drop_unit_axes(kernel: Kernel) -> None:
    shape, axes = kernel.shape, [k for k, n in enumerate(kernel.shape) if n > 1]
    if len(axes) < len(shape):
        kernel.change_views(lambda view: view.transposed(axes, len(shape)))
        kernel.shape = tuple(shape[k] for k in axes)


def _drop_dead_stores(steps: list[Step], read: set[Buffer]) -> list[Step]:
    """A value that only its own kernel uses never goes to memory."""
    for step in reversed(steps):
        if not isinstance(step, Kernel):
            read.update(view.buffer for view in step.views())
        else:
            step.stores = [
                s for s in step.stores if s.view.buffer in read or not s.view.buffer.is_scratch
            ]
            read.update(e.view.buffer for e in loads_in(e for s in step.stores for e in s.reads))
    return [step for step in steps if not isinstance(step, Kernel) or step.stores]
