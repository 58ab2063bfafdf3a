"""What the transforms share: the function object they return, and their way out of the graph."""

from __future__ import annotations

import functools
import inspect
import pkgutil
import types
from collections.abc import Callable, Sequence
from typing import Any

from numpy import ndarray

from ..core.data import thaw
from ..core.modes import current_mode
from ..core.value import Value, data_of


class Transformed:
    """The function `how(f, *options, *args, **kwargs)`. Unlike a closure, it can be pickled."""

    def __init__(self, how: Callable[..., Any], f: Callable[..., Any], *options: Any) -> None:
        if not callable(f):
            raise TypeError(
                f"a transform takes a function, not a {type(f).__name__}: write tl.grad(f)(x), "
                "not tl.grad(f(x))"
            )
        self.how, self.f, self.options = how, f, options
        functools.update_wrapper(self, f, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.how(self.f, *self.options, args, kwargs)

    def __set_name__(self, owner: Any, name: str) -> None:
        self.__name__ = name  # a bound method is pickled by this

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<{self.how.__name__.strip('_')} of {self.f!r}>"

    def __reduce__(self) -> Any:
        return Transformed, (self.how, findable(self.f), *self.options)


def findable(f: Any) -> Any:
    """Pickle finds a function by name. If a decorator took that name, rename the function."""
    if inspect.isfunction(f) and "<" not in f.__qualname__:
        found, path = pkgutil.resolve_name(f"{f.__module__}:{f.__qualname__}"), f.__qualname__
        while found is not f and hasattr(found, "__wrapped__"):
            found, path = found.__wrapped__, path + ".__wrapped__"
        if found is f:
            f.__qualname__ = path
    return f


def reaches_outside(results: Sequence[Any], start: int) -> bool:
    """Whether these depend on a Value older than `start` that someone is still following."""
    recording = current_mode().recording
    todo = [x for x in results if isinstance(x, Value)]
    seen = {None, *todo}
    while todo:
        node = todo.pop()
        if node._traced or (node.requires_grad and recording):
            if node.order < start:
                return True
            for x in node.inputs:
                if x not in seen:
                    seen.add(x)
                    todo.append(x)
    return False


def export(results: Sequence[Any], start: int, borrowed: Sequence[Any] = ()) -> list[Any]:
    """A transform's results: Values if they reach outside it, else plain data of their own."""
    for x in results:
        if isinstance(x, Value):
            return list(results) if reaches_outside(results, start) else to_plain(results, borrowed)
    return to_plain(results, borrowed)


def to_plain(results: Sequence[Any], borrowed: Sequence[Any]) -> list[Any]:
    """Floats, and arrays that share no memory with each other or with those `borrowed`."""
    taken, plain = set(map(id, borrowed)), []
    for x in results:
        x = data_of(x) if isinstance(x, Value) else x
        if type(x) is ndarray:
            x = x.copy() if x.base is not None or id(x) in taken else x
            taken.add(id(x))
        plain.append(x if type(x) is float else thaw(x))
    return plain
