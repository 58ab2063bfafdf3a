"""`tl.jit`: keep compiled versions of a function, and find or make the right one for each call."""

from __future__ import annotations

import contextlib
import gc
import itertools
import os
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Generic, ParamSpec, TypeVar

from ..arrays import hints
from ..arrays.operand import is_batched
from ..graph.modes import current_mode
from ..transforms.base import Transformed, findable
from ..transforms.tree import Tree, flatten
from .running.checks import Miss
from .running.entry import NEEDS_CARE, Version
from .running.report import Report
from .tracing.errors import users_line
from .tracing.path import Look
from .tracing.trace import Trace, running

P = ParamSpec("P")
R = TypeVar("R")

MAX_VERSIONS = 32
MAX_BYTES = 200_000_000  # that versions hold between calls; or else three times the largest's
WARN_AFTER = 8  # calls in a row that each had to compile
PLAIN_CALLS = 5  # in a row, after which the user is told why
NEW_PATHS = 12  # in a row, after which it seems that paths do not repeat
NEW_FLOATS = 3  # the same, where Python looks at a float itself
FIRST_PAUSE = 100  # calls, for which compiling is then not tried; each pause is twice the last
_tracing = threading.RLock()  # a trace puts stand-ins where captured arrays are
_functions: weakref.WeakSet[Jitted[Any, Any]] = weakref.WeakSet()


@dataclass(slots=True)
class _Compiled:
    """What is kept of a Version."""

    call: Callable[[Tree, Tree], Tree]
    report: Report
    path: tuple[Look, ...]


@hints.with_hints(hints.COMPILED)
class Jitted(Transformed, Generic[P, R]):
    """What `tl.jit` returns. Call it as you would the function."""

    def __init__(self, f: Callable[P, R]) -> None:
        super().__init__(jit, f)
        self._versions: list[_Compiled] = []  # the one used last comes first
        self._lock = threading.RLock()
        self._calls, self._careful, self._has_warned = 0, False, False
        self._compiles, self._plain_calls = _Streak(), _Streak()
        self._pause, self._in_vain = 0, False  # whether the last trace seemed a waste of time
        self._why_plain = "it has not been called yet"
        _functions.add(self)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # A version has one set of buffers, and a step is all or nothing. `with` would cost more.
        try:
            self._lock.acquire()
            self._calls += 1
            result: Any = self._versions[0].call(args, kwargs) if self._versions else _FIRST
            if type(result) is not Miss:
                return result
            result = self._search(result, args, kwargs)
            if type(result) is not Miss:
                return result
            self._note_plain_call(result)
        finally:
            try:  # noqa: SIM105
                self._lock.release()
            except RuntimeError:  # Ctrl-C came while this call was still waiting
                pass
        return self.f(*args, **kwargs)

    def _search(self, miss: Miss, args: Tree, kwargs: Tree) -> Tree:
        """Try the other versions, and then a new one."""
        versions, result = self._versions, miss
        if not miss.run_plain and (reason := _must_run_plain(args, kwargs)):
            return Miss(reason, True)
        for k in range(1, len(versions)):
            if type(result) is Miss and not result.run_plain and _may_fit(versions[k], miss.path):
                result = versions[k].call(args, kwargs)
                if type(result) is not Miss or result.run_plain:
                    versions.insert(0, versions.pop(k))
                elif result.path:
                    miss = result
        if type(result) is Miss and not result.run_plain:
            result = self._compile(miss, args, kwargs)
        if result is NEEDS_CARE:
            self._careful = True
            del versions[0]
        return result

    def _compile(self, miss: Miss, args: Tree, kwargs: Tree) -> Tree:
        """Make a version and run it; unless compiling has lately not paid, and is pausing."""
        versions, may_not_pay = self._versions, miss.path or self._in_vain
        if may_not_pay and self._calls < self._compiles.last + self._pause:
            return miss if miss.path or versions else Miss(self._why_plain)
        streak = self._compiles.add(self._calls)
        if may_not_pay and self._pause:
            self._pause *= 2
        elif miss.path:
            patience = NEW_FLOATS if miss.path[-1].is_exact else NEW_PATHS
            if streak > patience or len(versions) == MAX_VERSIONS:
                self._pause = FIRST_PAUSE
                self._warn_of_plain_calls(miss)
                return miss
        elif streak == WARN_AFTER:
            self._warn(
                f"has compiled {self._name} on each of the last {WARN_AFTER} calls, the last time "
                f"because {miss.reason}. Pass what changes as a float, a NumPy scalar, a Value or "
                "an array of fixed shape."
            )
        with _tracing, _no_garbage_collection():
            if running:  # so some captured arrays are stand-ins just now
                return Miss("it was first called by an op, while another function was traced")
            trace = Trace(self.f, args, kwargs, self._careful)
            once = trace.plain and trace.plain.once
            # A function that is a small part of a graph gains little, if each call compiles it.
            churns = streak >= NEW_PATHS and not trace.plain and trace.backward_passes
            self._in_vain = bool(once or churns)
            if self._in_vain and streak >= PLAIN_CALLS:
                self._pause = self._pause or FIRST_PAUSE
            if trace.plain and once:
                return Miss(trace.plain.reason)
            version = Version(trace)
            compiled = _Compiled(version.function, version.report, tuple(trace.path.looks))
            trace.close()
            del trace, version  # they hold on to arrays that this very call could write over
        versions[:] = _affordable([compiled, *versions[: MAX_VERSIONS - 1]])
        return versions[0].call(args, kwargs)

    def _note_plain_call(self, miss: Miss) -> None:
        self._why_plain = miss.reason
        inlined = current_mode().trace is not None  # another jit compiles it
        if not inlined and self._plain_calls.add(self._calls) == PLAIN_CALLS:
            self._warn_of_plain_calls(miss)

    def _warn_of_plain_calls(self, miss: Miss) -> None:
        if not self._has_warned:
            self._has_warned = True
            remedy = _FOR_ALL_DATA if miss.path else ""
            self._warn(f"runs {self._name} plain, because {miss.reason}{remedy}")

    def _warn(self, message: str) -> None:
        file, line = users_line()
        warnings.warn_explicit(f"tl.jit {message}", RuntimeWarning, file, line)

    @property
    def _name(self) -> str:
        return getattr(self, "__name__", "this function")

    def report(self, ir: bool = False) -> str:
        """Describe the version that ran last: its kernels, and what NumPy does. Or its LLVM IR."""
        nothing = Report(f"not compiled, because {self._why_plain}")
        ran = self._versions and self._plain_calls.last != self._calls
        report = self._versions[0].report if ran else nothing
        return report.ir if ir else report.summary

    def __reduce__(self) -> tuple[object, ...]:
        return Jitted, (findable(self.f),)


_FIRST = Miss("this was the first call")
_FOR_ALL_DATA = """
To compile once for all data, use np.where, tl.cond or tl.while_loop; np.* in place of math.*; \
.item() in place of float(); and x[i + np.arange(n)] in place of x[i : i + n]."""


class _Streak:
    """Counts the calls in a row on which something has happened."""

    last = length = 0

    def add(self, call: int) -> int:
        self.last, self.length = call, self.length + 1 if call == self.last + 1 else 1
        return self.length


def _affordable(versions: list[_Compiled]) -> list[_Compiled]:
    """The latest versions, as far as their memory is within bounds."""
    sizes = [version.report.nbytes for version in versions]
    limit = max(MAX_BYTES, 3 * max(sizes))
    return versions[: sum(total <= limit for total in itertools.accumulate(sizes))]


def _may_fit(version: _Compiled, missed: tuple[Look, ...]) -> bool:
    """A call that left a path at its last look needs a version that parts from it just there."""
    path = version.path[: len(missed)]
    return not (missed and path) or (path[:-1] == missed[:-1] and path != missed)


@contextlib.contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The finalisers of unrelated objects would seem part of the traced function. And the collector
    would search a long program's million terms again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _after_fork() -> None:
    """Only one thread lives on in a child. What the others held, or had half done, must go."""
    global _tracing
    if not _tracing.acquire(blocking=False):
        _tracing = threading.RLock()
        gc.enable()
        while running:
            for slot, _ in running.pop().swapped:
                slot.set(slot.held)
    else:
        _tracing.release()
    for function in _functions:
        if function._lock.acquire(blocking=False):
            function._lock.release()
        else:
            function._lock, function._versions = threading.RLock(), []


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_after_fork)


def _must_run_plain(args: Tree, kwargs: Tree) -> str | None:
    mode = current_mode()
    if mode.trace or mode.observer or mode.repeat_from is not None:
        return "it was called inside another jit, tl.debug or tl.recompute"
    if mode.examples or any(is_batched(x) for x in flatten((args, kwargs))[0]):
        return "it was called inside vmap; write tl.jit(tl.vmap(f))"
    return None


def jit(f: Callable[P, R]) -> Jitted[P, R]:
    """Compile a function, or a whole training step, to native code.

    The result is the same, and so are the changes to `.data` and `.grad`; what cannot be compiled
    faithfully raises an error that names the line. Floats, NumPy scalars, arrays and Values are
    inputs; any other argument selects a version. `print(step.report())` shows what was compiled.
    """
    return Jitted(f)
