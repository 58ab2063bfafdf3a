"""Python source under construction."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any


class Source:
    """Lines of a function body. Objects enter it by name alone, so a user's text is never code."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.namespace: dict[str, Any] = {"__name__": f"{__name__}.generated"}
        self._names: dict[int, str] = {}
        self._count = itertools.count()

    def __call__(self, obj: object) -> str:
        """The name under which the code can use `obj`."""
        if id(obj) not in self._names:
            self._names[id(obj)] = name = f"k{len(self._names)}"
            self.namespace[name] = obj
        return self._names[id(obj)]

    def add(self, line: str) -> None:
        self.lines.append(line)

    def return_if(self, condition: str, result: object) -> None:
        self.add(f"if {condition}: return {self(result)}")

    def fresh(self) -> str:
        return f"x{next(self._count)}"

    def let(self, expression: str) -> str:
        name = self.fresh()
        self.add(f"{name} = {expression}")
        return name

    def nest(self, start: int, opening: str, *closing: str) -> None:
        """Put the lines from `start` on inside a block."""
        self.lines[start:] = [opening, *("    " + line for line in self.lines[start:]), *closing]

    def function(self, parameters: str) -> Callable[..., Any]:
        self.nest(0, f"def compiled({parameters}):")
        exec(compile("\n".join(self.lines), "<tl.jit>", "exec"), self.namespace)
        return self.namespace.pop("compiled")  # no cycle, so that it is freed at once
