"""Errors that point at the user's line."""

from __future__ import annotations

import functools
import linecache
import os
import sys
from typing import Any

PACKAGE = __name__.partition(".")[0]


class JitError(TypeError):
    """Something that `jit` cannot compile faithfully."""

    def __init__(self, message: str, where: tuple[str, int] | None = None) -> None:
        file, line = where or _caller()
        text = linecache.getline(file, line).strip()
        super().__init__(f"{message}\n  at {file}, line {line}" + (f": {text}" if text else ""))

    def __reduce__(self) -> Any:
        return TypeError, self.args


@functools.cache
def is_library(module: str | None) -> bool:
    """Whether a module is ours, Python's own or installed, as opposed to the user's code."""
    top = (module or "").partition(".")[0]
    if top == PACKAGE:
        return True
    if top == "__main__" or top not in sys.modules:
        return False
    file = getattr(sys.modules[top], "__file__", None)
    if file is None:
        return top in sys.stdlib_module_names
    return file.startswith(os.path.dirname(os.__file__) + os.sep) or "-packages" + os.sep in file


def _caller() -> tuple[str, int]:
    frame: Any = sys._getframe()
    while frame.f_back and is_library(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno
