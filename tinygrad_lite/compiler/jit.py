"""`tl.jit`: keep compiled versions of a function, and find or make the right one for each call."""

from __future__ import annotations

import threading
import warnings
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, TypeVar

import numpy as np

from ..core import hints
from ..core.graph import history
from ..core.modes import EAGER, NO_GRAD, current_mode
from ..core.value import Value
from ..transforms.base import Transformed, findable
from ..transforms.tree import flatten
from .running.entry import LOST_BET, Entry, Miss
from .running.program import Report
from .tracing.trace import Trace

P = ParamSpec("P")
R = TypeVar("R")

MAX_VERSIONS = 32
WARN_AFTER = 8  # calls in a row that each had to compile
_tracing = threading.RLock()  # a trace puts stand-ins where captured arrays are


@hints.with_hints(hints.COMPILED)
class Jitted(Transformed, Generic[P, R]):
    """What `tl.jit` returns. Call it as you would the function."""

    def __init__(self, f: Callable[P, R]) -> None:
        super().__init__(jit, f)
        self._versions: list[Any] = []  # the one used last comes first
        self._lock = threading.RLock()
        self._careful, self._streak, self._calls, self._compiled_at = False, 0, 0, 0
        self._why_plain = "it has not been called yet"

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        # A version has one set of buffers, and a step is all or nothing. `with` would cost more.
        self._lock.acquire()
        try:
            self._calls += 1
            result: Any = self._versions[0](args, kwargs) if self._versions else _FIRST
            if type(result) is not Miss:
                return result
            result = self._search(result, args, kwargs)
        finally:
            self._lock.release()
        return self.f(*args, **kwargs) if type(result) is Miss else result

    def _search(self, first: Miss, args: Any, kwargs: Any) -> Any:
        versions, result = self._versions, first
        for k in range(1, len(versions)):
            if type(result) is Miss and not result.run_plain:
                result = versions[k](args, kwargs)
                if type(result) is not Miss or result.run_plain:
                    versions.insert(0, versions.pop(k))
        if type(result) is Miss and not result.run_plain:
            if reason := _must_run_plain(args, kwargs):
                self._why_plain = reason
                return result
            versions[:] = [self._compile(first, args, kwargs), *versions[: MAX_VERSIONS - 1]]
            result = versions[0](args, kwargs)
        if result is LOST_BET:
            self._careful, self._why_plain = True, result.reason
            del versions[0]
        return result

    def _compile(self, miss: Miss, args: Any, kwargs: Any) -> Any:
        self._streak = self._streak + 1 if self._calls == self._compiled_at + 1 else 1
        self._compiled_at = self._calls
        if self._streak == WARN_AFTER:
            warnings.warn(
                f"tl.jit has compiled {getattr(self, '__name__', 'this function')} on each of the "
                f"last {WARN_AFTER} calls, the last time because {miss.reason}. Pass what changes "
                "as a float, a NumPy scalar, a Value or an array of fixed shape.",
                RuntimeWarning,
                stacklevel=4,
            )
        with _tracing:
            trace = Trace(self.f, args, kwargs, self._careful)
            entry = Entry(trace)
            if trace.outside.may_vary and not trace.plain_reason:
                again = Entry(Trace(self.f, args, kwargs, self._careful))
                if _constants(entry) != _constants(again):
                    raise trace.outside.random_draw()
        entry.function.report = entry.report
        return entry.function

    def report(self, ir: bool = False) -> str:
        """Describe the version that ran last: its kernels, and what NumPy does. Or its LLVM IR."""
        nothing = Report(f"not compiled, because {self._why_plain}")
        report = self._versions[0].report if self._versions else nothing
        return report.ir if ir else report.summary

    def __reduce__(self) -> Any:
        return Jitted, (findable(self.f),)


_FIRST = Miss("this was the first call")


def _must_run_plain(args: Any, kwargs: Any) -> str | None:
    mode = current_mode()
    if mode is not EAGER and mode is not NO_GRAD:
        return "it was called inside a transform, another jit or tl.debug"
    for x in flatten((args, kwargs))[0]:
        if isinstance(x, Value) and (x._traced or (x.op and x._carries_gradient())):
            return "an argument carries a graph, which the call must extend"
    return None


def _constants(entry: Entry) -> list[Any]:
    found = [term.value for term in history(entry.outputs) if term.is_constant]
    found += [
        x for x in entry.trace.results if isinstance(x, int | float) and type(x) in (int, float)
    ]
    return [np.asarray(x).tobytes() for x in found]


def jit(f: Callable[P, R]) -> Jitted[P, R]:
    """Compile a function, or a whole training step, to native code.

    The result is the same, and so are the changes to `.data` and `.grad`; what cannot be compiled
    faithfully raises an error that names the line. Floats, NumPy scalars, arrays and Values are
    inputs; any other argument selects a version. `print(step.report())` shows what was compiled.
    """
    return Jitted(f)
