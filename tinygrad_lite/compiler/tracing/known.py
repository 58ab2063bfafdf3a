"""The code that `jit` takes on trust. All other code is watched while it runs."""

from __future__ import annotations

import enum
import functools
import io
import random
import sys
import types
import weakref

from ...transforms.base import Transformed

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

CACHE = type(functools.cache(len))
# Objects that hold others for good. The garbage collector can tell which.
WRAPPERS: tuple[type, ...] = (types.MethodType, types.MappingProxyType, functools.partial)
WRAPPERS += (property, classmethod, staticmethod, *map(type, ({}.keys(), {}.values(), {}.items())))


class Role(enum.Enum):
    OURS = enum.auto()
    TRUSTED = enum.auto()
    STANDARD = enum.auto()  # the rest of Python's library, which is judged as its caller is
    USERS = enum.auto()  # wherever it is installed


def top(module: object) -> str:
    return str(module or "").partition(".")[0]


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


def module_of(x: object) -> str:
    """The name of a module itself, or that of the module that defines a class or an object's."""
    if isinstance(x, types.ModuleType):
        return x.__name__
    return (x if isinstance(x, type) else type(x)).__module__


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


def is_unknown_function(x: object) -> bool:
    """Whether `x` is native code that is not known to be pure."""
    if isinstance(x, (type, types.FunctionType, CACHE, weakref.ref, *WRAPPERS)):
        return False
    is_native = is_native_in(type(x), "__call__")
    return is_native and not is_pure(x) and not is_generator(getattr(x, "__self__", None))


def is_native_in(kind: type, *names: str) -> bool:
    """Whether a class has one of these attributes, and not as Python code that could be watched."""
    python = types.FunctionType | Transformed | property | functools.partialmethod
    found = (next((vars(c)[n] for c in kind.__mro__ if n in vars(c)), None) for n in names)
    return not all(x is None or isinstance(x, python) or hasattr(x, "__wrapped__") for x in found)


def is_table(x: object) -> bool:
    return any(top(c.__module__) == "pandas" and "__array__" in vars(c) for c in type(x).__mro__)


def is_generator(x: object) -> bool:
    """Whether `x` gives random numbers, from a state that can be compared."""
    if isinstance(x, random.Random):
        return not isinstance(x, random.SystemRandom)
    kinds = {c.__name__ for c in type(x).__mro__ if top(c.__module__) == "numpy"}
    return not kinds.isdisjoint(("Generator", "RandomState", "BitGenerator", "SeedSequence"))
