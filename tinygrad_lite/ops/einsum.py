"""`np.einsum`, as a series of matrix products."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Iterable

import numpy as np

from ..arrays.data import Array
from .dispatch import DType, array, cast, implements
from .patterns import diagonal
from .products import matmul


def _from_lists(operands: tuple[Array, ...]) -> tuple[Array, ...]:
    """`einsum(a, [0, 1], b, [1, 2], [0, 2])` as `einsum("AB,BC->AC", a, b)`."""
    letters = string.ascii_uppercase + string.ascii_lowercase

    def spelt(labels: Array) -> str:
        if not all(k is ... or 0 <= k < len(letters) for k in labels):
            raise ValueError(f"the labels of axes must lie in range({len(letters)}): got {labels}")
        return "".join("..." if k is ... else letters[k] for k in labels)

    output = "->" + spelt(operands[-1]) if len(operands) % 2 else ""
    return ",".join(map(spelt, operands[1::2])) + output, *operands[:-1:2]


def _labels(subscripts: str, ranks: list[int]) -> tuple[list[str], str]:
    """The letters of each operand and of the result, with `...` spelt out in unused letters."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    spare = "".join(sorted(set(string.ascii_letters) - set(subscripts)))
    hidden = [n - len(term.replace("...", "")) for term, n in zip(terms, ranks, strict=True)]
    dots = spare[: max(hidden)]
    if not arrow:
        output = "..." + "".join(sorted(c for c in inputs if c.isalpha() and inputs.count(c) == 1))
    # Broadcasting lines axes up from the right.
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, hidden, strict=True)]
    return terms, output.replace("...", dots)


def _keep(x: Array, have: str, want: str) -> Array:
    """Take diagonals and sums of `x` until its axes are `want`, in that order."""
    for c in sorted(set(have)):
        while have.count(c) > 1:
            x = diagonal(x, 0, have.index(c), have.index(c, have.index(c) + 1), writeable=True)
            have = have.replace(c, "", 2) + c
    if set(have) - set(want):
        x = x.sum(tuple(k for k, c in enumerate(have) if c not in want), x.dtype)
        have = "".join(c for c in have if c in want)
    return x if have == want else x.transpose([have.index(c) for c in want])


@implements(np.einsum)
def _einsum(*operands: Array, optimize: object = False, dtype: DType = None) -> Array:
    subscripts, *arrays = operands if isinstance(operands[0], str) else _from_lists(operands)
    arrays = [array(x) for x in arrays]
    dtype = dtype or np.result_type(*(x.dtype for x in arrays))
    arrays = [cast(x, dtype) for x in arrays]
    # NumPy checks the subscripts, on one entry of each operand.
    np.einsum(subscripts, *(np.ones((1,) * x.ndim) for x in arrays))
    terms, output = _labels(subscripts, [x.ndim for x in arrays])
    sizes: dict[str, int] = {}
    for term, x in zip(terms, arrays, strict=True):
        for c, n in zip(term, x.shape, strict=True):
            sizes[c] = np.broadcast_shapes((sizes.get(c, 1),), (n,))[0]
    todo = []
    for term, x in zip(terms, arrays, strict=True):
        shape = tuple(sizes[c] for c in term)
        todo.append((x if x.shape == shape else np.broadcast_to(x, shape), term))

    def size(letters: Iterable[str]) -> int:
        return math.prod(sizes[c] for c in letters)

    def needed(*pair: int) -> set[str]:
        return set(output).union(*(term for k, (_, term) in enumerate(todo) if k not in pair))

    while len(todo) > 1:  # contract the pair with the smallest result, as one batched matmul
        pairs = itertools.combinations(range(len(todo)), 2)
        i, j = min(pairs, key=lambda p: size(set(todo[p[0]][1] + todo[p[1]][1]) & needed(*p)))
        later = needed(i, j)
        (b, right), (a, left) = todo.pop(j), todo.pop(i)
        both = set(left) & set(right)
        groups = both & later, (set(left) - both) & later, both - later, (set(right) - both) & later
        batch, rows, inner, columns = ("".join(sorted(g, key=(left + right).index)) for g in groups)
        a = _keep(a, left, batch + rows + inner)
        a = a.reshape(size(batch), size(rows), size(inner))
        b = _keep(b, right, batch + inner + columns)
        b = b.reshape(size(batch), size(inner), size(columns))
        letters = batch + rows + columns
        product = matmul(a, b) if inner else a * b
        todo.append((product.reshape([sizes[c] for c in letters]), letters))
    return _keep(*todo[0], output)
