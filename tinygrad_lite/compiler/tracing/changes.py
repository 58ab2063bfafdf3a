"""After a trace: find what it changed outside itself, and put that back."""

from __future__ import annotations

import gc
import itertools
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from .errors import JitError, RunPlain, side_effect
from .known import NUMERICAL, top
from .outside import Outside
from .places import ABSENT, Place, same
from .tracer import Tracer


def undo(outside: Outside) -> JitError | RunPlain | None:
    """Take the stand-ins away, undo side effects, and say what stops the compilation."""
    changed, filled = list[str](), list[str]()
    for place, stand_in in outside.swapped:
        mine = place.get() is stand_in
        if not mine:
            changed.append(place.path)
        if mine or _is_mine(outside, place):
            place.set(place.held)
    for summary in outside.summaries:
        if summary.undo and summary.read(summary.holder) != summary.held:
            changed.append(summary.path)
            summary.undo()
    for place in itertools.chain(outside.places, _new_entries(outside)):
        if not same(place.get(), place.held):
            (filled if _is_cache(outside, place) else changed).append(place.path)
            if _is_mine(outside, place):
                place.set(place.held)
    changed += [s.path for s in outside.summaries if not filled and s.read(s.holder) != s.held]
    for generator in outside.generators:
        if generator.read(generator.holder) != generator.held:
            if "seed" in outside.lines and not changed:  # as scripts often do; so do not refuse it
                return RunPlain("it seeds a shared generator. Make np.random.default_rng(0) inside")
            return JitError(
                "the function draws random numbers, and jit would repeat what the first call got. "
                "Draw them outside and pass them in; or for the same ones each time, make "
                "np.random.default_rng(0) inside",
                outside.where(generator.path),
            )
    if changed:
        return side_effect(changed[0], outside.where(changed[0]))
    return RunPlain(f"it fills in `{filled[0]}`", once=True) if filled else None


def _new_entries(outside: Outside) -> Iterator[Place]:
    """The entries and attributes that did not exist before the trace. A list's last comes first."""
    for holder, _, held, path, _, owner in outside.summaries:
        keys: Iterable[Any] = ()
        if isinstance(holder, list | deque):
            keys = reversed(range(held, len(holder)))
        elif isinstance(holder, dict) or owner:
            keys = list(holder)[held if type(held) is int else len(held) :]
        yield from (Place(holder, key, True, ABSENT, f"{path}.{key}", owner) for key in keys)
    for x, path in outside.namespaces():
        for name in outside.stored & vars(x).keys():
            if not outside.has_place(vars(x), name):
                yield Place(vars(x), name, True, ABSENT, f"{path}.{name}")


def _is_mine(outside: Outside, place: Place) -> bool:
    """Whether the trace made this change. What another thread may have done has to stay."""
    threads = [thread for thread in threading.enumerate() if thread.name != "tinygrad-lite"]
    if len(threads) == 1 or _holds_stand_in(place.get()):
        return True
    if place.held is ABSENT:
        return place.key in outside.stored or "[]" in outside.stored and place.key in outside.lines
    return ("[]" if place.path[-1] == "]" else place.path.rpartition(".")[2]) in outside.stored


def _is_cache(outside: Outside, place: Place) -> bool:
    """Whether this change saves work for later calls: it fills a gap, or it is SciPy's own."""
    if isinstance(place.holder, list | deque) or _holds_stand_in(place.get(), of_data=True):
        return False
    owners = (x for x, _ in outside.seen.values() if top(type(x).__module__) in NUMERICAL)
    is_private = str(place.key)[:1] == "_" and any(
        place.holder is getattr(x, "__dict__", x) for x in owners
    )
    return place.held is ABSENT or place.held is None or is_private


def _holds_stand_in(x: Any, of_data: bool = False, depth: int = 3) -> bool:
    if type(x) is Tracer:
        return not of_data or x.captured is None
    parts = gc.get_referents(x) if depth and not callable(x) else ()
    return any(_holds_stand_in(part, of_data, depth - 1) for part in parts)
