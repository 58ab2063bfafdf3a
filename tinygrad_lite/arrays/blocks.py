"""Large arrays: keeping their temporaries in the cache, and their memory in the process."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np

from .data import Array

BLOCK = 2**16  # entries


def blocks(x: np.ndarray) -> Iterator[tuple[slice, ...]]:
    """Indices that cut `x` into blocks of adjacent entries."""
    cuts, size = [[slice(None)]] * x.ndim, x.size
    for axis in sorted(range(x.ndim), key=lambda k: -abs(x.strides[k])):  # outermost first
        if size > BLOCK:
            size //= x.shape[axis]
            step = max(BLOCK // size, 1)
            cuts[axis] = [slice(start, start + step) for start in range(0, x.shape[axis], step)]
    return itertools.product(*cuts)


def in_blocks(f: Callable[..., Array]) -> Callable[..., Array]:
    """`f`, which works entry by entry on arrays of one shape, with no large temporaries."""

    @functools.wraps(f)
    def call(*arrays: Array) -> Array:
        x = arrays[-1]
        is_large = type(x) is np.ndarray and x.size > 2 * BLOCK
        if not (is_large and all(type(a) is np.ndarray and a.shape == x.shape for a in arrays)):
            return f(*arrays)
        result = np.empty_like(x, np.result_type(*arrays))
        for block in blocks(x):
            result[block] = f(*(a[block] for a in arrays))
        return result

    return call


# Once it has freed a block this large, Linux's allocator keeps twice as much free memory for later.
# Otherwise it returns the memory of each step to the system, and the next one pays page by page.
np.empty(31 * 2**20, np.uint8)
