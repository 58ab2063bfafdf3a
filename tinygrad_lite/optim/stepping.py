"""Applying an algorithm's `update` to all the parameters, in arrays of a size that suits NumPy.

An update works entry by entry. So small parameters are joined, since a NumPy call on each would be
all overhead; and large ones are cut into blocks, so that their slots need no second copy.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ..arrays.blocks import BLOCK, blocks
from ..arrays.data import LARGE, Array, freeze
from ..core.value import Value, assign, current, data_of
from ..graph.modes import current_mode
from .groups import Group, State

Update = Callable[[Array, Array, State], Array]


def apply_updates(updates: Mapping[Group, Update]) -> None:
    """Update each group's parameters, but for those that are frozen or have no gradient."""
    eager, changes, large = not current_mode().trace, [], []
    for group, update in updates.items():
        grads, counts = group.gradients(), group.slots.get("step")
        batches: dict[object, dict[int, Array]] = {}
        for k, g in grads.items():
            size = g.size if eager and type(g) is np.ndarray else None
            if size is not None and size > BLOCK:
                large.append((update, group, k, g))
            elif size is not None and size < LARGE:
                batches.setdefault((g.dtype, counts and counts[k]._data), {})[k] = g
            else:
                batches[k] = {k: g}
        for batch in batches.values():
            changes += _together(update, group, batch)

    # Nothing has changed so far, and from here on nothing may stop the step halfway.
    with uninterrupted() if large else contextlib.nullcontext():
        resolve = current().resolve
        for value, data in changes:
            resolve(value)._data = data
        for job in large:
            _in_blocks(*job)


def _together(update: Update, group: Group, grads: dict[int, Array]) -> list[tuple[Value, Array]]:
    """New data for some parameters that have taken as many steps, and for their slots."""
    params, like = [group.params[k] for k in grads], list(grads.values())
    slots = {name: [values[k] for k in grads] for name, values in group.slots.items()}
    state = {
        name: values[0].data if name == "step" else _joined(list(map(data_of, values)), copy=True)
        for name, values in slots.items()
    }
    new = update(_joined(list(map(data_of, params))), _joined(like), state)
    changes = list(zip(params, _divided(new, like), strict=True))
    for name, x in state.items():
        parts = [freeze(x)] * len(like) if name == "step" else _divided(x, like)
        changes += zip(slots[name], parts, strict=True)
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
def _in_blocks(update: Update, group: Group, k: int, g: np.ndarray) -> None:
    p, slots = group.params[k], {name: values[k].data for name, values in group.slots.items()}
    old, new = data_of(p), np.empty(p.shape, p.dtype)  # a graph may still need the old numbers
    for block in blocks(new):
        state = {name: x if name == "step" else x[block] for name, x in slots.items()}
        new[block] = update(old[block], g[block], state)
        for name in slots.keys() - {"step"}:
            slots[name][block] = state[name]
    if "step" in slots:
        assign(group.slots["step"][k], state["step"])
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
