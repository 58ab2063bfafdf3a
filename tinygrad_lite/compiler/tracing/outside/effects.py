"""`print`, logging and writes to files: noted during the trace, and done after each compiled call.

Text made from a traced number holds a marker, which each call replaces with its own digits.
"""

from __future__ import annotations

import dis
import functools
import io
import re
import sys
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

import numpy as np

from ....arrays.data import Array
from ....graph.modes import current_mode, switch
from ....transforms.tree import Structure, Tree, flatten, unflatten
from ..errors import RunPlain, describe, unknown_call, users_frame
from ..known import is_unknown_function
from ..tracer import Tracer
from .facts import PLAIN, PRINTING
from .walk import Outside

_MARKER = re.compile("\ue000(\\d+)\ue001")  # characters that Unicode leaves for private use
_WRITING = {"write", "flush", "debug", "info", "warning", "error", "critical", "log"}


class Effects:
    """What a trace has printed so far, and the traced `numbers` in that text."""

    def __init__(self, outside: Outside) -> None:
        self.outside = outside
        self.numbers: list[Tracer] = []
        self.script = Script()
        self._unprinted: dict[int, FrameType] = {}  # each marker on its way, and who made it
        self._noting = False

    @property
    def began(self) -> bool:
        return bool(self.numbers or self.script.calls)

    def text(self, x: Tracer, show: Callable[[Array], object]) -> Any:
        """A marker for `show(x)`; or the real text, if the function may do more than print it."""
        frame = _statement_frame()
        if not self._noting:
            if not _is_used_once(frame.f_code, frame.f_lasti):
                return show(x._plain("formatting"))
            self._unprinted[len(self.numbers)] = frame
        self.numbers.append(x.copy())
        self.script.formats.append(self._with_print_options(show))
        return _Marker(f"\ue000{len(self.numbers) - 1}\ue001")

    def note(self, function: Callable[..., object], args: Tree, kwargs: Tree) -> None:
        """Put off a call of `print` or its kin."""
        leaves, structure = flatten((args, kwargs))
        self._noting = True
        try:
            leaves = list(map(self._argument, leaves))
        finally:
            self._noting = False
        self.script.calls.append((self._with_print_options(function), leaves, structure))

    def _with_print_options(self, function: Callable[..., object]) -> Callable[..., object]:
        """The function will be called later, outside any `with np.printoptions` that it is in."""
        setting = self.outside.settings.get(PRINTING)
        if setting and setting.has_changed():
            return np.printoptions(**np.get_printoptions())(function)
        return function

    def _argument(self, x: object) -> object:
        if type(x) is Tracer:
            return self.text(x, lambda numbers: numbers)
        if isinstance(x, str):
            for k in map(int, _MARKER.findall(x)):
                if self._unprinted.get(k) is _statement_frame():
                    del self._unprinted[k]
            return str.__str__(x)
        if isinstance(x, (*PLAIN, io.IOBase, Intercepted)):
            return x._target if type(x) is Intercepted else x
        self.outside.hand_over(x)
        return _Shown(str(x), repr(x))

    def check_text_method(self, name: str) -> None:
        if self._unprinted and name not in ("format", "join"):
            raise _not_just_printed()

    def finish(self) -> RunPlain | None:
        """The objection to a marker that has gone anywhere but into print."""
        frames, self._unprinted = list(self._unprinted.values()), {}
        return _not_just_printed(frames[0].f_code) if frames else None


class Script:
    """What is left to do after a call, given that call's numbers."""

    def __init__(self) -> None:
        self.formats: list[Callable[[Array], object]] = []
        self.calls: list[tuple[Callable[..., object], list[object], Structure]] = []

    def __call__(self, *numbers: Array) -> None:
        def fill(x: object) -> Any:
            if type(x) is _Shown:
                return _Shown(fill(x.text), fill(x.code))
            if type(x) is _Marker:
                return self.formats[int(x[1:-1])](numbers[int(x[1:-1])])
            return _MARKER.sub(lambda m: fill(_Marker(m[0])), x) if type(x) is str else x

        for function, leaves, structure in self.calls:
            args, kwargs = unflatten(structure, map(fill, leaves))
            function(*args, **kwargs)


class Intercepted:
    """Takes the place of `print`, a logger, a file, or a native function that is not known."""

    def __init__(self, target: Any, effects: Effects | None) -> None:
        self._target, self._effects, self._trace = target, effects, current_mode().trace

    @staticmethod
    def of(x: object, effects: Effects) -> Intercepted | None:
        logging = sys.modules.get("logging")
        logs = logging and (x is logging or isinstance(x, logging.Logger))
        if logs or x is print or isinstance(x, io.IOBase):
            return Intercepted(x, effects)
        return Intercepted(x, None) if is_unknown_function(x) else None

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._target, name)
        if current_mode().trace is None or isinstance(found, type):
            return found
        if name == "getLogger":
            return lambda *args: Intercepted(switch(trace=None)(found)(*args), self._effects)
        if callable(found):
            return Intercepted(found, self._effects if name in _WRITING else None)
        current_mode().trace.outside.slot(self._target, name, False, name, swap=False)
        return found

    def __call__(self, *args: object, **kwargs: object) -> object:
        trace = current_mode().trace
        if trace is None:  # another thread, or an op's own code
            return self._target(*args, **kwargs)
        if self._effects is None or trace is not self._trace:
            raise unknown_call(self._target)
        self._effects.note(self._target, args, kwargs)
        return None

    def __iter__(self) -> Any:
        return self.__getattr__("__iter__")()

    def __next__(self) -> Any:
        return self.__getattr__("__next__")()


class _Marker(str):
    def __format__(self, spec: str) -> str:
        if spec:
            raise _not_just_printed()
        return self


class _Shown:
    """Any other object, as it looked when it was printed."""

    def __init__(self, text: str, code: str) -> None:
        self.text, self.code = text, code

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return self.code


def _not_just_printed(code: CodeType | None = None) -> RunPlain:
    where = describe(code and (code.co_filename, code.co_firstlineno))
    return RunPlain(f"it makes text from data, and does more than print it, {where}")


def _statement_frame() -> FrameType:
    frame = users_frame()
    while frame.f_code.co_name in ("<genexpr>", "<listcomp>") and frame.f_back:
        frame = frame.f_back
    return frame


@functools.lru_cache(maxsize=256)
def _is_used_once(code: CodeType, position: int) -> bool:
    """Whether the text made here goes just one way: to a call, or a variable that is read once."""
    steps = list(dis.get_instructions(code))
    if [s.argrepr for s in steps if s.offset <= position][-1] == "%":  # it may pad the marker
        return False
    ends = ("STORE", "POP_TOP", "RETURN", "RAISE", "COPY")
    end = next(s for s in steps if s.offset > position and s.opname.startswith(ends))
    if end.opname == "STORE_FAST":
        return sum("FAST" in s.opname and end.argval in s.argrepr.split(", ") for s in steps) == 2
    return end.opname.startswith(("POP_TOP", "RETURN"))
