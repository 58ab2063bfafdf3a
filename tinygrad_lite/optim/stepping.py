"""Applying an algorithm's `update` to all the parameters, in arrays of a size that suits NumPy.

An update works entry by entry. So small parameters are joined, since a NumPy call on each would be
all overhead; and large ones are cut into blocks, so that their slots need no second copy.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..arrays.blocks import BLOCK, blocks
from ..arrays.data import LARGE, Array, dtype_of, freeze, shape_of
from ..core.value import Value, assign, current, data_of, grad_of
from ..graph.modes import current_mode

Settings = Mapping[str, Any]  # numbers, flags and pairs of numbers, by name
Slots = dict[str, tuple[Value, ...]]  # what is remembered: for each name, a Value per parameter
State = dict[str, Array]  # the numbers in one parameter's slots


class Job(NamedTuple):
    """One step for a group of parameters."""

    update: Callable[[Array, Array, Array, State, Settings], Array]
    settings: Settings
    params: Sequence[Value]
    slots: Slots

    def run(self, p: Array, g: Array, t: Array, state: State) -> Array:
        """`update`, for which a complex number is two real ones."""
        if dtype_of(p).kind != "c":
            return self.update(p, g, t, state, self.settings)
        real = {name: x.real for name, x in state.items()}
        imag = {name: x.imag for name, x in state.items()}
        new = self.run(p.real, g.real, t, real) + 1j * self.run(p.imag, g.imag, t, imag)
        state |= {name: real[name] + 1j * imag[name] for name in state}
        return new


def apply_updates(jobs: Sequence[Job]) -> None:
    """Update the parameters, but for those that are frozen or have no gradient."""
    eager, changes, large = not current_mode().trace, [], []
    for job in jobs:
        counts = job.slots.get("step")
        slots = {name: values for name, values in job.slots.items() if name != "step"}
        first = next(iter(slots.values()), None)  # the other slots have the same shapes
        batches: dict[tuple[float | None, np.dtype], dict[int, Array]] = {}
        for k, p in enumerate(job.params):
            if (g := grad_of(p)) is None or not p.requires_grad:
                continue
            if first and first[k].shape != shape_of(g):
                raise ValueError(
                    f"a parameter has changed its shape from {first[k].shape} to {p.shape}, so "
                    "what is remembered of it no longer fits; make a new optimiser"
                )
            t = None
            if counts:
                t = counts[k].data + 1
                changes.append((counts[k], t))
            is_array = eager and type(g) is np.ndarray
            if is_array and g.size < LARGE:
                batches.setdefault((t, g.dtype), {})[k] = g
            elif is_array and g.size > BLOCK:
                large.append((job, p, g, t, {name: values[k] for name, values in slots.items()}))
            else:
                changes += _together(job, slots, {k: g}, t)
        for (t, _), grads in batches.items():
            changes += _together(job, slots, grads, t)

    # Nothing has changed so far, and from here on nothing may stop the step halfway.
    with uninterrupted() if large else contextlib.nullcontext():
        resolve = current().resolve
        for value, data in changes:
            resolve(value)._data = data
        for arguments in large:
            _in_blocks(*arguments)


def _together(
    job: Job, slots: Slots, grads: dict[int, Array], t: Array
) -> list[tuple[Value, Array]]:
    """New data for some parameters, whose gradients are given by position, and for their slots."""
    params, like = [job.params[k] for k in grads], list(grads.values())
    own = {name: [values[k] for k in grads] for name, values in slots.items()}
    state = {name: _joined(list(map(data_of, values)), copy=True) for name, values in own.items()}
    new = job.run(_joined(list(map(data_of, params))), _joined(like), t, state)
    changes = list(zip(params, _divided(new, like), strict=True))
    for name, x in state.items():
        changes += zip(own[name], _divided(x, like), strict=True)
    return changes


def _joined(arrays: Sequence[Array], copy: bool = False) -> Array:
    if len(arrays) > 1:
        return np.concatenate(arrays, axis=None)
    return arrays[0].copy() if copy and type(arrays[0]) is not float else arrays[0]


def _divided(joined: Array, like: Sequence[Array]) -> list[Array]:
    joined, parts, start = freeze(joined), [], 0
    if len(like) == 1:
        return [joined]
    for x in like:
        parts.append(joined[start : start + x.size].reshape(x.shape))
        start += x.size
    return parts


@np.errstate(all="ignore")
def _in_blocks(job: Job, p: Value, g: np.ndarray, t: Array, slots: dict[str, Value]) -> None:
    arrays = {name: slot.data for name, slot in slots.items()}
    old, new = data_of(p), np.empty(p.shape, p.dtype)  # a graph may still need the old numbers
    for block in blocks(new):
        state = {name: x[block] for name, x in arrays.items()}
        new[block] = job.run(old[block], g[block], t, state)
        for name, x in arrays.items():
            x[block] = state[name]
    assign(p, new)


class uninterrupted:
    """Makes Ctrl-C wait for the end of a `with` block. `signal` would take ten times as long."""

    def __enter__(self) -> None:
        self.pressed, self.handler = False, _signal.getsignal(_signal.SIGINT)
        in_main_thread = threading.current_thread() is threading.main_thread()
        self.waits = in_main_thread and callable(self.handler)  # or no exception comes of it
        if self.waits:
            _signal.signal(_signal.SIGINT, lambda *_: setattr(self, "pressed", True))

    def __exit__(self, *error: object) -> None:
        if self.waits:
            _signal.signal(_signal.SIGINT, self.handler)
        if self.pressed:
            _signal.raise_signal(_signal.SIGINT)
