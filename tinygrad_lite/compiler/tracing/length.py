"""Refuse a trace that is too long: at the limit, or as soon as a `for` loop is seen to pass it."""

from __future__ import annotations

import dis
import itertools
import math
import traceback
from collections.abc import Iterator
from types import FrameType

from ...core.node import next_order
from .errors import JitError, users_frame
from .known import Role, role

Loop = tuple[FrameType, int]

MAX_STEPS = 1_500_000  # of the graph and of the program together
MARGIN = 3  # for a loop whose turns get shorter, as those of an elimination do
_TRACE = f"{__package__}.trace"
_FILLERS = {"PRECALL", "EXTENDED_ARG", "PUSH_NULL"}


class Length:
    def __init__(self) -> None:
        self.start, self.stride = next_order(), MAX_STEPS // 50
        self.next_check = self.start + self.stride
        self._left: dict[Loop, int] = {}  # for each loop, its turns to go

    def check(self) -> None:
        """Call this once the order of new steps has passed `next_check`."""
        frames = [frame for frame, _ in traceback.walk_stack(users_frame())]
        mine = itertools.takewhile(lambda f: f.f_globals.get("__name__") != _TRACE, frames)
        before, self._left = self._left, dict(loop for f in mine for loop in _turns_left(f))
        strides = [n / (before[k] - n) for k, n in self._left.items() if before.get(k, 0) > n]
        to_come = self.stride * max(strides, default=0)
        if self.next_check - self.start + to_come / MARGIN > MAX_STEPS:
            raise JitError(
                f"the function takes over {MAX_STEPS:,} steps, which would take minutes to "
                "compile. Write its longest loop with tl.scan or tl.while_loop, whose body is "
                "compiled once"
            )
        self.next_check += self.stride


def _turns_left(frame: FrameType) -> Iterator[tuple[Loop, int]]:
    """`n - i`, if the frame is in a `for i in range(n)` that it runs once, and to the end."""
    if role(frame.f_globals.get("__name__")) is not Role.USERS:
        return
    steps = [s for s in dis.get_instructions(frame.f_code) if s.opname not in _FILLERS]
    jumps = [(s.offset, s.argval) for s in steps if "JUMP" in s.opname]
    jumps += [(s.offset, math.inf) for s in steps if "RETURN" in s.opname]
    variables = frame.f_globals | dict(frame.f_locals)
    fives = zip(*(steps[k:] for k in (0, 1, 2, 4, 5)), strict=False)
    for function, bound, call, loop, store in fives:  # with a GET_ITER after the call
        is_range = (function.argval, call.arg, loop.opname) == ("range", 1, "FOR_ITER")
        if is_range and loop.offset < frame.f_lasti < (end := loop.argval):
            leaves = any(loop.offset < at < end <= to for at, to in jumps)
            repeats = any(to < loop.offset and end <= at for at, to in jumps)
            n = bound.argval if "CONST" in bound.opname else variables.get(bound.argval)
            i = variables.get(store.argval)
            if type(n) is type(i) is int and not (leaves or repeats):
                yield (frame, loop.offset), n - i
