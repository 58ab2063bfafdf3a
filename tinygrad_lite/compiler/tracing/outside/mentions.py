"""What the code that runs during a trace mentions, as its bytecode shows."""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import re
import sys
from dataclasses import dataclass, field
from types import CodeType, FunctionType

from ..errors import SourceLine
from ..known import top

ENTRY = "[]"  # among the names that are assigned, it stands for `x[...] = ...`
_FIELDS = re.compile(r"\{\w*\.([\w.]+)")  # as in "{0.rate}".format(options)
_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"}


@dataclass
class Mentions:
    """Of one function, or of all that have run."""

    lines: dict[str, SourceLine] = field(default_factory=dict)  # each name or string, and where
    globals: list[str] = field(default_factory=list)
    imports: set[str] = field(default_factory=set)
    assigned: set[str] = field(default_factory=set)
    compares_identity: bool = False  # with `is`, other than to a constant
    catches: bool = False  # an exception
    any_attribute: bool = False  # may be read, by a name that is computed

    def add(self, other: Mentions) -> None:
        for name, line in other.lines.items():
            self.lines.setdefault(name, line)
        self.assigned |= other.assigned
        self.compares_identity |= other.compares_identity
        self.catches |= other.catches
        self.any_attribute |= other.any_attribute

    def where(self, path: str = "") -> SourceLine | None:
        """A line that names the last part of `path`, or else an earlier part, or else the first."""
        parts = [part.partition("[")[0] for part in reversed(path.split("."))]
        first = next(iter(self.lines.values()), None)
        return next((self.lines[part] for part in parts if part in self.lines), first)

    def modules(self, package: str) -> list[str]:
        """The loaded modules that the `import` statements may mean, be they relative or not."""
        packages = [package.rsplit(".", k)[0] for k in range(package.count(".") + 1)]
        found = []
        for name in self.imports:
            found += [name, top(name), *(f"{parent}.{name}".strip(".") for parent in packages)]
        return [name for name in found if name in sys.modules]


@functools.lru_cache(maxsize=1024)
def mentions_in(code: CodeType, file: str) -> Mentions:
    """`file` is the code's own, which plays no part in telling code objects apart."""
    found = Mentions()
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        action = step.opname
        found.compares_identity |= action == "IS_OP" and before.opname != "LOAD_CONST"
        found.catches |= before.opname == "PUSH_EXC_INFO" and action != "WITH_EXCEPT_START"
        found.any_attribute |= action == "MATCH_CLASS"
        if "FAST" in action:  # a local variable
            continue
        if action.startswith(("STORE", "DELETE")):
            found.assigned.add(step.argval or ENTRY)
        if action == "IMPORT_NAME":
            found.imports.add(step.argval)
        if action == "LOAD_NAME" or action.endswith("_GLOBAL"):
            found.globals.append(step.argval)
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        for name in step.argval if type(step.argval) is tuple else [step.argval]:
            if isinstance(name, str):
                fields = [word for path in _FIELDS.findall(name) for word in path.split(".")]
                for word in (name, *fields):
                    found.lines.setdefault(word, (file, line))
    found.catches |= "suppress" in found.lines
    found.any_attribute |= not _ANY_ATTRIBUTE.isdisjoint(found.lines)
    return found


@functools.cache
def names_in_class(c: type) -> set[str]:
    """The attributes that the methods of one of our own classes use. Those are not watched."""
    methods = [getattr(m, "fget", getattr(m, "__wrapped__", m)) for m in vars(c).values()]
    codes = [m.__code__ for m in methods if isinstance(m, FunctionType)]
    for code in codes:  # the list grows as the loop runs
        codes += filter(inspect.iscode, code.co_consts)
    return {name for code in codes for name in code.co_names}
