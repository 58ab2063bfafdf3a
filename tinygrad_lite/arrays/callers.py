"""Where in the user's program a step was made: on which line, and inside which named call."""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple

import numpy as np

Line = tuple[CodeType, int]  # the code, and a position in it, which is cheaper than a line number
_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    np.__path__[0] + os.sep,
    contextlib.__file__,
)
_PLOTTERS = ("matplotlib", "mpl_toolkits")


class Call:
    """One call of a module, or one run of a `tl.group`."""

    __slots__ = ("name", "owner", "parent", "line")

    def __init__(self, name: str, owner: object, parent: Call | None, line: Line) -> None:
        self.name, self.owner, self.parent, self.line = name, owner, parent, line


running_call: ContextVar[Call | None] = ContextVar("call", default=None)
current_call = running_call.get


class Source(NamedTuple):
    file: str
    number: int


def calling_line(skip: int) -> Line:
    """The innermost line that is not ours or NumPy's. The first `skip` frames are known to be."""
    frame = sys._getframe(skip)
    while _is_library((code := frame.f_code).co_filename) and (caller := frame.f_back):
        frame = caller
    return code, frame.f_lasti


@functools.cache
def _is_library(file: str) -> bool:
    return file.startswith(_LIBRARIES)


def is_plotting() -> bool:
    """Whether Matplotlib is the caller. No gradient comes back from a plot, so none can be lost."""
    folders = (getattr(sys.modules.get(name), "__path__", ()) for name in _PLOTTERS)
    return calling_line(1)[0].co_filename.startswith(tuple(p + os.sep for f in folders for p in f))


def is_sparse_product() -> bool:
    """Whether the caller is the code behind `@` for SciPy's sparse matrices."""
    code = calling_line(1)[0]
    return code.co_name.endswith("mul_dispatch") and "sparse" in code.co_filename


def source_of(line: Line) -> Source:
    code, position = line
    numbers = (n for start, end, n in code.co_lines() if start <= position < end)
    return Source(code.co_filename, next(numbers, None) or code.co_firstlineno)
