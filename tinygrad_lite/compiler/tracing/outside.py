"""What a function can read from outside: closures, globals, and all that is reached through them.

The walk writes down each such place and what it held. Those facts are checked on each call, and
right after the trace, when a difference shows a side effect.
"""

from __future__ import annotations

import collections
import copy
import dis
import functools
import pickle
import random
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ...core.op import Op
from ...core.operand import TABLE
from ...core.value import Value
from ...transforms.base import Transformed
from .errors import PACKAGE, JitError, is_library

MAX_PLACES = 200_000
ABSENT: Any = object()
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, np.generic, np.dtype)
_ANY_ATTRIBUTE = {"getattr", "vars", "__dict__", "attrgetter", "asdict", "astuple", "replace"}
_NOT_CALLED_ON_INSTANCES = {"__init__", "__post_init__", "__new__", "__repr__", "__dict__"}
_UNSEEN_SOURCES = {"default_rng", "RandomState", "Random", "SystemRandom", "urandom", "rvs"}
_UNSEEN_SOURCES |= {"time", "time_ns", "perf_counter", "monotonic", "now"}


class Place(NamedTuple):
    """`holder[key]` or `holder.key`, and what it held before the trace."""

    holder: Any
    key: Any
    is_item: bool
    held: Any
    path: str  # how the user would write it

    def get(self) -> Any:
        try:
            return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)
        except (LookupError, AttributeError, ValueError):
            return ABSENT

    def set(self, value: Any) -> None:
        if not self.is_item:
            setattr(self.holder, self.key, value)
        elif value is ABSENT:
            del self.holder[self.key]
        else:
            self.holder[self.key] = value


class Summary(NamedTuple):
    """State that is compared as a whole: `read(holder)`, and what that gave before the trace."""

    holder: Any
    read: Callable[[Any], Any]
    held: Any
    path: str
    restore: Callable[[], Any]


def is_input_array(x: Any) -> bool:
    return type(x) is np.ndarray and x.dtype.kind in "fiub" and x.dtype.isnative


def same(a: Any, b: Any) -> bool:
    """Whether a function could not tell these apart. `1`, `True` and `1.0` all differ."""
    return a is b or (type(a) is type(b) and isinstance(a, PLAIN) and repr(a) == repr(b))


def contents(x: Any) -> Any:
    """An array, or a table with its labels, in a form that `==` compares bit for bit."""
    if isinstance(x, np.ndarray):
        mask = contents(np.ma.getmaskarray(x)) if hasattr(x, "filled") else None
        return x.shape, x.dtype, x.tolist() if x.dtype == object else x.tobytes(), mask
    return [contents(np.asarray(part)) for part in (x, *getattr(x, "axes", ()))]


def _random_state(generator: Any) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    legacy = hasattr(generator, "get_state")
    return pickle.dumps(generator.get_state(False) if legacy else generator.bit_generator.state)


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[dict[str, int], dict[str, int]]:
    """The globals that some code names, and its other names and strings, each with a line."""
    globals_: dict[str, int] = {}
    others: dict[str, int] = {}
    for step in dis.get_instructions(code):
        line = (step.positions and step.positions.lineno) or code.co_firstlineno
        if isinstance(step.argval, types.CodeType):
            for names, inner in zip((globals_, others), _names(step.argval), strict=True):
                names.update(inner | names)
        elif isinstance(step.argval, str) and "FAST" not in step.opname:
            is_global = step.opname.endswith(("_GLOBAL", "LOAD_NAME"))
            (globals_ if is_global else others).setdefault(step.argval, line)
    return globals_, others


class Outside:
    """The facts about everything that `f` and its static arguments can reach."""

    def __init__(self, f: Any, arguments: dict[str, Any]) -> None:
        self.places: list[Place] = []
        self.arrays: list[Place] = []  # places in which a stand-in can take the array's place
        self.summaries: list[Summary] = []
        self.values: list[Value] = []
        self.seen: dict[int, Any] = {}
        self.lines: dict[str, tuple[str, int]] = {}  # each name in the user's code, and where
        self._taken: set[tuple[int, Any]] = set()
        self._objects: list[tuple[Any, str]] = []
        self._home = (getattr(f, "__module__", None) or "").partition(".")[0]
        users_ops = [op for op in TABLE.values() if isinstance(op, Op) and not op.builtin]
        self._todo = collections.deque(
            [(f, "the function"), *((x, path) for path, x in arguments.items())]
            + [(op, op.name) for op in users_ops]
        )
        # An attribute counts once any code that was reached names it, so go round until done.
        while self._todo:
            while self._todo:
                self._visit(*self._todo.popleft())
            for obj, path in self._objects:
                self._attributes(obj, path)
        self.may_vary = not _UNSEEN_SOURCES.isdisjoint(self.lines)
        shared = [random.random.__self__]  # type: ignore[attr-defined]
        if "random" in self.lines or "numpy.random" in sys.modules:
            shared.append(np.random.random.__self__)  # type: ignore[attr-defined]
        self._generators = [(x, "random") for x in shared] + [
            (x, path) for x, path in self._objects if self._is_generator(x)
        ]
        self._draws = [_random_state(x) for x, _ in self._generators]

    def _is_users(self, module: str | None) -> bool:
        top = (module or "").partition(".")[0]
        return not is_library(module) or (
            top == self._home and top not in (PACKAGE, "numpy", "functools", "builtins")
        )

    @staticmethod
    def _is_generator(x: Any) -> bool:
        if isinstance(x, random.Random):
            return not isinstance(x, random.SystemRandom)
        return type(x).__module__.startswith("numpy.random") and hasattr(x, "normal")

    def _place(self, holder: Any, key: Any, is_item: bool, path: str, swap: bool = True) -> None:
        if (id(holder), key) in self._taken:
            return
        self._taken.add((id(holder), key))
        if len(self._taken) > MAX_PLACES:
            raise JitError(
                f"the function reaches over {MAX_PLACES:,} variables and list entries, through "
                f"`{path}`; keep data in arrays, or pass in just the part that one call needs"
            )
        place = Place(holder, key, is_item, None, path)
        place = place._replace(held=place.get())
        if swap and is_input_array(place.held) and place.held.ndim:
            self.arrays.append(place)
        else:
            self.places.append(place)
            self._todo.append((place.held, path))

    def _summary(self, x: Any, read: Any, path: str, restore: Any = lambda: None) -> None:
        self.summaries.append(Summary(x, read, read(x), path, restore))

    def _visit(self, x: Any, path: str) -> None:
        if isinstance(x, PLAIN) or x is ABSENT or id(x) in self.seen:
            return
        self.seen[id(x)] = x
        if isinstance(x, Value):
            self.values.append(x)
        elif isinstance(x, types.FunctionType):
            self._function(x, path)
        elif isinstance(x, Transformed):
            self._todo.append((x.f, path))
        elif isinstance(x, Op):
            self._todo += [(rule, path) for rule in x.rules if not x.builtin]
        elif isinstance(x, tuple | frozenset):
            self._todo += [(item, f"{path}[{k}]") for k, item in enumerate(x)]
        elif isinstance(x, list | dict | collections.deque | set):
            self._container(x, path)
        elif isinstance(x, np.ndarray):
            old = x.copy()
            self._summary(x, contents, path, lambda: np.copyto(x, old))
            self._todo += [(item, path) for item in (x.flat if x.dtype == object else ())]
        elif (
            hasattr(type(x), "__array__")
            or isinstance(x, bytearray)
            or hasattr(type(x), "typecode")
        ):
            self._summary(x, contents, path)
        elif isinstance(x, Iterator) and not hasattr(x, "write") and is_library(type(x).__module__):
            raise JitError(
                f"`{path}` is an iterator, and jit would reuse the items of the first call; take "
                "the next item outside, and pass it as an argument",
                self.where(path),
            )
        else:
            for name in ("__self__", "__func__", "fget", "fset", "func", "args", "keywords"):
                if callable(x) or isinstance(x, property | classmethod | functools.cached_property):
                    self._todo.append((getattr(x, name, None), path))
        closed = isinstance(x, Value | Op | Transformed | np.ndarray)
        if not closed and type(x) not in (list, tuple, dict):
            self._objects.append((x, path))

    def _container(self, x: Any, path: str) -> None:
        old = copy.copy(x)

        def restore() -> None:
            x.clear()
            (x.update if isinstance(x, dict | set) else x.extend)(old)

        self._summary(x, tuple if isinstance(x, dict | set) else len, path, restore)
        for key in x if isinstance(x, dict) else () if isinstance(x, set) else range(len(x)):
            self._place(x, key, True, f"{path}[{key!r}]")

    def _function(self, f: types.FunctionType, path: str) -> None:
        code, users = f.__code__, self._is_users(f.__globals__.get("__name__"))
        for name, cell in zip(code.co_freevars, f.__closure__ or (), strict=True):
            if users:
                self._place(cell, "cell_contents", False, name)
            elif callable(inner := Place(cell, "cell_contents", False, None, name).get()):
                self._todo.append((inner, path))  # a library's decorator around the user's code
        if users:
            globals_, others = _names(code)
            for name, line in (others | globals_).items():
                self.lines.setdefault(name, (code.co_filename, line))
            for name in globals_:
                self._place(f.__globals__, name, True, name)
            self._todo += [(f.__defaults__, path), (f.__kwdefaults__, path)]
            self._todo += [(sys.modules.get(name), name) for name in others]  # imported inside

    def _attributes(self, x: Any, path: str) -> None:
        if isinstance(x, types.ModuleType):
            if self._is_users(x.__name__):
                for name in self.lines.keys() & vars(x).keys():
                    self._place(vars(x), name, True, f"{path}.{name}")
            return
        if isinstance(x, types.FunctionType) and not vars(x):
            return
        classes = x.__mro__ if isinstance(x, type) else type(x).__mro__
        users = [c for c in classes if self._is_users(c.__module__)]
        ours = [c for c in classes if c.__module__.partition(".")[0] == PACKAGE]
        everything = not _ANY_ATTRIBUTE.isdisjoint(self.lines)
        read_by_us = set().union(*map(_names_in_class, ours))

        def named(name: str) -> bool:
            return everything or name in self.lines or name in read_by_us

        for c in users:
            for name, found in list(vars(c).items()):
                special = name.startswith("__") and callable(found)
                if isinstance(found, types.MemberDescriptorType) and not isinstance(x, type):
                    if named(name):
                        self._place(x, name, False, f"{path}.{name}", swap=False)
                elif name in _NOT_CALLED_ON_INSTANCES and x is not c:
                    continue
                elif special or (named(name) and not name.startswith("__")):
                    self._place(_class_dict(c), name, True, f"{path}.{name}", swap=False)
        if isinstance(x, type) or not hasattr(x, "__dict__"):
            return
        if (users or ours) and (id(x), len) not in self._taken:  # a new one may hide a class's
            self._taken.add((id(x), len))
            self._summary(vars(x), len, path, functools.partial(_keep_only, vars(x), set(vars(x))))
        for name, found in list(vars(x).items()):
            if named(name) or name == "__wrapped__" or (ours and _holds_values(found)):
                self._place(vars(x), name, True, f"{path}.{name}")
            elif not (users or ours) and isinstance(found, float | np.ndarray):
                self._place(vars(x), name, True, f"{path}.{name}", swap=False)

    @property
    def start(self) -> tuple[str, int] | None:
        """The first line of the user's code that was reached."""
        return next(iter(self.lines.values()), None)

    def where(self, path: str) -> tuple[str, int] | None:
        """A line of the user's that names the last part of `path`, or else an earlier part."""
        parts = [part.partition("[")[0] for part in reversed(path.split("."))]
        return next((self.lines[part] for part in parts if part in self.lines), None)

    def undo_side_effects(self) -> JitError | None:
        """Put back whatever the trace changed, and describe the first such change."""
        changed = []
        for summary in self.summaries:
            if summary.read(summary.holder) != summary.held:
                changed.append(summary.path)
                summary.restore()
        for place in self.places:
            if not same(place.get(), place.held):
                changed.append(place.path)
                if type(place.holder) is not types.MappingProxyType:
                    place.set(place.held)
        for (generator, path), state in zip(self._generators, self._draws, strict=True):
            if _random_state(generator) != state:
                return self.random_draw(path)
        return self.side_effect(changed[0]) if changed else None

    def side_effect(self, path: str, where: tuple[str, int] | None = None) -> JitError:
        return JitError(
            f"the function changes `{path}`, which a compiled call would not do again. Return the "
            "result and store it outside, or keep the state in a Value and assign its .data",
            where or self.where(path),
        )

    def random_draw(self, path: str | None = None) -> JitError:
        return JitError(
            "the function draws random numbers or reads a clock, and jit would repeat what the "
            "first call got. Do that outside, and pass the numbers in as an argument",
            self.where(path or min(_UNSEEN_SOURCES & self.lines.keys())),
        )


_class_dict = functools.lru_cache(maxsize=256)(vars)  # one live proxy for each class


def _keep_only(attributes: dict[str, Any], names: set[str]) -> None:
    for name in attributes.keys() - names:
        del attributes[name]


@functools.cache
def _names_in_class(c: type) -> set[str]:
    """The attributes that the methods of one of our own classes use."""
    methods = [getattr(m, "fget", getattr(m, "__wrapped__", m)) for m in vars(c).values()]
    codes = [m.__code__ for m in methods if isinstance(m, types.FunctionType)]
    for code in codes:
        codes += [const for const in code.co_consts if isinstance(const, types.CodeType)]
    return {name for code in codes for name in code.co_names}


def _holds_values(x: Any) -> bool:
    """Whether a module would find parameters in this attribute."""
    if isinstance(x, list | tuple | dict):
        return any(map(_holds_values, x.values() if isinstance(x, dict) else x))
    return any(c.__module__.partition(".")[0] == PACKAGE for c in type(x).__mro__)
