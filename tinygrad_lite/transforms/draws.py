"""`vmap` runs its function once, so all the examples would share a random number drawn in it.

NumPy tells nobody of a draw. So we look for the generators that the function can reach, and
compare their states before and after. If it may make a new one, we see whether that gets a seed.
"""

from __future__ import annotations

import gc
import pickle
import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import CodeType, FrameType, FunctionType, ModuleType

import numpy as np

from ..arrays.callers import calling_line
from ..arrays.operand import Operand
from ..core.op import Op
from ..graph.modes import current_mode
from .base import Wrapper

MOST = 300  # objects to look at, the nearest first
_ASKS_THE_SYSTEM = random.SystemRandom.getrandbits.__code__
_LIBRARIES = {"builtins", "numpy", "scipy", "pandas", "tinygrad_lite"}


@contextmanager
def refusing_draws(*roots: object) -> Iterator[None]:
    """Raise an error if the block draws from a generator that is near one of `roots`."""
    near = [] if current_mode().trace else _near(roots)  # `jit` keeps its own watch
    generators, unseeded = [x for x in near if _is_generator(x)], []
    before = pickle.dumps(generators)

    def watch(frame: FrameType, event: str, _: object) -> None:
        # A RandomState asks the system for a seed even if it has one.
        if frame.f_code is _ASKS_THE_SYSTEM and "RandomState" not in calling_line(3)[0].co_names:
            unseeded.append(True)

    watches = any(x is np.random.default_rng for x in near) and not sys.getprofile()
    try:
        if watches:
            sys.setprofile(watch)
        yield
    finally:
        if watches:
            sys.setprofile(None)
    if unseeded or pickle.dumps(generators) != before:
        raise TypeError(
            "under vmap, all the examples would share the random numbers that the function draws. "
            "Draw them outside, one for each example, and pass them in as an argument. If they "
            "are meant to be the same for all, make np.random.default_rng(0) inside"
        )


def _near(roots: tuple[object, ...]) -> list[object]:
    queue, seen = list(roots), {}
    for x in queue:
        if id(x) not in seen:
            seen[id(x)] = x
            if len(queue) < MOST and not _is_generator(x):
                queue += _parts(x)
    return list(seen.values())


def _is_generator(x: object) -> bool:
    return type(x) in (np.random.Generator, np.random.RandomState, random.Random)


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
    return parts + [np.random.default_rng] * ("default_rng" in names)


def _names(code: CodeType) -> list[str]:
    inner = [name for x in code.co_consts if type(x) is CodeType for name in _names(x)]
    return [*code.co_names, *inner]
