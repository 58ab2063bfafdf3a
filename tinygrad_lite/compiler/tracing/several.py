"""An op with several results, as one term: its results lie side by side in one array."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np

from ...arrays.data import Array, Shape
from ...core.op import Op, Params
from ...graph.bundles import Bundle
from ...graph.facts import ForeignOp, is_builtin
from ...graph.modes import switch
from ...ops.complex_parts import join
from .terms import ShapeChanged, Term, example

Forms = tuple[tuple[Shape, np.dtype], ...]


def _forms(results: Bundle) -> Forms:
    return tuple((np.shape(y), np.result_type(y)) for y in results)


def _packed(op: Op, forms: Forms) -> Op:
    real = np.result_type(*(np.zeros((), dtype).real for _, dtype in forms))

    @functools.wraps(op.forward)
    def forward(*args: Array, **params: object) -> np.ndarray:
        results = op.forward(*args, **params)
        if _forms(results) != forms:
            raise ShapeChanged
        parts = [
            (y.real, y.imag) if y.dtype.kind == "c" else (y,) for y in map(np.asarray, results)
        ]
        return np.concatenate(list(itertools.chain(*parts)), None, dtype=real)

    return (Op if is_builtin(op) else ForeignOp)(forward, (), op.name)


_packed_builtin = functools.lru_cache(_packed)  # so that equal calls are merged


def several(op: Op, terms: Sequence[Term], params: Params, call: Callable[[Op], Array]) -> Bundle:
    """The results of `op`. `call(packed)` applies an op that has one result to the arguments."""

    def run(*args: Array) -> Bundle:
        with switch(trace=None), np.errstate(all="ignore"):
            return op.forward(*args, **params)

    forms = _forms(example(run, terms, is_ours=is_builtin(op)))
    flat = call((_packed_builtin if is_builtin(op) else _packed)(op, forms))
    start, results = 0, []
    for shape, dtype in forms:
        parts = []
        for _ in range(2 if dtype.kind == "c" else 1):
            parts.append(flat[start : (start := start + math.prod(shape))].reshape(shape))
        results.append((join(*parts) if parts[1:] else parts[0]).astype(dtype))
    return Bundle(results)
