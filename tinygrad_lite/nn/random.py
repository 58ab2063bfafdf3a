"""The random numbers behind initialisers and dropout.

A draw is a pure function of a key: the seed and a count of the draws so far. The key is held in
a Value, so a compiled step draws afresh on each call, and a checkpoint can hold it.
"""

from __future__ import annotations

import math
import operator
import os

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from ..arrays.data import Array, Shape
from ..core.value import Value, assign, data_of
from ..graph.modes import current_mode
from ..ops.define import primitive

_key = Value(np.zeros(3), requires_grad=False)  # the seed's two halves, and the count
_ONE_DRAW = np.array([0.0, 0.0, 1.0])


def seed(n: int) -> None:
    """Seed the initialisers and dropout. NumPy's own generators are not affected."""
    if not 0 <= operator.index(n) < 2**64:
        raise ValueError(f"a seed must be from 0 to 2**64 - 1: got {n}")
    _key.data = [*divmod(int(n), 2**32), 0]


def get_rng_state() -> np.ndarray:
    """The state of the initialisers and dropout, as an array to put in a checkpoint."""
    return data_of(_key).astype(np.int64)


def set_rng_state(state: ArrayLike) -> None:
    """Go back to a state from `get_rng_state`."""
    state = np.asarray(state)
    if state.shape != _key.shape or state.dtype.kind not in "iu" or (state < 0).any():
        raise ValueError(f"expected the three integers of tl.get_rng_state(): got {state!r:.60}")
    _key.data = state


def _next_key() -> Array:
    key = data_of(_key)
    assign(_key, key + _ONE_DRAW)
    return key


def _generator(key: Array) -> np.random.Generator:
    return np.random.default_rng(np.asarray(key, np.uint64))


def generator() -> np.random.Generator:
    """A new NumPy generator that follows from the seed."""
    return _generator(_next_key())


def uniform(
    shape: Shape, bound: float, dtype: DTypeLike, rng: np.random.Generator | None = None
) -> Value:
    """A new parameter, with entries from -bound to bound."""
    return Value((rng or generator()).uniform(-bound, bound, shape), dtype=dtype)


def weight_and_bias(shape: Shape, bias: bool, dtype: DTypeLike) -> tuple[Value, Array]:
    """Uniform within 1 / sqrt(inputs per output), which keeps the outputs' scale in check."""
    if min(map(operator.index, shape)) < 1:
        raise ValueError(f"a layer's sizes must be positive: got a weight of shape {shape}")
    rng, bound = generator(), math.prod(shape[1:]) ** -0.5
    weight = uniform(shape, bound, dtype, rng)
    return weight, uniform(shape[:1], bound, dtype, rng) if bias else None


def _bernoulli(keys: Array, p: float, shape: Shape) -> Array:
    flips = np.empty(keys.shape[:-1] + shape, bool)
    for example in np.ndindex(keys.shape[:-1]):  # there is just one, unless `vmap` adds axes
        flips[example] = _generator(keys[example]).random(shape, np.float32) < p
    return flips[()]


bernoulli = primitive(_bernoulli, None)


def coin_flips(p: float, shape: Shape) -> Array:
    """Booleans that are true with probability `p`. Under `vmap`, each example gets its own."""
    key = _next_key()
    for index in current_mode().examples:
        key = np.append(key, index + 1)
    return bernoulli(key, p=p, shape=shape)


seed(int.from_bytes(os.urandom(8)))
