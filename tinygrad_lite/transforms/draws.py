"""`vmap` runs its function once, so all the examples would share a random number drawn in it.

NumPy tells nobody of a draw. So we look for the generators that the function can reach, and
compare their states before and after.
"""

from __future__ import annotations

import gc
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType, ModuleType

import numpy as np

from ..arrays.operand import Operand
from ..core.op import Op
from ..graph.modes import current_mode
from .base import Wrapper

MOST = 300  # objects to look at, the nearest first
_LIBRARIES = {"builtins", "numpy", "scipy", "pandas", "tinygrad_lite"}


@contextmanager
def refusing_draws(*roots: object) -> Iterator[None]:
    """Raise an error if the block draws from a generator that is near one of `roots`."""
    generators = [] if current_mode().trace else _generators(roots)  # `jit` keeps its own watch
    before = pickle.dumps(generators)
    yield
    if pickle.dumps(generators) != before:
        raise TypeError(
            "under vmap, all the examples would share the random numbers that the function draws. "
            "Draw them outside, one for each example, and pass them in as an argument"
        )


def _generators(roots: tuple[object, ...]) -> list[object]:
    found, queue, seen = [], list(roots), set()
    for x in queue:
        if id(x) not in seen:
            seen.add(id(x))
            if type(x) in (np.random.Generator, np.random.RandomState, random.Random):
                found.append(x)
            elif len(queue) < MOST:
                queue += _parts(x)
    return found


def _parts(x: object) -> list[object]:
    """The objects that code may use by way of `x`."""
    if issubclass(type(x), (Operand, ModuleType, Op, Wrapper)):  # a user's op sees every example
        return []
    if type(x) is not FunctionType and not isinstance(x, type):
        return gc.get_referents(x)[:MOST]
    if str(x.__module__).partition(".")[0] in _LIBRARIES:
        return []
    if isinstance(x, type):
        return [*vars(x).values(), *x.__bases__]
    names = _names(x.__code__)
    parts = [x.__closure__, x.__defaults__, *map(x.__globals__.get, names)]
    if "random" in names or "rvs" in names:  # these methods lead to the global generators
        parts += [np.random.normal, random.gauss]
    return parts


def _names(code: CodeType) -> list[str]:
    inner = [name for x in code.co_consts if type(x) is CodeType for name in _names(x)]
    return [*code.co_names, *inner]
