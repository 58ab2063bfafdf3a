"""The two ways in which a trace gives up: an error that points at the user's line, or no error."""

from __future__ import annotations

import linecache
import sys
from types import FrameType

from .known import Role, origin, role, top

SourceLine = tuple[str, int]  # a file, and a line's number


class JitError(TypeError):
    """Something that `jit` cannot compile faithfully."""

    def __init__(self, message: str, where: SourceLine | None = None) -> None:
        super().__init__(f"{message}\n  {describe(where)}")

    def __reduce__(self) -> tuple[object, ...]:
        return TypeError, self.args


class RunPlain(BaseException):
    """This call is right only without compilation. No `except Exception` may stop the news."""

    def __init__(self, reason: str, once: bool = False) -> None:
        self.reason, self.once = reason, once  # `once`: the next call may well compile


def escaped() -> RunPlain:
    return RunPlain(
        "the body of a loop or a branch changes an array or a variable outside it, as found "
        f"{describe()}\nPut it in the carry, or return it."
    )


def side_effect(path: str, where: SourceLine | None = None) -> JitError:
    return JitError(
        f"the function changes `{path}`, which a compiled call would not do again. Make the "
        "change before the call; or return the result and store it outside; or keep the state in "
        "a Value and assign its .data",
        where,
    )


def unknown_call(function: object, where: SourceLine | None = None) -> JitError:
    """Refuse a native function, by the name of the call in the user's code that led to it."""
    (module, name), frame, user = origin(function), sys._getframe(), users_frame()
    while frame is not user and frame.f_back:
        is_wrapper = "<locals>" in frame.f_code.co_qualname
        if role(frame.f_globals.get("__name__")) is not Role.OURS and not is_wrapper:
            module, name = frame.f_globals["__name__"], frame.f_code.co_qualname
        frame = frame.f_back
    name = f"{top(module)}.{name}".removeprefix("builtins.")
    seed = " To get the same each time, use np.random.default_rng(0)." if "Random" in name else ""
    return JitError(
        f"the function calls `{name}`, which may read a clock, random numbers or a file, or have "
        "an effect, and a compiled call would not call it again. Call it outside, and pass in "
        f"what it gives as an argument.{seed}",
        where,
    )


def users_frame() -> FrameType:
    """The innermost running function that is not ours, NumPy's or Python's own."""
    frame = sys._getframe()
    while frame.f_back and role(frame.f_globals.get("__name__")) is not Role.USERS:
        frame = frame.f_back
    return frame


def users_line() -> SourceLine:
    frame = users_frame()
    return frame.f_code.co_filename, frame.f_lineno


def describe(where: SourceLine | None = None) -> str:
    file, line = where or users_line()
    text = linecache.getline(file, line).strip()
    return f"at {file}, line {line}" + (f": {text}" if text else "")
