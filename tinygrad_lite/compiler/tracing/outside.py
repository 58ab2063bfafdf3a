"""What a function reads from outside: closures, globals, and all that is reached through them.

Just before a function first runs, the walk follows each name in its code, and writes down each
place that it finds and what that held. Those facts are checked on each call, and right after the
trace, when a difference shows a side effect.
"""

from __future__ import annotations

import collections
import dis
import functools
import gc
import inspect
import itertools
import operator
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core.op import Op
from ...core.value import Value
from ...extension.rules import UserOp
from ...transforms.base import Transformed
from .errors import JitError, Line, unknown_call
from .known import NUMERICAL, Role, is_pure, is_watched, role, top
from .places import ABSENT, PLAIN, Contents, Place, Summary

MAX_PLACES = 200_000
CONTAINERS = (list, dict, set, collections.deque)
_CACHE = type(functools.cache(len))
# Objects that hold others for good. The garbage collector can tell which.
_WRAPPERS = (types.MethodType, types.MappingProxyType, functools.partial, property, classmethod)
_WRAPPERS += (staticmethod, type({}.keys()), type({}.values()), type({}.items()))  # type: ignore
_BARE = {*CONTAINERS, types.BuiltinFunctionType, types.MethodType}  # no attributes of their own
_ANY_ATTRIBUTE = {"getattr", "setattr", "vars", "dir", "__dict__", "attrgetter", "methodcaller"}
_NOT_CALLED_ON_INSTANCES = {"__init__", "__post_init__", "__new__", "__repr__"}


class Names(NamedTuple):
    """What some code mentions, each with a line."""

    globals: dict[str, int]
    others: dict[str, int]  # attributes, closure variables and strings
    stored: set[str]  # those that it assigns; "[]" if it assigns to an entry, "is" if it uses that
    imported: set[str]


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> Names:
    names = Names({}, {}, set(), set())
    for before, step in itertools.pairwise(dis.get_instructions(code)):
        if step.opname == "IS_OP" and before.opname != "LOAD_CONST":
            names.stored.add("is")
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        if "FAST" in step.opname:
            continue
        if step.opname.startswith(("STORE", "DELETE")):
            names.stored.add(step.argval or "[]")
        if step.opname == "IMPORT_NAME":
            names.imported.add(step.argval)
        for name in step.argval if type(step.argval) is tuple else [step.argval]:
            if isinstance(name, str):
                is_global = step.opname.endswith(("_GLOBAL", "LOAD_NAME"))
                (names.globals if is_global else names.others).setdefault(name, line)
    return names


class Outside:
    """The facts about all that the running code can reach.

    `stand_in(place, held)` gives what is to take an object's place during the trace, or None.
    """

    def __init__(self, stand_in: Callable[[Place, Any], Any]) -> None:
        self.stand_in = stand_in
        self.places: list[Place] = []
        self.swapped: list[tuple[Place, Any]] = []
        self.summaries: list[Summary] = []
        self.values: list[Value] = []
        self.generators: list[Summary] = []
        self.seen: dict[int, tuple[Any, str]] = {}  # each object, and its path
        self.lines: dict[str, Line] = {}  # each name in the code that has run, and where
        self.stored: set[str] = set()
        self.cached: set[types.CodeType] = set()  # of functions behind `functools.cache`
        self.has_handler = False
        self._taken: set[tuple[int, Any]] = set()
        self._todo: collections.deque[tuple[Any, str]] = collections.deque()
        self._objects: list[tuple[Any, str]] = []
        self._entered: set[int] = set()
        self._waiting: dict[int, list[Any]] = {}  # for code that has not run yet, its functions
        self._class_dict = functools.cache(vars)  # one live proxy for each class
        self._any_attribute = False
        self.reach(_self(random.random), "random")
        if "numpy.random" in sys.modules:
            self.reach(_self(np.random.random), "random")

    # What the watch reports

    def reach(self, x: Any, path: str) -> None:
        self._todo.append((x, path))
        self._walk()

    def enter(self, code: types.CodeType, globals_: dict[str, Any]) -> None:
        """This code is about to run."""
        if id(code) in self._entered:
            return
        self._entered.add(id(code))
        self.seen[id(code)] = code, code.co_name
        self.has_handler |= bool(code.co_exceptiontable)
        for inner in filter(inspect.iscode, code.co_consts):
            self._waiting.setdefault(id(inner), [])  # functions made from here on hold nothing old
        names = _names(code)
        new = (names.others | names.globals).keys() - self.lines.keys()
        for name, line in (names.others | names.globals).items():
            self.lines.setdefault(name, (code.co_filename, line))
        self.stored |= names.stored
        self._any_attribute |= not _ANY_ATTRIBUTE.isdisjoint(new)
        if new:
            self._look_for(new)
        for name in names.globals:
            self.place(globals_, name, True, name)
        for name in _imported(names.imported, globals_.get("__package__") or ""):
            self.place(sys.modules, name, True, name)
        functions = self._waiting.get(id(code))
        if functions is None:  # it was called by a way that the walk cannot see
            functions = list(filter(inspect.isfunction, gc.get_referrers(code)))
        for f in functions:
            self._function(f, f.__name__)
        self._walk()

    def imported(self, module: Any) -> None:
        """A module has been loaded during the trace, and is now an attribute of its package."""
        if isinstance(module, types.ModuleType):
            self._look_for([module.__name__.rpartition(".")[2]])
            self.reach(module, module.__name__)
            self.reach(sys.modules.get("numpy.random") and _self(np.random.random), "random")

    def hand_over(self, x: Any, column: str | None = None) -> None:
        """Trusted code is given `x`, and may read any part of it."""
        if id(x) in self.seen and not inspect.ismodule(x) and self._is_new(x, ("whole", column)):
            path = self.seen[id(x)][1]
            if _is_table(x):
                self._summary(x, Contents(x, None if column is None else (column,)), path)
            elif (id(x), "object") in self._taken and not isinstance(x, type):
                self._attributes(x, path, dir(x), swap=False)
                self._walk()

    # The walk

    def _walk(self) -> None:
        while self._todo:
            x, path = self._todo.popleft()
            if not (type(x) in PLAIN or x is ABSENT or id(x) in self.seen):
                self.seen[id(x)] = x, path
                self._visit(x, path)

    def _look_for(self, names: Iterable[str]) -> None:
        for x, path in list(self._objects):
            self._attributes(x, path, names)

    def _is_new(self, holder: Any, key: Any) -> bool:
        count = len(self._taken)
        self._taken.add((id(holder), key))
        return len(self._taken) > count

    def place(
        self, holder: Any, key: Any, is_item: bool, path: str, swap: bool = True, owner: Any = None
    ) -> None:
        if not self._is_new(holder, (key,)):
            return
        if len(self._taken) > MAX_PLACES:
            raise JitError(
                f"the function reaches over {MAX_PLACES:,} variables and list entries, through "
                f"`{path}`; keep data in arrays, or pass in just the part that one call needs"
            )
        place = Place(holder, key, is_item, None, path, owner)
        place = place._replace(held=place.get())
        held = print if place.held is ABSENT and key == "print" else place.held
        stand_in = self.stand_in(place, held) if swap else None
        if stand_in is None:
            self.places.append(place)
            self._todo.append((held, path))
        else:
            self.swapped.append((place, stand_in))
            self.seen[id(stand_in)] = stand_in, path
            place.set(stand_in)

    def _summary(self, x: Any, read: Any, path: str, undo: Any = None) -> None:
        self.summaries.append(Summary(x, read, read(x), path, undo))

    def _visit(self, x: Any, path: str) -> None:
        kind = type(x)
        if isinstance(x, Value):
            self.values.append(x)
        elif isinstance(x, types.FunctionType):
            if not is_watched(x.__globals__.get("__name__")):  # a decorator around the user's code
                cells = gc.get_referents(*x.__closure__ or ())
                self._todo += [(inner, path) for inner in cells if callable(inner)]
                return
            if id(x.__code__) in self._entered:
                self._function(x, path)
            self._waiting.setdefault(id(x.__code__), []).append(x)
        elif isinstance(x, Transformed):
            self._todo.append((x.f, path))
        elif isinstance(x, UserOp):
            self._todo += [(f, path) for f in (x.function, *x.given_rules)]
        elif isinstance(x, tuple | frozenset):
            self._todo += [(item, f"{path}[{k}]") for k, item in enumerate(x)]
        elif isinstance(x, CONTAINERS):
            self._container(x, path)
        elif isinstance(x, _WRAPPERS):
            self._todo += [(inner, path) for inner in gc.get_referents(x)]
        elif kind is _CACHE:
            if is_watched(x.__module__):
                self.cached.add(getattr(inspect.unwrap(x), "__code__", None))  # type: ignore
                self._summary(x, _held_by, path)
                self._todo += [(inner, f"{path}()") for inner in gc.get_referents(x)]
            return
        elif isinstance(x, weakref.ref):
            self._summary(x, lambda ref: ref() is None, path)
            self._todo.append((x(), path))
        elif _is_generator(x):
            self.generators.append(Summary(x, _random_state, _random_state(x), path))
            return
        elif _is_table(x):  # only what is handed to pandas counts, which may be one column
            return self._summary(x, Contents(x, ()), path)
        elif isinstance(x, np.ndarray):
            copy = Contents(x)
            self._summary(x, copy, path, lambda: np.copyto(x, copy.arrays[0]))
            self._todo += [(item, path) for item in (x.flat if x.dtype == object else ())]
        elif _is_native(kind, "__array__", "typecode") or kind in (bytearray, memoryview):
            self._summary(x, Contents(x), path)
            return
        elif not isinstance(x, type | types.ModuleType):
            self._native_object(x, path)
        closed = isinstance(x, Value | Op | Transformed | np.ndarray | tuple | np.ufunc)
        if is_watched(kind.__module__) or not (closed or kind in _BARE):
            self._object(x, path)

    def _native_object(self, x: Any, path: str) -> None:
        """Refuse an object that works by means which neither the walk nor the watch can see."""
        kind = type(x)
        if kind in (operator.attrgetter, operator.methodcaller):
            self._any_attribute = True
            self._look_for([])
        if isinstance(x, Iterator) and _is_native(kind, "__next__") and not hasattr(x, "write"):
            raise JitError(
                f"`{path}` is an iterator, and jit would reuse the items of the first call; take "
                "the next item outside, and pass it as an argument",
                self.where(path),
            )
        if is_unknown_function(x):
            raise unknown_call(x, self.where(path))
        if isinstance(x, weakref.ProxyTypes) or (
            is_watched(kind.__module__) and _is_native(kind, "__getitem__")
        ):
            raise JitError(
                f"jit cannot see whether `{path}`, a {kind.__name__}, has changed; read what you "
                "need from it outside, and pass that as an argument",
                self.where(path),
            )
        if _is_native(kind, "__call__"):
            self._todo.append((getattr(x, "__self__", None), path))

    def _container(self, x: Any, path: str) -> None:
        keyed = isinstance(x, dict | set)
        self._summary(x, tuple if keyed else len, path)
        keys = self.summaries[-1].held
        self._todo += [(key, path) for key in keys] if keyed else []
        for key in () if isinstance(x, set) else keys if keyed else range(keys):
            self.place(x, key, True, f"{path}[{repr(key) if type(key) in PLAIN else ...}]")

    def _function(self, f: types.FunctionType, path: str) -> None:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            self.place(cell, "cell_contents", False, name)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # a notebook's reload sets them
            if getattr(f, name):
                self.place(f, name, False, path, swap=False)

    def _object(self, x: Any, path: str) -> None:
        if inspect.ismodule(x) and not is_watched(x.__name__):
            return
        if isinstance(x, type) and not is_watched(x.__module__):
            return
        self._is_new(x, "object")
        self._objects.append((x, path))
        names, attributes = set(self.lines), getattr(x, "__dict__", ())
        for c in _classes(x):
            if is_watched(c.__module__):
                self._count(self._class_dict(c), path, c)
                special = {n for n, f in vars(c).items() if n[:2] == "__" and inspect.isfunction(f)}
                names |= special if isinstance(x, type) else special - _NOT_CALLED_ON_INSTANCES
            elif role(c.__module__) is Role.OURS:
                names |= _names_in_class(c) | {n for n in attributes if _is_ours(attributes[n])}
        if type(attributes) is dict and not isinstance(x, types.ModuleType | types.FunctionType):
            self._count(attributes, path)
        self._attributes(x, path, names)
        if top(type(x).__module__) in NUMERICAL and not hasattr(x, "__wrapped__"):
            slots = [name for c in _classes(x) for name in vars(c).get("__slots__", ())]
            self._attributes(x, path, [*attributes, *slots], swap=False)

    def _count(self, attributes: Any, path: str, owner: type | None = None) -> None:
        """An attribute that is added later may hide another, or be looked for."""
        if self._is_new(attributes, "count"):
            self.summaries.append(Summary(attributes, len, len(attributes), path, owner=owner))

    def _attributes(self, x: Any, path: str, names: Iterable[str], swap: bool = True) -> None:
        own = {} if isinstance(x, type) else getattr(x, "__dict__", {})
        classes = [c for c in _classes(x) if is_watched(c.__module__)]
        if self._any_attribute and not (inspect.ismodule(x) and role(x.__name__) is Role.STANDARD):
            every = [n for names in (own, *map(vars, classes)) for n in names if n[:2] != "__"]
            names = [*names, *every]
        for name in names:
            if name in own:
                by_name = isinstance(x, threading.local)  # each thread has its own dict
                self.place(x if by_name else own, name, not by_name, f"{path}.{name}", swap)
            field = getattr(type(x), name, None) if name[:2] != "__" else None
            is_native_field = inspect.isgetsetdescriptor(field) and is_watched(type(x).__module__)
            if (inspect.ismemberdescriptor(field) or is_native_field) and not isinstance(x, Value):
                self.place(x, name, False, f"{path}.{name}", swap=False)
            for c in classes:
                found = vars(c).get(name, ABSENT)
                is_native = hasattr(type(found), "__objclass__")  # the watch sees such a call
                if found is not ABSENT and not is_native and (name[:2] != "__" or callable(found)):
                    self.place(self._class_dict(c), name, True, f"{path}.{name}", False, c)

    # After the trace

    def namespaces(self) -> list[tuple[Any, str]]:
        """Modules and functions. Of the attributes that they gain, only those named count."""
        probes = self._any_attribute or "hasattr" in self.lines
        kinds = (types.ModuleType, types.FunctionType) if probes else types.ModuleType
        return [(x, path) for x, path in self._objects if isinstance(x, kinds)]

    def has_place(self, holder: Any, key: Any) -> bool:
        return (id(holder), (key,)) in self._taken

    def where(self, path: str) -> Line | None:
        """A line of the user's that names the last part of `path`, or else an earlier part."""
        parts = [part.partition("[")[0] for part in reversed(path.split("."))]
        first = next(iter(self.lines.values()), None)
        return next((self.lines[part] for part in parts if part in self.lines), first)


def is_unknown_function(x: Any) -> bool:
    """Whether `x` is native code that is not known to be pure."""
    if isinstance(x, (type, types.FunctionType, _CACHE, weakref.ref, *_WRAPPERS)):
        return False
    return _is_native(type(x), "__call__") and not is_pure(x) and not _is_generator(_self(x))


def _self(method: Any) -> Any:
    return getattr(method, "__self__", None)


def _is_native(kind: type, *names: str) -> bool:
    """Whether a class has one of these attributes, and not as Python code that could be watched."""
    found = (next((vars(c)[n] for c in kind.__mro__ if n in vars(c)), None) for n in names)
    return any(
        x is not None
        and not isinstance(x, types.FunctionType | Transformed)
        and not (hasattr(x, "__wrapped__") or isinstance(x, property | functools.partialmethod))
        for x in found
    )


def _classes(x: Any) -> tuple[type, ...]:
    return (*(x.__mro__ if isinstance(x, type) else ()), *type(x).__mro__)


def _imported(names: set[str], package: str) -> list[str]:
    """The loaded modules that some `import` statements may mean, be they relative or not."""
    packages = [package.rsplit(".", k)[0] for k in range(package.count(".") + 1)]
    found = [m for n in names for m in (n, top(n), *(f"{p}.{n}".strip(".") for p in packages))]
    return [name for name in found if name in sys.modules]


def _held_by(cache: Any) -> set[int]:
    return set(map(id, gc.get_referents(cache)))


def _is_table(x: Any) -> bool:
    return any(top(c.__module__) == "pandas" and "__array__" in vars(c) for c in type(x).__mro__)


def _is_generator(x: Any) -> bool:
    if isinstance(x, random.Random):
        return not isinstance(x, random.SystemRandom)
    kinds = {c.__name__ for c in type(x).__mro__ if c.__module__.startswith("numpy.random")}
    return not kinds.isdisjoint(("Generator", "RandomState", "BitGenerator", "SeedSequence"))


def _random_state(generator: Any) -> Any:
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(generator)


@functools.cache
def _names_in_class(c: type) -> set[str]:
    """The attributes that the methods of one of our own classes use."""
    methods = [getattr(m, "fget", getattr(m, "__wrapped__", m)) for m in vars(c).values()]
    codes = [m.__code__ for m in methods if isinstance(m, types.FunctionType)]
    for code in codes:
        codes += filter(inspect.iscode, code.co_consts)
    return {name for code in codes for name in code.co_names}


def _is_ours(x: Any) -> bool:
    """Whether a module would find parameters in this attribute."""
    if isinstance(x, list | tuple | dict):
        return any(map(_is_ours, x.values() if isinstance(x, dict) else x))
    return any(role(c.__module__) is Role.OURS for c in type(x).__mro__)
