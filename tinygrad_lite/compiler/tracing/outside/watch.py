"""See each function that really runs during a trace, by way of Python's hook for profilers."""

from __future__ import annotations

import dis
import itertools
import sys
from types import BuiltinFunctionType, FrameType
from typing import Any

from ....graph.modes import current_mode
from ..errors import RunPlain, describe, side_effect, unknown_call, users_frame
from ..known import NUMERICAL, Role, is_pure, reaches_the_world, role, top
from ..tracer import Tracer
from .effects import Effects
from .walk import CONTAINERS, Outside

_RESIZING = {"append", "appendleft", "extend", "extendleft", "insert", "clear", "add", "discard"}
_RESIZING |= {"pop", "popleft", "popitem", "remove", "update"}
_NORMAL_EXITS = {op for name, op in dis.opmap.items() if "RETURN" in name or "YIELD" in name}
_NORMAL_EXITS.add(dis.opmap["RESUME"])
_CONCURRENT = {"threading", "queue", "concurrent", "multiprocessing", "asyncio"}
_ERROR_SETTINGS = {"errstate.__init__", "seterr", "simplefilter", "filterwarnings"}
_ERROR_SETTINGS |= {"catch_warnings.__init__"}
_PROBES = {"__getattr__", "__index__", "__len__", "__iter__", "__hash__"}  # they fail on arrays too
_UNWATCHED = {"importlib", "_frozen_importlib", "warnings", "_py_warnings"}
_ours: set[int] = set()  # the globals of our own modules


class Watch:
    """In a `with` block, reports Python code to `outside`, and refuses unknown native code."""

    def __init__(self, outside: Outside, effects: Effects) -> None:
        self.outside, self.effects = outside, effects
        self.objection: BaseException | None = None  # kept, in case the function catches it
        self.catchers: dict[FrameType, str] = {}
        self._skipped: FrameType | None = None  # nothing counts until this call returns

    def __enter__(self) -> None:
        self._profiler: Any = sys.getprofile()
        sys.setprofile(self.event)

    def __exit__(self, *error: object) -> None:
        profiler, self._skipped = self._profiler, None
        sys.setprofile(profiler if callable(profiler) else None)
        if hasattr(profiler, "enable"):  # cProfile
            profiler.enable()

    @property
    def caught(self) -> RunPlain | None:
        return next((RunPlain(reason, once=True) for reason in self.catchers.values()), None)

    def event(self, frame: FrameType, event: str, arg: Any) -> None:
        if id(frame.f_globals) in _ours and (arg is not None or event == "call"):
            return  # the usual case, which sets the speed of tracing
        try:
            if self._skipped:
                if event == "return" and frame is self._skipped:
                    self._skipped = None
                    self.outside.imported(arg)
            elif event == "call":
                self._call(frame)
            elif event == "c_call":
                self._native_call(frame, arg)
            elif event == "return":
                self._return(frame)
        except (Exception, RunPlain) as objection:
            self.objection = objection
            raise

    def _call(self, frame: FrameType) -> None:
        module, code = frame.f_globals.get("__name__", ""), frame.f_code
        if role(module) is Role.OURS:
            return _ours.add(id(frame.f_globals)) if module in sys.modules else None
        is_setting = code.co_qualname in _ERROR_SETTINGS and current_mode().trace
        words = [x for x in frame.f_locals.values() if type(x) is str] if is_setting else []
        if "raise" in words or "error" in words:
            raise RunPlain("it asks for floating-point errors, which native code cannot raise")
        # With no trace, this is an op's own code, which the compiled program calls each time.
        if current_mode().trace is None or top(module) in _UNWATCHED:
            self._skipped = frame
        elif _judged_as(frame) is Role.USERS:
            if top(module) in _CONCURRENT and code.co_name != "RLock":  # before it is half done
                raise unknown_call(frame)
            if code in self.outside.cached:
                raise RunPlain(f"it fills the cache of `{code.co_name}`", once=True)
            self.outside.enter(code, frame.f_globals)
        else:
            self.outside.rely_on(module)
            self._trusted_call(frame, list(frame.f_locals.values()))

    def _trusted_call(self, frame: FrameType, args: list[Any]) -> None:
        """Such code is not watched, so all that it is given counts as read."""
        name = frame.f_code.co_qualname
        if name in ("DataFrame.__getitem__", "NDFrame.__getattr__") and _is_column(*args[:2]):
            self.outside.hand_over(*args[:2])
            self._skipped = frame
            return
        if name == "Random.seed" and args[1] is None:
            raise unknown_call(args[0].seed)
        if name == "SystemRandom.getrandbits" and "RandomState" in users_frame().f_code.co_names:
            # It asks the system for a seed even if it has one, so the two cases look the same.
            raise RunPlain("it makes a RandomState. Make np.random.default_rng(0) instead")
        for x in args:
            self.outside.hand_over(x)

    def _native_call(self, frame: FrameType, function: BuiltinFunctionType) -> None:
        if (judged := _judged_as(frame)) is not Role.USERS:
            if judged is Role.TRUSTED and reaches_the_world(function):
                raise unknown_call(function)
            return
        owner, name = function.__self__, function.__name__
        if isinstance(owner, str):
            self.effects.check_text_method(name)
        elif isinstance(owner, CONTAINERS) and name in _RESIZING and id(owner) in self.outside.seen:
            if frame is not users_frame():
                raise unknown_call(function)
            raise side_effect(self.outside.seen[id(owner)][1])
        elif not is_pure(function):
            refusal = unknown_call(function)
            if name != "__exit__":  # which has to run, to release what it holds
                raise refusal
            self.objection = refusal

    def _return(self, frame: FrameType) -> None:
        code, caller = frame.f_code, frame.f_back
        module = frame.f_globals.get("__name__")
        if role(module) is Role.USERS and ("type" in code.co_names or "hasattr" in code.co_names):
            self._check_types(frame)
        if code.co_code[frame.f_lasti] in _NORMAL_EXITS or code.co_name in _PROBES:
            return
        # An exception that may depend on the data counts as caught until it is seen to pass on.
        passes_on = self.catchers.pop(frame, None)
        is_new = role(module) is Role.OURS or top(module) in NUMERICAL
        if (passes_on or is_new) and caller and _judged_as(caller) is Role.USERS:
            self.catchers[caller] = passes_on or f"it catches an exception raised {describe()}"

    def _check_types(self, frame: FrameType) -> None:
        """A stand-in passes `isinstance`; but `type` tells on it, and on a scalar, `hasattr`."""
        for test, name in itertools.pairwise(s.argval for s in dis.get_instructions(frame.f_code)):
            x = frame.f_locals.get(name) if test in ("type", "hasattr") else None
            if type(x) is Tracer and (test == "type" or not x.shape):
                raise RunPlain(f"it uses {test}({name}) rather than isinstance, {describe()}")


def _judged_as(frame: FrameType) -> Role:
    while (found := role(frame.f_globals.get("__name__"))) is Role.STANDARD and frame.f_back:
        frame = frame.f_back
    return found


def _is_column(table: Any, key: object) -> bool:
    return type(key) is str and table.ndim == 2 and key in table.columns
