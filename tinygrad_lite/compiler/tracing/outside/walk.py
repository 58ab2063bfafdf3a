"""What a function reads from outside: closures, globals, and all that is reached through them.

Just before a function first runs, the walk follows each name in its code, and writes down each
slot that it finds and what that held. Those facts are checked on each call, and right after the
trace, when a difference shows a side effect.
"""

from __future__ import annotations

import builtins
import collections
import functools
import gc
import inspect
import operator
import pickle
import random
import sys
import threading
import types
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Sized
from typing import Any

import numpy as np

from ....core.op import Op
from ....core.value import Value
from ....extension.rules import UserOp
from ....transforms.base import Transformed
from .. import known
from ..errors import JitError, unknown_call
from ..known import Role, is_watched, role
from .facts import ABSENT, FLOAT_ERRORS, PLAIN, Contents, Keys, Slot, Summary, settings_now
from .mentions import Mentions, mentions_in, names_in_class

MAX_SLOTS = 200_000
CONTAINERS = (list, dict, set, collections.deque)
_BARE = {*CONTAINERS, types.BuiltinFunctionType, types.MethodType}  # no attributes of their own
_SHOWING = {"repr", "str", "format"}  # they read all of a namespace, in native code
_MADE_IN_PYTHON = 1 << 9  # the flag of a class that is not built in
_NOT_CALLED_ON_INSTANCES = {"__init__", "__post_init__", "__new__", "__repr__"}


class Outside:
    """The facts about all that the running code can reach.

    `stand_in(slot, held)` gives what is to take an object's place during the trace, or None.
    """

    def __init__(self, stand_in: Callable[[Slot, object], object]) -> None:
        self.stand_in = stand_in
        self.mentions = Mentions()
        self.seen: dict[int, tuple[object, str]] = {}  # each object, and its path
        self.cached: set[types.CodeType | None] = set()  # of functions behind `functools.cache`
        # The facts
        self.slots: list[Slot] = []
        self.swapped: list[tuple[Slot, object]] = []  # slots that now hold a stand-in
        self.summaries: list[Summary] = []
        self.generators: list[Summary] = []
        self.values: list[Value] = []
        self.settings: dict[str, Summary] = {}  # those that matter, of all that `_settings` has
        self._settings = settings_now()
        # The state of the walk
        self._todo: collections.deque[tuple[object, str]] = collections.deque()
        self._taken: set[tuple[int, Hashable]] = set()
        self._objects: dict[int, tuple[object, str]] = {}  # any new name may be their attribute
        self._entered: set[int] = set()
        self._waiting: dict[int, list[types.FunctionType]] = {}  # by code that has not run yet
        self._class_dict = functools.cache(vars)  # one live proxy for each class
        self._reach_shared_generators()

    # What the watch reports

    def reach(self, x: object, path: str) -> None:
        self._todo.append((x, path))
        self._walk()

    def enter(self, code: types.CodeType, globals_: dict[str, Any]) -> None:
        """This code is about to run."""
        if id(code) in self._entered:
            return
        self._entered.add(id(code))
        self.seen[id(code)] = code, code.co_name
        for inner in filter(inspect.iscode, code.co_consts):
            self._waiting.setdefault(id(inner), [])  # functions made from here on hold nothing old
        found = mentions_in(code, code.co_filename)
        new = found.lines.keys() - self.mentions.lines.keys()
        self.mentions.add(found)
        if new:
            self._look_for(new)
        if found.catches:
            self.rely_on(FLOAT_ERRORS)
        for name in found.globals:
            self.slot(globals_, name, True, name)
            if not isinstance(getattr(builtins, name, len), type | types.BuiltinFunctionType):
                self.slot(vars(builtins), name, True, name)  # the user has put it there
        for name in found.modules(globals_.get("__package__") or ""):
            self.slot(sys.modules, name, True, name)
        functions = self._waiting.get(id(code))
        if functions is None:  # it was called by a way that the walk cannot see
            functions = list(filter(inspect.isfunction, gc.get_referrers(code)))
        for f in functions:
            self._function(f, f.__name__)
        self._walk()

    def imported(self, module: object) -> None:
        """A module has been loaded during the trace, and is now an attribute of its package."""
        if isinstance(module, types.ModuleType):
            self._look_for([module.__name__.rpartition(".")[2]])
            self.reach(module, module.__name__)
            self._reach_shared_generators()

    def rely_on(self, module: str) -> None:
        """The function uses a module, whose results may depend on a setting."""
        if module in self._settings:
            self.settings[module] = self._settings[module]

    def hand_over(self, x: object, column: str | None = None) -> None:
        """Trusted code is given `x`, and may read any part of it."""
        if id(x) in self.seen and not inspect.ismodule(x) and self._is_new(x, ("whole", column)):
            path = self.seen[id(x)][1]
            if known.is_table(x):
                self._summary(x, Contents(x, None if column is None else (column,)), path)
            elif id(x) in self._objects and not isinstance(x, type):
                self._attributes(x, path, dir(x), swap=False)
                self._walk()

    # The walk

    def _reach_shared_generators(self) -> None:
        for module in filter(None, (random, sys.modules.get("numpy.random"))):
            self.reach(module.random.__self__, "random")

    def _walk(self) -> None:
        while self._todo:
            x, path = self._todo.popleft()
            if not (type(x) in PLAIN or x is ABSENT or id(x) in self.seen):
                self.seen[id(x)] = x, path
                self._visit(x, path)

    def _look_for(self, names: Iterable[str]) -> None:
        for x, path in list(self._objects.values()):
            self._attributes(x, path, names)

    def _is_new(self, holder: object, key: Hashable) -> bool:
        count = len(self._taken)
        self._taken.add((id(holder), key))
        return len(self._taken) > count

    def slot(
        self,
        holder: object,
        key: Hashable,
        is_item: bool,
        path: str,
        swap: bool = True,
        owner: type | None = None,
    ) -> None:
        """Write down what a slot holds, and go on to that. With `swap`, put a stand-in there."""
        if not self._is_new(holder, (key,)):
            return
        if len(self._taken) > MAX_SLOTS:
            raise JitError(
                f"the function reaches over {MAX_SLOTS:,} variables and list entries, through "
                f"`{path}`; keep data in arrays, or pass in just the part that one call needs"
            )
        slot = Slot(holder, key, is_item, None, path, owner)
        slot = slot._replace(held=slot.get())
        held = print if slot.held is ABSENT and key == "print" else slot.held
        stand_in = self.stand_in(slot, held) if swap else None
        if stand_in is None:
            self.slots.append(slot)
            self._todo.append((held, path))
        else:
            self.swapped.append((slot, stand_in))
            self.seen[id(stand_in)] = stand_in, path
            slot.set(stand_in)

    def _summary(self, x: object, read: Callable[..., object], path: str) -> None:
        self.summaries.append(Summary(x, read, read(x), path))

    def _visit(self, x: Any, path: str) -> None:
        """Write down the facts about one object, and go on to those that it holds."""
        kind = type(x)
        self.rely_on(known.module_of(x))
        if isinstance(x, Value):
            self.values.append(x)
        elif isinstance(x, types.FunctionType):
            if not is_watched(x.__globals__.get("__name__")):  # a decorator around the user's code
                cells = gc.get_referents(*x.__closure__ or ())
                self._todo += [(inner, path) for inner in cells if callable(inner)]
                self._todo.append((getattr(x, "registry", None), path))  # of `singledispatch`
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
        elif isinstance(x, known.WRAPPERS):
            self._todo += [(inner, path) for inner in gc.get_referents(x)]
        elif kind is known.CACHE:
            if is_watched(x.__module__):
                self.cached.add(getattr(inspect.unwrap(x), "__code__", None))
                self._summary(x, _held_by, path)
                self._todo += [(inner, f"{path}()") for inner in gc.get_referents(x)]
            return
        elif isinstance(x, weakref.ref):
            self._summary(x, lambda ref: ref() is None, path)
            self._todo.append((x(), path))
        elif known.is_generator(x):
            self.generators.append(Summary(x, _random_state, _random_state(x), path))
            return
        elif known.is_table(x):  # only what is handed to pandas counts, which may be one column
            return self._summary(x, Contents(x, ()), path)
        elif isinstance(x, np.ndarray):
            copy = Contents(x)
            self.summaries.append(
                Summary(x, copy, True, path, lambda: np.copyto(x, copy.arrays[0]))
            )
            self._todo += [(item, path) for item in (x.flat if x.dtype == object else ())]
        elif known.is_native_in(kind, "__array__", "typecode") or kind in (bytearray, memoryview):
            self._summary(x, Contents(x), path)
            return
        elif not isinstance(x, type | types.ModuleType):
            self._native_object(x, path)
        is_done = isinstance(x, Value | Op | Transformed | np.ndarray | tuple | np.ufunc)
        if is_watched(kind.__module__) or not (is_done or kind in _BARE):
            self._object(x, path)

    def _native_object(self, x: object, path: str) -> None:
        """Refuse an object that works by means which neither the walk nor the watch can see."""
        kind = type(x)
        if kind in (operator.attrgetter, operator.methodcaller):
            self.mentions.any_attribute = True
            self._look_for([])
        is_iterator = isinstance(x, Iterator) and not hasattr(x, "write")  # a file is one too
        if is_iterator and known.is_native_in(kind, "__next__"):
            raise JitError(
                f"`{path}` is an iterator, and jit would reuse the items of the first call; take "
                "the next item outside, and pass it as an argument",
                self.mentions.where(path),
            )
        if known.is_unknown_function(x):
            raise unknown_call(x, self.mentions.where(path))
        has_hidden_items = is_watched(kind.__module__) and known.is_native_in(kind, "__getitem__")
        if has_hidden_items or isinstance(x, weakref.ProxyTypes):
            raise JitError(
                f"jit cannot see whether `{path}`, a {kind.__name__}, has changed; read what you "
                "need from it outside, and pass that as an argument",
                self.mentions.where(path),
            )
        if known.is_native_in(kind, "__call__"):
            self._todo.append((getattr(x, "__self__", None), path))

    def _container(self, x: Sized, path: str) -> None:
        if isinstance(x, dict | set):
            self._summary(x, Keys, path)
            keys = self.summaries[-1].held
            self._todo += [(key, path) for key in keys]
        else:
            self._summary(x, len, path)
            keys = range(self.summaries[-1].held)
        if not isinstance(x, set):
            for key in keys:
                self.slot(x, key, True, f"{path}[{repr(key) if type(key) in PLAIN else ...}]")

    def _function(self, f: types.FunctionType, path: str) -> None:
        for name, cell in zip(f.__code__.co_freevars, f.__closure__ or (), strict=True):
            self.slot(cell, "cell_contents", False, name)
        for name in ("__code__", "__defaults__", "__kwdefaults__"):  # a notebook's reload sets them
            if getattr(f, name):
                self.slot(f, name, False, path, swap=False)

    def _object(self, x: object, path: str) -> None:
        """Follow the attributes that any code may read: that which has run, and its class's."""
        if isinstance(x, type | types.ModuleType) and not is_watched(known.module_of(x)):
            return
        self._objects[id(x)] = x, path
        names, attributes = set(self.mentions.lines), getattr(x, "__dict__", ())
        for c in _classes(x):
            if is_watched(c.__module__):
                self._count(self._class_dict(c), path, c)
                self._pin(c, "__bases__", c.__name__)
                special = {n for n, f in vars(c).items() if n[:2] == "__" and inspect.isfunction(f)}
                names |= special if isinstance(x, type) else special - _NOT_CALLED_ON_INSTANCES
            elif role(c.__module__) is Role.OURS:
                names |= names_in_class(c) | {n for n in attributes if _is_ours(attributes[n])}
        if type(attributes) is dict and not isinstance(x, types.ModuleType | types.FunctionType):
            self._count(attributes, path)
            if not isinstance(x, threading.local):  # each thread has its own dict
                self._pin(x, "__dict__", path)
        if type(x).__flags__ & _MADE_IN_PYTHON:
            self._pin(x, "__class__", path)
        self._attributes(x, path, names)
        if known.top(type(x).__module__) in known.NUMERICAL and not hasattr(x, "__wrapped__"):
            slots = [name for c in _classes(x) for name in vars(c).get("__slots__", ())]
            self._attributes(x, path, [*attributes, *slots], swap=False)

    def _pin(self, x: object, name: str, path: str) -> None:
        """The walk has gone through this attribute, so all it found hangs on that staying."""
        held = getattr(x, name)
        if self._is_new(x, (name,)) and getattr(x, name) is held:
            self.slots.append(Slot(x, name, False, held, f"{path}.{name}"))

    def _count(self, attributes: Sized, path: str, owner: type | None = None) -> None:
        """An attribute that is added later may hide another, or be looked for."""
        if self._is_new(attributes, "count"):
            self.summaries.append(Summary(attributes, len, len(attributes), path, owner=owner))

    def _attributes(self, x: object, path: str, names: Iterable[str], swap: bool = True) -> None:
        """Write down each place where `x` may get an attribute of one of these names."""
        own = {} if isinstance(x, type) else getattr(x, "__dict__", {})
        classes = [c for c in _classes(x) if is_watched(c.__module__)]
        is_library = inspect.ismodule(x) and role(x.__name__) is Role.STANDARD
        is_shown = type(x) is types.SimpleNamespace and _SHOWING & self.mentions.lines.keys()
        if is_shown or (self.mentions.any_attribute and not is_library):
            every = [n for names in (own, *map(vars, classes)) for n in names if n[:2] != "__"]
            names = [*names, *every]
        for name in names:
            if name in own:
                by_name = isinstance(x, threading.local)  # each thread has its own dict
                self.slot(x if by_name else own, name, not by_name, f"{path}.{name}", swap)
            field = getattr(type(x), name, None) if name[:2] != "__" else None
            may_be_set = is_watched(type(x).__module__) or isinstance(x, BaseException)
            is_native_field = inspect.isgetsetdescriptor(field) and may_be_set
            if (inspect.ismemberdescriptor(field) or is_native_field) and not isinstance(x, Value):
                self.slot(x, name, False, f"{path}.{name}", swap=False)
            for c in classes:
                found = vars(c).get(name, ABSENT)
                is_native = hasattr(type(found), "__objclass__")  # the watch sees such a call
                if found is not ABSENT and not is_native and (name[:2] != "__" or callable(found)):
                    self.slot(self._class_dict(c), name, True, f"{path}.{name}", False, c)

    # After the trace

    def namespaces(self) -> list[tuple[object, str]]:
        """Modules and functions. Of the attributes that they gain, only those named count."""
        probes = self.mentions.any_attribute or "hasattr" in self.mentions.lines
        kinds = (types.ModuleType, types.FunctionType) if probes else types.ModuleType
        return [(x, path) for x, path in self._objects.values() if isinstance(x, kinds)]

    def has_slot(self, holder: object, key: Hashable) -> bool:
        return (id(holder), (key,)) in self._taken


def _classes(x: object) -> tuple[type, ...]:
    return (*(x.__mro__ if isinstance(x, type) else ()), *type(x).__mro__)


def _held_by(cache: object) -> set[int]:
    return set(map(id, gc.get_referents(cache)))


def _random_state(generator: object) -> object:
    return generator.getstate() if isinstance(generator, random.Random) else pickle.dumps(generator)


def _is_ours(x: object) -> bool:
    """Whether a module would find parameters in this attribute."""
    if isinstance(x, list | tuple | dict):
        return any(map(_is_ours, x.values() if isinstance(x, dict) else x))
    return any(role(c.__module__) is Role.OURS for c in type(x).__mro__)
