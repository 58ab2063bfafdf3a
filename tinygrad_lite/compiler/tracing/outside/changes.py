"""Find what a trace has changed outside itself, and put that back."""

from __future__ import annotations

import gc
import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from types import CellType, FunctionType, ModuleType

import numpy as np

from ....arrays.operand import Operand
from ....core.op import Op
from ..errors import JitError, RunPlain, side_effect
from ..known import NUMERICAL, WRAPPERS, top
from ..tracer import Tracer
from .facts import ABSENT, FLOAT_ERRORS, Slot
from .mentions import ENTRY
from .walk import CONTAINERS, Outside

_NOT_STATE = Operand | Op | type | ModuleType  # an Operand that a body changes objects by itself


def undo(outside: Outside) -> JitError | RunPlain | None:
    """Take the stand-ins away, undo side effects, and say what stops the compilation."""
    changed: list[str] = []
    filled: list[str] = []  # caches, and settings: the next call will find them as it leaves them
    for slot, stand_in in outside.swapped:
        is_intact = slot.get() is stand_in
        if not is_intact:
            changed.append(slot.path)
        if is_intact or _is_mine(outside, slot):
            slot.set(slot.held)
    for summary in outside.summaries:
        if summary.undo and summary.has_changed():
            changed.append(summary.path)
            summary.undo()
    for slot in itertools.chain(outside.slots, _new_entries(outside)):
        if slot.has_changed():
            (filled if _is_cache(outside, slot) else changed).append(slot.path)
            if _is_mine(outside, slot):
                slot.set(slot.held)
    changed += [s.path for s in outside.summaries if not filled and s.has_changed()]
    for setting in outside.settings.values():
        if setting.undo and setting.has_changed():
            filled.append(setting.path)
            setting.undo()
    for generator in outside.generators:
        if generator.has_changed():
            if "seed" in outside.mentions.lines and not changed:  # as scripts often do
                return RunPlain("it seeds a shared generator. Make np.random.default_rng(0) inside")
            return JitError(
                "the function draws random numbers, and jit would repeat what the first call got. "
                "Draw them outside and pass them in; or for the same ones each time, make "
                "np.random.default_rng(0) inside",
                outside.mentions.where(generator.path),
            )
    if changed:
        return side_effect(changed[0], outside.mentions.where(changed[0]))
    if FLOAT_ERRORS in outside.settings and outside.settings[FLOAT_ERRORS].held:
        return RunPlain("it may catch a floating-point error, which native code cannot raise")
    return RunPlain(f"it sets `{filled[0]}`", once=True) if filled else None


def _new_entries(outside: Outside) -> Iterator[Slot]:
    """The entries and attributes that did not exist before the trace. A list's last comes first."""
    for holder, _, held, path, _, owner in outside.summaries:
        keys: Iterable[object] = ()
        if isinstance(holder, list | deque):
            keys = reversed(range(held, len(holder)))
        elif isinstance(holder, dict) or owner:
            keys = list(holder)[held if type(held) is int else len(held) :]
        yield from (Slot(holder, key, True, ABSENT, f"{path}.{key}", owner) for key in keys)
    for x, path in outside.namespaces():
        for name in outside.mentions.assigned & vars(x).keys():
            if not outside.has_slot(vars(x), name):
                yield Slot(vars(x), name, True, ABSENT, f"{path}.{name}")


def _is_mine(outside: Outside, slot: Slot) -> bool:
    """Whether the trace made this change. What another thread may have done has to stay."""
    threads = [thread for thread in threading.enumerate() if thread.name != "tinygrad-lite"]
    if len(threads) == 1 or _holds_stand_in(slot.get()):
        return True
    assigned = outside.mentions.assigned
    if slot.held is ABSENT:
        return slot.key in assigned or (ENTRY in assigned and slot.key in outside.mentions.lines)
    return (ENTRY if slot.path.endswith("]") else slot.path.rpartition(".")[2]) in assigned


def _is_cache(outside: Outside, slot: Slot) -> bool:
    """Whether this change saves work for later calls: it fills a gap, or it is SciPy's own."""
    if isinstance(slot.holder, list | deque) or _holds_stand_in(slot.get(), of_data=True):
        return False
    owners = (x for x, _ in outside.seen.values() if top(type(x).__module__) in NUMERICAL)
    is_private = str(slot.key)[:1] == "_" and any(
        slot.holder is getattr(x, "__dict__", x) for x in owners
    )
    return slot.held is ABSENT or slot.held is None or is_private


def _holds_stand_in(x: object, of_data: bool = False, depth: int = 3) -> bool:
    if type(x) is Tracer:
        return not (of_data and x.fixed)
    parts = gc.get_referents(x) if depth and not callable(x) else ()
    return any(_holds_stand_in(part, of_data, depth - 1) for part in parts)


def state_of(functions: Iterable[object], outside: Outside) -> list[object]:
    """All that is in the variables and objects that these functions use, and the trace has made.

    The walk has not been there. But the body of a loop must not change them either.
    """
    found, done = list(functions), set[int]()
    for x in found:  # the list grows as the loop runs
        if id(x) in done or id(x) in outside.seen or isinstance(x, _NOT_STATE):
            continue
        done.add(id(x))
        if type(x) is np.ndarray:
            found.append(hash(x.tobytes()))
        elif isinstance(x, FunctionType):
            found += x.__closure__, x.__defaults__
        elif isinstance(x, (CellType, tuple, *CONTAINERS, *WRAPPERS)):
            found += gc.get_referents(x)
        else:
            found.append(getattr(x, "__dict__", None))
    return found
