"""How `tinygrad_lite.numpy` and `tinygrad_lite.scipy` stand in for the libraries themselves.

A mirror of a module has all of the module's names, and calls its functions by one rule: a list
that holds Values is stacked into one Value first, so that NumPy hands the call over.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import numpy as np

from .arrays.data import lift
from .arrays.operand import Operand

Function = Callable[..., Any]


def holds_values(x: object) -> bool:
    """Whether `x` is a Value or a stand-in of `jit`, or a list or object array with one inside."""
    if type(x) is np.ndarray and x.dtype == object:
        x = list(x.flat)
    if isinstance(x, list | tuple):
        return not {float, int}.issuperset(map(type, x)) and any(map(holds_values, x))
    return isinstance(x, Operand)


def stacked(x: Any) -> Any:
    return lift(x) if holds_values(x) else x


def instead_of(original: Function) -> Callable[[Function], Function]:
    """Make a function that is the decorated one where given a Value, and otherwise `original`."""

    def decorate(ours: Function) -> Function:
        @functools.wraps(original)
        def function(*args: Any, **kwargs: Any) -> Any:
            chosen = ours if holds_values((*args, *kwargs.values())) else original
            return chosen(*args, **kwargs)

        function.__module__ = ours.__module__  # where pickle looks for it
        return function

    return decorate


def mirror(namespace: dict[str, Any], original: ModuleType) -> None:
    """Give the module with these globals every name of `original` that it does not define."""

    def find(name: str) -> Any:
        if "__path__" in namespace and find_spec(f".{name}", namespace["__name__"]):
            return import_module(f".{name}", namespace["__name__"])
        return getattr(original, name)

    namespace["__getattr__"] = find
    namespace["__dir__"] = lambda: dir(original)
    namespace["__all__"] = original.__all__
