"""The code that `jit` takes on trust. All other code is watched while it runs."""

from __future__ import annotations

import enum
import functools
import io
import sys
import types

PACKAGE = __name__.partition(".")[0]
NUMERICAL = {"numpy", "scipy", "pandas"}
# What these compute follows from their arguments. `_name` counts as `name`.
_PURE = NUMERICAL | set(
    """abc array ast binascii bisect blake2 builtins cmath codecs collections collections_abc
    contextlib copy copyreg dataclasses datetime decimal enum fractions functools hashlib heapq
    inspect itertools json keyword math numbers operator pickle random re reprlib sre
    statistics string struct textwrap types typing unicodedata warnings weakref weakrefset
    zlib""".split()  # noqa: SIM905
)
# The exceptions to that list, and the harmless functions that are not on it.
_IMPURE_NAMES = {"print", "input", "globals", "fromfile", "tofile", "now", "utcnow", "today"}
_HARMLESS_NAMES = {"fspath", "cpu_count", "intern", "_getframe", "exc_info", "getrecursionlimit"}
_HARMLESS_NAMES |= {"_path_normpath", "_path_splitroot", "_path_splitroot_ex"}
_LOCKS = {"lock", "RLock", "allocate_lock"}
_WORLD = {"io", "_io", "posix", "nt", "time", "_socket"}


class Role(enum.Enum):
    OURS = enum.auto()
    TRUSTED = enum.auto()
    STANDARD = enum.auto()  # the rest of Python's library, which is judged as its caller is
    USERS = enum.auto()  # wherever it is installed


def top(module: str | None) -> str:
    return (module or "").partition(".")[0]


@functools.cache
def role(module: str | None) -> Role:
    name = top(module)
    if name == PACKAGE:
        return Role.TRUSTED if module == f"{PACKAGE}.checkpoint" else Role.OURS  # it uses files
    if name not in sys.stdlib_module_names or _hides_a_standard_module(name):
        made_by_namedtuple = name.startswith("namedtuple_")
        return Role.TRUSTED if name in NUMERICAL or made_by_namedtuple else Role.USERS
    return Role.TRUSTED if name.lstrip("_") in _PURE else Role.STANDARD


def _hides_a_standard_module(name: str) -> bool:
    """A user's file may well be called `statistics.py` or `code.py`."""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    return file.endswith(".py") and not file.startswith(enum.__file__.removesuffix("enum.py"))


def is_watched(module: str | None) -> bool:
    return role(module) in (Role.USERS, Role.STANDARD)


def origin(function: object) -> tuple[str, str]:
    """The module and the name of a function that is not written in Python."""
    name, owner = getattr(function, "__name__", "__call__"), getattr(function, "__self__", None)
    owner = getattr(function, "__objclass__", owner)
    if owner is None or isinstance(owner, types.ModuleType):
        return getattr(function, "__module__", None) or type(function).__module__, name
    classes = owner.__mro__ if isinstance(owner, type) else type(owner).__mro__
    home = next((c for c in classes if name in vars(c)), None)
    if home is None:  # some extensions keep their own data in `__self__`
        return getattr(function, "__module__", None) or "?", name
    return home.__module__, f"{home.__name__}.{name}"


def reaches_the_world(function: types.BuiltinFunctionType) -> bool:
    """Whether not even trusted code may call this native function."""
    is_file = isinstance(
        function.__self__, io.TextIOWrapper | io.BufferedReader | io.BufferedWriter
    )
    return is_file or function is print or (function.__module__ in _WORLD and not is_pure(function))


def is_pure(function: object) -> bool:
    module, name = origin(function)
    if module == "_thread":
        return name.partition(".")[0] in _LOCKS
    if is_watched(module):
        return name in _HARMLESS_NAMES
    return name.rpartition(".")[2] not in _IMPURE_NAMES
